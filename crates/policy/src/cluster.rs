//! The settings of a backend of the kind `kubernetes`.

use std::time::Duration;

use sandtree_files::HostPath;
use serde::{Deserialize, Serialize};

use crate::backend::{pair, word};
use crate::tables::Table;
use crate::{Anchors, Cpus, Size, Time, spelling};

/// How much a pod may do, and so how many sandboxes it can hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pods {
    /// Shared where the cluster allows it, and otherwise restricted.
    #[default]
    Auto,
    Shared,
    /// Shared, on a node whose runtime shows no other pod all of `/proc`.
    Privileged,
    Restricted,
}

impl Pods {
    const NAMES: &[(&str, Self)] = &[
        ("auto", Self::Auto),
        ("shared", Self::Shared),
        ("privileged", Self::Privileged),
        ("restricted", Self::Restricted),
    ];
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Cluster {
    /// Several are merged, as those in `KUBECONFIG` are. Once a sandbox is made, none stands for the pod's own account.
    pub kubeconfig: Vec<HostPath>,
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub pods: Pods,
    pub pod_memory: Option<Size>,
    pub pod_cpus: Option<Cpus>,
    pub node_selector: Vec<(String, String)>,
    pub tolerate: Vec<String>,
    pub pull_secret: Vec<String>,
    pub warm: u64,
    pub idle: Time,
    pub patience: Time,
    pub lease: Time,
}

const MINUTE: u64 = 60_000;

/// A shorter one would run out between two renewals.
const SHORTEST_LEASE: Duration = Duration::from_secs(5);

impl Default for Cluster {
    fn default() -> Self {
        let (kubeconfig, context, namespace, pods, pod_memory, pod_cpus) = Default::default();
        let (node_selector, tolerate, pull_secret) = Default::default();
        let [idle, patience, lease] = [2, 5, 10].map(|minutes| Time(minutes * MINUTE));
        Self {
            kubeconfig,
            context,
            namespace,
            pods,
            pod_memory,
            pod_cpus,
            node_selector,
            tolerate,
            pull_secret,
            warm: 1,
            idle,
            patience,
            lease,
        }
    }
}

impl Cluster {
    fn fields(&self) -> impl Iterator<Item = (&'static str, String)> {
        let selector = self.node_selector.iter().map(|(name, value)| format!("{name}={value}"));
        let fields: [(_, Vec<String>); 13] = [
            ("kubeconfig", self.kubeconfig.iter().map(ToString::to_string).collect()),
            ("context", self.context.iter().cloned().collect()),
            ("namespace", self.namespace.iter().cloned().collect()),
            ("pods", vec![Pods::NAMES[self.pods as usize].0.into()]),
            ("pod_memory", self.pod_memory.iter().map(ToString::to_string).collect()),
            ("pod_cpus", self.pod_cpus.iter().map(ToString::to_string).collect()),
            ("node_selector", selector.collect()),
            ("tolerate", self.tolerate.clone()),
            ("pull_secret", self.pull_secret.clone()),
            ("warm", vec![self.warm.to_string()]),
            ("idle", vec![self.idle.to_string()]),
            ("patience", vec![self.patience.to_string()]),
            ("lease", vec![self.lease.to_string()]),
        ];
        fields.into_iter().flat_map(|(field, values)| values.into_iter().map(move |value| (field, value)))
    }

    /// Those that are not the defaults.
    pub(crate) fn settings(&self) -> Vec<(String, String)> {
        let usual = Vec::from_iter(Self::default().fields());
        self.fields().filter(|own| !usual.contains(own)).map(|(field, value)| (field.into(), value)).collect()
    }
}

fn namespace(text: &str) -> Result<String, String> {
    let is_fit = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '-';
    match (1..=63).contains(&text.len()) && text.chars().all(is_fit) {
        true => Ok(text.into()),
        false => Err("is not a namespace's name, which has only a to z, digits and dashes".into()),
    }
}

fn lease(text: &str) -> Result<Time, String> {
    let time: Time = text.parse()?;
    if Duration::from(time) < SHORTEST_LEASE { Err("is less than 5s".into()) } else { Ok(time) }
}

impl Table {
    pub(crate) fn cluster(&self, anchors: &Anchors) -> Result<Cluster, String> {
        let (usual, words) = (Cluster::default(), |field| self.each(field, |text| word(text.as_bytes())));
        Ok(Cluster {
            kubeconfig: self.each("kubeconfig", |text| anchors.path(text.as_bytes()))?,
            context: self.each("context", |text| Ok(text.into()))?.pop(),
            namespace: self.each("namespace", namespace)?.pop(),
            pods: self.each("pods", |text| spelling::choice(text.as_bytes(), Pods::NAMES))?.pop().unwrap_or_default(),
            pod_memory: self.each("pod_memory", str::parse)?.pop(),
            pod_cpus: self.each("pod_cpus", str::parse)?.pop(),
            node_selector: self.each("node_selector", pair)?,
            tolerate: words("tolerate")?,
            pull_secret: words("pull_secret")?,
            warm: self.each("warm", |text| spelling::up_to(text.as_bytes(), 10_000))?.pop().unwrap_or(usual.warm),
            idle: self.each("idle", str::parse)?.pop().unwrap_or(usual.idle),
            patience: self.each("patience", str::parse)?.pop().unwrap_or(usual.patience),
            lease: self.each("lease", lease)?.pop().unwrap_or(usual.lease),
        })
    }
}
