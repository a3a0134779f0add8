//! Apptainer, on an image that is a folder. It has no daemon, so a container ends with the process that runs it.

use std::path::Path;
use std::process::Command;

use super::binds::{Bind, KIT};
use super::{Kit, Site};

#[rustfmt::skip]
const CONFINED: &[&str] = &[
    "--silent", "exec", "--containall", "--no-home", "--no-init", "--no-eval", "--net", "--network=none", "--pwd=/",
    // The doorman answers on the ports of DNS and of the web. The supervisor gives this up.
    "--no-privs", "--add-caps=CAP_NET_BIND_SERVICE",
    // Whatever the machine's own config would add.
    "--no-mount=bind-paths,hostfs,cwd,home,tmp,sys",
];

pub fn command(site: &Site, binds: &[Bind], kit: &Kit) -> Command {
    let mut command = site.bare_program();
    command.args(CONFINED);
    binds.iter().for_each(|bind| _ = command.arg("--mount").arg(bind.option()));
    command.args(site.image.iter().map(|image| image.as_os_str())).args(kit.words(Path::new(KIT)));
    command
}
