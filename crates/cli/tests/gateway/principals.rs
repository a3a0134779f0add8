//! What a principal sees and may ask for.

use sandtree_testkit::Sleeper;
use serde_json::{Value, json};

use crate::scene::{Client, Gateway, each_in, project, sandboxes, token};

/// Each method and path of the OpenAPI document that starts so.
fn routes(client: &Client, start: &str) -> Vec<(String, String)> {
    let document = client.get("/openapi.json").ok();
    let of_path = |(path, methods): (&String, &Value)| {
        Vec::from_iter(methods.as_object().unwrap().keys().map(|method| (method.to_uppercase(), path[3..].to_owned())))
    };
    document["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(path, _)| path.starts_with(start))
        .flat_map(of_path)
        .collect()
}

fn filled(path: &str, job: &str, sandbox: &str) -> String {
    let path = path.replace("{job}", job).replace("{sandbox}", sandbox).replace("{project}", "project");
    let query =
        if ["/file", "/stat", "/folder", "/watch"].iter().any(|end| path.ends_with(end)) { "?path=a" } else { "" };
    let query = if path.ends_with("/artifact") {
        "?name=a"
    } else if path.ends_with("/move") {
        "?path=a&to=b"
    } else {
        query
    };
    let parts = [("{call}", "1"), ("{tool}", "ls"), ("{hash}", &"0".repeat(64)), ("{digest}", "0"), ("{batch}", "b")];
    parts.iter().fold(path, |path, (part, value)| path.replace(part, value)) + query
}

fn body_for(path: &str) -> String {
    let request = json!({ "api": "", "max_images": 0, "settings": "", "kept": 0, "added": [] });
    let bodies = [
        ("/exec", json!({ "command": "touch intruded" })),
        ("/allow", json!({ "hosts": ["a.test"] })),
        ("/deny", json!({ "hosts": ["a.test"] })),
        ("/requests", json!({ "run": "", "model": "", "hash": "", "request": request })),
        ("/artifacts", json!({ "paths": ["/tmp/a"] })),
    ];
    bodies.into_iter().find(|(end, _)| path.ends_with(end)).map_or("{}".into(), |(_, body)| body.to_string())
}

#[test]
fn on_every_route_anothers_job_is_as_one_that_does_not_exist() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &["--allow-merge"]);
    let (ann, bob) = (gateway.client(&["ann"]), gateway.client(&["bob"]));
    let job = ann.job(json!({ "labels": { "owner": "bob" } }));
    job.root().sh("echo mine >a");
    let (before, all) = (job.root().get("/events").lines(), routes(&bob, "/v1/jobs/"));
    assert!(all.len() > 35, "{all:?}");
    let of_e2b = ["GET ", "DELETE ", "POST /connect", "POST /timeout"].map(|line| line.split_once(' ').unwrap());
    let of_e2b = of_e2b.map(|(method, end)| (method.into(), format!("/sandboxes/{{job}}{end}")));
    let outside = Client { base: String::new(), ..bob.clone() };
    for (client, (method, path)) in all.iter().map(|it| (&bob, it)).chain(of_e2b.iter().map(|it| (&outside, it))) {
        let ask = |id| client.send(method, &filled(path, id, "root"), body_for(path));
        let answer = ask(job.name());
        assert!(answer.status == if path.ends_with("/publish") { 403 } else { 404 }, "{method} {path}: {answer:?}");
        assert_eq!(answer, ask("job-0123456789abcdef"), "{method} {path}");
    }
    assert_eq!(bob.get("/jobs?label=owner=bob").ok()["jobs"], json!([]));
    assert_eq!(outside.get("/v2/sandboxes").ok(), json!([]));
    assert_eq!(bob.get(&format!("/jobs?after={}", job.name())), bob.get("/jobs?after=job-0123456789abcdef"));
    assert_eq!((job.root().get("/events").lines(), job.get("").ok()["state"].clone()), (before, json!("running")));
    assert_eq!(each_in(&gateway.client(&["op", "--operator"]).get("/jobs").ok()["jobs"], "owner"), "ann");
}

#[test]
fn on_every_route_a_job_reaches_no_sandbox_outside_its_tree() {
    let fixture = project();
    fixture.run("operators-own-sandbox", "echo mine >a").ok();
    let gateway = Gateway::start(&fixture, &["--allow-merge", "--allow-host=a.test"]);
    let (ann, bob) = (gateway.client(&["ann"]), gateway.client(&["bob"]));
    let (theirs, own) = (ann.job(json!({})), bob.job(json!({})));
    for job in [&theirs, &own] {
        job.root().sh("echo mine >a");
    }
    for (method, path) in routes(&bob, "/v1/jobs/{job}/sandboxes/{sandbox}") {
        for (name, absent) in
            [(theirs.name(), "job-0123456789abcdef"), ("operators-own-sandbox", "operators-not-sandbox")]
        {
            let ask = |name| bob.send(&method, &filled(&path, own.name(), name), body_for(&path));
            let (answer, other) = (ask(name), ask(absent));
            assert!(
                ["sandbox_not_found", "operator_only"].iter().any(|it| answer.body.contains(it)),
                "{path}: {answer:?}"
            );
            assert_eq!(
                (answer.status, answer.body.replace(name, absent)),
                (other.status, other.body),
                "{method} {path}"
            );
        }
    }
    assert_eq!(each_in(&own.get("/sandboxes").ok(), "name"), own.name());
    assert_eq!(theirs.root().sh("cat a; ls"), "mine\na\nd\n");
}

#[test]
fn projects_and_the_machine_are_the_operators_alone() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &[]);
    let ann = gateway.client(&["ann"]);
    let all =
        ["projects", "images", "templates", "doctor", "metrics"].map(|start| routes(&ann, &format!("/v1/{start}")));
    assert!(all.iter().all(|routes| !routes.is_empty()));
    for (method, path) in all.concat() {
        let path =
            filled(&path, "", "main").replace("{image}", "0").replace("{task}", "t").replace("{template}", "base");
        ann.send(&method, &path, "{}").refuses(403, "operator_only");
    }
}

#[test]
fn a_sandboxs_access_token_opens_no_other_and_dies_with_its_owners() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &[]);
    let outside = |headers: &[&str]| Client { base: String::new(), ..gateway.with(headers) };
    let keys = ["ann", "bob"].map(|name| format!("X-API-Key: {}", token(&fixture, &[name])));
    let [anns, bobs] = keys.each_ref().map(|key| outside(&[key]).post("/sandboxes", json!({})).ok());
    let field = |of: &Value, key: &str| of[key].as_str().unwrap().to_owned();
    let inside =
        |id: &str, access: &str| outside(&[&format!("E2b-Sandbox-Id: {id}"), &format!("X-Access-Token: {access}")]);
    let (id, access) = (field(&anns, "sandboxID"), field(&anns, "envdAccessToken"));
    let processes = ["Start", "Connect", "List", "Update", "SendInput", "StreamInput", "SendSignal", "CloseStdin"];
    let files = [
        "Stat",
        "ListDir",
        "MakeDir",
        "Move",
        "Remove",
        "WatchDir",
        "CreateWatcher",
        "GetWatcherEvents",
        "RemoveWatcher",
    ];
    let methods = processes.map(|it| format!("POST /process.Process/{it}")).into_iter();
    let methods = methods.chain(files.map(|it| format!("POST /filesystem.Filesystem/{it}")));
    for line in methods.chain(["GET /health", "GET /files?path=a", "POST /files?path=a"].map(Into::into)) {
        let (method, path) = line.split_once(' ').unwrap();
        let ask = |id: &str, access: &str| inside(id, access).and(&keys[1]).send(method, path, "");
        let absent = ask("job-0123456789abcdef", &access);
        assert!(absent.body.contains("was not found") && !ask(&id, &access).body.contains("was not found"), "{line}");
        assert!(ask(&id, &field(&bobs, "envdAccessToken")) == absent && ask(&id, "") == absent, "{line}");
    }
    gateway.with(&[&format!("X-API-Key: {access}")]).get("/jobs").refuses(401, "unauthorized");
    fixture.sandtree(&["token", "revoke", "ann"]).ok();
    token(&fixture, &["ann"]);
    inside(&id, &access).get("/health").has(502);
}

#[test]
fn a_request_can_only_narrow_what_the_operator_allows() {
    let fixture = project();
    fixture.write("../outside", "of the host\n");
    let gateway = Gateway::start(&fixture, &["--allow-host=a.test", "--allow-host=b.test", "--env=SHARED=yes"]);
    let (ann, outside) = (gateway.client(&["ann"]), fixture.root.join("outside"));
    let wider = [
        json!({ "read": [outside] }),
        json!({ "write_through": [outside] }),
        json!({ "skills": fixture.root }),
        json!({ "backend": "docker" }),
        json!({ "image": "busybox" }),
        json!({ "secret": ["OPERATORS_OWN@a.test"] }),
        json!({ "env": ["OPERATORS_OWN"] }),
        json!({ "allow_host": ["c.test"] }),
        json!({ "host_port": [1] }),
        json!({ "profile": "cooperative" }),
    ];
    let root =
        ann.job(json!({ "policy": { "allow_host": ["a.test"], "hide": ["d"], "env": { "OWN": "too" } } })).root();
    for policy in wider {
        for answer in [ann.post("/jobs", json!({ "policy": policy })), root.post("/fork", json!({ "policy": policy }))]
        {
            assert!([400, 403, 422].contains(&answer.status), "{policy}: {answer:?}");
        }
    }
    ann.post("/jobs", json!({ "project": fixture.root })).refuses(404, "project_not_found");
    ann.post("/jobs", json!({ "template": "busybox" })).refuses(404, "template_not_found");
    assert_eq!(root.sh("echo $SHARED $OWN $OPERATORS_OWN; cat d/b ../outside 2>/dev/null || true"), "yes too\n");
    root.get(&format!("/file?path={}", outside.display())).refuses(404, "not_found");
    root.post("/policy/allow", json!({ "hosts": ["c.test"] })).refuses(403, "policy_wider");
    assert_eq!(root.post("/policy/allow", json!({ "hosts": ["b.test"] })).ok()["version"], 2);
    assert!(!sandboxes(&fixture).contains(' '));
}

#[test]
fn quotas_bound_jobs_calls_and_life() {
    let (fixture, sleeper) = (project(), Sleeper::new());
    let gateway = Gateway::start(&fixture, &[]);
    let ann = gateway.client(&["ann", "--max-jobs=2", "--max-calls=1", "--max-ttl=10m"]);
    ann.post("/jobs", json!({ "ttl": 601 })).refuses(400, "usage");
    let (one, two) = (ann.job(json!({ "ttl": 600 })), ann.job(json!({})));
    ann.post("/jobs", json!({})).refuses(429, "too_many_jobs");
    let mut running =
        one.root().begin("POST", "/exec", json!({ "command": sleeper.to_string() }).to_string().as_bytes());
    sleeper.wait_for(1);
    two.root().post("/exec", json!({ "command": "true" })).refuses(429, "too_many_calls");
    gateway.client(&["bob"]).job(json!({})).root().sh("true");
    one.root().post("/calls/1/kill", json!({})).ok();
    assert_eq!(running.answer().unwrap().ok()["signal"], 9);
    one.post("/cancel", json!({})).ok();
    ann.job(json!({})).root().sh("true");
}

#[test]
fn an_idempotency_key_makes_one_job_for_each_principal() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &[]);
    let [ann, bob] = ["ann", "bob"].map(|name| gateway.client(&[name]).and("Idempotency-Key: k"));
    let racing = [(); 6].map(|()| ann.clone()).map(|ann| std::thread::spawn(move || ann.job(json!({})).base));
    let made = std::collections::BTreeSet::from_iter(racing.map(|thread| thread.join().unwrap()));
    assert!(made.len() == 1 && !made.contains(&bob.job(json!({})).base));
    ann.post("/jobs", json!({ "ttl": 5 })).refuses(409, "idempotency_conflict");
    drop(gateway);
    assert!(made.contains(&ann.of(&Gateway::start(&fixture, &[])).job(json!({})).base));
}

#[test]
fn jobs_are_found_by_label_and_in_pages() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &[]);
    let ann = gateway.client(&["ann"]);
    let ids =
        ["a", "b", "a", "a"].map(|team| ann.job(json!({ "labels": { "team": team, "x": "" } })).name().to_owned());
    let page = ann.get("/jobs?label=team=a&label=x&limit=2").ok();
    assert_eq!(each_in(&page["jobs"], "id"), format!("{} {}", ids[3], ids[2]));
    let page = ann.get(&format!("/jobs?label=team=a&limit=2&after={}", page["next"].as_str().unwrap())).ok();
    assert_eq!((each_in(&page["jobs"], "id"), &page["next"]), (ids[0].clone(), &Value::Null));
}

#[test]
fn a_sandbox_of_e2bs_with_no_internet_has_no_secrets_host_either() {
    let fixture = project();
    let gateway = Gateway::start(&fixture, &["--allow-host=a.test", "--secret=OPERATORS_OWN@b.test"]);
    let ann = gateway.client(&["ann"]);
    for (has_internet, network) in [(true, "rules"), (false, "none")] {
        let outside = Client { base: String::new(), ..ann.clone() };
        let made = outside.post("/sandboxes", json!({ "allow_internet_access": has_internet })).ok();
        let job = ann.at(&format!("/jobs/{}", made["sandboxID"].as_str().unwrap()));
        assert_eq!(job.root().get("/policy").ok()["network"], network);
    }
}
