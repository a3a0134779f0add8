//! Each fault gives a clear error, and loses no finished work.

use std::fs;
use std::process::{Child, Stdio};

use rustix::process::{Signal, kill_process};
use sandtree_testkit::images::{Entry, TestImage};
use sandtree_testkit::registry::Registry;
use sandtree_testkit::{Fixture, Run, eventually, has_programs};

use crate::roots::{self, archive, layer, small};
use crate::scene::{Kind, Scene, configure, project};

/// A call that has begun, and never ends.
pub fn hang(fixture: &Fixture) -> Child {
    let mut command = fixture.command(&fixture.binary);
    command.args(["exec", "main", "-c", "echo begun; sleep 1000"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0; 6]).unwrap();
    child
}

/// Gives what it has said.
#[track_caller]
pub fn fails_with(call: Child, code: &str) -> String {
    let output = call.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(125) && said.contains(&format!("error[{code}]")), "{output:?}");
    said.into()
}

#[test]
fn a_corrupt_layer_is_refused_and_the_layers_before_it_are_kept() {
    let (Some(registry), Some(base), fixture) = (Registry::start(), roots::busybox(), project()) else { return };
    let top = || layer(&[Entry::file("top", "whole\n")]);
    let name = registry.push("root:1", &TestImage::new([layer(&base), top()]));
    let (blob, run) = (registry.blob_path(&top().digest()), ["run", "--image", &name, "--", "cat", "/top"]);
    let whole = fs::read(&blob).unwrap();
    registry.corrupt(&top().digest());
    fixture.sandtree(&run).refuses("image_corrupt");
    fixture.host("$SANDTREE image ls | wc -l; ls -A $SANDTREE_HOME/projects/project-*/sandboxes").ok().prints("1\n");
    fs::write(blob, whole).unwrap();
    registry.corrupt(&layer(&base).digest());
    fixture.sandtree(&run).ok().prints("whole\n");
}

#[test]
fn an_archive_that_climbs_out_is_refused_and_writes_nothing() {
    let fixture = project();
    let (before, project) = (fixture.tree(), fixture.project.to_str().unwrap());
    let climbing = format!("{}{project}/kept", "../".repeat(20));
    for entries in
        [vec![Entry::file(&climbing, "x")], vec![Entry::symlink("out", project), Entry::file("out/kept", "x")]]
    {
        let image = archive(&fixture, "bad.tar", &TestImage::of(&entries));
        fixture.sandtree(&["run", "--image", &image, "--", "true"]).refuses("image_unsafe");
        assert_eq!(fixture.tree(), before);
    }
}

#[test]
fn a_broken_ssh_link_loses_no_finished_call() {
    let fixture = project();
    let Some(scene) = Scene::new(&fixture, Kind::Ssh, || None) else { return };
    scene.create("main", &[]).ok();
    fixture.exec("main", "echo done >finished; echo home >~/note").ok();
    let call = hang(&fixture);
    scene.link.cut();
    fails_with(call, "link_lost");
    fixture.sandtree(&["diff", "main", "--name-status"]).ok().prints("A\tfinished\n");
    fixture.exec("main", "true").refuses("backend_failed");
    eventually("the far side has ended", || fixture.host("ls ../far/.cache/sandtree/sites").stdout().is_empty());
    scene.link.mend();
    fixture.exec("main", "cat finished ~/note").ok().prints("done\nhome\n");
    scene.link.cut();
    fixture.sandtree(&["merge", "main"]).ok();
    assert_eq!(fixture.read("finished"), "done\n");
}

#[test]
fn an_engine_that_dies_loses_no_finished_call_and_its_container_is_swept() {
    let fixture = project();
    // Other tests share the daemon, so what dies is the way to it. The paused container stands for one that it leaves.
    let Some(scene) = Scene::new(&fixture, Kind::Docker, || small(&[])) else { return };
    scene.create("main", &[]).ok();
    fixture.exec("main", "echo done >finished").ok();
    let (call, label) = (hang(&fixture), scene.label("main"));
    scene.ask_engine(&["pause", &scene.containers(&label)[0]]);
    scene.link.cut();
    fails_with(call, "backend_lost");
    fixture.sandtree(&["diff", "main", "--name-status"]).ok().prints("A\tfinished\n");
    fixture.exec("main", "true").refuses("backend_failed");
    scene.create("other", &[]).refuses("backend_failed");
    assert_eq!(scene.containers(&label).len(), 1);
    scene.link.mend();
    fixture.sandtree(&["ls"]).ok();
    assert_eq!(scene.containers(&label), [""; 0]);
    fixture.exec("main", "cat finished").ok().prints("done\n");
}

#[test]
fn a_container_ends_with_its_keeper_and_one_that_cannot_is_swept() {
    for kind in [Kind::Docker, Kind::Podman] {
        let fixture = project();
        let Some(scene) = Scene::new(&fixture, kind, || small(&[])) else { return };
        scene.create("main", &[]).ok();
        let label = scene.label("main");
        let call = hang(&fixture);
        kill_process(fixture.titled("sandtree keeper"), Signal::KILL).unwrap();
        fails_with(call, "sandbox_lost");
        eventually("the container has ended", || scene.containers(&label).is_empty());

        fixture.exec("main", "echo done >finished").ok();
        let (keeper, courier) = (fixture.titled("sandtree keeper"), fixture.titled("sandtree courier"));
        // While this is open, the container's input does not end.
        let pipes = fs::read_dir(format!("/proc/{courier}/fd")).unwrap().map(|entry| entry.unwrap().path());
        let pipes = pipes.filter(|path| path.read_link().is_ok_and(|to| to.to_string_lossy().starts_with("pipe:")));
        let _held = Vec::from_iter(pipes.map(|path| fs::File::options().read(true).write(true).open(path).unwrap()));
        kill_process(keeper, Signal::STOP).unwrap();
        [courier, keeper].into_iter().for_each(|pid| kill_process(pid, Signal::KILL).unwrap());
        eventually("both have died", || fixture.keepers().is_empty());
        assert_eq!(scene.ask_engine(&["ps", "--quiet", &label]).lines().count(), 1);
        fixture.sandtree(&["diff", "main", "--name-status"]).ok().prints("A\tfinished\n");
        assert_eq!(scene.containers(&label), [""; 0]);
    }
}

#[test]
fn a_program_that_is_no_steward_runs_nothing() {
    let fixture = project();
    let programs = [
        ("missing", "['no-such-program']", "no-such-program"),
        ("failing", "['sh', '-c', 'echo no route >&2; exit 3']", "no route"),
        ("endless", "['sh', '-c', 'exec yes']", "does not come from sandtree"),
        ("older", "['sh', '-c', 'echo sandtree-steward 0.0/1; cat']\nsupervisor = 'x'", "0.0/1"),
    ];
    for (name, command, words) in programs {
        configure(&fixture, &format!("[backends.{name}]\nkind = 'command'\ncommand = {command}\n"));
        fixture.sandtree(&["run", "--backend", name, "--", "true"]).refuses("backend_failed").says(words);
    }
    let installed =
        format!("[backends.there]\nkind = 'command'\ncommand = ['env']\nsupervisor = {:?}\n", fixture.binary);
    configure(&fixture, &installed);
    let mut run = fixture.command(&fixture.binary);
    run.args(["run", "--backend=there", "--profile=cooperative", "--", "sh", "-c", "cat gone; echo $HOME"]);
    run.outcome().ok().prints(&format!("x\n{}\n", fixture.home.display()));
}

#[test]
fn a_path_that_cannot_come_back_is_reported_after_each_call_until_it_is_moved() {
    let fixture = project();
    let Some(scene) = Scene::new(&fixture, Kind::Command, || None) else { return };
    scene.create("main", &[]).ok();
    fixture.exec("main", "p=$(printf 'd/%.0s' $(seq 300)); mkdir -p $p; echo deep >$p/f").ok().says("path_too_deep");
    fixture.exec("main", "true").ok().says("path_too_deep");
    assert_eq!(fixture.exec("main", "mv $(find d -name f) saved; rm -r d").ok().stderr(), "");
    fixture.sandtree(&["diff", "main", "--name-status"]).ok().prints("A\tsaved\n");
}

#[test]
fn a_link_in_place_of_a_mirrored_workspace_does_not_come_back() {
    let fixture = project();
    let Some(scene) = Scene::new(&fixture, Kind::Command, || None) else { return };
    fixture.write(fixture.home.join("private/key"), "canary\n");
    scene.create("main", &["--profile=cooperative"]).ok();
    fixture.exec("main", "echo work >made").ok();
    fixture.exec("main", &format!("cd ..; mv workspace moved; ln -s {}/private workspace", fixture.home.display()));
    fixture.sandtree(&["stop", "main"]);
    fixture.sandtree(&["diff", "main", "--name-status"]).ok().prints("A\tmade\n");
    fixture.sandtree(&["fork", "main", "child"]).ok();
    fixture.run("child", "cat made; test ! -e key").ok().prints("work\n");
}

#[test]
fn a_write_through_a_mapping_comes_back_though_it_changes_no_time() {
    let fixture = project();
    let Some(scene) = Scene::new(&fixture, Kind::Command, || None).filter(|_| has_programs(&["python3"])) else {
        return;
    };
    let program = "import mmap, os\nfile = open('db', 'r+b'); shown = mmap.mmap(file.fileno(), 0); shown[:] = b'old'\n\
                   open('/tmp/up', 'w').close(); open('/tmp/go').read(); shown[:] = b'new'; open('/tmp/up', 'w').close()";
    fixture.write("program.py", program);
    scene.create("main", &[]).ok();
    // The pause lets the file's stamp settle.
    fixture
        .exec(
            "main",
            "printf 123 >db; mkfifo /tmp/up /tmp/go; python3 program.py >/dev/null 2>&1 & cat /tmp/up; sleep 0.2",
        )
        .ok();
    fixture.exec("main", ": >/tmp/go; cat /tmp/up").ok();
    fixture.host("$SANDTREE stop main && $SANDTREE merge main").ok();
    assert_eq!(fixture.read("db"), "new");
}
