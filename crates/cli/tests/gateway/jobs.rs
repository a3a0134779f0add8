//! A job's start, its ends, and a gateway that dies.

use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;

use sandtree_files::{Lock, fd_path};
use sandtree_testkit::{Sleeper, eventually};
use serde_json::json;

use crate::scene::{Client, Gateway, each_in, project, sandboxes};

const REPORT: &str = "echo '# done' >$SANDTREE_ARTIFACTS/report.md; echo >$SANDTREE_ARTIFACTS/run.exe";

fn saved(job: &Client) -> String {
    let listed = job.get("/artifacts").ok();
    assert_eq!(each_in(&listed["refused"], "path"), "run.exe");
    job.get(&format!("/artifacts/{}", each_in(&listed["artifacts"], "digest"))).has(200).body
}

#[test]
fn its_sandbox_is_made_once_on_first_use_and_goes_with_it() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &[]);
    let job = gateway.client(&["ann"]).job(json!({}));
    assert_eq!((job.get("/sandboxes").ok(), sandboxes(&fixture)), (json!([]), String::new()));
    let racing = [(); 6].map(|()| job.root()).map(|root| std::thread::spawn(move || root.sh("echo >>/tmp/count")));
    racing.into_iter().for_each(|thread| drop(thread.join().unwrap()));
    assert_eq!((job.root().sh("wc -l </tmp/count"), sandboxes(&fixture)), ("6\n".into(), job.name().into()));
    job.root().delete("").refuses(400, "usage");
    assert_eq!(job.delete("").ok()["outcome"], "removed");
    assert_eq!(job.story(), "created started ending cleanup_started cleanup_ended");
    job.root().post("/exec", json!({ "command": "true" })).refuses(409, "job_ended");
    assert_eq!((sandboxes(&fixture), job.delete("").ok()["reason"].clone()), (String::new(), json!("finished")));
    assert_eq!(job.root().get("/events").lines().last().unwrap()["event"], "discard");
}

#[test]
fn an_end_waits_for_the_running_call_and_saves_what_it_made() {
    let (fixture, sleeper) = (project(), Sleeper::new());
    let gateway = Gateway::start(&fixture, &[]);
    let job = gateway.client(&["ann"]).job(json!({}));
    let script = format!("{sleeper} & until test -e go; do sleep 0.05; done; rm go; {REPORT}");
    let mut running = job.root().begin("POST", "/exec", json!({ "command": script }).to_string().as_bytes());
    sleeper.wait_for(1);
    let mut ending = job.begin("DELETE", "", b"");
    eventually("it is ending", || job.get("").ok()["state"] == "ending");
    job.root().send("PUT", "/file?path=go", "").refuses(409, "job_ended");
    fixture.sandtree(&["exec", "--background", job.name(), "--", "touch", "go"]).ok();
    assert_eq!(running.answer().unwrap().ok()["exit_code"], 0);
    assert_eq!((ending.answer().unwrap().ok()["outcome"].clone(), saved(&job)), (json!("removed"), "# done\n".into()));
    assert_eq!(sleeper.count(), 0);
}

#[test]
fn a_cancel_interrupts_the_running_call_and_is_final() {
    let (fixture, sleeper) = (project(), Sleeper::new());
    let gateway = Gateway::start(&fixture, &[]);
    let job = gateway.client(&["ann"]).job(json!({}));
    let asked = json!({ "command": format!("trap '' TERM; {REPORT}; {sleeper}") }).to_string();
    let mut running = job.root().fork(json!({})).begin("POST", "/exec", asked.as_bytes());
    sleeper.wait_for(1);
    assert_eq!(job.post("/cancel", json!({})).ok()["reason"], "cancelled");
    running.answer().unwrap().refuses(409, "job_cancelled");
    assert_eq!((sleeper.count(), saved(&job), sandboxes(&fixture)), (0, "# done\n".into(), String::new()));
    job.send("PATCH", "", r#"{"ttl": 60}"#).refuses(409, "job_cancelled");
    drop(gateway);
    job.of(&Gateway::start(&fixture, &[]))
        .root()
        .post("/exec", json!({ "command": "true" }))
        .refuses(409, "job_cancelled");
}

#[test]
fn a_job_expires_with_its_processes() {
    let (fixture, sleeper) = (project(), Sleeper::new());
    let gateway = Gateway::start(&fixture, &[]);
    let job = gateway.client(&["ann"]).job(json!({}));
    job.root().sh(&format!("{REPORT}; {sleeper} >/dev/null 2>&1 &"));
    sleeper.wait_for(1);
    job.send("PATCH", "", r#"{"ttl": 1}"#).ok();
    eventually("it has ended", || job.get("").ok()["state"] == "ended");
    assert_eq!((sleeper.count(), saved(&job), sandboxes(&fixture)), (0, "# done\n".into(), String::new()));
    job.root().get("/file?path=a").refuses(409, "job_expired");
}

#[test]
fn no_end_drops_unmerged_work_unless_that_was_asked_for() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &[]);
    let ann = gateway.client(&["ann"]);
    let (reviewed, forced, passing) = (ann.job(json!({})), ann.job(json!({})), ann.job(json!({ "keep": "nothing" })));
    reviewed.root().sh("echo work >new");
    for job in [&forced, &passing] {
        job.root().fork(json!({})).sh("echo work >a");
    }
    let outcomes = [&reviewed, &forced, &passing].map(|job| job.post("/cancel", json!({})).ok()["outcome"].clone());
    assert_eq!(outcomes, ["kept", "kept", "removed"]);
    assert_eq!(each_in(&reviewed.root().get("/diff").ok()["changes"], "path"), "new");
    assert_eq!(forced.delete("?force=true").ok()["outcome"], "removed");
    let merged = ann.job(json!({}));
    merged.root().sh("echo more >other");
    assert_eq!(merged.delete("").ok()["outcome"], "kept");
    fixture.sandtree(&["merge", merged.name()]).ok();
    assert_eq!(merged.delete("").ok()["outcome"], "removed");
    fixture.sandtree(&["merge", "--rm", reviewed.name()]).ok();
    assert_eq!((fixture.read("new"), sandboxes(&fixture)), ("work\n".into(), String::new()));
    drop(gateway);
    let gateway = Gateway::start(&fixture, &[]);
    eventually("it no longer counts", || reviewed.of(&gateway).get("").ok()["outcome"] == "removed");
}

#[test]
fn a_gateway_that_is_started_again_adopts_live_sandboxes_and_finishes_ends() {
    let (fixture, server, call) = (project(), Sleeper::new(), Sleeper::new());
    let gateway = Gateway::start(&fixture, &[]);
    let ann = gateway.client(&["ann"]);
    let (live, ending) = (ann.job(json!({})), ann.job(json!({})));
    let number =
        live.root().post("/exec", json!({ "command": server.to_string(), "background": true })).ok()["call"].clone();
    let asked = json!({ "command": format!("{REPORT}; {call}") }).to_string();
    let _running = ending.root().begin("POST", "/exec", asked.as_bytes());
    call.wait_for(1);
    let _waiting = ending.begin("DELETE", "", b"");
    eventually("it is ending", || ending.get("").ok()["state"] == "ending");
    drop(gateway);
    call.wait_for(0);
    let gateway = Gateway::start(&fixture, &[]);
    let (live, ending) = (live.of(&gateway), ending.of(&gateway));
    eventually("it has ended", || ending.get("").ok()["outcome"] == "removed");
    assert_eq!(
        (saved(&ending), live.story(), server.count()),
        ("# done\n".into(), "created started adopted".into(), 1)
    );
    assert_eq!(live.root().post(&format!("/calls/{number}/kill"), json!({})).ok()["was_running"], true);
}

/// The test stands in for the handler of a gateway that was killed, and for the sandbox's keeper.
#[test]
fn an_end_succeeds_where_another_drops_the_sandbox_first() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &[]);
    let job = gateway.client(&["ann"]).job(json!({}));
    job.root().sh("true");
    fixture.sandtree(&["stop", job.name()]).ok();
    let folder = fixture.sandbox_folder(job.name());
    let lock = Lock::wait(&folder).unwrap();
    let keeper = UnixListener::bind(fd_path(lock.as_fd()).join("control")).unwrap();
    let mut ending = job.begin("DELETE", "", b"");
    let stopper = keeper.accept().unwrap();
    std::fs::rename(&folder, folder.with_file_name(".gone-first")).unwrap();
    drop((stopper, keeper, lock));
    assert_eq!(ending.answer().unwrap().ok()["outcome"], "removed");
}

#[test]
fn orphans_are_reaped_but_not_their_work_nor_the_users_sandboxes() {
    let (fixture, sleeper) = (project(), Sleeper::new());
    fixture.sandtree(&["create", "mine", "--label=sandtree.job=other"]).ok();
    let gateway = Gateway::start(&fixture, &[]);
    let ann = gateway.client(&["ann"]);
    let (idle, busy) = (ann.job(json!({})), ann.job(json!({})));
    idle.root().sh("true");
    busy.root().sh(&format!("echo work >new; {sleeper} >/dev/null 2>&1 &"));
    sleeper.wait_for(1);
    drop(gateway);
    fixture.host("rm $SANDTREE_HOME/gateway/gateway.db*").ok();
    let _gateway = Gateway::start(&fixture, &[]);
    sleeper.wait_for(0);
    eventually("the idle one is reaped", || sandboxes(&fixture) == format!("mine {}", busy.name()));
}

#[test]
fn a_private_gateway_ends_with_its_owner_and_takes_its_jobs_along() {
    let (fixture, sleeper) = (project(), Sleeper::new());
    let mut owner = fixture.command("sleep").arg("600").spawn().unwrap();
    let mut gateway =
        Gateway::of(&fixture, &["serve", "--listen=../socket", "--project=.", &format!("--owner={}", owner.id())]);
    gateway.with(&[]).job(json!({})).root().sh(&format!("{sleeper} >/dev/null 2>&1 &"));
    sleeper.wait_for(1);
    owner.kill().and_then(|()| owner.wait()).unwrap();
    eventually("it has ended", || gateway.has_ended());
    assert_eq!((sleeper.count(), sandboxes(&fixture)), (0, String::new()));
}
