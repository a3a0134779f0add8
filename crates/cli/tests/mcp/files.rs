//! `read_file`, `write_file` and `edit_file`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::client::Client;
use crate::{events, fields, project};

#[test]
fn a_crlf_file_is_edited_with_the_text_that_was_read_and_no_other_byte_changes() {
    let (fixture, file) = (project(), b"\xef\xbb\xbfone\r\ntwo\r\nthree\r\nmixed\nlatin \xe9\r\nlast");
    fixture.write("crlf", file);
    let mut client = Client::start(&fixture, &["--name", "main"]);
    let read = client.ok("read_file", json!({ "path": "crlf", "offset": 2, "limit": 2 }));
    assert_eq!(
        (&read.0["content"][0]["text"], &read["content"]),
        (&json!("two\r\nthree\r\n"), &json!("two\r\nthree\r\n"))
    );
    let new = read.string("content").replace("two", "2");
    let edited = client.ok("edit_file", json!({ "path": "crlf", "old_string": read["content"], "new_string": new }));
    assert_eq!(fields(&edited["changed"], &["change", "path"]), ["changed crlf"]);
    client.ok("edit_file", json!({ "path": "crlf", "old_string": "2\nthree", "new_string": "2\n2.5\n3" }));
    fixture.sandtree(&["merge", "main"]).ok();
    let expected = b"\xef\xbb\xbfone\r\n2\r\n2.5\r\n3\r\nmixed\nlatin \xe9\r\nlast";
    assert_eq!(std::fs::read(fixture.project.join("crlf")).unwrap(), expected);
}

#[test]
fn an_edit_that_is_in_doubt_changes_nothing() {
    let fixture = project();
    fixture.host("printf 'x\\ny\\nx\\n' >run; chmod 755 run").ok();
    let mut client = Client::start(&fixture, &[]);
    let edit = |old, all| json!({ "path": "run", "old_string": old, "new_string": "", "replace_all": all });
    client.refused("edit_file", edit("x\n", "false"), "text_ambiguous").says("lines 1, 3");
    client.ok("write_file", json!({ "path": "/tmp/ends", "content": "}\n}\n}\n" })).says("outside the project");
    client.refused(
        "edit_file",
        json!({ "path": "/tmp/ends", "old_string": "}\n}\n", "new_string": "" }),
        "text_ambiguous",
    );
    client.refused("edit_file", edit("z", "false"), "text_not_found");
    client.refused("edit_file", edit("", "true"), "usage");
    assert_eq!(client.ok("diff", json!({}))["changes"], json!([]));
    assert_eq!(client.ok("edit_file", edit("x\n", "true"))["replacements"], 2);
    assert_eq!(client.run("", "cat run; stat -c %a run"), "y\n755\n");
    client.ok("undo", json!({})).says("undid call");
    assert_eq!(client.run("", "cat run"), "x\ny\nx\n");
}

#[test]
fn odd_names_round_trip() {
    let fixture = project();
    let names: [&[u8]; 8] =
        [b"co:lon", b"new\nline", b"\"quo'te\"", b"-dash", b"byte\xff", b"back\\n", b"~", b" sp ace "];
    names.iter().for_each(|name| fixture.write(fixture.project.join("odd").join(OsStr::from_bytes(name)), "needle\n"));
    fixture.write("~/own", "in the project");
    let mut client = Client::start(&fixture, &["--name", "main"]);
    let found = client.ok("glob", json!({ "pattern": "odd/*" }))["files"].clone();
    assert_eq!(found.as_array().unwrap().len(), names.len());
    assert_eq!(json!(fields(&client.ok("grep", json!({ "pattern": "needle" }))["matches"], &["path"])), found);
    assert_eq!(client.ok("ls", json!({ "path": "odd" })).text().lines().count(), names.len());
    for path in found.as_array().unwrap() {
        assert_eq!(client.ok("read_file", json!({ "path": path })).text(), "needle\n");
        let edited = client.ok("edit_file", json!({ "path": path, "old_string": "needle", "new_string": "edited" }));
        assert_eq!(&edited["changed"][0]["path"], path);
        client.ok("write_file", json!({ "path": path, "content": "more", "append": true }));
    }
    client.ok("write_file", json!({ "path": "-as it\nis:\"", "content": "raw" }));
    let own = client.ok("glob", json!({ "pattern": "own" }))["files"][0].clone();
    assert_eq!(client.ok("read_file", json!({ "path": own })).text(), "in the project");
    fixture.sandtree(&["merge", "main"]).ok();
    for name in names {
        assert_eq!(fixture.read(fixture.project.join("odd").join(OsStr::from_bytes(name))), "edited\nmore");
    }
    assert_eq!(fixture.read("-as it\nis:\""), "raw");
}

#[test]
fn twenty_megabytes_round_trip() {
    let fixture = project();
    let text: String = (0..900_000).map(|line| format!("line {line:07} of twenty\r\n")).collect();
    let mut client = Client::start(&fixture, &[]);
    assert_eq!(client.ok("write_file", json!({ "path": "new/big", "content": text }))["bytes"], 21_600_000);
    client.ok("edit_file", json!({ "path": "new/big", "old_string": "line 0899999", "new_string": "the end" }));
    assert!(client.ok("read_file", json!({ "path": "new/big" })).says("go on with offset").text().len() < 41_000);
    let (mut whole, mut next) = (String::new(), json!(1));
    while !next.is_null() {
        let page = client
            .ok("read_file", json!({ "path": "new/big", "offset": next, "limit": 1 << 20, "max_bytes": 1 << 22 }));
        (whole, next) = (whole + &page.string("content"), page["next_offset"].clone());
    }
    assert!(whole == text.replace("line 0899999", "the end"));
    client.refused("write_file", json!({ "path": "more", "content": "x".repeat(33 << 20) }), "usage").says("append");
}

#[test]
fn pages_bytes_and_images() {
    let (fixture, bytes) = (project(), Vec::from_iter(0..=255));
    let png = resvg::tiny_skia::Pixmap::new(2, 2).unwrap().encode_png().unwrap();
    fixture.write("picture", &png);
    let mut client = Client::start(&fixture, &[]);
    let page = client.ok("read_file", json!({ "file_path": "a", "offset": "2", "limit": "2", "line_numbers": true }));
    assert_eq!(page.text(), "2\t2\n3\t3\n\n[the file has 5 lines and 10 bytes; go on with offset 4]");
    client.ok("read_file", json!({ "path": "a", "offset": 9 })).says("nothing to read");
    let image = client.ok("read_file", json!({ "path": "picture" })).0;
    assert_eq!(
        image["content"],
        json!([{ "type": "image", "mimeType": "image/png", "data": BASE64_STANDARD.encode(png) }])
    );
    assert!(image["structuredContent"].is_null());
    client.run("", "head -c 40 picture >cut");
    client.ok("read_file", json!({ "path": "cut" })).says("damaged");
    assert_eq!(client.ok("read_file", json!({ "path": "a", "start_line": 2, "end_line": 3 }))["content"], "2\n3\n");
    let exact = BASE64_STANDARD.encode(bytes);
    client.ok("write_file", json!({ "path": "~/bytes", "content": exact, "encoding": "base64" }));
    assert_eq!(client.ok("read_file", json!({ "path": "~/bytes" })).says("not text")["binary"], true);
    assert_eq!(client.ok("read_file", json!({ "path": "~/bytes", "encoding": "base64" }))["content"], exact);
    assert!(!fixture.home.join("bytes").exists());
}

#[test]
fn what_is_no_file_gives_an_error_and_no_hang() {
    let fixture = project();
    let mut client = Client::start(&fixture, &[]);
    client.run("", "mkfifo pipe; ln -s loop loop");
    for path in ["pipe", "d", "/dev/zero", "/proc/self/environ"] {
        client.refused("read_file", json!({ "path": path }), "not_a_file");
        client.refused("edit_file", json!({ "path": path, "old_string": "a", "new_string": "b" }), "not_a_file");
        assert_eq!(client.call("write_file", json!({ "path": path, "content": "x" })).0["isError"], true);
    }
    client.refused("grep", json!({ "pattern": "x", "path": "pipe" }), "not_a_file");
    assert_eq!(client.ok("grep", json!({ "pattern": "^5" }))["total"], 2);
    client.refused("read_file", json!({ "path": "missing" }), "not_found");
    for path in ["loop", "nul\0", &"long".repeat(5000)] {
        assert_eq!(client.call("read_file", json!({ "path": path })).0["isError"], true);
    }
}

#[test]
fn a_hidden_file_and_a_link_to_it_are_never_shown() {
    let fixture = project();
    fixture.write(".env", "CANARY in the project\n");
    fixture.write(fixture.home.join(".ssh/key"), "CANARY in home\n");
    fixture.host("ln -s .env link; ln -s $HOME/.ssh/key key").ok();
    for (flags, is_shown) in [(&["--hide", ".env"][..], false), (&[], true)] {
        let mut client = Client::start(&fixture, flags);
        let copy = "cat .env link; cp -L link copy; ln -s $PWD/.env $SANDTREE_ARTIFACTS/l.md; cat link >$SANDTREE_ARTIFACTS/c.md";
        let calls = [
            ("execute", json!({ "command": copy })),
            ("read_file", json!({ "path": ".env" })),
            ("read_file", json!({ "path": "link" })),
            ("grep", json!({ "pattern": "CANAR.", "ignored": true })),
            ("grep", json!({ "pattern": "CANAR.", "path": "link" })),
            ("diff", json!({ "ignored": true })),
            ("artifacts", json!({ "name": "c.md" })),
        ];
        for (tool, arguments) in calls {
            assert_eq!(client.call(tool, arguments).has("CANARY"), is_shown, "{tool}");
        }
        client.refused("artifacts", json!({ "name": "l.md" }), "artifact_not_found");
        client.call("write_file", json!({ "path": "link", "content": "over" }));
        assert_eq!(client.call("diff", json!({})).has("-CANARY"), is_shown);
        for path in ["key".into(), fixture.home.join(".ssh/key"), fixture.state.clone()] {
            client.refused("read_file", json!({ "path": path }), "not_found");
        }
    }
}

#[test]
fn the_routes_work_as_for_commands() {
    let fixture = project();
    let skills = fixture.root.join("skills");
    fixture.write(skills.join("review/SKILL.md"), "be kind\n");
    let mut client = Client::start(&fixture, &["--name", "main", "--shared", "--skills", skills.to_str().unwrap()]);
    let child = client.fork("", "child");
    let wrote = client.ok("write_file", json!({ "path": "/shared/plan", "content": "a plan", "handle": child }));
    assert_eq!(fields(&wrote["changed"], &["change", "path"]), ["created /shared/plan"]);
    assert_eq!(client.ok("read_file", json!({ "path": "/shared/plan" })).text(), "a plan");
    assert_eq!(events(&fixture, "child", "shared")[0]["changes"][0]["path"], "plan");
    let found = client.ok("glob", json!({ "pattern": "/skills/*/SKILL.md", "handle": child }));
    assert_eq!(found["files"], json!(["/skills/review/SKILL.md"]));
    client.refused("write_file", json!({ "path": found["files"][0], "content": "" }), "read_only");
    let mut without = Client::start(&fixture, &[]);
    ["/shared", "/skills"].iter().for_each(|path| drop(without.refused("ls", json!({ "path": path }), "not_found")));
}

#[test]
fn the_file_tools_start_no_program() {
    let fixture = project();
    let mut client = Client::start(&fixture, &["--env", "PATH=/nowhere", "--env", "SHELL=/nowhere"]);
    client.ok("write_file", json!({ "path": "n", "content": "new" }));
    client.ok("edit_file", json!({ "path": "n", "old_string": "new", "new_string": "edited" }));
    for (tool, arguments) in [("read_file", json!({ "path": "n" })), ("grep", json!({ "pattern": "edit" }))] {
        client.ok(tool, arguments).says("edited");
    }
    assert_eq!(client.ok("execute", json!({ "command": "cat n" }))["exit_code"], 127);
}
