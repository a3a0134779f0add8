//! The keys of a policy. Files, flags and the JSON Schema all come from this one table.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use sandtree_error::{Error, Result};
use sandtree_files::escape;

use crate::backend;
use crate::network::{self, HostPattern, Ports, Target};
use crate::spelling::{choice, nearest, switch, up_to, words};
use crate::tables::{self, Field};
use crate::{Anchors, Copying, Profile, Rule, Source, Stated};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    List,
    /// A list that takes numbers too.
    Ports,
    /// A list that takes tables with these fields too.
    Tables(&'static [Field]),
    /// A table that has a table with these fields under each name.
    Named(&'static [Field]),
    Switch,
    Text,
    /// One path, or `false` for none.
    Folder,
    Choice(&'static [&'static str]),
    Size,
    Time,
    Number(&'static str),
    /// A whole number from zero to this.
    UpTo(u64),
}

/// An error completes a sentence that starts with the value.
type Read = fn(&[u8], &Anchors) -> Result<Rule, String>;

pub(crate) struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub read: Read,
    pub about: &'static str,
}

const fn key(name: &'static str, shape: Shape, read: Read, about: &'static str) -> Key {
    Key { name, shape, read, about }
}

/// Each generation adds layers, and one overlay takes only about 200.
const DEEPEST: u64 = 64;
const MOST_DESCENDANTS: u64 = 10_000;

#[rustfmt::skip]
pub(crate) const KEYS: &[Key] = &[
    key("profile", Shape::Choice(&["exclusive", "confined", "cooperative"]),
        |text, _| choice(text, Profile::NAMES).map(Rule::Profile),
        "What the sandbox may read, write and reach. The default is confined."),
    key("read", Shape::List, |text, at| at.path(text).map(Rule::Read),
        "Files and folders of the host that the sandbox may read."),
    key("hide", Shape::List, |text, at| at.hidden(text),
        "Paths that do not exist inside. In the project they may be patterns, such as *.pem."),
    key("read_only", Shape::List, |text, at| at.path(text).map(Rule::ReadOnly),
        "Paths in the project that the sandbox cannot change."),
    key("write_through", Shape::List, |text, at| at.path(text).map(Rule::WriteThrough),
        "Paths where the sandbox writes to the host's own files, with no diff and no undo."),
    key("in_place", Shape::Switch, |text, _| switch(text).map(Rule::InPlace),
        "Write to the project itself, with no diff and no undo."),
    key("frozen", Shape::Switch, |text, _| switch(text).map(Rule::Frozen),
        "Work on a private copy of the project, which does not follow your later edits."),
    key("copying", Shape::Choice(&["auto", "always", "never"]),
        |text, _| choice(text, Copying::NAMES).map(Rule::Copying),
        "When the workspace is a copy of the project. With auto, where an overlay cannot serve."),
    key("shared", Shape::Switch, |text, _| switch(text).map(Rule::Shared),
        "Give the sandbox and all its forks one writable /shared, which is never merged. Its writes are logged."),
    key("skills", Shape::Folder, |text, at| at.folder_or_none(text).map(Rule::Skills),
        "A folder of the host that the sandbox has read-only at /skills, or false for none."),
    key("protect", Shape::List, |text, at| at.pattern(text).map(Rule::Protect),
        "More paths or patterns that a merge holds back without --allow-protected."),
    key("deny_command", Shape::List, |text, _| command(text).map(Rule::DenyCommand),
        "Commands that a wired agent's hook denies, as in \"git push\". The kernel does not enforce this."),
    key("agent", Shape::List, |text, _| agent(text).map(Rule::Agent),
        "Agents that run inside, by the names of their presets. Each gets its hosts, key and settings."),
    key("env", Shape::List, |text, _| variable(text),
        "Variables to set, as NAME=VALUE, or to pass from the host, as NAME."),
    key("allow_host", Shape::List, |text, _| words(text).parse().map(Rule::AllowHost),
        "Hosts that the sandbox may reach, as HOST[:PORT], *.example.com or a CIDR. With no port, 80 and 443."),
    key("deny_host", Shape::List, |text, _| Target::parse(&words(text), Ports::Any).map(Rule::DenyHost),
        "Hosts that it may not reach, whatever allows them. With no port, all."),
    key("resolve", Shape::List, |text, _| words(text).parse().map(Rule::Resolve),
        "HOST=ADDRESS dials that address for the name. HOST=CIDR lets the name resolve there, and nowhere else."),
    key("endpoint", Shape::Tables(tables::ENDPOINT), |text, _| String::from_utf8_lossy(text).parse().map(Rule::Endpoint),
        "Hosts that take only certain HTTP requests or programs, as tables or as HOST=RULE."),
    key("secret", Shape::Tables(tables::SECRET), |text, _| String::from_utf8_lossy(text).parse().map(Rule::Secret),
        "Values that the sandbox can send to one host and never sees, as tables or as NAME@HOST."),
    key("ssh_agent", Shape::List, |text, _| ssh_host(text).map(Rule::SshAgent),
        "Hosts that ssh inside may log in to with the keys of your agent, as HOST[:PORT]."),
    key("host_port", Shape::Ports, |text, _| network::port(&words(text)).map(Rule::HostPort),
        "Ports of the host's loopback that the sandbox has on its own."),
    key("host_socket", Shape::List, |text, at| at.path(text).map(Rule::HostSocket),
        "Unix sockets of the host that the sandbox may connect to."),
    key("publish", Shape::Ports, |text, _| words(text).parse().map(Rule::Publish),
        "Ports of the sandbox to open on the host's loopback, as [HOSTPORT:]PORT."),
    key("nested", Shape::Switch, |text, _| switch(text).map(Rule::Nested),
        "Let programs inside make sandboxes of their own, as bubblewrap and Chromium do."),
    key("delegate", Shape::Switch, |text, _| switch(text).map(Rule::Delegate),
        "Let programs inside run sandtree to fork the sandbox, and to use, merge and drop its descendants."),
    key("display", Shape::Switch, |text, _| switch(text).map(Rule::Display),
        "Give the sandbox a browser and a screen, which the tools browser and computer drive."),
    key("screen", Shape::Text, |text, _| words(text).parse().map(Rule::Screen),
        "The size of the display's screens and pages, as WIDTHxHEIGHT. The default is 1024x768."),
    key("start_url", Shape::Text, |text, _| crate::display::url(&String::from_utf8_lossy(text)).map(Rule::StartUrl),
        "The page that the browser starts on."),
    key("launch", Shape::List, |text, _| script(text).map(Rule::Launch),
        "Shell commands that start with the programs' screen, and have the sandbox's own rights."),
    key("max_depth", Shape::UpTo(DEEPEST), |text, _| up_to(text, DEEPEST).map(Rule::MaxDepth),
        "How many forks deep the tree may go, counted from its root. The default is 8."),
    key("max_descendants", Shape::UpTo(MOST_DESCENDANTS),
        |text, _| up_to(text, MOST_DESCENDANTS).map(Rule::MaxDescendants),
        "How many descendants the sandbox may come to have through forks made from inside. The default is 256."),
    key("image", Shape::Text, |text, at| backend::image(text, at).map(Rule::Image),
        "The OCI image that is the sandbox's system: a registry's name for it, an archive or a folder. Or none."),
    key("user", Shape::Text, |text, _| backend::word(text).map(Rule::User),
        "The image's user to run as, as NAME[:GROUP] or by number. With subordinate ids, each user is then separate."),
    key("image_cache", Shape::Size, |text, _| words(text).parse().map(Rule::ImageCache),
        "How much of the disk images may take before the least recently used go. The default is 50G."),
    key("backend", Shape::Text, |text, _| backend::choice(text).map(Rule::Backend),
        "Where commands run: native, docker, podman, apptainer, ssh://HOST, kubernetes, a hosted service, worktree, local, or a name in backends."),
    key("runtime", Shape::Text, |text, _| backend::word(text).map(Rule::Runtime),
        "The OCI runtime for docker or podman, such as runsc or kata, or the RuntimeClass for kubernetes."),
    key("container_capacity", Shape::UpTo(1000), |text, _| up_to(text, 1000).map(Rule::ContainerCapacity),
        "How many tasks of a batch share a container, or sandboxes a pod; 0 is any number. The default is 4, or 1 where they would not be apart."),
    key("max_containers", Shape::UpTo(1000), |text, _| up_to(text, 1000).map(Rule::MaxContainers),
        "How many containers a batch has at once, or pods a pool. The default is 0, for no cap."),
    key("backends", Shape::Named(backend::FIELDS), |_, _| Err("is not a table; write [backends.NAME]".into()),
        "Backends of your own, each under [backends.NAME]."),
    key("memory", Shape::Size, |text, _| words(text).parse().map(Rule::Memory),
        "The most memory that the sandbox may use, as in 512M or 2G."),
    key("cpus", Shape::Number("number"), |text, _| words(text).parse().map(Rule::Cpus),
        "How many cores' worth of time the sandbox may use, as in 2 or 0.5."),
    key("pids", Shape::Number("integer"), |text, _| count(text).map(Rule::Pids),
        "The most processes and threads that the sandbox may have at once."),
    key("disk", Shape::Size, |text, _| words(text).parse().map(Rule::Disk),
        "How much the sandbox may write before its processes are ended. It is watched, and can overshoot."),
    key("ttl", Shape::Time, |text, _| words(text).parse().map(Rule::Ttl),
        "How long after its creation the sandbox is stopped for good, as in 30m or 2h. Its files are kept."),
    key("idle", Shape::Time, |text, _| words(text).parse().map(Rule::Idle),
        "How long the sandbox may go without a call before it is stopped. The next call starts it again."),
];

/// Takes any letter case, and a dash for an underscore.
pub(crate) fn find(name: &str) -> Result<&'static Key, String> {
    let plain = name.trim().to_lowercase().replace(['-', ' '], "_");
    KEYS.iter().find(|key| key.name == plain).ok_or_else(|| nearest(&plain, KEYS.iter().map(|key| key.name)).into())
}

/// The key as it is spelt in a flag's rule.
pub fn key_named(name: &str) -> Option<&'static str> {
    find(name).ok().map(|key| key.name)
}

fn count(text: &[u8]) -> Result<u64, String> {
    let count = words(text).parse().ok().filter(|count| (1..=4_000_000).contains(count));
    count.ok_or("is not a whole number from 1 to 4000000".into())
}

fn command(text: &[u8]) -> Result<String, String> {
    let words = Vec::from_iter(str::from_utf8(text).unwrap_or_default().split_whitespace());
    if words.is_empty() { Err("names no command".into()) } else { Ok(words.join(" ")) }
}

fn script(text: &[u8]) -> Result<String, String> {
    let script = str::from_utf8(text).ok().map(str::trim).filter(|it| !it.is_empty() && !it.contains('\0'));
    script.map(Into::into).ok_or("names no command".into())
}

fn agent(text: &[u8]) -> Result<String, String> {
    let name = words(text);
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_name { Ok(name) } else { Err("is not the name of a preset; `sandtree agents` lists them".into()) }
}

fn ssh_host(text: &[u8]) -> Result<Target, String> {
    match Target::parse(&words(text), Ports::One(22))? {
        target @ Target { host: HostPattern::Name(_), ports: Ports::One(_) } => Ok(target),
        Target { host: HostPattern::Network(one), ports: ports @ Ports::One(_) }
            if one.prefix_len() == one.max_prefix_len() =>
        {
            Ok(Target { host: HostPattern::Network(one), ports })
        }
        _ => Err("is a pattern; name one host and port, whose key is in your known_hosts".into()),
    }
}

/// How a value that was refused is shown. What stands in place of a secret's name may be its value.
pub(crate) fn shown(key: &str, value: &[u8]) -> String {
    if key == "secret" { "its value".into() } else { format!("\"{}\"", escape::text(value)) }
}

fn variable(text: &[u8]) -> Result<Rule, String> {
    let (name, value) = match text.iter().position(|&byte| byte == b'=') {
        Some(at) => (text[..at].trim_ascii(), Some(&text[at + 1..])),
        None => (text, None),
    };
    let is_name = !name.is_empty() && !name.iter().any(|byte| byte.is_ascii_whitespace() || b"*?$,".contains(byte));
    match is_name && !text.contains(&0) {
        true => Ok(Rule::Env(name.into(), value.map(Into::into))),
        false => Err("is neither NAME nor NAME=VALUE".into()),
    }
}

impl Stated {
    /// The rule of the flag that mirrors `key`.
    pub fn from_flag(key: &str, value: &OsStr, anchors: &Anchors) -> Result<Self> {
        let rule = find(key).and_then(|key| (key.read)(value.as_bytes(), anchors)).map_err(|why| {
            let message = format!("--{}: {} {why}", key.replace('_', "-"), shown(key, value.as_bytes()));
            Error::new("usage", message, "--help lists the options")
        })?;
        Ok(Self::new(rule, Source::Flag))
    }
}
