//! The gateway, built and deployed from `deploy/`.

use std::collections::BTreeSet;
use std::time::Duration;

use sandtree_testkit::{Fixture, Run, eventually, source};
use serde_json::{Value, json};

use super::scene::{Namespace, image, kubectl, registry};
use crate::podman::engines;
use crate::roots;
use crate::scene::project;

const TASKS: usize = 200;
/// The first task waits in this until the test ends it, so it is at work whenever its pod is deleted.
const HOLD: &str = "sleep 901";
const HOST: &str = "sandtree.sandtree.svc";

struct Gateway<'a> {
    fixture: &'a Fixture,
    token: String,
    address: String,
}

/// Gives the image's name.
fn build(fixture: &Fixture) -> Option<String> {
    let (daemon, registry) = (engines()?, registry()?);
    let (base, name) = (registry.push("tests/base:1", &roots::with_tools()?), format!("{}/sandtree:1", registry.host));
    let script = format!(
        "mkdir ../context; cp $SANDTREE ../context/sandtree; export DOCKER_HOST={daemon}
        docker build --network none --file {}/deploy/Dockerfile --build-arg BASE={base} --tag {name} ../context && docker push {name}",
        source().display()
    );
    fixture.host(&script).ok();
    Some(name)
}

fn deploy(fixture: &Fixture, built: &str, sandboxes: &str) {
    // The mode is the one that `fsGroup` gives a real volume.
    fixture.host(&format!("cp -R {}/deploy ..; chmod 711 ..; mkdir -m 2777 ../volume", source().display())).ok();
    let config = format!(
        "backend = 'cluster'\nimage = '{sandboxes}'\ncontainer_capacity = 3\nmax_containers = 4\n[backends.cluster]\nkind = 'kubernetes'\n\
         namespace = 'sandtree-sandboxes'\nruntime = 'whole-proc'\nsupervisor = '/usr/local/bin/sandtree'\n"
    );
    fixture.write("../site/config.toml", config);
    let volume = json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": "gateway" }, "spec": {
        "capacity": { "storage": "100Gi" }, "accessModes": ["ReadWriteOnce"], "hostPath": { "path": fixture.root.join("volume") } } });
    fixture.write("../site/volume.json", volume.to_string());
    let certificate = format!(
        "cd ../site; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.crt \
         -subj /CN={HOST} -addext subjectAltName=DNS:{HOST}"
    );
    fixture.host(&certificate).ok();
    let (name, tag) = built.rsplit_once(':').unwrap();
    let site = json!({
        "resources": ["../deploy", "volume.json"],
        "images": [{ "name": "sandtree", "newName": name, "newTag": tag }],
        "configMapGenerator": [{ "name": "sandtree", "namespace": "sandtree", "behavior": "replace", "files": ["config.toml"] }],
        "secretGenerator": [{ "name": "sandtree-tls", "namespace": "sandtree", "files": ["tls.crt", "tls.key"] }],
    });
    fixture.write("../site/kustomization.yaml", site.to_string());
    kubectl(fixture, "apply -k ../site", "").ok();
}

impl Gateway<'_> {
    fn await_ready(&mut self) {
        kubectl(self.fixture, "-n sandtree rollout status deployment/sandtree --timeout=120s", "").ok();
        self.address =
            kubectl(self.fixture, "-n sandtree get pods -o jsonpath={.items[0].status.podIP}", "").ok().stdout();
    }

    fn ask(&self, method: &str, path: &str, body: &Value) -> String {
        let mut curl = self.fixture.command("curl");
        curl.args(["-sS", "--fail-with-body", "--cacert", "../site/tls.crt", "-X", method]);
        curl.args(["--resolve", &format!("{HOST}:8443:{}", self.address), "-H", &format!("X-API-Key: {}", self.token)]);
        curl.args((!body.is_null()).then(|| ["-d".into(), body.to_string()]).into_iter().flatten());
        curl.arg(format!("https://{HOST}:8443/v1{path}")).outcome().ok().stdout()
    }

    /// Gives the status of each task, once so many have ended.
    fn await_ended(&self, count: usize) -> Vec<Value> {
        let (mut rows, mut ended) = (Vec::new(), 0);
        while ended < count {
            let before = ended;
            eventually("another task ends", || {
                std::thread::sleep(Duration::from_secs(1));
                let lines = self.ask("GET", "/projects/none/batches/big", &Value::Null);
                rows = Vec::from_iter(lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
                ended = rows.iter().filter(|row| row["seconds"].is_number()).count();
                ended > before
            });
        }
        rows
    }
}

/// Waits until the first task runs, and gives its pod and the id there of the process that holds it.
fn holder(fixture: &Fixture, sandboxes: &Namespace) -> (String, String) {
    let holds = |pod: &Value| {
        let name = pod["metadata"]["name"].as_str().filter(|_| pod["metadata"]["deletionTimestamp"].is_null())?;
        let listed = sandboxes.kubectl(fixture, &format!("exec {name} -- ps -o pid,args")).stdout();
        let mut processes = listed.lines().filter_map(|line| line.trim().split_once(' '));
        processes.find(|(_, words)| *words == HOLD).map(|(id, _)| (name.to_owned(), id.to_owned()))
    };
    let mut found = None;
    eventually("the first task runs", || {
        found = sandboxes.objects(fixture, "pods").iter().find_map(holds);
        found.is_some()
    });
    found.unwrap()
}

#[test]
fn a_batch_of_200_outlasts_a_deleted_pod_and_a_restart_of_the_gateway() {
    let fixture = project();
    let Some((image, built)) = image(&fixture).and_then(|image| Some((image, build(&fixture)?))) else { return };
    deploy(&fixture, &built, &image);
    let (mut gateway, sandboxes) = (
        Gateway { fixture: &fixture, token: String::new(), address: String::new() },
        Namespace { name: "sandtree-sandboxes".into(), image },
    );
    gateway.await_ready();
    let inside =
        |words: &str| kubectl(&fixture, &format!("-n sandtree exec deployment/sandtree -- {words}"), "").ok().stdout();
    gateway.token = inside("sandtree token create tests --operator").trim().into();

    let task = |at| {
        let command = format!("echo said {at}; {}; exit {}", if at == 0 { HOLD } else { "sleep .5" }, at % 7 / 6 * 3);
        json!({ "name": format!("t{at}"), "command": command })
    };
    let tasks = Vec::from_iter((0..TASKS).map(task));
    gateway.ask("POST", "/projects/none/batches", &json!({ "name": "big", "tasks": tasks, "parallel": 12 }));
    gateway.await_ended(TASKS / 10);
    sandboxes.kubectl(&fixture, &format!("delete pod {}", holder(&fixture, &sandboxes).0)).ok();
    holder(&fixture, &sandboxes);
    let before = gateway.await_ended(TASKS / 2);
    kubectl(&fixture, "-n sandtree delete pods --all", "").ok();
    gateway.await_ready();
    gateway.await_ended(TASKS - 1);
    let (pod, process) = holder(&fixture, &sandboxes);
    sandboxes.kubectl(&fixture, &format!("exec {pod} -- kill {process}")).ok();

    let rows = gateway.await_ended(TASKS);
    assert!(before.iter().any(|row| row["status"] == "queued"), "the restart came too late");
    assert_eq!(json!([before[0]["attempts"], rows[0]["attempts"]]), json!([2, 3]));
    for (at, (row, earlier)) in rows.iter().zip(&before).enumerate() {
        let truth = if at % 7 == 6 { json!(["failed", 3]) } else { json!(["passed", 0]) };
        assert_eq!(json!([row["status"], row["exit_code"]]), truth, "{row}");
        assert!(!earlier["seconds"].is_number() || row == earlier, "{earlier} has become {row}");
    }
    assert_eq!(inside("cat /data/state/projects/none/batches/big/results.jsonl").lines().count(), TASKS);
    assert!(BTreeSet::from_iter(rows.iter().filter_map(|row| row["container"].as_str())).len() >= 4);
    assert!(gateway.ask("GET", "/projects/none/batches/big/tasks/t199/output", &Value::Null).contains("said 199"));
    sandboxes.await_empty(&fixture);

    let job: Value = serde_json::from_str(&gateway.ask("POST", "/jobs", &json!({}))).unwrap();
    let exec = format!("/jobs/{}/sandboxes/root/exec", job["id"].as_str().unwrap());
    assert!(gateway.ask("POST", &exec, &json!({ "command": "echo $OF_THE_IMAGE" })).contains(r#""stdout":"yes\n""#));
    let as_gateway = "--as=system:serviceaccount:sandtree:sandtree";
    sandboxes.kubectl(&fixture, &format!("{as_gateway} get secrets")).fails().says("Forbidden");
    sandboxes
        .kubectl(&fixture, &format!("{as_gateway} run root --image=none --privileged"))
        .fails()
        .says("ValidatingAdmissionPolicy");
    // What the gateway has written is not this user's to remove.
    inside("sh -c rm${IFS}-rf${IFS}/data/state;true");
    kubectl(&fixture, "delete -k ../site --wait=false", "").ok();
}
