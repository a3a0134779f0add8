//! The flags that mirror a policy's keys. Their values are read by the policy, as those in a file are.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use sandtree_runtime::Wishes;

#[derive(Args, Default)]
#[command(next_help_heading = "Policy")]
pub struct PolicyFlags {
    /// Add the rules in FILE
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// exclusive, confined or cooperative [default: confined]
    #[arg(long)]
    profile: Option<OsString>,
    /// Let the sandbox read a path of the host
    #[arg(long, value_name = "PATH")]
    read: Vec<OsString>,
    /// Leave a path out; in the project it may be a pattern, such as '*.pem'
    #[arg(long, value_name = "PATH")]
    hide: Vec<OsString>,
    /// Keep the sandbox from changing a path in the project
    #[arg(long, value_name = "PATH")]
    read_only: Vec<OsString>,
    /// Let writes to a path reach the host at once, with no diff and no undo
    #[arg(long, value_name = "PATH")]
    write_through: Vec<OsString>,
    /// Write to the project itself, with no diff and no undo
    #[arg(long)]
    in_place: bool,
    /// Work on a private copy of the project, which does not follow your edits
    #[arg(long)]
    frozen: bool,
    /// When to copy the project in place of an overlay: auto, always or never [default: auto]
    #[arg(long, value_name = "WHEN")]
    copying: Option<OsString>,
    /// Give the sandbox and all its forks one writable /shared, whose writes are logged
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    shared: Option<OsString>,
    /// Show a folder of the host read-only at /skills; false for none
    #[arg(long, value_name = "DIR")]
    skills: Option<OsString>,
    /// Hold one more path or pattern back from merges
    #[arg(long, value_name = "PATTERN")]
    protect: Vec<OsString>,
    /// Have a wired agent's hook deny a command, as in 'git push'
    #[arg(long, value_name = "WORDS")]
    deny_command: Vec<OsString>,
    /// Give an agent its hosts, key and settings; run also goes by the command's name, unless this is none
    #[arg(long, value_name = "NAME")]
    agent: Vec<OsString>,
    /// Set a variable, or pass the host's
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// Let the sandbox reach a host, *.DOMAIN or a CIDR [default ports: 80 and 443]
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_host: Vec<OsString>,
    /// Keep it from a host, whatever allows that
    #[arg(long, value_name = "HOST[:PORT]")]
    deny_host: Vec<OsString>,
    /// Dial this address for a name, or let the name resolve within a CIDR
    #[arg(long, value_name = "HOST=ADDRESS")]
    resolve: Vec<OsString>,
    /// Allow a host for some HTTP requests: read-only, read-write, full, or as in 'POST /v1/*'
    #[arg(long, value_name = "HOST=RULE")]
    endpoint: Vec<OsString>,
    /// Let it send your variable NAME to HOST, while it holds only a placeholder
    #[arg(long, value_name = "NAME@HOST")]
    secret: Vec<OsString>,
    /// Let ssh log in to a host with the keys of your agent
    #[arg(long, value_name = "HOST[:PORT]")]
    ssh_agent: Vec<OsString>,
    /// Give it a port of the host's loopback
    #[arg(long, value_name = "PORT")]
    host_port: Vec<OsString>,
    /// Let it connect to a unix socket of the host
    #[arg(long, value_name = "PATH")]
    host_socket: Vec<OsString>,
    /// Open one of its ports on the host's loopback; a HOSTPORT of 0 takes a free one
    #[arg(long, value_name = "[HOSTPORT:]PORT")]
    publish: Vec<OsString>,
    /// Let programs inside make sandboxes of their own, as bubblewrap and Chromium do
    #[arg(long)]
    nested: bool,
    /// Let programs inside run sandtree on this sandbox's own subtree
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    delegate: Option<OsString>,
    /// Give the sandbox a browser and a screen; the next three imply it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    display: Option<OsString>,
    /// The size of its screens and pages [default: 1024x768]
    #[arg(long, value_name = "WxH")]
    screen: Option<OsString>,
    /// The page that its browser starts on
    #[arg(long, value_name = "URL")]
    start_url: Option<OsString>,
    /// Start a program with the programs' screen
    #[arg(long, value_name = "SCRIPT")]
    launch: Vec<OsString>,
    /// Limit how many forks deep the tree goes [default: 8]
    #[arg(long, value_name = "COUNT")]
    max_depth: Option<OsString>,
    /// Limit the descendants that can be made from inside [default: 256]
    #[arg(long, value_name = "COUNT")]
    max_descendants: Option<OsString>,
    /// Run on an OCI image: a registry's name for it, an archive or a folder
    #[arg(long)]
    image: Option<OsString>,
    /// Run as this user of the image, apart from its other users
    #[arg(long, value_name = "NAME[:GROUP]")]
    user: Option<OsString>,
    /// native, docker, podman, apptainer, ssh://HOST, kubernetes, modal and other services, worktree, local, or a name from your config [default: native]
    #[arg(long, value_name = "NAME")]
    backend: Option<OsString>,
    /// Have docker or podman use this OCI runtime, such as runsc, or kubernetes this RuntimeClass
    #[arg(long, value_name = "NAME")]
    runtime: Option<OsString>,
    /// Limit memory, as in 512M or 2G
    #[arg(long, value_name = "SIZE")]
    memory: Option<OsString>,
    /// Limit processor time to this many cores, as in 2 or 0.5
    #[arg(long, value_name = "CORES")]
    cpus: Option<OsString>,
    /// Limit the number of processes and threads
    #[arg(long, value_name = "COUNT")]
    pids: Option<OsString>,
    /// End the sandbox's processes once it has written this much
    #[arg(long, value_name = "SIZE")]
    disk: Option<OsString>,
    /// Stop the sandbox for good this long after its creation, and keep its files
    #[arg(long, value_name = "TIME")]
    ttl: Option<OsString>,
    /// Stop the sandbox when it has had no call for this long
    #[arg(long, value_name = "TIME")]
    idle: Option<OsString>,
    /// Flags that were parsed in a sandbox, and that its authority has admitted.
    #[arg(skip)]
    admitted: Vec<(&'static str, OsString)>,
}

impl PolicyFlags {
    pub fn admitted(wishes: Wishes) -> Self {
        Self { policy: wishes.files, admitted: wishes.flags, ..Self::default() }
    }

    pub fn wishes(&self) -> Wishes {
        let is_implied = self.screen.is_some() || self.start_url.is_some() || !self.launch.is_empty();
        let display = self.display.clone().or(is_implied.then(|| "true".into()));
        let valued = [
            ("profile", self.profile.as_slice()),
            ("read", &self.read),
            ("hide", &self.hide),
            ("read_only", &self.read_only),
            ("write_through", &self.write_through),
            ("copying", self.copying.as_slice()),
            ("shared", self.shared.as_slice()),
            ("skills", self.skills.as_slice()),
            ("protect", &self.protect),
            ("deny_command", &self.deny_command),
            ("agent", &self.agent),
            ("env", &self.env),
            ("allow_host", &self.allow_host),
            ("deny_host", &self.deny_host),
            ("resolve", &self.resolve),
            ("endpoint", &self.endpoint),
            ("secret", &self.secret),
            ("ssh_agent", &self.ssh_agent),
            ("host_port", &self.host_port),
            ("host_socket", &self.host_socket),
            ("publish", &self.publish),
            ("delegate", self.delegate.as_slice()),
            ("display", display.as_slice()),
            ("screen", self.screen.as_slice()),
            ("start_url", self.start_url.as_slice()),
            ("launch", &self.launch),
            ("max_depth", self.max_depth.as_slice()),
            ("max_descendants", self.max_descendants.as_slice()),
            ("image", self.image.as_slice()),
            ("user", self.user.as_slice()),
            ("backend", self.backend.as_slice()),
            ("runtime", self.runtime.as_slice()),
            ("memory", self.memory.as_slice()),
            ("cpus", self.cpus.as_slice()),
            ("pids", self.pids.as_slice()),
            ("disk", self.disk.as_slice()),
            ("ttl", self.ttl.as_slice()),
            ("idle", self.idle.as_slice()),
        ];
        let switches = [("in_place", self.in_place), ("frozen", self.frozen), ("nested", self.nested)];
        let valued = valued.into_iter().flat_map(|(key, values)| values.iter().map(move |value| (key, value.clone())));
        let switches = switches.into_iter().filter(|(_, is_given)| *is_given).map(|(key, _)| (key, "true".into()));
        let flags = valued.chain(switches).chain(self.admitted.clone()).collect();
        Wishes { files: self.policy.clone(), flags, ..Wishes::default() }
    }
}

/// One of [`PolicyFlags::wishes`], as an argument again.
pub fn as_typed(key: &str, value: &std::ffi::OsStr) -> OsString {
    let mut flag = OsString::from(format!("--{}", key.replace('_', "-")));
    if !["in_place", "frozen", "nested"].contains(&key) {
        flag.extend(["=".as_ref(), value]);
    }
    flag
}
