//! What outlasts a sandbox, and who gets it. A script stands in for the agent.

use sandtree_testkit::Fixture;

use crate::scene::{project, stand_in};

/// It prints the conversation so far, and adds its last argument.
fn talker(fixture: &Fixture) -> String {
    let script = "for last; do :; done; cd ~/.claude/projects; touch talk; cat talk; echo $last >>talk";
    stand_in(fixture, "claude", script)
}

#[test]
fn conversations_are_kept_for_one_project_and_preset_and_never_reach_a_fork_or_a_check() {
    let fixture = project();
    let shell = talker(&fixture);
    let host = |script: &str| fixture.host(&format!("set -e; {shell} {script}")).ok();
    host("st run --rm -- claude one; st run --name s -- claude two").prints("one\n");
    host("st fork s child; st run --name child -- claude own; st exec child -- claude more").prints("own\n");
    host("st fork child grandchild; st exec grandchild -- claude deep").prints("");
    host("st exec s -c 'echo x >x'; st merge s --check '! test -e ~/.claude/projects/talk'");
    host("st discard --force s; st gc; st run -- claude three").prints("one\ntwo\n");
    host("mkdir ../other; st -C ../other run -- claude elsewhere").prints("");
    host("mkdir -p ~/.config/sandtree/agents; echo 'extends = \"claude\"' >~/.config/sandtree/agents/work.toml");
    host("st run --agent work -- claude apart").prints("");
    host("st run --hide ~/.claude/projects --agent claude -- sh -c '! test -e ~/.claude/projects'");
    assert!(!fixture.home.join(".claude").exists());
}

#[test]
fn conversations_are_forgotten_on_request_once_no_sandbox_has_them() {
    let fixture = project();
    let shell = talker(&fixture);
    let host = |script: &str| fixture.host(&format!("set -e; {shell} {script}"));
    host("st create s --agent claude; st exec s -- claude one").ok();
    assert!(host("st agents --json").json()["agents"][0]["conversations"].is_string());
    host("st agents --forget claude").refuses("sandbox_busy");
    host("st agents --forget ..").exits(2);
    host("st stop s; st agents --forget claude; st exec s -- claude two").ok().prints("");
}

#[test]
fn what_a_sandbox_adds_to_conversations_counts_towards_its_disk_limit() {
    let fixture = project();
    let write = |name: &str, size: &str, flags: &[&str]| {
        let script = format!("head -c {size} /dev/urandom >~/.claude/projects/{name}; sleep .2");
        fixture.sandtree(&[&["run", "--agent", "claude"], flags, &["--", "sh", "-c", &script]].concat())
    };
    write("earlier", "8M", &[]).ok();
    write("little", "1M", &["--disk", "4M"]).ok();
    write("much", "40M", &["--disk", "4M"]).says("disk");
}
