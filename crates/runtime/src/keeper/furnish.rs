//! What a sandbox with a network has in its files and variables, so that every client works with no setting of its own.

use std::fs;
use std::path::{Path, PathBuf};

use sandtree_backends::native::Plan;
use sandtree_egress::Files;
use sandtree_policy::folders::SYSTEM;
use sandtree_policy::network::Ports;
use sandtree_protocol::Variables;

use super::egress::{AGENT, host_socket};
use crate::Sandbox;
use crate::policy::follow_with;

/// Each names a file of authorities for a client that does not go by the system's.
#[rustfmt::skip]
const TRUST_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT", "NIX_SSL_CERT_FILE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];

/// It has a list of options, so ours goes before the user's.
pub(super) const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// Where the system's `file` leads inside, if something can be mounted there. A link may lead out of all that is shown.
fn mount_point(sandbox: &Sandbox, file: &Path) -> Option<PathBuf> {
    let is_shown = |path: &Path| SYSTEM.iter().any(|folder| path.starts_with(folder));
    let real = follow_with(file, |step| is_shown(step).then(|| step.read_link().ok())?).real;
    let view = &sandbox.record.view;
    Some(real).filter(|real| (!is_shown(real) || real.exists()) && !view.is_hidden(file) && !view.is_hidden(real))
}

pub(super) fn resolver_inside(sandbox: &Sandbox) -> Option<PathBuf> {
    mount_point(sandbox, Path::new("/etc/resolv.conf"))
}

/// Gives the variables.
pub(super) fn furnish(sandbox: &Sandbox, Files { authorities, known_hosts }: Files, plan: &mut Plan) -> Variables {
    let (policy, own, point) =
        (&sandbox.record.policy, &sandbox.record.objects, |file| mount_point(sandbox, Path::new(file)));
    let mut variables: Variables =
        policy.secrets().map(|secret| (secret.name.as_str().into(), secret.placeholder().as_str().into())).collect();
    resolver_inside(sandbox).into_iter().for_each(|file| plan.add_file(&file, sandtree_egress::resolver_file()));
    point("/etc/hosts").into_iter().for_each(|file| plan.add_file(&file, sandtree_egress::hosts_file()));
    if let Some((pem, key_store)) = authorities {
        let (folder, system) = (own.join("trust"), sandtree_egress::system_bundle());
        system
            .and_then(|file| mount_point(sandbox, &file))
            .into_iter()
            .for_each(|file| plan.add_file(&file, pem.to_vec()));
        plan.add_folder(&folder, vec![("authorities.pem".into(), pem.0), ("authorities.jks".into(), key_store.0)]);
        variables
            .extend(TRUST_VARIABLES.iter().map(|&name| (name.into(), folder.join("authorities.pem").as_path().into())));
        let option = format!("-Djavax.net.ssl.trustStore={}", folder.join("authorities.jks").display());
        variables.insert(JAVA_OPTIONS.into(), option.as_str().into());
    }
    // ssh refuses to run where its settings include a file that is not root's, and inside none is.
    if !known_hosts.is_empty() || policy.allowed_hosts().any(|target| !Ports::Web.covers(target.ports)) {
        let known =
            [fs::read("/etc/ssh/ssh_known_hosts").unwrap_or_default(), b"\n".into(), known_hosts.into()].concat();
        point("/etc/ssh")
            .into_iter()
            .for_each(|folder| plan.add_folder(&folder, vec![("ssh_known_hosts".into(), known.clone())]));
    }
    if policy.ssh_hosts().next().is_some() {
        plan.add_socket(Path::new(AGENT), &own.join(AGENT));
        variables.insert("SSH_AUTH_SOCK".into(), own.join(AGENT).as_path().into());
    }
    policy.host_sockets().enumerate().for_each(|(number, path)| plan.add_socket(Path::new(&host_socket(number)), path));
    variables
}
