//! What a sandbox with a network has in its files and variables, so that every client works with no setting of its own.

use std::fs;
use std::path::{Path, PathBuf};

use sandtree_backends::Additions;
use sandtree_egress::Files;
use sandtree_policy::folders::{SYSTEM, TEMPORARY};
use sandtree_policy::network::Ports;
use sandtree_protocol::Variables;

use super::egress::{AGENT, host_socket};
use crate::links::follow_with;
use crate::{Record, Sandbox};

/// Each names a file of authorities for a client that does not go by the system's.
#[rustfmt::skip]
const TRUST_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT", "NIX_SSL_CERT_FILE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];

const RESOLVER: &str = "/etc/resolv.conf";
const HOSTS: &str = "/etc/hosts";

/// It has a list of options, so ours goes before the user's.
pub(super) const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// Where the system's `file` leads inside, if something can be mounted there. A link may lead out of all that is shown.
fn mount_point(sandbox: &Sandbox, file: &Path) -> Option<PathBuf> {
    if sandbox.record.view.has_own_system() {
        return Some(file.into());
    }
    let is_shown = |path: &Path| SYSTEM.iter().any(|folder| path.starts_with(folder));
    let real = follow_with(file, |step| is_shown(step).then(|| step.read_link().ok())?).real;
    let view = &sandbox.record.view;
    Some(real).filter(|real| (!is_shown(real) || real.exists()) && !view.is_hidden(file) && !view.is_hidden(real))
}

pub(super) fn resolver_inside(sandbox: &Sandbox) -> Option<PathBuf> {
    mount_point(sandbox, Path::new(RESOLVER))
}

/// The files by which names are looked up. A system of its own always gets them: an image has none that would work.
pub(super) fn add_names(sandbox: &Sandbox, has_network: bool, additions: &mut Additions) {
    let view = &sandbox.record.view;
    let [resolver, hosts] = match &view.site {
        _ if !has_network && !view.has_own_system() => return,
        _ if view.is_cooperative => [RESOLVER, HOSTS].map(|file| fs::read(file).unwrap_or_default()),
        Some(_) => [sandtree_egress::tunnelled_resolver_file().into(), sandtree_egress::hosts_file()],
        None => [sandtree_egress::resolver_file(), sandtree_egress::hosts_file()],
    };
    for (file, bytes) in [(RESOLVER, resolver), (HOSTS, hosts)] {
        if let Some(point) = mount_point(sandbox, Path::new(file)) {
            additions.add_file(&point, bytes);
        }
    }
}

/// Gives the variables.
pub(super) fn furnish(
    sandbox: &Sandbox,
    Files { authorities, known_hosts, .. }: Files,
    additions: &mut Additions,
) -> Variables {
    let (policy, own, point) =
        (&sandbox.record.policy, &sandbox.record.objects, |file| mount_point(sandbox, Path::new(file)));
    let mut variables: Variables =
        policy.secrets().map(|secret| (secret.name.as_str().into(), secret.placeholder().as_str().into())).collect();
    if let Some((pem, key_store)) = authorities {
        let (folder, system) = (own.join("trust"), sandtree_egress::system_bundle());
        // Another system has its own at a place that is not known, so there only the variables name ours.
        system
            .filter(|_| !sandbox.record.view.has_own_system())
            .and_then(|file| mount_point(sandbox, &file))
            .into_iter()
            .for_each(|file| additions.add_file(&file, pem.to_vec()));
        additions.add_folder(&folder, vec![("authorities.pem".into(), pem), ("authorities.jks".into(), key_store)]);
        variables
            .extend(TRUST_VARIABLES.iter().map(|&name| (name.into(), folder.join("authorities.pem").as_path().into())));
        let option = format!("-Djavax.net.ssl.trustStore={}", folder.join("authorities.jks").display());
        variables.insert(JAVA_OPTIONS.into(), option.as_str().into());
    }
    // ssh refuses to run where its settings include a file that is not root's, and inside none is.
    if !known_hosts.is_empty() || policy.allowed_hosts().any(|target| !Ports::Web.covers(target.ports)) {
        let known =
            [fs::read("/etc/ssh/ssh_known_hosts").unwrap_or_default(), b"\n".into(), known_hosts.into()].concat();
        point("/etc/ssh").into_iter().for_each(|folder| {
            additions.add_folder(&folder, vec![("ssh_known_hosts".into(), known.as_slice().into())])
        });
    }
    add_sockets(sandbox, additions, &mut variables);
    variables
}

fn add_sockets(sandbox: &Sandbox, additions: &mut Additions, variables: &mut Variables) {
    let Record { policy, view, objects, .. } = &sandbox.record;
    if policy.ssh_hosts().next().is_some() {
        let inside = if view.site.is_some() { sandtree_egress::TUNNELLED_AGENT.into() } else { objects.join(AGENT) };
        view.site.is_none().then(|| additions.add_socket(Path::new(AGENT), &inside));
        variables.insert("SSH_AUTH_SOCK".into(), inside.as_path().into());
    }
    for (number, path) in policy.host_sockets().enumerate() {
        let mut own = TEMPORARY.iter().map(Path::new).chain([&*view.home, &view.project]);
        match path.parent() {
            _ if view.site.is_none() => additions.add_socket(Path::new(&host_socket(number)), path),
            // In a container it is the doorman that makes them, and it needs a folder to write in.
            Some(folder) if !own.any(|top| top == folder) && !folder.starts_with(&view.project) => {
                additions.add_route(Path::new(&format!("sockets-{number}")), folder);
            }
            _ => {}
        }
    }
}
