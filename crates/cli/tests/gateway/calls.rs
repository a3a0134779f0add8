//! Commands and files.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use sandtree_testkit::{Sleeper, eventually};
use serde_json::{Value, json};

use crate::scene::{Client, Gateway, each, each_in, project};

fn with_root(test: impl FnOnce(&Gateway, Client)) {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &[]);
    test(&gateway, gateway.client(&["ann"]).job(json!({})).root());
}

#[test]
fn a_command_gets_its_arguments_and_tells_how_it_ended() {
    with_root(|_, root| {
        let exec = |asked: Value| root.post("/exec", asked).ok();
        let script = "cat - b; echo $WORD >&2; exit 3";
        let done = exec(json!({ "command": script, "cwd": "d", "env": { "WORD": "é" }, "stdin": "in\n" }));
        assert_eq!(
            [&done["stdout"], &done["stderr"], &done["exit_code"]],
            [&json!("in\nb\n"), &json!("é\n"), &json!(3)]
        );
        assert_eq!(exec(json!({ "command": ["echo", "$HOME", "*"] }))["stdout"], "$HOME *\n");
        assert_eq!(exec(json!({ "command": ["no-such-program"] }))["exit_code"], 127);
        assert_eq!(exec(json!({ "command": ["sh", "-c", "kill -9 $$"] }))["signal"], 9);
        assert_eq!(exec(json!({ "command": "sleep 600", "timeout": 0.2 }))["timed_out"], true);
        let escapes = String::from_iter((0..=u8::MAX).map(|byte| format!("\\{byte:03o}")));
        let binary = exec(json!({ "command": ["printf", escapes] }));
        let exact = json!(BASE64_STANDARD.encode(Vec::from_iter(0..=u8::MAX)));
        assert_eq!([&binary["binary"], &binary["stdout_base64"]], [&json!(true), &exact]);
        assert_eq!(
            exec(json!({ "command": "stty size", "terminal": { "rows": 7, "columns": 9 } }))["stdout"],
            "7 9\r\n"
        );
        root.post("/exec", json!({ "command": "true", "cwd": "gone" })).refuses(422, "cwd_missing");
        root.sh("cd d; export KEPT=yes");
        assert_eq!(root.sh("cat b; echo $KEPT"), "b\nyes\n");
        let logged = root.get(&format!("/calls/{}", done["call"])).ok();
        assert_eq!([&logged["by"], &logged["tool"], &logged["command"][0]], ["principal:ann", "http", script]);
        assert_eq!(each(&root.get("/calls/2/output").lines(), "text"), "$HOME *\n");
        assert!(root.get("/events/verify").ok()["events"].as_u64() > Some(8));
    });
}

#[test]
fn output_is_streamed_while_the_command_runs() {
    with_root(|_, root| {
        let script = "echo one; until test -e go; do sleep 0.05; done; printf '\\377' >&2; exit 4";
        let mut events = root.stream("GET", "/events?follow=true", "");
        let mut lines = root.stream("POST", "/exec", &json!({ "command": script, "stream": true }).to_string());
        assert_eq!(lines.next().unwrap(), json!({ "event": "started", "call": 1 }));
        assert_eq!(lines.next().unwrap(), json!({ "event": "stdout", "text": "one\n" }));
        assert_eq!(events.next().unwrap()["event"], "start");
        let mut queued = root.stream("POST", "/exec", r#"{"command": "true", "stream": true}"#);
        assert_eq!(queued.next().unwrap(), json!({ "event": "queued", "behind": 1 }));
        root.post("/exec", json!({ "command": "touch go", "parallel": true })).ok();
        assert_eq!(lines.next().unwrap(), json!({ "event": "stderr", "base64": "/w==" }));
        assert_eq!((lines.next().unwrap()["exit_code"].clone(), lines.next()), (json!(4), None));
        assert!(events.any(|event| event["status"] == 4) && queued.last().unwrap()["exit_code"] == 0);
    });
}

#[test]
fn a_client_that_hangs_up_ends_its_command_but_not_one_in_the_background() {
    with_root(|_, root| {
        let (passing, lasting) = (Sleeper::new(), Sleeper::new());
        let started = root.post("/exec", json!({ "command": format!("echo up; {lasting}"), "background": true })).ok();
        let running = root.begin("POST", "/exec", json!({ "command": passing.to_string() }).to_string().as_bytes());
        passing.wait_for(1);
        drop(running);
        passing.wait_for(0);
        let call = root.at(&format!("/calls/{}", started["call"]));
        let mut output = call.stream("GET", "/output?follow=true", "");
        assert_eq!(
            (output.next().unwrap()["text"].clone(), call.get("?wait=0.1").ok()["result"].clone()),
            (json!("up\n"), json!("running"))
        );
        lasting.wait_for(1);
        call.post("/kill", json!({})).ok();
        assert_eq!((output.next(), call.get("?wait=60").ok()["signal"].clone()), (None, json!(9)));
        root.get("/calls/99/output?follow=true").refuses(404, "call_not_found");
    });
}

#[test]
fn of_200_mb_of_output_come_the_head_the_tail_and_the_total_in_bounded_memory() {
    with_root(|gateway, root| {
        root.sh("true");
        let (before, script) = (gateway.peak(), "echo first; head -c 200000000 /dev/zero | tr '\\0' x; echo last");
        let done = root.post("/exec", json!({ "command": script })).ok();
        let text = done["stdout"].as_str().unwrap();
        assert!(text.starts_with("first\nxx") && text.ends_with("xxlast\n") && text.len() < (1 << 20) + 100);
        assert_eq!([&done["truncated"], &done["stdout_bytes"]], [&json!(true), &json!(200_000_011)]);
        // Nobody reads this one, so it must wait.
        let unread = json!({ "command": "yes | head -c 200000000; touch all", "stream": true }).to_string();
        let mut lines = root.stream("POST", "/exec", &unread);
        lines.nth(2).unwrap();
        root.post("/exec", json!({ "command": "sleep 1", "parallel": true })).ok();
        root.get("/stat?path=all").refuses(404, "not_found");
        assert!(gateway.peak() - before < 32 << 20, "from {before} to {}", gateway.peak());
    });
}

#[test]
fn input_of_any_size_comes_in_a_form() {
    with_root(|_, root| {
        let form = |command: &str| {
            let part = |name: &str| format!("--edge\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n");
            let head = format!("{}{}\r\n{}", part("request"), json!({ "command": command }), part("stdin"));
            let body = [head.as_bytes(), &[0xff; 6_000_000], b"\r\n--edge--\r\n"].concat();
            root.and("Content-Type: multipart/form-data; boundary=edge").send("POST", "/exec", body).ok()["stdout"]
                .clone()
        };
        assert_eq!([form("wc -c"), form("echo unread")], ["6000000\n", "unread\n"]);
    });
}

#[test]
fn files_go_in_and_out_whole_in_bounded_memory() {
    with_root(|gateway, root| {
        root.sh("true");
        let (before, bytes) = (gateway.peak(), Vec::from_iter((0..40_000_000_u32).map(|at| (at % 251) as u8)));
        assert_eq!(root.send("PUT", "/file?path=new/a%20b%0A.bin", &bytes).ok()["size"], bytes.len());
        let (mut download, mut back) = (root.begin("GET", "/file?path=new/a%20b%0A.bin", b""), Vec::new());
        download.head().and_then(|_| download.read_to_end(&mut back)).unwrap();
        assert!(back == bytes && gateway.peak() - before < 16 << 20);
        root.send("PUT", "/file?path=~/empty", "").ok();
        assert_eq!(
            (root.sh("wc -c <~/empty"), root.get("/file?path=~/empty").has(200).body),
            ("0\n".into(), String::new())
        );
        assert_eq!(each(&root.get("/events").lines(), "result").matches("exited").count(), 6);
        assert!(!gateway.fixture.exists("new"));
    });
}

#[test]
fn an_upload_that_is_cut_short_changes_nothing() {
    with_root(|gateway, root| {
        let cut = root.and("Content-Length: 100").begin("PUT", "/file?path=a", b"half");
        eventually("it has started", || root.get("/calls/1").status == 200);
        drop(cut);
        assert_ne!(root.get("/calls/1?wait=60").ok()["result"], "exited");
        assert_eq!(root.sh("cat a"), gateway.fixture.read("a"));
    });
}

#[test]
fn files_are_listed_moved_removed_and_watched_as_the_sandbox_sees_them() {
    with_root(|_, root| {
        root.sh("ln -s a link; mkfifo pipe; cd /tmp");
        let mut changes = root.stream("GET", "/watch?path=d&recursive=true", "");
        assert_eq!(changes.next().unwrap()["event"], "watching");
        assert_eq!(root.post("/folder?path=d/e", json!({})).ok()["kind"], "folder");
        assert_eq!(changes.next().unwrap(), json!({ "event": "created", "path": "e" }));
        root.post("/move?path=d/b&to=d/e/c", json!({})).ok();
        assert_eq!(each(&Vec::from_iter(changes.take(2)), "path"), "b e/c");
        assert_eq!(each_in(&root.get("/folder?path=d&depth=2").ok(), "kind"), "folder file");
        assert_eq!(root.get("/stat?path=link").ok()["link"], "a");
        root.delete("/file?path=d").ok();
        root.get("/folder?path=d").refuses(404, "not_found");
        root.delete("/file?path=").refuses(400, "usage");
        for path in
            ["pipe", ".", "/dev/zero", "/proc/self/environ", "/proc/1/environ", "/proc/self/root/proc/self/maps"]
        {
            assert!((400..500).contains(&root.get(&format!("/file?path={path}")).status), "{path}");
        }
        assert!((400..500).contains(&root.send("PUT", "/file?path=/usr/new", "x").status));
    });
}
