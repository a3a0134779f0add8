//! `exec --collect`.

use std::io::Read;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use sandtree_testkit::{Fixture, Outcome, fixture};
use serde_json::json;

use super::logged;
use super::refusals::PIXEL;
use crate::{Script, with_main};

fn collect(fixture: &Fixture, path: &str, script: &str) -> Outcome {
    fixture.sandtree(&["exec", "main", "--collect", path, "-c", script])
}

#[test]
fn a_collected_file_is_stored_whatever_it_holds_and_then_deleted() {
    let fixture = with_main();
    let script = format!("head -c 900000 /dev/urandom | tee /tmp/fake.png | cksum; {PIXEL} >~/.shot");
    let made = fixture.sandtree(&["exec", "main", "--collect", "/tmp/fake.png", "--collect", "~/.shot", "-c", &script]);
    let sum = made.ok().says("collected /tmp/fake.png as artifact://collected/fake.png").stdout();
    fixture.script("st artifacts main --cat collected/fake.png | cksum").prints(&sum);
    fixture.exec("main", "test ! -e /tmp/fake.png -a ! -e ~/.shot").ok();
    let all = fixture.script("st artifacts main --json").json();
    let facts = |at: usize| json!(["name", "mime", "inline"].map(|key| &all["stored"][at][key]));
    assert_eq!(facts(0), json!(["collected/fake.png", "application/octet-stream", false]));
    assert_eq!(facts(1), json!(["collected/_.shot", "image/png", true]));
}

#[test]
fn it_is_collected_also_after_a_failure_a_timeout_and_an_interrupt() {
    let fixture = with_main();
    collect(&fixture, "/tmp/a", "echo 1 >/tmp/a; exit 3").exits(3);
    fixture.host("$SANDTREE exec main --timeout 1s --collect /tmp/a -c 'echo 2 >/tmp/a; sleep 60'").exits(124);
    let mut command = fixture.command(&fixture.binary);
    command.args(["exec", "main", "--collect", "/tmp/a", "--", "sh", "-c", "echo 3 >/tmp/a; echo; exec sleep 60"]);
    let mut client = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    client.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    kill_process(Pid::from_child(&client), Signal::TERM).unwrap();
    assert_eq!(client.wait().unwrap().code(), Some(128 + 15));
    assert_eq!(logged(&fixture, "main"), ["collected/a 1", "collected/a 2", "collected/a 3"]);
    fixture.exec("main", "test ! -e /tmp/a").ok();
}

#[test]
fn it_has_a_commands_rights_and_what_is_refused_stays() {
    let fixture = with_main();
    collect(&fixture, "d/../a", "echo ran").refuses("artifact_in_workspace").prints("");
    collect(&fixture, "/tmp/way/a", "ln -s $PWD /tmp/way").refuses("artifact_in_workspace");
    collect(&fixture, "/tmp/none", "true").refuses("artifact_missing");
    collect(&fixture, "/tmp/none", "false").exits(1).says("artifact_missing");
    collect(&fixture, "/tmp/pipe", "mkfifo /tmp/pipe").refuses("artifact_not_a_file");
    collect(&fixture, "/tmp/big", "truncate -s 51M /tmp/big").refuses("artifact_size");
    collect(&fixture, "/tmp/shut", "echo 1 >/tmp/shut; chmod 0 /tmp/shut").refuses("artifact_unreadable");
    fixture.exec("main", "ls a /tmp/pipe /tmp/big /tmp/shut").ok();
    collect(&fixture, "/tmp/shut", "chmod 400 /tmp/shut").ok();
    let kept = collect(&fixture, "/tmp/d/a", "mkdir /tmp/d; echo 1 >/tmp/d/a; chmod 500 /tmp/d").ok();
    kept.says("it is not deleted: Permission denied");
    assert_eq!(logged(&fixture, "main")[5..], ["/tmp/shut artifact_unreadable", "collected/shut 1", "collected/a 1"]);
}

#[test]
fn its_deletion_from_the_shared_folder_is_in_the_collectors_log() {
    let fixture = fixture!();
    fixture.script("st create main --shared; st fork main other; st exec other -c 'echo 1 >/shared/a'");
    collect(&fixture, "/shared/a", "true").ok();
    fixture.exec("other", "test ! -e /shared/a").ok();
    let [own, other] = ["main", "other"].map(|name| fixture.sandtree(&["log", name]).ok().stdout());
    assert!(own.contains("in /shared, by call 2:") && own.contains("call 2: collect /shared/a"), "{own}");
    assert!(own.contains("D /shared/a") && !other.contains("D /shared/a"), "{own}{other}");
}

#[test]
fn an_empty_file_is_collected_but_none_of_proc_as_one() {
    let fixture = with_main();
    collect(&fixture, "/proc/self/status", "true").refuses("artifact_not_a_file");
    collect(&fixture, "/tmp/empty", "touch /tmp/empty").ok();
}

#[test]
fn a_file_that_cannot_be_stored_is_not_deleted() {
    let fixture = with_main();
    let store = fixture.sandbox_folder("main").join("artifacts");
    fixture.write(store.join("index.json"), "damaged");
    collect(&fixture, "/tmp/a", "echo 1 >/tmp/a").refuses("state_damaged");
    std::fs::remove_dir_all(store).unwrap();
    collect(&fixture, "/tmp/a", "cat /tmp/a").ok().prints("1\n");
}
