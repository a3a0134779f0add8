//! A namespace of one test's own, and the image that all share.

use std::io::Write;
use std::process::Stdio;
use std::sync::OnceLock;

use rustix::process::Pid;
use sandtree_testkit::images::Entry;
use sandtree_testkit::registry::Registry;
use sandtree_testkit::{Fixture, Outcome, eventually, has_programs, leave_out, source};
use serde_json::{Value, json};

use crate::roots::{self, layer};
use crate::scene::configure;

/// With this, pods can be shared.
pub const WHOLE_PROC: &str = "runtime = 'whole-proc'";

/// A debug build is too large to send to every pod.
const INSTALLED: &str = "supervisor = '/usr/local/bin/sandtree'";

pub struct Namespace {
    pub name: String,
    /// It has sandtree installed.
    pub image: String,
}

/// It ends with the cluster's pid namespace.
pub fn registry() -> Option<&'static Registry> {
    static REGISTRY: OnceLock<Option<Registry>> = OnceLock::new();
    REGISTRY.get_or_init(Registry::start).as_ref()
}

/// As the cluster's administrator.
pub fn kubectl(fixture: &Fixture, words: &str, input: &str) -> Outcome {
    let mut command = fixture.command("kubectl");
    command.env("KUBECONFIG", std::env::var("SANDTREE_TEST_CLUSTER").unwrap()).args(words.split_whitespace());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    Outcome { command: format!("kubectl {words}"), output: child.wait_with_output().unwrap() }
}

/// With `None` the test is left out and must return.
pub fn image(fixture: &Fixture) -> Option<String> {
    static IMAGE: OnceLock<Option<String>> = OnceLock::new();
    if std::env::var_os("SANDTREE_TEST_CLUSTER").is_none() {
        leave_out("it needs the cluster that scripts/with-cluster starts");
        return None;
    }
    let push = || {
        let mut image = roots::with_tools()?.env(&["PATH=/usr/local/bin:/usr/bin:/bin", "OF_THE_IMAGE=yes"]);
        let program = Entry::file("usr/local/bin/sandtree", std::fs::read(&fixture.binary).unwrap()).mode(0o755);
        image.layers.push(layer(&[program]));
        // A node never asks again for a tag that it has.
        Some(registry()?.push(&format!("tests/root:{}", std::process::id()), &image))
    };
    has_programs(&["kubectl"]).then(|| IMAGE.get_or_init(push).clone())?
}

impl Namespace {
    /// Its name starts with `prefix`, and its Pod Security level is `level`. The fixture's user gets a kubeconfig for it.
    pub fn new(fixture: &Fixture, prefix: &str, level: &str) -> Option<Self> {
        let (image, name) = (image(fixture)?, format!("{prefix}-{}", sandtree_files::random_hex(8)));
        let metadata = |name: &str| json!({ "name": name, "labels": { "pod-security.kubernetes.io/enforce": level } });
        let group = "rbac.authorization.k8s.io";
        let objects = [
            json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata(&name) }).to_string(),
            std::fs::read_to_string(source().join("deploy/sandboxes/role.yaml")).unwrap(),
            json!({ "apiVersion": format!("{group}/v1"), "kind": "RoleBinding", "metadata": { "name": "tester" },
                "roleRef": { "kind": "Role", "name": "sandtree" }, "subjects": [{ "kind": "User", "name": "tester" }] })
            .to_string(),
        ];
        kubectl(
            fixture,
            &format!("-n {name} create --validate=false -f -"),
            &format!("---\n{}", objects.join("\n---\n")),
        )
        .ok();
        kubectl(fixture, &format!("-n {name} wait --for=create serviceaccount/default"), "").ok();
        let text = std::fs::read_to_string(std::env::var("SANDTREE_TEST_CLUSTER").unwrap()).unwrap();
        let mut config: Value = serde_json::from_str(&text).unwrap();
        (config["users"][0]["user"]["as"], config["contexts"][0]["context"]["namespace"]) =
            (json!("tester"), json!(name));
        fixture.write(fixture.home.join(".kube/config"), config.to_string());
        Some(Self { name, image })
    }

    /// For a backend's table.
    pub fn settings(&self, more: &str) -> String {
        format!("{INSTALLED}\n{more}")
    }

    /// Makes a backend with these settings, and the image, the fixture's defaults. `keys` are more of the policy's.
    pub fn choose(&self, fixture: &Fixture, keys: &str, settings: &str) {
        let _ = std::fs::remove_file(fixture.home.join(".config/sandtree/config.toml"));
        let (image, settings) = (&self.image, self.settings(settings));
        configure(
            fixture,
            &format!("backend = 'k'\nimage = '{image}'\n{keys}\n[backends.k]\nkind = 'kubernetes'\n{settings}\n"),
        );
    }

    pub fn kubectl(&self, fixture: &Fixture, words: &str) -> Outcome {
        kubectl(fixture, &format!("-n {} {words}", self.name), "")
    }

    pub fn create(&self, fixture: &Fixture, object: &Value) {
        kubectl(fixture, &format!("-n {} create --validate=false -f -", self.name), &object.to_string()).ok();
    }

    pub fn objects(&self, fixture: &Fixture, kinds: &str) -> Vec<Value> {
        self.kubectl(fixture, &format!("get {kinds} -o json")).ok().json()["items"].as_array().unwrap().clone()
    }

    pub fn await_empty(&self, fixture: &Fixture) {
        eventually("no pod or lease is left", || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            self.objects(fixture, "pods,jobs").is_empty()
        });
    }

    /// For when no sandbox is live.
    pub fn require_swept(&self, fixture: &Fixture) {
        assert_eq!(fixture.sandtree(&["gc", "--json"]).ok().json()["unswept"], json!([]));
        assert_eq!(self.objects(fixture, "pods,jobs"), [] as [Value; 0]);
    }
}

/// The pod that the sandbox last ran in.
pub fn pod_of(fixture: &Fixture, sandbox: &str) -> String {
    fixture.read(fixture.sandbox_folder(sandbox).join("pod"))
}

pub fn warden(fixture: &Fixture) -> Pid {
    fixture.titled("sandtree --warden")
}
