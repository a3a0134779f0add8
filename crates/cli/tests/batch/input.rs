//! Where tasks come from, and what is refused. `crates/batch` has the formats in full.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixListener;

use sandtree_testkit::{Fixture, has_programs};
use serde_json::json;

use crate::scene::{project, sandboxes, statuses};

const FIRST: &str = "setup = 'touch set-up'\n[[task]]\nname = 'a'\ncommand = 'touch ran'\n[[task]]\n";

#[test]
fn a_bad_task_file_starts_nothing_and_names_the_line() {
    let fixture = project();
    let cases = [
        ("name = 'z'\nafter = 'z'\ncommand = 'x'", "tasks_invalid", "line 7: these tasks form a cycle"),
        ("comand = 'x'", "tasks_invalid", "line 6: unknown key `comand`"),
        ("command = 'x'\nname = 'a'", "tasks_invalid", "line 7: the name \"a\" is taken, on line 3"),
        ("command = 'x'\nname = 'a/b'", "tasks_invalid", "line 7: name"),
        ("command = 'x'\nimage = './nope'", "image_not_found", "line 5: there is no image at"),
        ("goal = 'x'\nagent = 'nope'", "agent_unknown", "line 5: "),
        ("goal = 'x'", "agent_unknown", "line 5: a goal needs an agent"),
        ("command = 'x'\nworkspace = '/app'", "usage", "line 5: `workspace`"),
    ];
    for (rest, code, words) in cases {
        fixture.write("../tasks.toml", format!("{FIRST}{rest}"));
        let refused = fixture.sandtree(&["batch", "../tasks.toml"]).exits(if code == "usage" { 2 } else { 125 });
        refused.says(&format!("error[{code}]: ../tasks.toml, {words}"));
        assert_eq!(fixture.sandtree(&["batch", "ls", "--json"]).ok().json(), json!({ "batches": [] }));
        assert_eq!(sandboxes(&fixture), "");
    }
    fixture.write("../tasks.toml", format!("\u{feff}{FIRST}name = 'z'\ncommand = 'true'").replace('\n', "\r\n"));
    fixture.run("z", "touch mine").ok();
    fixture.sandtree(&["batch", "../tasks.toml"]).refuses("sandbox_exists");
    fixture.sandtree(&["merge", "z", "--rm"]).ok();
    assert_eq!(statuses(&fixture.host("$SANDTREE batch --json - <../tasks.toml").ok()), "a:passed z:passed");
    fixture.sandtree(&["batch"]).exits(2);
}

/// An agent that writes its goal down.
fn add_scribe(fixture: &Fixture) {
    let preset = "program = 'sh'\ntask = ['-c', 'printf %s \"$0\" >goal', '{goal}']\n";
    fixture.write(fixture.home.join(".config/sandtree/agents/scribe.toml"), preset);
}

#[test]
fn each_prompt_is_a_goal_for_the_agent() {
    let fixture = project();
    add_scribe(&fixture);
    let ended =
        fixture.sandtree(&["batch", "--json", "--name=b", "--agent=scribe", "--prompt=one", "--prompt=and $two"]);
    assert_eq!(statuses(&ended.ok()), "b-1:passed b-2:passed");
    fixture.run("b-2", "cat goal").ok().prints("and $two");
}

/// Answers as GitHub's API does, with issue 7 and no other.
fn serve_issues(listener: UnixListener) {
    for stream in listener.incoming().flatten() {
        let mut reader = BufReader::new(&stream);
        let head = Vec::from_iter((&mut reader).lines().map_while(|line| line.ok().filter(|line| !line.is_empty())));
        let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok()).unwrap_or(0);
        let asked: serde_json::Value = serde_json::from_reader(reader.take(length)).unwrap_or_default();
        let issue = json!({ "title": "It crashes", "body": "On start.\r\nAlways.", "url": "https://github.test/7" });
        let answer = match asked["variables"]["number"] == 7 {
            true => json!({ "data": { "repository": { "hasIssuesEnabled": true, "issue": issue } } }),
            false => json!({ "errors": [{ "type": "NOT_FOUND", "message": "Could not resolve to an issue" }] }),
        };
        let _ =
            write!(&stream, "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n{answer}");
    }
}

#[test]
fn an_issue_is_read_by_the_real_gh() {
    let fixture = project();
    if !has_programs(&["gh"]) {
        return;
    }
    add_scribe(&fixture);
    let socket = fixture.root.join("github");
    fixture.write(
        fixture.home.join(".config/gh/config.yml"),
        format!("version: \"1\"\nhttp_unix_socket: {}\n", socket.display()),
    );
    let listener = UnixListener::bind(socket).unwrap();
    std::thread::spawn(move || serve_issues(listener));
    let gh = "GH_ENTERPRISE_TOKEN=x GH_NO_UPDATE_NOTIFIER=1 GH_REPO=github.test/me/app";
    let batch = |issues| fixture.host(&format!("{gh} $SANDTREE batch --json --agent scribe --issue {issues}"));
    batch("7,8").refuses("issue_unreadable").says("Could not resolve");
    assert_eq!(statuses(&batch("7").ok()), "issue-7:passed");
    fixture
        .run("issue-7", "cat goal")
        .ok()
        .prints("Resolve this issue, https://github.test/7\n\n# It crashes\n\nOn start.\nAlways.");
}
