//! Lost pods, a lost warden, and each way in which a cluster says no.

use rustix::process::{Signal, kill_process};
use sandtree_testkit::eventually;
use serde_json::json;

use super::scene::{Namespace, WHOLE_PROC, pod_of, registry, warden};
use crate::client::Client;
use crate::faults::{fails_with, hang};
use crate::scene::project;

#[test]
fn a_lost_pod_is_reported_a_read_goes_on_and_no_command_runs_twice() {
    let fixture = project();
    let Some(namespace) = Namespace::new(&fixture, "lost", "privileged") else { return };
    namespace.choose(&fixture, "", &format!("{WHOLE_PROC}\npods = 'shared'"));
    let delete = || namespace.kubectl(&fixture, &format!("delete pod {}", pod_of(&fixture, "main"))).ok();
    fixture.sandtree(&["create", "main"]).ok();
    fixture.exec("main", "echo done >finished").ok();
    let call = hang(&fixture);
    delete();
    assert!(fails_with(call, "backend_lost").contains("was deleted"));
    fixture.exec("main", "cat finished").ok().prints("done\n");
    assert_eq!(fixture.sandtree(&["log", "main", "--json"]).stdout().matches(r#""event":"call""#).count(), 3);

    delete();
    eventually("its keeper has ended", || fixture.sandtree(&["ls", "--json"]).json()[0]["state"] != "live");
    fixture.exec("main", "cat finished").ok().prints("done\n").says("processes_lost").says("was deleted");
    assert_eq!(fixture.exec("main", "true").ok().stderr(), "");

    // With the warden held still, the read is under way when the pod goes.
    let (mut client, warden) = (Client::start(&fixture, &["--name", "main"]), warden(&fixture));
    kill_process(warden, Signal::STOP).unwrap();
    let read = client.begin("read_file", json!({ "path": "finished" }));
    delete();
    kill_process(warden, Signal::CONT).unwrap();
    client.finish(read).says("done").says("was deleted");
    client.close();
    assert_eq!(fixture.sandtree(&["log", "main", "--json"]).stdout().matches(r#""event":"lost""#).count(), 3);
    fixture.sandtree(&["discard", "--force", "main"]).ok();
    namespace.require_swept(&fixture);
}

#[test]
fn the_cluster_removes_the_pods_of_a_killed_warden_and_so_does_gc() {
    let fixture = project();
    let Some(namespace) = Namespace::new(&fixture, "lease", "privileged") else { return };
    let kill = |lease: &str, name: &str, script: &str| {
        namespace.choose(&fixture, "", &format!("{WHOLE_PROC}\npods = 'shared'\nlease = '{lease}'"));
        fixture.sandtree(&["create", name]).ok();
        fixture.exec(name, script).ok();
        kill_process(warden(&fixture), Signal::KILL).unwrap();
    };
    // It outlasts the lease that it started with.
    kill("12s", "short", "sleep 15");
    namespace.await_empty(&fixture);
    kill("1h", "long", "true");
    namespace.kubectl(&fixture, "wait --for=jsonpath={.status.phase}=Succeeded pods --all --timeout=60s").ok();
    assert_eq!(fixture.sandtree(&["gc", "--json"]).ok().json()["pods"], 1);
    namespace.require_swept(&fixture);
}

#[test]
fn each_refusal_of_the_cluster_comes_back_in_plain_words_and_leaves_nothing() {
    let fixture = project();
    let Some(namespace) = Namespace::new(&fixture, "refusing", "privileged") else { return };
    let run = |settings: &str, flags: &[&str]| {
        namespace.choose(&fixture, "", &format!("{WHOLE_PROC}\npods = 'shared'\n{settings}"));
        fixture.sandtree(&[&["run"], flags, &["--", "echo", "ran"]].concat()).prints("")
    };
    run("", &["--image", &format!("{}/absent:1", registry().unwrap().host)]).refuses("pull_failed").says("not found");
    run("", &["--image=oci:./folder"]).refuses("backend_cannot").says("push the image");
    run("pod_cpus = 900\npatience = '3s'", &[]).refuses("backend_unschedulable").says("Insufficient cpu");
    run("namespace = 'default'", &[]).refuses("backend_forbidden").says(r#"User "tester" cannot create resource"#);
    run("context = 'other'", &[]).refuses("backend_failed").says("no context other");
    let config = fixture.read(fixture.home.join(".kube/config"));
    fixture.write(
        fixture.home.join("closed"),
        config.replace(r#""server":"https://"#, r#""server":"https://127.0.0.1:1/"#),
    );
    run("kubeconfig = '~/closed'", &[]).refuses("backend_failed").says("cannot reach its cluster");
    namespace.kubectl(&fixture, "create quota none --hard=pods=0").ok();
    namespace.kubectl(&fixture, "wait --for=jsonpath={.status.used.pods}=0 quota/none").ok();
    run("", &[]).refuses("backend_quota").says("exceeded quota");
    namespace.await_empty(&fixture);
    fixture.sandtree(&["ls", "--json"]).ok().prints("[]\n");
}

#[test]
fn a_batch_waits_for_the_seats_that_a_quota_leaves_it_and_ends_its_pods() {
    let fixture = project();
    let Some(namespace) = Namespace::new(&fixture, "quota", "privileged") else { return };
    namespace.choose(&fixture, "container_capacity = 2", &format!("{WHOLE_PROC}\npods = 'shared'"));
    namespace.kubectl(&fixture, "create quota one --hard=pods=1").ok();
    namespace.kubectl(&fixture, "wait --for=jsonpath={.status.used.pods}=0 quota/one").ok();
    let ended =
        crate::batch::batch(&fixture, &crate::batch::many(6, "echo x >$SANDTREE_NAME"), "--then=merge --retries=0")
            .ok();
    let pods = std::collections::BTreeSet::from_iter(
        crate::batch::results(&ended).values().map(|it| it["container"].to_string()),
    );
    assert!(pods.len() == 1 && pods.iter().all(|name| name.contains("sandtree-")), "{pods:?}");
    fixture.host("cat t? | wc -l").prints("6\n");
    assert_eq!(namespace.objects(&fixture, "pods,jobs").len(), 0);
}
