//! Gets the steward running on another machine, which needs only `sh` and a few of POSIX's programs.
//!
//! The kit is kept there under its hash, so it is sent once for each build. Nothing is written until the far side has
//! asked for it, since a shell reads ahead.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Command;

use sandtree_files::Digest;
use sandtree_policy::{BackendKind, quoted};

use super::carrier::Pipes;
use super::{Kit, Outing, brief};

const MARK: &str = "sandtree-kit ";

/// Nobody can answer a prompt, and the far side gets no agent, display or port of the user's.
const SSH_OPTIONS: &[&str] = &["-T", "-a", "-x", "-oBatchMode=yes", "-oClearAllForwardings=yes", "-oConnectTimeout=30"];

pub fn command(Outing { site, environment, .. }: &Outing) -> Command {
    let mut command = site.program();
    command.env_clear().envs(environment.iter().map(|(name, value)| (name, value)));
    if site.backend.kind == BackendKind::Ssh {
        command.args(SSH_OPTIONS).args(&site.backend.host);
    }
    match &site.backend.supervisor {
        Some(program) => command.args([program, brief::ARGUMENT]),
        None => command.arg("sh"),
    };
    command
}

/// One line, which the shell has read whole before it runs any of it.
fn script(kit: &Kit, argument: &str) -> io::Result<String> {
    let (mut hashes, mut receiving) = (String::new(), String::new());
    for (name, path) in &kit.files {
        let (hash, size) = Digest::of_reader(File::open(path)?)?;
        hashes += &format!("{name} {hash}\n");
        let file = format!(r#""$t/{name}""#);
        receiving += &format!("echo {MARK}next && head -c {size} >{file} && [ $(wc -c <{file}) -eq {size} ] && ");
    }
    let (hash, machine) = (Digest::of(hashes.as_bytes()).short(), rustix::system::uname());
    let machine = machine.machine().to_string_lossy();
    let start: String = kit.words(Path::new("$k")).iter().map(|word| format!(r#" "{}""#, word.display())).collect();
    let steps = [
        format!(r#"umask 077; k="${{XDG_CACHE_HOME:-${{HOME:?}}/.cache}}/sandtree/kit-{hash}"; t="$k.$$""#),
        format!(r#"[ "$(uname -sm)" = "Linux {machine}" ] || {{ echo {MARK}"$(uname -sm)"; exit 1; }}"#),
        format!(
            r#"[ -d "$k" ] || {{ mkdir -p "$t" && {receiving} chmod 700 "$t"/* && {{ [ -d "$k" ] || mv "$t" "$k"; }}"#
        ),
        format!(r#"rm -rf "$t"; }}; [ -d "$k" ] && echo {MARK}here && exec{start} {argument}; exit 1"#),
    ];
    Ok(steps.join("; ") + "\n")
}

/// Has the shell at the other end of `pipes` become sandtree, with `argument`. That is sent, unless it is `installed`.
pub fn become_sandtree(pipes: &mut Pipes, installed: Option<&str>, argument: &str) -> io::Result<()> {
    match installed {
        Some(program) => pipes.send(format!("exec {} {argument}\n", quoted(program)).as_bytes()),
        None => install(pipes, &Kit::gather().map_err(|error| io::Error::other(error.message))?, argument),
    }
}

fn install(pipes: &mut Pipes, kit: &Kit, argument: &str) -> io::Result<()> {
    pipes.send(script(kit, argument)?.as_bytes())?;
    let mut files = kit.files.iter();
    loop {
        match (pipes.line_after(MARK)?.as_str(), files.next()) {
            ("here", _) => return Ok(()),
            ("next", Some((_, path))) => pipes.send(File::open(path)?)?,
            (machine, _) => {
                let why =
                    format!("this build does not run on {machine}; install one there, and name it as `supervisor`");
                return Err(io::Error::other(why));
            }
        }
    }
}
