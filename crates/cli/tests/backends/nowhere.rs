//! `--no-project` and `--workspace`.

use sandtree_testkit::images::{Entry, TestImage};
use sandtree_testkit::{Fixture, Outcome, Run};
use serde_json::json;

use crate::client::Client;
use crate::roots::{archive, small};
use crate::scene::{Kind, Scene, project};

fn with_project() -> Option<TestImage> {
    let files = [Entry::file("app/main", "old\n"), Entry::file("app/other", "x\n"), Entry::symlink("way", "app")];
    Some(small(&files)?.workdir("/app"))
}

/// From the home folder, which is no project.
fn from_home(fixture: &Fixture, words: &[&str]) -> Outcome {
    fixture.command(&fixture.binary).args(words).current_dir(&fixture.home).outcome()
}

#[test]
fn a_folder_of_the_image_is_the_subject_of_diff_and_of_forks() {
    for kind in [Kind::Image, Kind::Docker] {
        let fixture = project();
        let Some(scene) = Scene::new(&fixture, kind, with_project) else { return };
        let (sandtree, flags) =
            (|words: &[&str]| from_home(&fixture, words), Vec::from_iter(scene.flags.iter().map(|it| &**it)));
        sandtree(&[&["create", "task", "--workspace", "/app"], &flags[..]].concat()).ok();
        sandtree(&["exec", "task", "-c", "pwd; echo new >main; touch /tmp/x"]).ok().prints("/app\n");
        sandtree(&["fork", "task", "try"]).ok();
        sandtree(&["exec", "try", "-c", "rm other; cat main"]).ok().prints("new\n");
        sandtree(&["merge", "try", "--rm"]).ok();
        sandtree(&["diff", "task", "--name-status"]).ok().prints("M\tmain\nD\tother\n");
        assert!(sandtree(&["diff", "task"]).ok().stdout().contains("-old\n+new\n"));
        sandtree(&["merge", "task"]).refuses("no_project");
        sandtree(&["cp", "task:main", "copied"]).ok();
        assert_eq!(fixture.read(fixture.home.join("copied")), "new\n");
        assert_eq!(fixture.sandtree(&["ls", "--json"]).ok().json(), json!([]));
        assert_eq!(sandtree(&["ls", "--no-project", "--json"]).ok().json()[0]["name"], "task");
        sandtree(&["discard", "task"]).refuses("unmerged_work");
        sandtree(&["discard", "--force", "task"]).ok();
    }
}

#[test]
fn with_no_project_the_workspace_starts_empty_and_the_folder_here_is_not_seen() {
    let fixture = project();
    let script = format!("pwd; ls -A; echo x >made; ! test -e {}/kept", fixture.project.display());
    fixture.sandtree(&["run", "--no-project", "--name", "box", "--", "sh", "-c", &script]).ok().prints("/workspace\n");
    fixture.sandtree(&["diff", "box", "--name-status"]).ok().prints("A\tmade\n");
    fixture.run("box", "echo y >own").ok();
    fixture.sandtree(&["diff", "box", "--name-status"]).ok().prints("A\town\n");
    fixture.sandtree(&["diff", "box", "--name-status", "--no-project"]).ok().prints("A\tmade\n");
    fixture.sandtree(&["run", "--no-project", "--in-place", "--", "true"]).refuses("no_project");
}

#[test]
fn a_workspace_that_is_no_folder_of_an_image_is_refused() {
    let fixture = project();
    let Some(image) = with_project().map(|image| archive(&fixture, "image.tar", &image)) else { return };
    let run = |workspace| fixture.sandtree(&["run", "--image", &image, "--workspace", workspace, "--", "true"]);
    run("/way").refuses("workspace_invalid").says("--workspace /app");
    ["/none", "/app/main"].into_iter().for_each(|path| drop(run(path).refuses("workspace_invalid")));
    ["/", "app", "/app/.."].into_iter().for_each(|path| drop(run(path).exits(2)));
    fixture.sandtree(&["run", "--workspace", "/app", "--", "true"]).exits(2).says("--image");
}

#[test]
fn tools_and_delegation_work_with_no_project() {
    let fixture = project();
    let Some(image) = with_project().map(|image| archive(&fixture, "image.tar", &image)) else { return };
    let mut client =
        Client::start(&fixture, &["--name", "task", "--image", &image, "--workspace", "/app", "--delegate"]);
    assert_eq!(client.ok("read_file", json!({ "path": "main" })).text(), "old\n");
    let script =
        "sandtree fork task try && sandtree exec try -c 'echo new >main' && sandtree merge try --rm && cat main";
    client.ok("execute", json!({ "command": script })).says("new\n");
    client.close();
    fixture.sandtree(&["diff", "task", "--name-status"]).ok().prints("M\tmain\n");
}
