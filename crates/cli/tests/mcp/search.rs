//! `ls`, `glob` and `grep`.

use serde_json::{Value, json};

use crate::client::Client;
use crate::{fields, project};

#[test]
fn ls_gives_kinds_and_sizes() {
    let fixture = project();
    fixture.host("ln -s b d/link; mkdir d/empty").ok();
    let mut client = Client::start(&fixture, &[]);
    assert_eq!(client.ok("ls", json!({ "path": "d" })).text(), "b  10\nempty/\nlink -> b");
    assert_eq!(fields(&client.ok("ls", json!({}))["entries"], &["name"]), [".git", ".gitignore", "a", "d"]);
    client.ok("ls", json!({ "path": "d/empty" })).says("[no entries]");
}

#[test]
fn glob_and_grep_see_the_sandboxs_files_and_leave_out_what_git_ignores() {
    let fixture =
        project().with_files(&[("build/x.rs", "Needle"), ("src/old.rs", "needle"), (".ci/y.py", "a\nneedle()\nz\n")]);
    let mut client = Client::start(&fixture, &[]);
    client.run("", "rm src/old.rs; echo NEEDLE >src/new.rs; printf 'needle\\0' >binary");
    let mut glob = |arguments: Value| client.ok("glob", arguments)["files"].clone();
    assert_eq!(glob(json!({ "pattern": "*.rs" })), json!(["src/new.rs"]));
    assert_eq!(
        glob(json!({ "pattern": "**/*.{rs,py}", "ignored": "true" })),
        json!([".ci/y.py", "build/x.rs", "src/new.rs"])
    );
    assert_eq!(glob(json!({ "pattern": "*", "path": "d" })), json!(["d/b"]));
    assert_eq!(glob(json!({ "pattern": fixture.project.join("src/*.{rs,c}") })), json!(["src/new.rs"]));
    assert_eq!(glob(json!({ "pattern": "HEAD", "ignored": true })), json!([]));
    let mut grep = |arguments: Value| client.ok("grep", arguments).text();
    assert_eq!(grep(json!({ "pattern": "needle" })), ".ci/y.py:2:needle()");
    assert_eq!(grep(json!({ "pattern": "needle", "-i": true, "type": "rust" })), "src/new.rs:1:NEEDLE");
    assert_eq!(
        grep(json!({ "pattern": "e()", "literal": true, "context": 1 })),
        ".ci/y.py-1-a\n.ci/y.py:2:needle()\n.ci/y.py-3-z"
    );
    assert_eq!(grep(json!({ "pattern": "2\\n3", "multiline": true, "glob": "a" })), "a:2:2\na:3:3");
    assert_eq!(grep(json!({ "pattern": "^[1-3]$", "output": "files" })), "a:3\nd/b:3");
    assert_eq!(grep(json!({ "pattern": "^[235]", "path": "a", "context": 1 })), "a-1-1\na:2:2\na:3:3\na-4-4\na:5:5");
    assert_eq!(grep(json!({ "pattern": "needle", "path": "binary" })), "binary:1:needle");
    let absolute = fixture.project.join("d/*");
    for (path, glob) in [("", "!d"), ("", "!d/"), ("", "a, *.x")] {
        assert_eq!(grep(json!({ "pattern": "^5", "path": path, "glob": glob })), "a:5:5", "{glob}");
    }
    for (path, glob) in [("d", "d/b"), ("d", "b"), ("", "d/"), ("", absolute.to_str().unwrap())] {
        assert_eq!(grep(json!({ "pattern": "^5", "path": path, "glob": glob })), "d/b:5:5", "{glob}");
    }
    assert_eq!(grep(json!({ "pattern": "absent" })), "[no matches]");
    client.call("grep", json!({ "pattern": "(" })).says("literal");
}

#[test]
fn pages_give_each_match_once_and_in_order() {
    let fixture = project();
    (0..300).for_each(|file| {
        fixture.write(format!("many/{:02}/{file:03}", file / 10), format!("hit {}\n", "x".repeat(file * 5)).repeat(2))
    });
    let mut client = Client::start(&fixture, &[]);
    let (mut all, mut next) = (Vec::new(), json!(0));
    while !next.is_null() {
        let page = client.ok("grep", json!({ "pattern": "hit", "offset": next, "limit": 150 }));
        assert!(page["total"] == 600 && page.text().len() < 41_000);
        all.extend(fields(&page["matches"], &["path", "line"]));
        next = page["next_offset"].clone();
    }
    assert!(all.len() == 600 && all.is_sorted_by(|one, next| one < next));
}
