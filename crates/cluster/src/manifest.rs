//! The objects that a pool makes. No pod has a token, a Secret, or any volume but empty folders.

use std::collections::BTreeMap;
use std::time::Duration;

use sandtree_backends::site::pod::hall::FIRST_PROCESS;
use sandtree_backends::site::pod::{Model, NAME_SERVER, lodgings};
use serde_json::{Value, json};

use crate::api::{Api, items, text};

pub const CONTAINER: &str = "sandbox";
pub const POOL: &str = "sandtree-pool";

/// The label by which a NetworkPolicy selects a pod.
pub const NETWORK: &str = "sandtree-network";
pub const CLOSED: &str = "closed";
/// A pod with this value may reach the canary, which has it too.
pub const TRIAL: &str = "trial";
pub const OPEN: &str = "open";

const USER: u32 = 65532;
const USUAL_DEADLINE: Duration = Duration::from_secs(24 * 3600);
const VOLUME: &str = "lodgings";

/// What a pod may do. All but the last can make namespaces, if a new `/proc` can be mounted in them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// It has a user namespace of its own, for which Kubernetes takes the masks off `/proc`.
    OwnUsers,
    /// For a runtime that puts none on.
    NodesUsers,
    Privileged,
    /// Within the Pod Security level of that name.
    Restricted,
}

impl Shape {
    pub fn confines(self) -> bool {
        self != Self::Restricted
    }

    fn security(self) -> Value {
        let mut all = json!({ "readOnlyRootFilesystem": true, "capabilities": { "drop": ["ALL"] } });
        all[if self == Self::Privileged { "privileged" } else { "allowPrivilegeEscalation" }] =
            json!(self == Self::Privileged);
        // These forbid namespaces and mounts. The commands get sandtree's own filter and Landlock in their place.
        if self.confines() {
            all["seccompProfile"] = json!({ "type": "Unconfined" });
            all["appArmorProfile"] = json!({ "type": "Unconfined" });
        }
        if self == Self::OwnUsers {
            all["procMount"] = json!("Unmasked");
        }
        all
    }
}

impl Api {
    pub fn deadline(&self) -> Duration {
        self.charter.backend.deadline.map_or(USUAL_DEADLINE, Into::into)
    }

    fn metadata(&self, name: &str) -> Value {
        let labels = json!({
            "app.kubernetes.io/managed-by": "sandtree", "sandtree-owner": self.charter.owner, POOL: self.charter.key(),
        });
        json!({ "name": name, "labels": labels })
    }

    fn container(&self, model: &Model, shape: Shape) -> Value {
        let memory = model.memory.or(self.cluster.pod_memory).map(|size| ("memory", size.0.to_string()));
        let cpus = model.cpus.or(self.cluster.pod_cpus).map(|cores| ("cpu", format!("{}m", cores.0)));
        let amounts = BTreeMap::from_iter(memory.into_iter().chain(cpus));
        json!({
            "name": CONTAINER,
            "image": model.image,
            "imagePullPolicy": "IfNotPresent",
            "command": FIRST_PROCESS,
            "stdin": true,
            "workingDir": lodgings(),
            "env": [{ "name": "HOME", "value": lodgings() }, { "name": "XDG_CACHE_HOME", "value": "" }],
            "resources": { "requests": amounts, "limits": amounts },
            "securityContext": shape.security(),
            "volumeMounts": [{ "name": VOLUME, "mountPath": lodgings() }],
        })
    }

    fn spec(&self, model: &Model, shape: Shape) -> Value {
        let (mut container, mut volumes) = (self.container(model, shape), vec![VOLUME.to_owned()]);
        let (mut mounts, mut before) = (vec![container["volumeMounts"][0].clone()], Vec::new());
        if shape.confines() {
            volumes.extend((0..model.points.len()).map(|number| format!("point-{number}")));
            let points = model.points.iter().zip(&volumes[1..]);
            mounts.extend(points.map(|(inside, name)| json!({ "name": name, "mountPath": inside })));
        } else if !model.rental.mounts.is_empty() {
            let mut maker = container.clone();
            // Kubernetes would take `$(NAME)` in a folder's name for a variable.
            let folders = model.rental.folders.iter().map(|folder| folder.replace('$', "$$"));
            maker["command"] = ["mkdir", "-p"].map(String::from).into_iter().chain(folders).collect();
            (maker["name"], maker["stdin"]) = (json!("folders"), json!(false));
            before.push(maker);
            let own = model.rental.mounts.iter();
            mounts.extend(own.map(|it| json!({ "name": VOLUME, "mountPath": it.inside, "subPath": it.place })));
        }
        container["volumeMounts"] = json!(mounts);
        let cluster = &self.cluster;
        let mut spec = json!({
            "containers": [container],
            "initContainers": before,
            "volumes": Vec::from_iter(volumes.iter().map(|name| json!({ "name": name, "emptyDir": {} }))),
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "activeDeadlineSeconds": self.deadline().as_secs().max(1),
            "runtimeClassName": self.charter.backend.runtime,
            "nodeSelector": BTreeMap::from_iter(cluster.node_selector.iter().cloned()),
            "tolerations": Vec::from_iter(cluster.tolerate.iter().map(|key| json!({ "key": key, "operator": "Exists" }))),
            "imagePullSecrets": Vec::from_iter(cluster.pull_secret.iter().map(|name| json!({ "name": name }))),
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER, "seccompProfile": { "type": "RuntimeDefault" },
            },
        });
        if shape == Shape::OwnUsers {
            spec["hostUsers"] = json!(false);
        }
        if !model.is_open {
            (spec["dnsPolicy"], spec["dnsConfig"]) = (json!("None"), json!({ "nameservers": [NAME_SERVER] }));
        }
        // The doorman answers on the ports of DNS and of the web.
        if !model.is_open && !shape.confines() {
            spec["securityContext"]["sysctls"] =
                json!([{ "name": "net.ipv4.ip_unprivileged_port_start", "value": "0" }]);
        }
        spec
    }

    /// A Job that runs nothing, and is deleted when its time is up, with the pods that it owns. A pod's own deadline
    /// cannot be put off, does not run until it has a node, and only ends its processes.
    pub fn lease(&self, name: &str, image: &str) -> Value {
        let spec = self.spec(&Model { image: image.into(), is_open: true, ..Model::default() }, Shape::Restricted);
        let seconds = Duration::from(self.cluster.lease).as_secs();
        json!({
            "apiVersion": "batch/v1", "kind": "Job", "metadata": self.metadata(name),
            "spec": {
                "parallelism": 0, "activeDeadlineSeconds": seconds, "ttlSecondsAfterFinished": 0,
                "template": { "spec": spec },
            },
        })
    }

    pub fn pod(&self, name: &str, lease: &Value, model: &Model, shape: Shape) -> Value {
        let (mut metadata, owner) = (self.metadata(name), &lease["metadata"]);
        metadata["labels"][NETWORK] = json!(match shape.confines() {
            true => CLOSED,
            false if model.is_open => OPEN,
            false => TRIAL,
        });
        metadata["ownerReferences"] =
            json!([{ "apiVersion": "batch/v1", "kind": "Job", "name": owner["name"], "uid": owner["uid"] }]);
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.spec(model, shape) })
    }
}

/// What the cluster has added to a pod that could hold a secret, or lead out of it.
pub fn addition(asked: &Value, made: &Value) -> Option<String> {
    let lists = [("volumes", "volume"), ("containers", "container"), ("initContainers", "container")];
    let listed = lists.into_iter().find_map(|(list, kind)| {
        let list = format!("/spec/{list}");
        let is_ours =
            |it: &Value| items(asked, &list).any(|own| own["name"] == it["name"] && own["emptyDir"] == it["emptyDir"]);
        items(made, &list).find(|it| !is_ours(it)).map(|it| format!("the {kind} {}", text(it, "/name")))
    });
    let reads = |it: &Value| {
        items(it, "/envFrom").next().is_some()
            || items(it, "/env").any(|it| it.pointer("/valueFrom/secretKeyRef").is_some())
    };
    let variable = || items(made, "/spec/containers").any(reads).then(|| "variables from elsewhere".into());
    let shared =
        || ["hostNetwork", "hostPID", "hostIPC"].into_iter().find(|key| made["spec"][key] == true).map(Into::into);
    listed.or_else(variable).or_else(shared)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_webhook_adds_is_named() {
        let asked = json!({ "spec": { "volumes": [{ "name": "own", "emptyDir": {} }], "containers": [{ "name": "sandbox" }] } });
        let after = |pointer: &str, key: &str, value: Value| {
            let mut made = asked.clone();
            made.pointer_mut(pointer).unwrap()[key] = value;
            addition(&asked, &made)
        };
        assert_eq!(after("/spec", "nodeName", json!("a")), None);
        assert_eq!(after("/spec/containers/0", "env", json!([{ "name": "REGION", "value": "eu" }])), None);
        assert_eq!(after("/spec", "volumes", json!([{ "name": "own", "projected": {} }])).unwrap(), "the volume own");
        assert_eq!(after("/spec", "initContainers", json!([{ "name": "mesh" }])).unwrap(), "the container mesh");
        assert_eq!(after("/spec", "hostNetwork", json!(true)).unwrap(), "hostNetwork");
        let secret = json!([{ "name": "KEY", "valueFrom": { "secretKeyRef": {} } }]);
        assert_eq!(after("/spec/containers/0", "env", secret).unwrap(), "variables from elsewhere");
    }
}
