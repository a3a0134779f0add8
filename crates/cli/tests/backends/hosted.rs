//! sandtree's side of the drivers' contract, with a driver whose service is a folder, and whose sandboxes are bubblewrap's.
//! The real drivers are tested in `python/tests/hosted`.

use rustix::process::{Pid, Signal, kill_process_group};
use sandtree_testkit::{Fixture, eventually, has_programs};
use serde_json::{Value, json};

use crate::scene::{Kind, Scene, project};

/// Each sandbox is a file with its job.
const DRIVER: &str = r#"
cd "$(dirname "$0")"
field() { printf %s "$SANDTREE_JOB" | sed -n "s/.*\"$1\":\"\([^\"]*\)\".*/\1/p"; }
name=$(field name)
case $1 in
describe) cat declared ;;
list) printf '[%s]' "$(grep -ls "$(field sandtree-owner)" sandtree-* | sed 's/.*/"&"/' | paste -sd,)" ;;
remove) rm -f "$name" ;;
open)
    printf %s "$SANDTREE_JOB" | tee last >"$name"; echo $$ >pid
    bwrap --unshare-all --die-with-parent --clearenv --setenv PATH /usr/bin:/bin --ro-bind /usr /usr \
        --ro-bind /bin /bin --ro-bind /lib /lib --ro-bind-try /lib64 /lib64 --ro-bind /etc /etc --proc /proc --dev /dev \
        --tmpfs /tmp sh
    rm "$name" ;;
esac
"#;

fn declare(fixture: &Fixture, enforces: &[&str]) {
    let declared = json!({ "contract": 1, "enforces": enforces, "tried_live": false });
    fixture.write("../service/declared", declared.to_string());
}

/// With `None` the test is left out and must return.
pub fn settings(fixture: &Fixture) -> Option<String> {
    has_programs(&["bwrap"]).then_some(())?;
    fixture.write(fixture.root.join("service/driver"), DRIVER);
    declare(fixture, &["closed_network", "memory"]);
    Some(format!(
        "command = ['sh', '{}/service/driver']\noptions = ['region=eu']\ndeadline = '2h'",
        fixture.root.display()
    ))
}

#[test]
fn a_driver_gets_the_terms_and_what_it_does_not_declare_is_refused() {
    let fixture = project();
    let Some(scene) = Scene::new(&fixture, Kind::Hosted, || None) else { return };
    let run = |flags: &[&str]| fixture.sandtree(&[&["run", &scene.flags[0]], flags, &["--", "true"]].concat());
    for flag in ["--cpus=1", "--image=debian", "--profile=cooperative", "--pids=9"] {
        run(&[flag]).refuses("backend_cannot");
    }
    assert!(!fixture.exists("../service/last"));
    run(&["--memory=1G"]).ok();
    let job: Value = serde_json::from_str(&fixture.read("../service/last")).unwrap();
    let terms = ["memory", "cpus", "image", "network", "seconds", "options"].map(|key| job[key].clone());
    assert_eq!(json!(terms), json!([1 << 30, null, null, "closed", 7200, { "region": "eu" }]));
    assert_eq!(job["name"], format!("sandtree-{}", job["labels"]["sandtree-sandbox"].as_str().unwrap()));
    declare(&fixture, &["open_network"]);
    run(&[]).refuses("backend_cannot").says("close a sandbox's network");
    fixture.sandtree(&["run", "--backend=modal", "--", "true"]).refuses("backend_failed").says("sandtree-driver");
    let doctor = fixture.sandtree(&["doctor"]).stdout();
    assert_eq!(doctor.matches("not tried against the live service").count(), 4, "{doctor}");
}

#[test]
fn commits_that_have_been_read_are_not_asked_for_again_until_they_change() {
    let fixture = project();
    let Some(scene) = Scene::new(&fixture, Kind::Hosted, || None) else { return };
    scene.create("main", &[]).ok();
    for count in 1..=2 {
        fixture.run("main", "git commit -q --allow-empty -m more").ok();
        fixture.host("rm ../service/last").ok();
        assert_eq!(fixture.sandtree(&["ls", "--json"]).ok().json()[0]["commits"], count);
        assert!(!fixture.exists("../service/last"));
    }
    fixture.sandtree(&["merge", "main"]).ok();
    fixture.host("git log --format=%s").prints("more\nmore\nfirst\n");
}

#[test]
fn gc_removes_by_label_what_a_killed_driver_has_left_and_nothing_else() {
    let fixture = project();
    let Some(scene) = Scene::new(&fixture, Kind::Hosted, || None) else { return };
    let count = || fixture.host("ls ../service | grep -c ^sandtree-").stdout();
    scene.create("main", &[]).ok();
    fixture.exec("main", "echo done >finished").ok();
    let job = fixture.read("../service/last");
    fixture.write("../service/sandtree-0123", &job);
    fixture.write("../service/sandtree-4567", "another's");
    assert_eq!(fixture.sandtree(&["gc", "--json"]).ok().json()["hosted"], 1);
    assert_eq!(count(), "2\n");
    let driver = Pid::from_raw(fixture.read("../service/pid").trim().parse().unwrap()).unwrap();
    kill_process_group(driver, Signal::KILL).unwrap();
    eventually("the courier has had it removed", || count() == "1\n");
    fixture.exec("main", "cat finished").ok().prints("done\n").says("processes_lost");
    assert!(fixture.exists("../service/sandtree-4567"));
}
