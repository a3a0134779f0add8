//! Artifacts: when they are harvested, and how they are saved.

mod collect;
mod refusals;
mod work;

use std::fs;

use rustix::process::{Signal, kill_process};
use sandtree_testkit::{Fixture, Outcome, eventually, fixture, has_programs};
use serde_json::{Value, json};

use crate::{Script, with_main};

/// Runs a script in the artifact folder of the sandbox `name`, which stays live.
#[track_caller]
fn make(fixture: &Fixture, name: &str, script: &str) -> Outcome {
    fixture.exec(name, &format!("(set -e; cd $SANDTREE_ARTIFACTS; {script})")).ok()
}

/// A script that writes a manifest with these paths.
fn manifest(paths: &[&str]) -> String {
    let artifacts: Vec<Value> = paths.iter().map(|path| json!({ "path": path })).collect();
    format!("echo '{}' >manifest.json", json!({ "version": 1, "artifacts": artifacts }))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// The log's events for artifacts, as in "a.md 1" for a version and "b.md artifact_link" for a refusal.
fn logged(fixture: &Fixture, name: &str) -> Vec<String> {
    let line = |event: Value| match text(&event["event"]) {
        "artifact" => Some(format!("{} {}", text(&event["name"]), event["version"])),
        "artifact_refused" => Some(format!("{} {}", text(&event["path"]), text(&event["code"]))),
        _ => None,
    };
    fixture.events(name).into_iter().filter_map(line).collect()
}

/// Harvests, and gives the names that are stored and the refusals that hold.
fn listed(fixture: &Fixture, name: &str) -> (Vec<String>, Vec<String>) {
    let all = fixture.sandtree(&["artifacts", name, "--json"]).ok().json();
    let each = |key: &str| all[key].as_array().unwrap().iter();
    let refused = each("refused").map(|refusal| format!("{} {}", text(&refusal["path"]), text(&refusal["code"])));
    (each("stored").map(|artifact| text(&artifact["name"]).into()).collect(), refused.collect())
}

/// The width, and the red, green and blue of each pixel.
fn decode(png: &std::path::Path) -> (usize, Vec<[u8; 3]>) {
    let picture = resvg::tiny_skia::Pixmap::decode_png(&fs::read(png).unwrap()).unwrap();
    (picture.width() as usize, picture.pixels().iter().map(|it| [it.red(), it.green(), it.blue()]).collect())
}

#[test]
fn a_script_makes_a_chart_and_a_report_and_the_saved_report_shows_the_chart() {
    if !has_programs(&["python3", "fc-list"]) {
        return;
    }
    let fixture = fixture!().with_files(&[("chart.py", include_str!("artifacts/chart.py"))]);
    fixture.run("a", "python3 chart.py").ok().says("4 unsaved artifacts").says("next: sandtree artifacts a --save DIR");
    let all = fixture.sandtree(&["artifacts", "a", "--json"]).ok().json();
    let facts = |at: usize| json!(["reference", "mime", "inline", "title", "call"].map(|key| &all["stored"][at][key]));
    assert_eq!(facts(0), json!(["artifact://plots/sales.png", "image/png", true, "Sales", 1]));
    assert_eq!(facts(1), json!(["artifact://plots/sales.svg", "image/svg+xml", false, null, 1]));
    assert_eq!(facts(3), json!(["artifact://sales.csv", "text/csv", false, null, null]));
    fixture.sandtree(&["artifacts", "a", "--save", "../out"]).ok().says("saved 5 files");
    let report = "# Sales\n\n![Bars](./plots/sales.png)\n![Labelled](./plots/sales.svg.png)\n[Data](./sales.csv)\n";
    assert_eq!(fixture.read("../out/report.md"), report);
    let (blue, white) = ([0x1f, 0x77, 0xb4], [0xff; 3]);
    let (width, pixels) = decode(&fixture.root.join("out/plots/sales.png"));
    assert_eq!([pixels[40 * width + 20], pixels[40 * width + 60]], [white, blue]);
    let (width, pixels) = decode(&fixture.root.join("out/plots/sales.svg.png"));
    assert_eq!([pixels[100 * width + 140], pixels[100 * width + 400]], [white, blue]);
    assert!(pixels[350 * width..].contains(&[0; 3]), "the labels are not drawn");
    fixture.sandtree(&["discard", "a"]).ok();
}

#[test]
fn the_manifest_is_harvested_after_a_success_and_the_rest_at_the_end_each_once() {
    let fixture = with_main();
    let write = format!("cd $SANDTREE_ARTIFACTS; echo 1 | tee a.md b.md c.txt d.txt; {}", manifest(&["a.md", "c.txt"]));
    fixture.exec("main", &format!("({write}; false)")).fails();
    assert_eq!(logged(&fixture, "main"), [""; 0]);
    make(&fixture, "main", "true");
    let mut expected = vec!["a.md 1", "c.txt artifact_extension"];
    assert_eq!(logged(&fixture, "main"), expected);
    make(&fixture, "main", &write);
    assert_eq!(logged(&fixture, "main"), expected);
    make(&fixture, "main", "echo 2 >a.md");
    fixture.script("st stop main; st artifacts main; st exec main -- true; st stop main; st log main --verify");
    expected.extend(["a.md 2", "b.md 1", "d.txt artifact_extension"]);
    assert_eq!(logged(&fixture, "main"), expected);
    make(&fixture, "main", "rm *");
    fixture.sandtree(&["artifacts", "main", "--cat", "artifact://a.md"]).ok().prints("2\n");
    fixture.sandtree(&["artifacts", "main", "--cat", "c.txt"]).refuses("artifact_not_found");
    assert_eq!(listed(&fixture, "main"), (vec!["a.md".into(), "b.md".into()], vec![]));
}

#[test]
fn a_run_is_harvested_also_after_a_failure_a_timeout_or_a_cancel() {
    let fixture = fixture!();
    let write = "echo 1 >$SANDTREE_ARTIFACTS/a.md";
    fixture.run("failed", &format!("{write}; exit 3")).exits(3);
    fixture.host(&format!("$SANDTREE run --name late --timeout 1s -- sh -c '{write}; sleep 60'")).exits(124);
    let script = format!("{write}; exec sleep 60");
    let mut run = fixture.command(&fixture.binary);
    let mut run = run
        .args(["run", "--name", "cut", "--", "sh", "-c", &script])
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    eventually("it has written", || fixture.sandtree(&["diff", "cut", "--json"]).json()["unsaved_artifacts"] == 1);
    // With its client gone, only the keeper is left to harvest.
    run.kill().unwrap();
    run.wait().unwrap();
    eventually("it is harvested", || !logged(&fixture, "cut").is_empty());
    ["failed", "late", "cut"].iter().for_each(|name| assert_eq!(logged(&fixture, name), ["a.md 1"]));
}

#[test]
fn what_a_killed_keeper_left_is_unmerged_work() {
    let fixture = with_main();
    make(&fixture, "main", "echo 1 >a.md");
    fixture.keepers().into_iter().for_each(|keeper| _ = kill_process(keeper, Signal::KILL));
    eventually("the keeper is gone", || fixture.keepers().is_empty());
    fixture.sandtree(&["discard", "main"]).refuses("unmerged_work").says("1 unsaved artifact");
    assert_eq!(logged(&fixture, "main"), ["a.md 1"]);
}

#[test]
fn saving_replaces_only_its_own_files_and_follows_no_link() {
    let fixture = with_main();
    make(&fixture, "main", "mkdir d; echo 1 | tee mine.md new.md d/below.md");
    fixture.script("mkdir ../out ../elsewhere; echo mine >../out/mine.md; ln -s ../elsewhere ../out/d");
    let save = || fixture.sandtree(&["artifacts", "main", "--save", "../out"]);
    save().refuses("artifact_exists").says("saved 1 file").says("d/below.md");
    assert_eq!((&*fixture.read("../out/mine.md"), fixture.exists("../elsewhere/below.md")), ("mine\n", false));
    fixture.sandtree(&["discard", "main"]).refuses("unmerged_work").says("2 unsaved artifacts");
    fixture.script("rm ../out/d; st artifacts main --save ../out --force");
    make(&fixture, "main", "echo 2 >new.md");
    save().ok();
    fixture.script("cd ../out; cat mine.md new.md d/below.md").prints("1\n2\n1\n");
}

#[test]
fn a_drawing_is_bounded_in_pixels_and_memory() {
    let fixture = fixture!();
    let svg = |size: u32, body: &str| {
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="{size}" height="{}">{body}</svg>"#, size / 100)
    };
    fixture.write("wide.svg", svg(100_000_000, ""));
    let pattern = r##"<pattern id="p" width="20000" height="20000" patternUnits="userSpaceOnUse"><rect width="1" height="1"/>
        </pattern><rect width="800" height="8" fill="url(#p)"/>"##;
    fixture.write("greedy.svg", svg(800, pattern));
    fixture.run("main", "cp *.svg $SANDTREE_ARTIFACTS").ok();
    let saved = fixture.sandtree(&["artifacts", "main", "--save", "../out"]).ok();
    saved.says("greedy.svg has no picture: the SVG cannot be drawn: it takes more than");
    assert_eq!(decode(&fixture.root.join("out/wide.svg.png")).0, 2000);
}
