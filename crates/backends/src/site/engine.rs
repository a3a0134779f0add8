//! Docker and Podman, through their own command lines.

use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{getegid, geteuid};
use sandtree_error::{Error, Result};
use sandtree_files::escape;
use sandtree_policy::{BackendKind, Limits};
use sandtree_protocol::display::{KEYMAPS, SOCKETS};
use serde_json::Value;

use super::abilities::refusal;
use super::binds::{Bind, KIT};
use super::{Kit, Outing, Site};

/// Every container has it, with its sandbox's id.
const LABEL: &str = "sandtree.sandbox";

#[rustfmt::skip]
const CONFINED: &[&str] = &[
    "--rm", "--interactive", "--pull=never", "--read-only", "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    // SELinux would keep it from the workspace.
    "--security-opt=label=disable",
    // The stream has every file that is read, which is not for a log.
    "--log-driver=none",
    // The image's own settings are for the commands, and must not touch the steward.
    "--no-healthcheck", "--workdir=/", "--env=LD_PRELOAD=", "--env=LD_LIBRARY_PATH=",
    // Podman would take two bytes of the stream for a wish to detach.
    "--detach-keys=",
];

/// What an engine says of an image.
pub struct Inspected {
    pub id: String,
    pub variables: Vec<(String, String)>,
    pub workdir: Option<String>,
    /// Whether the engine would mount folders of its own, whose contents no sandbox keeps.
    pub has_volumes: bool,
}

impl Site {
    pub(super) fn failure(&self, action: &str, why: impl std::fmt::Display) -> Error {
        let (name, kind) = (&self.backend.name, self.backend.kind);
        let hint = match kind {
            BackendKind::Docker | BackendKind::Podman => {
                format!("remove the cause; `{} info` shows whether the engine is up", kind.name())
            }
            BackendKind::Ssh => "see that ssh logs in there without asking anything".into(),
            BackendKind::Hosted => {
                "remove the cause; docs/hosted.md says how a driver is installed and logged in".into()
            }
            _ => "remove the cause and try again".into(),
        };
        Error::new("backend_failed", format!("the backend \"{name}\" cannot {action}: {why}"), hint)
    }

    pub(super) fn output(&self, action: &str, command: &mut Command) -> Result<Vec<u8>> {
        let program = command.get_program().display().to_string();
        match command.output().map_err(|cause| self.failure(action, format!("{program}: {cause}")))? {
            output if output.status.success() => Ok(output.stdout),
            output => Err(self.failure(action, escape::text(output.stderr.trim_ascii()))),
        }
    }

    fn json(&self, action: &str, words: &[&str]) -> Result<Value> {
        let output = self.output(action, self.program().args(words).stdin(Stdio::null()))?;
        serde_json::from_slice(&output).map_err(|cause| self.failure(action, cause))
    }

    /// Asks the engine what it is. Where it cannot hold a limit it would only warn, so that is refused here.
    pub fn study(&mut self, limits: &Limits) -> Result<()> {
        let is_elsewhere = |(name, value): &&(String, sandtree_files::ByteString)| {
            name.ends_with("_HOST") && !value.is_empty() && !value.starts_with(b"unix://")
        };
        let own = if self.backend.kind == BackendKind::Docker { "DOCKER_HOST" } else { "CONTAINER_HOST" };
        if self.backend.host.is_none() && self.variables.iter().filter(is_elsewhere).any(|(name, _)| name == own) {
            let what = format!("mount this machine's files where {own} leads");
            return Err(refusal(&self.backend, &what, "for another machine, use --backend ssh://HOST"));
        }
        let info = self.json("reach its engine", &["info", "--format", "{{json .}}"])?;
        if let Some(why) = info["ServerErrors"][0].as_str() {
            return Err(self.failure("reach its engine", why));
        }
        let lists = |list: &Value, word: &str| list.as_array().is_some_and(|all| all.iter().any(|it| it == word));
        let podman = &info["host"];
        self.is_rootless = lists(&info["SecurityOptions"], "name=rootless") || podman["security"]["rootless"] == true;
        let has_cgroups = !self.is_rootless || podman["cgroupVersion"] == "v2";
        let asked = [
            (limits.memory.is_some(), "memory", "MemoryLimit", "memory"),
            (limits.cpus.is_some(), "cpus", "CpuCfsQuota", "cpu"),
            (limits.pids.is_some(), "pids", "PidsLimit", "pids"),
        ];
        let holds = |flag: &str, controller| {
            info[flag] == true || (has_cgroups && lists(&podman["cgroupControllers"], controller))
        };
        asked.iter().find(|(is_asked, _, flag, controller)| *is_asked && !holds(flag, controller)).map_or(
            Ok(()),
            |limit| {
                let what = format!("enforce a {} limit: its engine has no such cgroup", limit.1);
                Err(refusal(&self.backend, &what, "do without the limit, or give the engine a delegated cgroup"))
            },
        )
    }

    pub fn inspect(&self, image: &str) -> Result<Inspected> {
        let found = &self.json(&format!("find the image {image}"), &["image", "inspect", image])?[0];
        let pairs =
            found["Config"]["Env"].as_array().into_iter().flatten().filter_map(|pair| pair.as_str()?.split_once('='));
        Ok(Inspected {
            id: found["Id"].as_str().ok_or_else(|| self.failure("find the image", "it gave no id"))?.into(),
            variables: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
            workdir: found["Config"]["WorkingDir"].as_str().map(Into::into),
            has_volumes: self.backend.kind == BackendKind::Docker
                && found["Config"]["Volumes"].as_object().is_some_and(|all| !all.is_empty()),
        })
    }

    pub fn pull(&self, image: &str) -> Result<()> {
        self.output(&format!("pull {image}"), self.program().args(["pull", "--quiet", image]).stdin(Stdio::null()))
            .map(drop)
    }

    /// Builds the Dockerfile in `context` as the image `name`.
    pub fn build(&self, context: &Path, name: &str) -> Result<()> {
        let mut command = self.program();
        command.args(["build", "--quiet", "--force-rm", "--tag", name]).arg(context).stdin(Stdio::null());
        self.output("build the image", &mut command).map(drop)
    }

    /// Gives the engine the files in `root` as the image `name`.
    pub fn import(&self, root: &Path, name: &str) -> Result<()> {
        let action = "take in the image";
        let mut packing = Command::new("tar");
        // What even its owner may not read, no container that runs as that user could.
        packing.args(["--create", "--owner=0", "--group=0", "--numeric-owner", "--ignore-failed-read", "."]);
        packing.current_dir(root).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut packer = packing.spawn().map_err(|cause| self.failure(action, format!("tar: {cause}")))?;
        let archive = packer.stdout.take().map_or_else(Stdio::null, Stdio::from);
        let imported = self.output(action, self.program().args(["import", "-", name]).stdin(archive));
        if packer.wait().is_ok_and(|status| status.success()) || imported.is_err() {
            return imported.map(drop);
        }
        let _ = self.output(action, self.program().args(["image", "rm", name]));
        Err(self.failure(action, "tar failed"))
    }
}

/// Only a loopback: its own, or that of the container with this name.
pub fn network(shared: Option<&str>) -> Vec<String> {
    match shared {
        Some(name) => vec![format!("--network=container:{name}")],
        // The doorman answers on the ports of DNS and of the web.
        None => vec!["--network=none".into(), "--sysctl=net.ipv4.ip_unprivileged_port_start=0".into()],
    }
}

pub fn options_for(Outing { site, limits, compartment, .. }: &Outing) -> Vec<String> {
    // runc gives each the mode of the folder that it covers. Podman takes no owner, and has the mode as it is given.
    let owner = if site.backend.kind == BackendKind::Docker { format!(",uid={}", site.ids().0) } else { String::new() };
    let in_memory = [SOCKETS, KEYMAPS].map(|folder| format!("--tmpfs={folder}:mode=1777{owner}"));
    let own = in_memory.into_iter().chain(["--shm-size=4g".into()]).filter(|_| compartment.is_some());
    let own = own.chain(network(compartment.map(|(_, sandbox)| sandbox)));
    let memory =
        limits.memory.iter().flat_map(|size| ["--memory", "--memory-swap"].map(|it| format!("{it}={}", size.0)));
    let cpus = limits.cpus.map(|cores| format!("--cpus={cores}"));
    own.chain(memory).chain(cpus).chain(limits.pids.map(|count| format!("--pids-limit={count}"))).collect()
}

impl Site {
    /// Who runs in a container, so that its files are the user's.
    pub(super) fn ids(&self) -> (u32, u32) {
        if self.is_rootless { (0, 0) } else { (geteuid().as_raw(), getegid().as_raw()) }
    }
}

/// The command that runs sandtree in a container of this `name`, for the sandbox `id`. Arguments can follow.
pub fn command(site: &Site, (name, id): (&str, &str), options: &[String], binds: &[Bind], kit: &Kit) -> Command {
    let mut command = site.bare_program();
    let runtime = site.backend.runtime.iter().map(|runtime| format!("--runtime={runtime}"));
    match site.backend.kind {
        // A daemon that shifts ids would leave files that are not the user's.
        BackendKind::Docker => command.arg("run").args(runtime).arg("--userns=host"),
        _ => command.args(runtime).args(["run", "--read-only-tmpfs=false", "--image-volume=ignore"]),
    };
    let (uid, gid) = site.ids();
    let own = [format!("--name={name}"), format!("--label={LABEL}={id}"), format!("--user={uid}:{gid}")];
    command.args(CONFINED).args(own).args(options);
    binds.iter().for_each(|bind| _ = command.arg("--mount").arg(bind.option()));
    let words = kit.words(Path::new(KIT));
    command.arg("--entrypoint").args(&words[..1]).args(site.image.iter().map(|image| image.as_os_str()));
    command.args(&words[1..]);
    command
}
