//! Reads from a pod and its events why it is not running. It makes no request.

use std::time::Duration;

use serde_json::Value;

use crate::api::{items, text};
use crate::trouble::{Cause, Trouble};

/// How long an autoscaler has to say that a node is coming.
const SCALING: Duration = Duration::from_secs(15);

const OF_AUTOSCALERS: &[&str] = &["TriggeredScaleUp", "Nominated"];
const OF_PULLS: &[&str] = &["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"];
const ON_THE_WAY: &[&str] = &["", "ContainerCreating", "PodInitializing"];

#[derive(Debug, PartialEq, Eq)]
pub enum Standing {
    Running,
    /// With what would be said if it never came.
    Coming(Trouble),
    Stuck(Trouble),
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(pod, "/status/initContainerStatuses").chain(items(pod, "/status/containerStatuses"))
}

/// Why a pod that had been made has ended, if the cluster knows. `None` is a pod that is not there.
pub fn ending(pod: Option<&Value>) -> Option<String> {
    let Some(pod) = pod else { return Some("was deleted".into()) };
    let disruption =
        items(pod, "/status/conditions").find(|it| it["type"] == "DisruptionTarget" && it["status"] == "True");
    let failed = containers(pod).filter_map(|it| it.pointer("/state/terminated")).find(|it| it["exitCode"] != 0);
    match (text(pod, "/status/reason"), disruption, failed) {
        ("DeadlineExceeded", ..) => Some("has reached its deadline".into()),
        ("", Some(condition), _) => Some(format!("was evicted: {}", text(condition, "/message"))),
        ("", ..) if pod["metadata"]["deletionTimestamp"].is_string() => Some("was deleted".into()),
        ("", _, Some(state)) if state["reason"] == "OOMKilled" => Some("ran out of memory".into()),
        ("", _, Some(state)) => Some(format!("has ended with {} {}", state["exitCode"], text(state, "/message"))),
        ("", ..) => (pod["status"]["phase"] == "Succeeded").then(|| "has ended".into()),
        (reason, ..) => Some(format!("was ended ({reason}): {}", text(pod, "/status/message"))),
    }
}

pub fn standing(pod: Option<&Value>, events: &[Value], waited: Duration) -> Standing {
    let stuck = |cause, words: &str| Standing::Stuck(Trouble::new(cause, words));
    let (Some(pod), None) = (pod, ending(pod)) else {
        let is_full = pod.is_some_and(|pod| text(pod, "/status/reason").starts_with("OutOf"));
        let cause = if is_full { Cause::Unschedulable } else { Cause::Declined };
        return stuck(cause, &format!("the pod {}", ending(pod).unwrap_or_default()));
    };
    if pod.pointer("/status/containerStatuses/0/state/running").is_some() && pod["status"]["podIP"].is_string() {
        return Standing::Running;
    }
    let mut waits = containers(pod).filter_map(|it| it.pointer("/state/waiting"));
    if let Some(wait) = waits.find(|it| !ON_THE_WAY.contains(&text(it, "/reason"))) {
        let cause = if OF_PULLS.contains(&text(wait, "/reason")) { Cause::Pull } else { Cause::Declined };
        return stuck(cause, text(wait, "/message"));
    }
    let event = |reasons: &[&str]| events.iter().rfind(|it| reasons.contains(&text(it, "/reason")));
    if let Some(condition) = items(pod, "/status/conditions").find(|it| it["reason"] == "Unschedulable") {
        let why = text(condition, "/message");
        let trouble = Trouble::new(
            Cause::Unschedulable,
            [" no new claims", " preemption:"].iter().fold(why, |why, tail| why.split(tail).next().unwrap_or(why)),
        );
        let may_come = waited < SCALING || event(OF_AUTOSCALERS).is_some();
        return if may_come { Standing::Coming(trouble) } else { Standing::Stuck(trouble) };
    }
    // A new node's network plugin often fails at first. A runtime that lacks something goes on lacking it.
    let failure = event(&["FailedCreatePodSandBox"]).map(|it| text(it, "/message"));
    if let Some(why) = failure.filter(|why| !why.contains("network")) {
        return stuck(Cause::Declined, why);
    }
    let last = failure.or(events.last().map(|it| text(it, "/message"))).unwrap_or("nothing is known of it");
    Standing::Coming(Trouble::new(Cause::Other, format!("it has not started in {} s: {last}", waited.as_secs())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_with_no_node_is_waited_for_only_while_one_may_come() {
        let pod = json!({ "status": { "conditions": [{ "reason": "Unschedulable", "message": "0/1 nodes. preemption: no" }] } });
        let trouble = Trouble::new(Cause::Unschedulable, "0/1 nodes.");
        assert_eq!(standing(Some(&pod), &[], Duration::ZERO), Standing::Coming(trouble.clone()));
        assert_eq!(standing(Some(&pod), &[], SCALING), Standing::Stuck(trouble.clone()));
        assert_eq!(
            standing(Some(&pod), &[json!({ "reason": "TriggeredScaleUp" })], SCALING),
            Standing::Coming(trouble)
        );
    }

    #[test]
    fn each_end_of_a_pod_is_told_apart() {
        let of = |status: Value| ending(Some(&json!({ "status": status })));
        let ended = |state: Value| of(json!({ "containerStatuses": [{ "state": { "terminated": state } }] }));
        assert_eq!(of(json!({ "phase": "Running" })), None);
        assert_eq!(ended(json!({ "exitCode": 137, "reason": "OOMKilled" })).unwrap(), "ran out of memory");
        assert_eq!(of(json!({ "reason": "DeadlineExceeded" })).unwrap(), "has reached its deadline");
        assert_eq!(
            of(json!({ "reason": "Evicted", "message": "low on disk" })).unwrap(),
            "was ended (Evicted): low on disk"
        );
    }
}
