//! Batches on containers, and how they share them.

use std::collections::BTreeSet;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use sandtree_testkit::eventually;
use sandtree_testkit::images::Entry;
use serde_json::{Value, json};

use crate::batch::{self, Gate, WAIT, finish, many, results, status, statuses};
use crate::roots::{archive, small, with_tools};
use crate::scene::{Kind, Scene, project};

fn start(scene: &Scene, tasks: &Value, flags: &str) -> Child {
    batch::start(scene.fixture, tasks, &format!("{} {flags}", scene.flags.join(" ")))
}

/// How many containers the tasks have been in.
fn used(ended: &sandtree_testkit::Outcome) -> usize {
    BTreeSet::from_iter(results(ended).values().map(|line| line["container"].as_str().unwrap().to_owned())).len()
}

/// Has `count` tasks run. `at_once` of them must be in `containers`, and the rest must queue and then reuse those.
fn holds(flags: &str, count: usize, at_once: usize, containers: usize) {
    let (fixture, mut gate) = (project(), Gate::new());
    let Some(scene) = Scene::new(&fixture, Kind::Docker, || small(&[])) else { return };
    let running = start(&scene, &many(count, WAIT), &format!("{flags} {}", gate.flags()));
    gate.gather(at_once);
    let (label, now) = (scene.label("b"), status(&fixture));
    assert_eq!([now.matches("running").count(), now.matches("queued").count()], [at_once, count - at_once]);
    assert_eq!(scene.containers(&label).len(), containers);
    gate.release_all();
    gate.gather(count - at_once);
    gate.release_all();
    assert_eq!(
        (used(&finish(running).ok().says("in place of the engine's seccomp")), scene.containers(&label).len()),
        (containers, 0)
    );
    fixture.host("ls $SANDTREE_HOME/containers").ok().prints("");
}

#[test]
fn the_usual_capacity_of_4_puts_6_runs_in_2_containers() {
    holds("", 6, 6, 2);
}

#[test]
fn capacity_2_and_3_containers_runs_6_of_8_and_queues_2() {
    holds("--container-capacity=2 --max-containers=3", 8, 6, 3);
}

#[test]
fn capacity_1_gives_each_run_a_container_and_0_puts_all_in_one() {
    holds("--container-capacity=1 --parallel=3", 4, 3, 3);
    holds("--container-capacity=0", 6, 6, 1);
}

#[test]
fn runs_in_one_container_are_apart_and_aborting_one_touches_no_other() {
    for kind in [Kind::Docker, Kind::Podman] {
        let (fixture, mut gate) = (project(), Gate::new());
        let Some(scene) = Scene::new(&fixture, kind, with_tools) else { return };
        let mark = "touch mark-$SANDTREE_NAME /tmp/mark-$SANDTREE_NAME ~/mark-$SANDTREE_NAME; sleep 99 >/dev/null &";
        let look = "find / -name 'mark-*' 2>/dev/null | sed 's/.*-//'; ps -o args | grep -c ^sleep; cat out/made /etc/made-for; pwd
            grep CapEff /proc/self/status; ! touch /new 2>/dev/null && ! unshare -U true 2>/dev/null && git log --format=%s";
        let mut tasks = many(3, &format!("{mark}\n{WAIT}\n{look}"));
        tasks[2]["command"] = json!(WAIT);
        let running =
            start(&scene, &json!({ "setup": "mkdir out; echo set-up >out/made", "tasks": tasks }), &gate.flags());
        gate.gather(3);
        fixture.sandtree(&["batch", "abort", "t2"]).ok();
        gate.release("t0");
        let seen =
            format!("t0\nt0\nt0\n1\nset-up\ntests\n{}\nCapEff:\t0000000000000000\nfirst\n", fixture.project.display());
        let said = fixture.sandtree(&["batch", "attach", "t0"]).ok().stdout();
        assert!(said.starts_with(&seen), "{said}");
        gate.release_all();
        let ended = finish(running).exits(1);
        assert_eq!((statuses(&ended), used(&ended)), ("t0:passed t1:passed t2:aborted".into(), 1));
        fixture.sandtree(&["merge", "t1"]).ok();
        assert!(fixture.exists("mark-t1") && !fixture.exists("mark-t0"));
    }
}

#[test]
fn where_runs_cannot_be_kept_apart_each_has_its_own_container_unless_more_are_asked_for() {
    let fixture = project();
    let Some(scene) = Scene::new(&fixture, Kind::Gvisor, with_tools) else { return };
    let tasks = many(2, "git log --format=%s >$SANDTREE_NAME; touch ~/x /tmp/x");
    let alone = finish(start(&scene, &tasks, "")).ok().says("so each gets its own");
    assert!(results(&alone).values().all(|line| line["container"].is_null() && line["changes"] == 1), "{alone}");
    fixture.sandtree(&["batch", "rm", "--force", "b"]).ok();
    let shared = finish(start(&scene, &tasks, "--container-capacity=2 --then=merge")).ok();
    assert_eq!(used(&shared.says("can reach each other's files")), 1);
    fixture.host("cat t0 t1").ok().prints("first\nfirst\n");
}

#[test]
fn a_task_on_another_image_or_with_a_limit_takes_the_place_of_an_idle_container() {
    let fixture = project();
    let Some(scene) = Scene::new(&fixture, Kind::Docker, || small(&[Entry::file("which", "usual")])) else { return };
    let other = archive(&fixture, "other.tar", &small(&[Entry::file("which", "other")]).unwrap());
    let mut tasks = many(4, "cat /which");
    (tasks[1]["image"], tasks[2]["pids"]) = (json!(other), json!(64));
    let lines = results(&finish(start(&scene, &tasks, "--max-containers=1")).ok());
    let said = Vec::from_iter(lines.values().map(|line| fixture.read(line["log"].as_str().unwrap())));
    assert!(
        said.iter().zip(["usual", "other", "usual", "usual"]).all(|(said, image)| said.ends_with(image)),
        "{said:?}"
    );
    let [start, end] = [0.0, 1.0]
        .map(|share| move |it: &Value| it["started"].as_f64().unwrap() + share * it["seconds"].as_f64().unwrap());
    assert!(lines.values().zip(lines.values().skip(1)).all(|(one, next)| end(one) <= start(next)), "{lines:?}");
    assert!(lines["t2"]["container"].is_null() && lines["t0"]["container"] != lines["t3"]["container"]);
}

#[test]
fn a_container_that_dies_is_the_engines_fault_and_a_kill_of_the_batch_leaves_none() {
    let (fixture, mut gate) = (project(), Gate::new());
    let Some(scene) = Scene::new(&fixture, Kind::Docker, || small(&[])) else { return };
    let tasks = many(4, &format!("echo ran >>$SANDTREE_NAME; {WAIT}\ntest $SANDTREE_NAME != t3"));
    let flags = format!("--parallel=2 --then=merge {}", gate.flags());
    let running = start(&scene, &tasks, &flags);
    gate.gather(2);
    let label = scene.label("b");
    scene.ask_engine(&["kill", &scene.containers(&label)[0]]);
    gate.release_all();
    assert_eq!(gate.gather(2), "t0 t1");
    gate.release("t0");
    assert_eq!(gate.gather(2), "t1 t2");
    kill_process(Pid::from_child(&running), Signal::KILL).unwrap();
    finish(running);
    eventually("its containers have ended", || scene.containers(&label).is_empty());
    gate.release_all();

    let resumed = start(&scene, &tasks, "--resume --parallel=3");
    assert_eq!(gate.gather(3), "t1 t2 t3");
    gate.release_all();
    let ended = finish(resumed).exits(1);
    assert_eq!(statuses(&ended), "t0:passed t1:passed t2:passed t3:failed");
    assert_eq!(json!(Vec::from_iter(results(&ended).values().map(|line| &line["attempts"]))), json!([2, 3, 2, 1]));
    assert!(fixture.read(results(&ended)["t0"]["log"].as_str().unwrap()).contains("backend_lost"));
    fixture.host("cat t?; ls $SANDTREE_HOME/containers").ok().prints("ran\nran\nran\n");
    assert_eq!(scene.containers(&label), [""; 0]);
}

#[test]
fn with_no_project_each_task_works_on_the_folder_of_its_own_image() {
    let fixture = project();
    let image = |name: &str| Some(archive(&fixture, name, &small(&[Entry::file(&format!("{name}/f"), name)])?));
    let (Some(one), Some(two)) = (image("one"), image("two")) else { return };
    let tasks = json!([
        { "name": "one", "image": one, "command": "echo more >>/one/f" },
        { "name": "two", "image": two, "workspace": "/two", "command": "mv f g", "cwd": "." },
        { "name": "none", "image": "./tasks.json", "command": "true" },
    ]);
    let ended = batch::batch(&fixture, &tasks, "--workspace=/one --retries=0").exits(125);
    assert_eq!(statuses(&ended), "none:error one:passed two:passed");
    fixture.sandtree(&["diff", "one", "--name-status"]).ok().prints("M\tf\n");
    fixture.sandtree(&["diff", "two", "--name-status"]).ok().prints("D\tf\nA\tg\n");
    fixture.sandtree(&["batch", "rm", "--no-project", "--force", "b"]).ok();
    assert_eq!(fixture.sandtree(&["ls", "--no-project", "--json"]).ok().json(), json!([]));
}
