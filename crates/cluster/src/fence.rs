//! Closes the network of a restricted pod with a NetworkPolicy, and shows that it is closed.
//!
//! A cluster takes such a policy whether or not anything enforces it. So the pod must reach a *canary*, which is another
//! pod of ours, and then no longer reach it once the policy selects it. Nothing else is ever dialled.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ListParams;
use kube::core::{Selector, SelectorExt};
use sandtree_backends::site::pod::Model;
use sandtree_backends::site::pod::hall::{Hall, Service};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::sync::{Mutex, oneshot};
use tokio::task::spawn_local;

use crate::api::{Api, Kind, items, text};
use crate::manifest::{CLOSED, NETWORK, Shape, TRIAL};
use crate::tenure::{Pod, Tenure, pause};
use crate::trouble::{Cause, Trouble};

const PORT: u16 = 8417;

/// How long a network plugin has to put a policy in force.
const SETTLING: Duration = Duration::from_secs(10);

#[derive(Clone)]
struct Canary {
    hall: Rc<Hall>,
    address: SocketAddr,
}

/// Its canary lasts until the pool's last sweep.
pub struct Fence {
    api: Rc<Api>,
    canary: Mutex<Option<Canary>>,
}

fn policies() -> [Value; 2] {
    let selector = |value: &str| json!({ "matchLabels": { NETWORK: value } });
    let rule = |peers: &str| json!([{ peers: [{ "podSelector": selector(TRIAL) }], "ports": [{ "port": PORT }] }]);
    [(CLOSED, json!([]), json!([])), (TRIAL, rule("from"), rule("to"))].map(|(value, ingress, egress)| {
        json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
            "metadata": { "name": format!("sandtree-{value}"), "labels": { "app.kubernetes.io/managed-by": "sandtree" } },
            "spec": { "podSelector": selector(value), "policyTypes": ["Ingress", "Egress"], "ingress": ingress, "egress": egress },
        })
    })
}

/// Policies only ever add to what a pod may do, so the canary cannot show that another leads elsewhere.
fn opening(policies: &[Value], labels: &BTreeMap<String, String>) -> Option<String> {
    let selects = |policy: &&Value| {
        let selector = serde_json::from_value::<LabelSelector>(policy["spec"]["podSelector"].clone()).ok();
        selector.and_then(|it| Selector::try_from(it).ok()).is_none_or(|it| it.matches(labels))
    };
    ["Egress", "Ingress"].into_iter().find_map(|way| {
        let mut ruling =
            policies.iter().filter(selects).filter(|it| items(it, "/spec/policyTypes").any(|it| it == way));
        let (is_ruled, way) = (ruling.clone().next().is_some(), way.to_lowercase());
        match ruling.find(|it| items(it, &format!("/spec/{way}")).next().is_some()) {
            Some(policy) => Some(format!("the NetworkPolicy {} allows its {way}", text(policy, "/metadata/name"))),
            None => (!is_ruled).then(|| format!("no NetworkPolicy closes its {way}")),
        }
    })
}

async fn succeeds(hall: &Hall, trial: Service) -> Result<bool, Trouble> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    hall.open(trial, theirs.into());
    let answer = tokio::net::UnixStream::from_std(ours)?.read_u8().await;
    answer.map(|byte| byte == 1).map_err(|_| Trouble::new(Cause::Other, "it ended while its network was tried"))
}

impl Canary {
    async fn is_alive(&self) -> bool {
        succeeds(&self.hall, Service::Knock(self.address)).await == Ok(true)
    }

    /// Whether `pod` comes to get this answer from it, twice in a row.
    async fn comes_to_be(&self, is_reached: bool, pod: &Pod) -> Result<bool, Trouble> {
        let (began, mut in_a_row) = (Instant::now(), 0);
        while in_a_row < 2 && began.elapsed() < SETTLING {
            pause(began).await;
            in_a_row =
                if succeeds(&pod.hall, Service::Knock(self.address)).await? == is_reached { in_a_row + 1 } else { 0 };
        }
        Ok(in_a_row == 2)
    }
}

async fn keep_canary(tenure: Tenure, model: Model, tell: oneshot::Sender<Result<Canary, Trouble>>) {
    let start = async || {
        let pod = tenure.raise(&model, Shape::Restricted).await?;
        succeeds(&pod.hall, Service::Listen(PORT)).await.map(|_| pod)
    };
    let live = async {
        match start().await {
            Ok(mut pod) => {
                let _ = tell.send(Ok(Canary { hall: pod.hall.clone(), address: (pod.address, PORT).into() }));
                pod.outlast().await;
            }
            Err(trouble) => drop(tell.send(Err(trouble))),
        }
    };
    tenure.hold(live).await;
}

impl Fence {
    pub fn new(api: Rc<Api>) -> Self {
        Self { api, canary: Mutex::default() }
    }

    /// Makes the policies where they are missing, and a canary from `image` where there is none.
    async fn prepare(&self, image: &str) -> Result<Canary, Trouble> {
        let mut known = self.canary.lock().await;
        if let Some(canary) = &*known
            && canary.is_alive().await
        {
            return Ok(canary.clone());
        }
        let had = self.api.list(Kind::NetworkPolicy, ListParams::default()).await?;
        for policy in
            policies().iter().filter(|own| had.iter().all(|it| it["metadata"]["name"] != own["metadata"]["name"]))
        {
            self.api.create(Kind::NetworkPolicy, policy).await?;
        }
        let ((tell, hear), model) = (oneshot::channel(), Model { image: image.into(), ..Model::default() });
        spawn_local(keep_canary(Tenure::new(self.api.clone()), model, tell));
        Ok(known.insert(hear.await.map_err(std::io::Error::other)??).clone())
    }

    /// Gives the pod that `raising` gives, once its network is shown to be closed.
    pub async fn around(
        &self,
        image: &str,
        raising: impl Future<Output = Result<Pod, Trouble>>,
    ) -> Result<Pod, Trouble> {
        let (pod, canary) = tokio::try_join!(raising, self.prepare(image))?;
        let unfenced = |why: &str| Err(Trouble::new(Cause::Unfenced, why));
        if !canary.comes_to_be(true, &pod).await? {
            return unfenced(
                "its pod reaches no canary even where it may, so no trial can show a NetworkPolicy in force",
            );
        }
        let closing = json!({ "metadata": { "labels": { NETWORK: CLOSED } } });
        let mut closed = self.api.patch(Kind::Pod, &pod.name, closing).await?.unwrap_or_default();
        let labels = serde_json::from_value(closed["metadata"]["labels"].take()).unwrap_or_default();
        if let Some(why) = opening(&self.api.list(Kind::NetworkPolicy, ListParams::default()).await?, &labels) {
            return unfenced(&why);
        }
        if !canary.comes_to_be(false, &pod).await? {
            return unfenced("the cluster enforces no NetworkPolicy, as its pod still reaches our canary");
        }
        if canary.is_alive().await {
            Ok(pod)
        } else {
            Err(Trouble::new(Cause::Other, "the canary ended during the trial"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_policy_that_selects_a_closed_pod_and_allows_something_is_named() {
        let labels = BTreeMap::from([(NETWORK.into(), CLOSED.into())]);
        let with = |selector: Value| {
            let spec = json!({ "podSelector": selector, "policyTypes": ["Egress"], "egress": [{}] });
            opening(&[&policies()[..], &[json!({ "metadata": { "name": "web" }, "spec": spec })]].concat(), &labels)
        };
        assert_eq!(with(json!({ "matchLabels": { "app": "other" } })), None);
        assert_eq!(with(json!({})).unwrap(), "the NetworkPolicy web allows its egress");
        assert!(with(json!({ "matchExpressions": [{ "key": "app", "operator": "DoesNotExist" }] })).is_some());
        assert_eq!(opening(&policies()[1..], &labels).unwrap(), "no NetworkPolicy closes its egress");
    }
}
