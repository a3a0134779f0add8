//! The check before the first command, and `policy verify`. Each is shown to fail where confinement is missing.

use std::fs;

use sandtree_testkit::{Fixture, Outcome, Run, eventually, fixture, has_programs, is_root, snapshot};
use serde_json::{Value, json};

/// Changes a stored record behind sandtree's back.
fn forge(fixture: &Fixture, name: &str, change: impl FnOnce(&mut Value)) {
    let file = fixture.sandbox_folder(name).join("record.json");
    let mut record = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    change(&mut record);
    fs::write(file, record.to_string()).unwrap();
}

fn verify(fixture: &Fixture, name: &str) -> Outcome {
    fixture.sandtree(&["policy", "verify", name, "--json"])
}

/// The names of the layers that have `status`.
fn layers(report: &Value, status: &str) -> String {
    let having = report["layers"].as_array().unwrap().iter().filter(|layer| layer["status"] == status);
    Vec::from_iter(having.map(|layer| layer["name"].as_str().unwrap())).join(" ")
}

fn found<'a>(report: &'a Value, name: &str) -> &'a str {
    let layer = report["layers"].as_array().unwrap().iter().find(|layer| layer["name"] == name);
    layer.unwrap()["found"].as_str().unwrap()
}

#[test]
fn nothing_runs_where_a_step_of_confinement_silently_did_nothing() {
    if !has_programs(&["strace"]) {
        return;
    }
    let fixture = fixture!();
    let trace = fixture.root.join("trace");
    let run = |call: &str, fault: &str| {
        let mut strace = fixture.command("strace");
        strace.arg("-fo").arg(&trace).args([format!("--trace={call},execve,kill"), format!("--inject={call}:{fault}")]);
        // A call that had been sent too early would have time to start before the keeper kills pid 1.
        strace.arg("--inject=kill:delay_enter=50ms");
        let outcome = strace.arg(&fixture.binary).args(["run", "--rm", "--", "/bin/echo", "ran"]).outcome();
        // The first is sandtree's own.
        (outcome, fs::read_to_string(&trace).unwrap().matches("execve(").count() > 1)
    };
    for (call, words) in [
        ("capset", "it has capabilities, or could gain them"),
        ("seccomp", "the seccomp filter does not deny"),
        ("landlock_restrict_self", "Landlock does not deny"),
        ("setns", "it has no network namespace of its own"),
        ("mount_setattr", "its root is not the read-only one that was built for it"),
    ] {
        let (control, has_run) = run(call, "delay_enter=1");
        assert!(has_run, "{}", control.ok().prints("ran\n"));
        let (refused, has_run) = run(call, "retval=0");
        refused.refuses("policy_not_in_force").says(&format!("nothing was run: {words}\n")).prints("");
        assert!(!has_run);
    }
}

#[test]
fn nothing_runs_in_a_view_that_is_looser_than_its_policy() {
    let fixture = fixture!();
    fixture.run("box", "true").ok();
    forge(&fixture, "box", |record| {
        (record["view"]["is_cooperative"], record["objects"]) = (true.into(), "/.sandtree".into())
    });
    fixture.exec("box", "echo ran").refuses("policy_not_in_force").says("no network namespace of its own").prints("");
    verify(&fixture, "box").refuses("policy_not_in_force");
}

#[test]
fn a_confined_sandbox_has_every_layer_and_verifying_leaves_no_trace() {
    let fixture = fixture!().with_files(&[("secret", "s"), ("replaced", "r"), ("fixed/a", "a")]);
    fixture.sandtree(&["create", "box", "--hide", "secret", "--hide", "replaced", "--read-only", "fixed"]).ok();
    fixture.run("box", "echo own > replaced").ok();
    eventually("it has stopped", || fixture.keepers().is_empty());
    let state = || {
        let log = fixture.sandtree(&["log", "box", "--json"]).ok().stdout();
        (snapshot(&fixture.sandbox_folder("box").join("top"), &[]), fixture.tree(), log)
    };
    let before = state();
    let report = verify(&fixture, "box").ok().says("was not live, and was started").json();
    let all = "host_files read_only_system hidden_paths read_only_paths copy_on_write processes privileges seccomp \
        landlock host_network host_sockets policy";
    assert_eq!(layers(&report, "enforced"), all);
    assert_eq!((&report["policy"]["version"], &report["is_enforced"]), (&json!(1), &json!(true)));
    eventually("it has stopped again", || fixture.keepers().is_empty());
    assert_eq!(state(), before);
    assert_eq!(fs::read_dir(&fixture.temp).unwrap().count(), 0);

    fixture.exec("box", "true").ok();
    let live = fixture.sandtree(&["policy", "verify", "box"]).ok();
    assert!(live.stderr().is_empty() && live.stdout().starts_with("enforced       host files "), "{live}");
}

#[test]
fn the_probes_see_what_a_looser_policy_leaves_open() {
    let fixture = fixture!();
    fixture.sandtree(&["create", "open", "--profile", "cooperative", "--in-place"]).ok();
    let report = verify(&fixture, "open").ok().json();
    let unasked = "host_files read_only_system read_only_paths copy_on_write host_network host_sockets egress";
    assert_eq!(layers(&report, "not_asked"), unasked);
    for (layer, words) in [
        ("host_files", "a canary file was read; a canary file was written"),
        ("read_only_system", "writable: "),
        ("copy_on_write", "the workspace is the project itself"),
        ("host_network", "a canary port on the host's loopback was reached"),
        ("host_sockets", "a canary socket was reached by its path; an abstract one was reached"),
    ] {
        assert!(found(&report, layer).starts_with(words), "{report}");
    }
    if !is_root() {
        fixture.sandtree(&["create", "outer", "--nested"]).ok();
        let report = verify(&fixture, "outer").ok().json();
        assert_eq!(layers(&report, "not_asked"), "read_only_paths landlock egress");
        assert!(found(&report, "landlock").contains("did not deny"), "{report}");
    }
}

#[test]
fn a_layer_that_is_asked_for_and_missing_fails_the_verification() {
    let fixture = fixture!().with_files(&[("secret", "s"), ("fixed/a", "a")]);
    fixture.sandtree(&["create", "box", "--hide", "secret", "--read-only", "fixed"]).ok();
    forge(&fixture, "box", |record| {
        let view = &mut record["view"];
        (view["hidden"], view["read_only"]) = (json!([]), json!([]));
        (view["write_through"], view["workspace"]) = (json!([fixture.temp]), json!("in_place"));
    });
    let report = verify(&fixture, "box").exits(1).json();
    assert_eq!(layers(&report, "not_enforced"), "host_files hidden_paths read_only_paths copy_on_write host_sockets");
    assert_eq!(found(&report, "hidden_paths"), format!("visible: {}", fixture.project.join("secret").display()));

    fixture.sandtree(&["create", "live", "--hide", "secret"]).ok();
    fixture.exec("live", "true").ok();
    forge(&fixture, "live", |record| record["policy"]["rules"] = json!([]));
    assert_eq!(layers(&verify(&fixture, "live").exits(1).json(), "not_enforced"), "policy");
}

#[test]
fn the_proxy_must_have_the_stored_rules_and_answer_by_them() {
    let fixture = fixture!();
    let egress = |status| {
        let report = verify(&fixture, "box").exits(status).json();
        format!("{}: {}", report["policy"]["version"], found(&report, "egress"))
    };
    fixture.sandtree(&["create", "box", "--allow-host", "one.test"]).ok();
    assert_eq!(egress(0), "1: the proxy has the stored rules, and refused a canary name");
    fixture.exec("box", "touch new").ok();
    fixture.sandtree(&["policy", "allow", "box", "*"]).ok();
    assert_eq!(egress(0), "2: the proxy has the stored rules, and resolved a canary name");
    assert!(!fixture.sandtree(&["log", "box", "--json"]).ok().stdout().contains("invalid"));

    let changes = fixture.sandbox_folder("box").join("network/rules.json");
    let stored = fs::read_to_string(&changes).unwrap();
    fs::write(&changes, json!({ "version": 3, "rules": [] }).to_string()).unwrap();
    let stale = egress(1);
    assert!(stale.starts_with("3: the proxy has version 2 with hash "), "{stale}");
    assert!(stale.ends_with("its resolver resolved a canary name, against the rules"), "{stale}");

    // A changed policy passes the check at a start, also that of a merge's throw-away sandbox.
    fs::write(&changes, stored).unwrap();
    fixture.sandtree(&["stop", "box"]).ok();
    fixture.sandtree(&["merge", "box", "--check", "test -e new"]).ok();
    fixture.exec("box", "true").ok();
}
