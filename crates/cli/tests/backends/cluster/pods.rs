//! What a pod has and may do, and which sandbox gets which pod.

use std::net::TcpListener;

use sandtree_testkit::{Run, eventually};
use serde_json::json;

use super::scene::{Namespace, WHOLE_PROC, pod_of};
use crate::batch;
use crate::scene::{configure, project};

/// The node, as `scripts/with-cluster` has its pods see it.
const NODE: &str = "10.210.0.1";

#[test]
fn a_pod_has_labels_an_owner_and_a_deadline_and_no_token_or_secret() {
    let fixture = project();
    let Some(namespace) = Namespace::new(&fixture, "plain", "privileged") else { return };
    // Here sandtree is sent, and the pod is privileged, as a runtime that masks /proc needs it.
    configure(&fixture, "[backends.k]\nkind = 'kubernetes'\npods = 'privileged'\npod_memory = '2G'\npod_cpus = 1.5\n");
    let sandtree = |words: &[&str]| fixture.command(&fixture.binary).args(words).env("KEY", "canary-value").outcome();
    sandtree(&["create", "main", "--backend=k", "--image", &namespace.image, "--secret=KEY@api.test"]).ok();
    let look = "echo $OF_THE_IMAGE; env | grep -c KUBERNETES; ls /var/run/secrets /.sandtree-pool; grep CapEff /proc/self/status";
    sandtree(&["exec", "main", "-c", look]).ok().prints("yes\n0\nCapEff:\t0000000000000000\n");
    let [pod, lease] = &namespace.objects(&fixture, "pods,jobs")[..] else {
        panic!("it is not one pod with its lease")
    };
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    assert_eq!(metadata["ownerReferences"][0]["uid"], lease["metadata"]["uid"]);
    assert_eq!(metadata["labels"]["app.kubernetes.io/managed-by"], "sandtree");
    assert_eq!(metadata["labels"]["sandtree-owner"], json!(fixture.state.join("owner").read_link().unwrap()));
    assert_eq!((&spec["activeDeadlineSeconds"], &spec["automountServiceAccountToken"]), (&json!(86400), &json!(false)));
    assert!(spec["volumes"].as_array().unwrap().iter().all(|volume| volume["emptyDir"].is_object()));
    assert_eq!(spec["containers"][0]["resources"]["limits"], json!({ "cpu": "1500m", "memory": "2147483648" }));
    let name = metadata["name"].as_str().unwrap();
    let has = |words: &str| {
        namespace.kubectl(&fixture, &format!("exec {name} -- grep -rqs {words} /.sandtree-pool/.cache/sandtree"))
    };
    has("out/").ok();
    has("canary-value").fails();
    assert!(!pod.to_string().contains("canary-value"));
    assert_eq!(namespace.kubectl(&fixture, &format!("logs {name}")).ok().stdout(), "");
    fixture.sandtree(&["discard", "main"]).ok();
    namespace.require_swept(&fixture);
}

#[test]
fn a_fork_stays_in_its_parents_pod_while_there_is_room_and_no_cap_is_passed() {
    let fixture = project();
    let Some(namespace) = Namespace::new(&fixture, "caps", "privileged") else { return };
    let settings = format!("{WHOLE_PROC}\npods = 'shared'\nwarm = 3\nidle = '1s'\npatience = '12s'");
    namespace.choose(&fixture, "container_capacity = 2\nmax_containers = 2", &settings);
    fixture.sandtree(&["create", "main"]).ok();
    fixture.exec("main", "echo mine >own; sleep 1000 >/dev/null 2>&1 &").ok();
    namespace.kubectl(&fixture, "wait --for=condition=Ready pods --all").ok();
    assert_eq!(namespace.objects(&fixture, "pods").len(), 2);
    fixture.sandtree(&["fork", "main", "a", "b", "c", "d"]).ok();
    for child in ["a", "b", "c"] {
        fixture.exec(child, "cat own; ps | grep -c 'sleep 100[0]'").prints("mine\n0\n");
    }
    let [main, a, b, c] = ["main", "a", "b", "c"].map(|name| pod_of(&fixture, name));
    assert!(main == a && b == c && a != b);
    fixture.exec("d", "true").refuses("backend_full");
    assert_eq!(namespace.objects(&fixture, "pods").len(), 2);
    fixture.sandtree(&["stop", "b"]).ok();
    fixture.exec("d", "true").ok();
    fixture.sandtree(&["stop", "main"]).ok();
    namespace.await_empty(&fixture);
}

#[test]
fn a_sandbox_with_a_limit_gets_a_pod_that_holds_it() {
    let fixture = project();
    let Some(namespace) = Namespace::new(&fixture, "limits", "privileged") else { return };
    namespace.choose(&fixture, "", &format!("{WHOLE_PROC}\npods = 'shared'\nwarm = 0"));
    fixture.sandtree(&["run", "--pids=9", "--", "true"]).refuses("backend_cannot");
    fixture.sandtree(&["create", "main", "--memory=200M"]).ok();
    let fill = |size: &str| fixture.exec("main", &format!("dd if=/dev/zero of=/dev/null bs={size} count=1"));
    fill("20M").ok();
    assert_ne!(fill("400M").code(), 0);
    fixture.sandtree(&["stop", "main"]).ok();
    namespace.await_empty(&fixture);
}

#[test]
fn where_no_network_policy_is_in_force_a_confined_sandbox_is_refused() {
    let fixture = project();
    let Some(namespace) = Namespace::new(&fixture, "unfenced", "privileged") else { return };
    let server = TcpListener::bind((NODE, 0)).unwrap();
    let knock = format!("nc -w 1 {NODE} {} </dev/null", server.local_addr().unwrap().port());
    std::thread::spawn(move || server.incoming().for_each(drop));
    // The node's own runtime has no user namespaces for pods, and masks /proc.
    namespace.choose(&fixture, "", "warm = 0");
    fixture.inside("echo ran").refuses("backend_cannot").prints("").says("enforces no NetworkPolicy").says("/proc");
    fixture.sandtree(&["run", "--profile=cooperative", "--", "sh", "-c", &knock]).ok();
    namespace.require_swept(&fixture);
    let fenced = Namespace::new(&fixture, "fenced", "restricted").unwrap();
    fixture.inside(&format!("{knock} || echo closed")).ok().prints("closed\n");
    let spec = json!({ "podSelector": {}, "policyTypes": ["Egress"], "egress": [{}] });
    fenced.create(&fixture, &json!({ "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": { "name": "web" }, "spec": spec }));
    fixture.inside("true").refuses("backend_cannot").says("the NetworkPolicy web allows its egress");
    fenced.require_swept(&fixture);
}

#[test]
fn a_full_pool_holds_up_no_commit_no_check_and_no_abort() {
    let fixture = project();
    let Some(namespace) = Namespace::new(&fixture, "full", "privileged") else { return };
    let settings = format!("{WHOLE_PROC}\npods = 'shared'\npatience = '1h'");
    namespace.choose(&fixture, "container_capacity = 1\nmax_containers = 1", &settings);
    let commit = |name: &str| format!("echo x >{name}; git add {name}; git commit -qm {name}");
    let tasks = json!([{ "name": "one", "command": commit("one") }, { "name": "two", "command": commit("two"), "after": ["one"] }]);
    batch::batch(&fixture, &tasks, "--then=branch").ok();
    fixture.host("git log --format=%s sandtree/two; $SANDTREE batch rm --force b").prints("two\none\nfirst\n");

    fixture.sandtree(&["create", "main"]).ok();
    fixture.sandtree(&["fork", "main", "child"]).ok();
    fixture.run("child", &commit("child")).ok();
    fixture.exec("main", "true").ok();
    fixture.sandtree(&["merge", "child", "--rm", "--check", "test -e child"]).ok();
    fixture.exec("main", "git log -1 --format=%s").ok().prints("child\n");

    let waiting = batch::start(&fixture, &batch::many(1, "true"), "");
    eventually("its task waits for a seat", || {
        fixture.host("ls $SANDTREE_HOME/projects/*/sandboxes/t0/outbox").code() == 0
    });
    fixture.sandtree(&["batch", "abort", "--all"]).ok();
    assert_eq!(batch::statuses(&batch::finish(waiting)), "t0:aborted");
    fixture.sandtree(&["discard", "--force", "main"]).ok();
    namespace.require_swept(&fixture);
}
