//! What can keep a pod from starting, in plain words, and what follows from each.

use sandtree_error::Error;
use sandtree_files::escape;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The cluster does not take a pod of this shape, and may take another.
    Declined,
    Quota,
    Unschedulable,
    Pull,
    Forbidden,
    NoLogin,
    Unreachable,
    /// Nothing is shown to close the network of a pod that confines nothing itself.
    Unfenced,
    /// The cluster has added to the pod.
    Altered,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble {
    pub cause: Cause,
    pub words: String,
}

/// An error with all its causes, each once.
pub fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let all = std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string);
    all.reduce(|so_far, next| if so_far.contains(&next) { so_far } else { format!("{so_far}: {next}") })
        .unwrap_or_default()
}

impl Trouble {
    pub fn new(cause: Cause, words: impl AsRef<str>) -> Self {
        Self { cause, words: escape::text(words.as_ref().trim().as_bytes()).replace('\n', " ") }
    }

    /// Whether it may pass when other pods end.
    pub fn is_crowding(&self) -> bool {
        matches!(self.cause, Cause::Quota | Cause::Unschedulable)
    }

    pub fn into_error(self, backend: &str) -> Error {
        let (code, what, hint) = match self.cause {
            Cause::Quota => (
                "backend_quota",
                "is refused a pod by the namespace's quota",
                "lower max_containers, set pod_memory and pod_cpus if the quota counts those, or have it raised",
            ),
            Cause::Unschedulable => (
                "backend_unschedulable",
                "finds no node for its pod",
                "add nodes, or check the limits, pod_memory, pod_cpus, node_selector and tolerate",
            ),
            Cause::Pull => (
                "pull_failed",
                "cannot have its node pull the image",
                "check the name; a private registry needs `pull_secret` under [backends.NAME]",
            ),
            Cause::Forbidden => (
                "backend_forbidden",
                "lacks a right in the cluster",
                "have the Role in deploy/sandboxes/role.yaml bound to this account",
            ),
            Cause::NoLogin => {
                ("backend_forbidden", "is not logged in to the cluster", "log in, as you would for kubectl")
            }
            Cause::Unreachable => ("backend_failed", "cannot reach its cluster", "see whether `kubectl get pods` can"),
            Cause::Unfenced => (
                "backend_cannot",
                "cannot close a sandbox's network",
                "let pods be shared, use a network plugin that enforces NetworkPolicy, or add --profile cooperative",
            ),
            Cause::Altered => (
                "backend_cannot",
                "cannot keep the cluster's secrets from a sandbox",
                "exempt the namespace from the webhook that adds to pods",
            ),
            Cause::Declined | Cause::Other => (
                "backend_failed",
                "cannot start a pod",
                "remove that cause; docs/kubernetes.md says what a pod and its image need",
            ),
        };
        Error::new(code, format!("the backend \"{backend}\" {what}: {}", self.words), hint)
    }
}

impl From<kube::Error> for Trouble {
    fn from(error: kube::Error) -> Self {
        let status = match error {
            kube::Error::Api(status) => status,
            kube::Error::Auth(cause) => return Self::new(Cause::NoLogin, chain(&cause)),
            kube::Error::Service(cause) => return Self::new(Cause::NoLogin, chain(&*cause)),
            other => return Self::new(Cause::Other, chain(&other)),
        };
        let says = |words: &str| status.message.contains(words);
        let cause = match status.code {
            401 => Cause::NoLogin,
            403 if says("exceeded quota") || says("failed quota") => Cause::Quota,
            403 if says(" cannot ") && says("in API group") => Cause::Forbidden,
            400 | 403 | 422 => Cause::Declined,
            _ => Cause::Other,
        };
        // The name is that of a pod which never was.
        Self::new(cause, status.message.split_once(" is forbidden: ").map_or(&*status.message, |(_, why)| why))
    }
}
