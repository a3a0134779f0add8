//! The official Python client.

use sandtree_testkit::{Run, has_programs};

use crate::{events, fields, project};

fn delegate(mode: &str, revision: &str) {
    if !has_programs(&["python-with-mcp"]) {
        return;
    }
    let (fixture, script) = (project(), include_str!("delegation.py"));
    let before = fixture.tree();
    let mut python = fixture.command("python-with-mcp");
    python.args(["-c", script]).arg(&fixture.binary).arg(mode).outcome().ok().prints(&format!("{revision}\n"));
    assert_eq!(fixture.tree(), before);
    assert_eq!(
        fields(&events(&fixture, "main", "merge").into(), &["child", "by"]),
        ["one handle:main", "two handle:main"]
    );
    fixture.sandtree(&["merge", "main"]).ok();
    assert_eq!([fixture.read("a"), fixture.read("d/b")], ["one\n2\n3\n4\n5\n", "two\n"]);
}

#[test]
fn it_drives_a_whole_delegation_after_a_handshake() {
    delegate("legacy", "2025-11-25");
}

#[test]
fn it_drives_a_whole_delegation_in_the_stateless_revision() {
    delegate("2026-07-28", "2026-07-28");
}

#[test]
fn left_to_itself_it_chooses_the_stateless_revision() {
    delegate("auto", "2026-07-28");
}
