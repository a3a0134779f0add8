//! A sandbox in a shared pod has layers there, as a native one has here.

use std::process::Stdio;

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use sandtree_testkit::{Fixture, eventually};

use super::scene::{Namespace, WHOLE_PROC, pod_of};
use crate::scene::project;

const LIST: &str = "{ find . ~/own -name .git -prune -o -exec stat -c %n:%A {} +; \
                    find . ~/own -name .git -prune -o -type f -exec grep -Hn . {} +; } | LC_ALL=C sort";

fn shared(fixture: &Fixture, prefix: &str) -> Option<Namespace> {
    let namespace = Namespace::new(fixture, prefix, "privileged")?;
    namespace.choose(fixture, "container_capacity = 16", &format!("{WHOLE_PROC}\npods = 'shared'\nwarm = 0"));
    Some(namespace)
}

#[test]
fn a_start_or_a_fork_copies_nothing_that_the_pod_has_and_nothing_hidden_gets_there() {
    let fixture = project();
    let Some(namespace) = shared(&fixture, "once") else { return };
    fixture.write("deep/key", "canary-value");
    fixture.sandtree(&["create", "main", "--hide=deep/key"]).ok();
    fixture.exec("main", "echo 1 >made; echo 2 >~/note; echo 3 >private; rm gone; ls deep").ok().prints("");
    let pod = pod_of(&fixture, "main");
    let in_pod = |words: &str| namespace.kubectl(&fixture, &format!("exec {pod} -- {words}"));
    // A copy would be another file.
    let files = |name: &str| {
        in_pod(&format!("find /.sandtree-pool -name work -prune -o -name {name} -exec stat -c %i {{}} +")).ok().stdout()
    };
    let before = ["made", "note", "lib"].map(files);
    assert!(before.iter().all(|inodes| inodes.lines().count() == 1), "{before:?}");

    fixture.sandtree(&["fork", "main", "a", "b"]).ok();
    fixture.sandtree(&["fork", "main", "c", "--hide=private", "--hide=kept"]).ok();
    fixture.host("git commit -q --allow-empty -m later").ok();
    for name in ["a", "b", "main"] {
        fixture
            .exec(name, "cat made ~/note private src/lib; test ! -e gone; git log --format=%s")
            .prints("1\n2\n3\nlib\nfirst\n");
    }
    fixture.exec("c", "ls").ok().prints("deep\nmade\nsrc\n");
    assert_eq!(["made", "note", "lib"].map(files), before);
    fixture.host("cd $SANDTREE_HOME; find . -name made -o -name lib | wc -l").ok().prints("2\n");
    let objects = || in_pod("find /.sandtree-pool -name work -prune -o -name objects-* -prune -print").ok().stdout();
    assert_eq!(objects().lines().count(), 2);

    fixture.exec("a", "echo 4 >own").ok();
    let own = files("own");
    fixture.host("$SANDTREE stop a; $SANDTREE exec a -- cat own").ok().prints("4\n");
    assert_eq!(files("own"), own);
    in_pod("grep -rqs lib /.sandtree-pool/.cache/sandtree/parcels").ok();
    in_pod("grep -rqs canary-value /.sandtree-pool/.cache/sandtree").fails();

    fixture.write("src/lib", "edited\n");
    fixture.inside("cat src/lib; git log --format=%s").ok().prints("edited\nlater\nfirst\n");
    fixture.exec("b", "cat src/lib").ok().prints("lib\n");
    fixture.sandtree(&["discard", "--force", "main"]).ok();
    namespace.require_swept(&fixture);
}

fn edits(rng: &mut Rng) -> String {
    let path = |rng: &mut Rng| {
        let names = (0..rng.usize(1..4)).map(|_| ["a", "a-", "b"][rng.usize(..3)]);
        let below = Vec::from_iter(names).join("/");
        format!("{}/{below}", [".", ".", "~/own"][rng.usize(..3)])
    };
    let edit = |_| {
        let (one, other, word) = (path(rng), path(rng), rng.u16(..));
        match rng.u8(..8) {
            0 => format!("rm -rf {one}"),
            1 => format!("rm -rf {one} && mkdir -p {one} && echo {word} >{one}/b"),
            2 => format!("rm -rf {one} && echo {word} >{one}"),
            3 => format!("rm -rf {one} && ln -s /none {one}"),
            4 => format!("chmod {} {one}", [700, 750][rng.usize(..2)]),
            5 => format!("case {other} in {one}/*) ;; *) test -e {other} || test -L {other} || mv {one} {other}; esac"),
            _ => format!("mkdir -p {one} && echo {word} >>{one}/a"),
        }
    };
    let script = format!("{{ {}; }} 2>/dev/null; true", Vec::from_iter((0..5).map(edit)).join("; "));
    // With so many, the mirror goes by what the kernel reports.
    if rng.u8(..8) == 0 { format!("(cd /tmp; touch $(seq 1100)); {script}") } else { script }
}

/// Each step is made in a tree of pods, named with `k`, and in a native one, named with `n`.
#[test]
fn random_edits_forks_merges_and_stops_give_what_they_give_natively() {
    let fixture = project();
    let Some(namespace) = shared(&fixture, "model") else { return };
    fixture
        .host("mkdir -p a/a a/b b/a-; for file in a/a/a a/a/b a/b/a- a/a- b/a-/a a-; do echo $file >$file; done")
        .ok();
    fixture.sandtree(&["create", "k0"]).ok();
    fixture.sandtree(&["create", "n0", "--backend=native", "--image=none", "--frozen"]).ok();
    let (mut rng, mut line, mut story) = (
        Rng::with_seed(std::env::var("SANDTREE_TEST_SEED").map_or(1, |it| it.parse().unwrap())),
        vec![0],
        String::new(),
    );
    let mut both = |script: &str| {
        story += &format!("{script}\n");
        let [ours, native] = ["k", "n"].map(|tree| fixture.host(&script.replace('@', tree)));
        assert_eq!(ours.ok().stdout(), native.ok().stdout(), "{story}");
    };
    let exec = |number: usize, script: &str| format!("$SANDTREE exec @{number} -c '{script}'");
    both(&exec(0, "mkdir ~/own"));
    for step in 1..=24 {
        let (last, any) = (line[line.len() - 1], line[rng.usize(..line.len())]);
        both(&exec(any, &format!("{}; {LIST}", edits(&mut rng))));
        match rng.u8(..8) {
            0 | 1 if line.len() < 6 => both(&format!("$SANDTREE fork @{last} @{step}")),
            2 if line.len() < 6 => {
                both(&format!("{}; $SANDTREE fork @{last} @{step}", exec(last, "sleep 1000 >/dev/null 2>&1 &")))
            }
            0..6 if last > 0 => both(&format!(
                "$SANDTREE diff @{last} --name-status && $SANDTREE merge @{last} --theirs >/dev/null; echo $?; $SANDTREE discard --force @{last}"
            )),
            6 => both(&format!("$SANDTREE stop @{any}")),
            _ => {}
        }
        line.push(step);
        line.retain(|number| fixture.sandbox_folder("k0").with_file_name(format!("k{number}")).exists());
        both(&exec(line[line.len() - 1], &format!("{LIST}; {}", edits(&mut rng))));
    }
    // A new pod has only what is here.
    both("$SANDTREE stop @0; $SANDTREE diff @0 --name-status");
    namespace.require_swept(&fixture);
    line.iter().for_each(|&number| both(&exec(number, LIST)));
    both("$SANDTREE discard --force @0");
    namespace.require_swept(&fixture);
}

#[test]
fn a_merge_that_outlives_its_parents_keeper_reaches_the_pod_whole() {
    let fixture = project();
    let Some(namespace) = shared(&fixture, "outlived") else { return };
    fixture.host("$SANDTREE create main && $SANDTREE fork main child").ok();
    fixture.run("child", "mkdir many; cd many; touch $(seq 900)").ok();
    fixture.host("$SANDTREE stop child; $SANDTREE exec main -- true").ok();
    let (courier, first) =
        (fixture.titled("sandtree courier"), fixture.sandbox_folder("main").join("top/workspace/many"));
    let keeper =
        fixture.host(&format!("ps -o ppid= {courier}")).ok().stdout().trim().parse().ok().and_then(Pid::from_raw);
    let mut merge = fixture.command(&fixture.binary).args(["merge", "child"]).stderr(Stdio::null()).spawn().unwrap();
    while !first.exists() && merge.try_wait().unwrap().is_none() {}
    kill_process(Pid::from_child(&merge), Signal::STOP).unwrap();
    kill_process(keeper.unwrap(), Signal::KILL).unwrap();
    eventually("the courier has ended", || {
        std::fs::read(format!("/proc/{courier}/cmdline")).unwrap_or_default().is_empty()
    });
    kill_process(Pid::from_child(&merge), Signal::CONT).unwrap();
    assert!(merge.wait().unwrap().success());
    fixture.exec("main", "ls many | wc -l").ok().prints("900\n");
    fixture.sandtree(&["discard", "--force", "main"]).ok();
    namespace.require_swept(&fixture);
}
