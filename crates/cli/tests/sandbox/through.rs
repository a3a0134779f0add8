//! `--write-through`, `--in-place` and the cooperative profile, where writes reach the host at once.

use std::net::TcpListener;

use sandtree_testkit::{fixture, follows_project, has_programs};

use crate::grants::under;

#[test]
fn writes_go_through_only_where_granted() {
    let fixture =
        fixture!().with_files(&[("../home/out/old", ""), ("../home/log", ""), ("dist/old", ""), ("file", "old\n")]);
    let script = "echo a >~/out/new; rm ~/out/old; echo b >>~/log; echo c >dist/new; rm dist/old; echo new >file";
    let flags = "--write-through ~/out --write-through ~/log --write-through dist";
    fixture.host(&format!("$SANDTREE run {flags} -- sh -ec '{script}'")).ok();
    fixture.host("cat ~/out/* ~/log dist/* file").prints("a\nb\nc\nold\n");
    fixture.sandtree(&["diff", "--name-status"]).ok().prints("M\tfile\n");
}

#[test]
fn a_toolchains_cache_can_be_written_through() {
    let fixture =
        fixture!().with_files(&[("../home/.cargo/registry/old", ""), ("../home/.cargo/credentials", "canary")]);
    let script = "touch ~/.cargo/registry/new ~/.cargo/private; cat ~/.cargo/credentials";
    under(&fixture, "--write-through ~/.cargo/registry", script).fails().prints("");
    fixture.host("cd ~/.cargo; ls . registry").prints(".:\ncredentials\nregistry\n\nregistry:\nnew\nold\n");
}

#[test]
fn in_place_edits_and_commits_reach_the_project_and_nothing_else_does() {
    if !follows_project() {
        return;
    }
    let fixture = fixture!().with_files(&[("file", "old\n"), ("../home/secret", "canary")]).committed();
    fixture.host("git remote add origin https://me:canary@example.com/r.git; git worktree add -q ../linked").ok();
    let script = "echo new >file; git commit -qam work; git remote get-url origin; ! cat ~/secret";
    for folder in [".", "../linked"] {
        let outcome = fixture.sandtree(&["-C", folder, "run", "--in-place", "--", "sh", "-ec", script]).ok();
        assert!(!outcome.prints("https://example.com/r.git\n").says("nothing to merge").stderr().contains("warning"));
        fixture.host(&format!("cd {folder}; git log -1 --format=%s; git status --short")).prints("work\n");
    }
    fixture.sandtree(&["create", "a", "--in-place"]).ok();
    ["diff", "merge"].into_iter().for_each(|command| _ = fixture.sandtree(&[command, "a"]).refuses("in_place"));
    fixture.host("$SANDTREE exec a -- touch made; $SANDTREE ls; $SANDTREE discard a; test -e made").ok();
}

#[test]
fn protected_paths_are_read_only_in_place_and_changes_to_them_are_reported() {
    if !follows_project() {
        return;
    }
    let fixture =
        fixture!().with_files(&[(".envrc", "old\n"), ("a/.vscode/tasks.json", "old\n"), ("x.tf", "")]).committed();
    let flags = "--in-place --protect '*.tf'";
    for change in
        ["echo x >.envrc", "rm a/.vscode/tasks.json", "echo x >.git/hooks/pre-commit", "git config a.b c", "rm x.tf"]
    {
        under(&fixture, flags, change).fails();
    }
    let outcome =
        under(&fixture, flags, "echo x >a/.mcp.json; mv a/.vscode a/away; mkdir a/.vscode; touch a/.vscode/tasks.json");
    let outcome = outcome
        .ok()
        .says("warning: the host runs or trusts these")
        .says("a/.mcp.json\n")
        .says("a/.vscode/tasks.json\n");
    assert!(!outcome.stderr().contains(".envrc"), "{outcome}");
}

#[test]
fn the_cooperative_profile_has_the_hosts_files_variables_and_network_and_its_own_workspace() {
    if !has_programs(&["bash"]) {
        return;
    }
    let fixture = fixture!().with_files(&[("../home/login", "login\n"), ("file", "old\n")]).committed();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!("bash -c 'true </dev/tcp/127.0.0.1/{}'", server.local_addr().unwrap().port());
    under(&fixture, "", &connect).fails();
    let script = format!(
        "{connect}; cat ~/login; echo $ANY; touch ~/made; echo new >file; git commit -qam work; ! ls $SANDTREE_HOME/projects"
    );
    fixture.write(fixture.temp.join("script"), script);
    fixture.host("ANY=any $SANDTREE run --profile cooperative -- sh -e $TMPDIR/script").ok().prints("login\nany\n");
    fixture.host("cat file; test -e ~/made && $SANDTREE merge && git log -1 --format=%s").ok().prints("old\nwork\n");
}

#[test]
fn a_read_only_path_holds_where_writes_go_through() {
    let fixture = fixture!().with_files(&[("../out/d/fixed", "old\n")]);
    let script = "cd ../out; touch d/free; mv d e; mkdir -p d; echo new >d/fixed";
    under(&fixture, "--write-through ../out --read-only ../out/d/fixed", script).fails();
    fixture.host("cat ../out/d/fixed; test -e ../out/d/free").ok().prints("old\n");
    under(&fixture, "--write-through ../out --read-only ../out/absent", "echo ran").refuses("policy_conflict");
}

#[test]
fn a_repository_that_is_written_through_shows_no_credentials() {
    let fixture = fixture!();
    fixture.host("git init -q ../other; git -C ../other remote add origin https://me:canary@example.com/r").ok();
    for folder in ["../other", "../other/.git"] {
        let config = under(&fixture, &format!("--write-through {folder}"), "cat ../other/.git/config").ok().stdout();
        assert!(config.contains("https://example.com/r") && !config.contains("canary"), "{config}");
    }
}
