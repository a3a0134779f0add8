//! What is refused, and why. Each test has a control beside it that is stored.

use sandtree_testkit::fixture;

use super::{listed, logged, make, manifest};
use crate::{Script, with_main};

/// A script that writes a PNG of one pixel.
pub const PIXEL: &str =
    "echo iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg== | base64 -d";

#[test]
fn each_bad_file_is_refused_with_its_reason_and_spoils_no_other() {
    let fixture = with_main();
    let paths = ["out.md", "up/a.md", "../a.md", "none.md", "pipe.md", "fake.png", "big.csv", "run.svg", "real.png"];
    let script = format!(
        "ln -s /etc/passwd out.md; ln -s /tmp up; echo 1 >/tmp/a.md; mkfifo pipe.md; echo text >fake.png
        truncate -s 52428801 big.csv; echo '<svg onload=\"x\"/>' >run.svg; echo {{}} >.mcp.json; {PIXEL} >real.png
        mkdir shut; echo 1 >shut/a.md; chmod 0 shut/a.md shut; {}",
        manifest(&paths)
    );
    make(&fixture, "main", &script);
    let refused = [
        "../a.md artifact_outside",
        "big.csv artifact_size",
        "fake.png artifact_type",
        "none.md artifact_missing",
        "out.md artifact_link",
        "pipe.md artifact_not_a_file",
        "run.svg artifact_active",
        "up/a.md artifact_link",
    ];
    assert_eq!(logged(&fixture, "main"), [&["real.png 1"], &refused[..]].concat());
    let (stored, now) = listed(&fixture, "main");
    assert_eq!(stored, ["real.png", "shut/a.md"]);
    assert_eq!(
        Vec::from_iter(now.iter().filter(|it| !refused.contains(&&***it))),
        [".mcp.json artifact_name", "up artifact_link"]
    );
    let list = fixture.sandtree(&["artifacts", "main"]).ok();
    list.says("out.md: it is a link").says("fake.png: it is not a PNG image").says("big.csv: it is larger than 50 MiB");
    make(&fixture, "main", "cp real.png fake.png");
    let (stored, now) = listed(&fixture, "main");
    assert!(stored.contains(&"fake.png".into()) && !now.contains(&refused[2].into()));
    fixture.script("st artifacts main --save ../out; st discard main");
}

#[test]
fn a_broken_manifest_is_refused_and_the_scan_still_finds_the_files() {
    let fixture = with_main();
    let breaks = [
        ("echo '{\"artifacts\": [' >manifest.json", "it is not JSON: EOF while parsing a list at line 2"),
        ("truncate -s 1G manifest.json", "it is larger than 1 MiB"),
        ("rm manifest.json; mkfifo manifest.json", "it is not a regular file"),
    ];
    for (script, reason) in breaks {
        make(&fixture, "main", &format!("echo 1 >a.md; {script}"));
        let log = fixture.sandtree(&["log", "main"]).ok().stdout();
        assert!(log.contains(&format!("refused as an artifact: manifest.json: {reason}")), "{log}");
    }
    assert_eq!(listed(&fixture, "main"), (vec!["a.md".into()], vec!["manifest.json artifact_not_a_file".into()]));
    make(&fixture, "main", &format!("rm manifest.json; {}", manifest(&["a.md"])));
    assert_eq!(listed(&fixture, "main").1, [""; 0]);
}

#[test]
fn the_201st_file_is_refused_and_a_new_version_of_another_is_not() {
    let fixture = with_main();
    make(&fixture, "main", "for n in $(seq -w 201); do echo 1 >$n.md; done");
    let (stored, refused) = listed(&fixture, "main");
    assert_eq!((stored.len(), refused), (200, vec!["201.md artifact_count".into()]));
    make(&fixture, "main", "echo 2 >200.md; mkdir z; cd z; seq 2500 | xargs touch");
    let list = fixture.sandtree(&["artifacts", "main"]).ok();
    list.says("201.md: a sandbox stores at most 200 artifacts").says("more than 2000 entries");
    let log = logged(&fixture, "main");
    assert!(log.contains(&"200.md 2".into()) && log.len() < 2010);
}

#[test]
fn the_folder_counts_against_the_disk_limit_which_also_bounds_the_store() {
    let fixture = fixture!();
    fixture.sandtree(&["create", "a", "--disk", "4M"]).ok();
    for name in ["a.csv", "b.csv"] {
        make(&fixture, "a", &format!("rm -f *; yes $(seq 99) {name} | head -c 2200000 >{name}; {}", manifest(&[name])));
    }
    assert_eq!(logged(&fixture, "a"), ["a.csv 1", "b.csv artifact_total"]);
    fixture.exec("a", "head -c 6000000 /dev/zero >$SANDTREE_ARTIFACTS/c; sleep 60").says("limit_disk");
}

#[test]
fn a_hidden_file_and_a_link_to_it_are_never_shown() {
    let fixture = fixture!().with_files(&[("secret.md", "CANARY"), ("open.md", "PLAIN"), ("../outside.md", "CANARY")]);
    fixture.sandtree(&["create", "a", "--hide", "secret.md"]).ok();
    let (project, root) = (fixture.project.display(), fixture.root.display());
    let paths = [&format!("{project}/secret.md"), "link.md", "project/secret.md", "host.md", "hard.md", "open.md"];
    let script = format!(
        "ln -s {project}/secret.md link.md; ln -s {project} project; ln -s {root}/outside.md host.md
        ! ln {project}/secret.md hard.md; cp {project}/open.md .; cp -P link.md project /tmp; {}",
        manifest(&paths)
    );
    make(&fixture, "a", &script);
    let collect = |path: &str| fixture.sandtree(&["exec", "a", "--collect", path, "--", "true"]);
    collect("/tmp/link.md").refuses("artifact_link");
    collect("/tmp/project/secret.md").refuses("artifact_in_workspace");
    collect(&format!("{root}/outside.md")).refuses("artifact_missing");
    assert_eq!(listed(&fixture, "a").0, ["open.md"]);
    fixture.script(
        "st artifacts a --save ../out >../said 2>&1; st artifacts a --json >>../said; st log a --json >>../said",
    );
    let search =
        |word| format!("grep -rl {word} ../out ../said {}/artifacts | wc -l", fixture.sandbox_folder("a").display());
    fixture.script(&format!("{}; {}", search("CANARY"), search("PLAIN"))).prints("0\n2\n");
}

#[test]
fn no_name_or_title_reaches_the_terminal_with_an_escape() {
    let fixture = with_main();
    let entries = r#"{"artifacts": [{"path": "a.md", "title": "T\u001b[2J"}, "\u001b]0;\nx.md"]}"#;
    make(
        &fixture,
        "main",
        &format!("echo 1 | tee a.md \"$(printf '\\033[2J.md')\"; printf %s '{entries}' >manifest.json"),
    );
    let said = fixture.script("st artifacts main 2>&1; st log main").stdout();
    assert!(said.contains("T [2J") && said.contains(r#""\033[2J.md": its name"#) && !said.contains('\x1b'), "{said}");
}
