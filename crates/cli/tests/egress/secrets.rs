//! A canary that reaches its host, and is found nowhere else.

use std::fs;
use std::io::{Read, Seek, SeekFrom};

use sandtree_testkit::{Outcome, Run, fixture, is_root};

use crate::requests::WEB_SOCKET;
use crate::scene::Scene;

const CANARY: &str = "canary/7f3a+Qz91-not-a-real-key";

/// What no encoding in these tests changes, and a mask does.
const CORE: &str = "Qz91-not-a-real";

#[track_caller]
fn with_key(scene: &Scene, script: &str) -> Outcome {
    let outcome = scene.command(script).env("KEY", CANARY).outcome();
    assert!(!(outcome.stdout() + &outcome.stderr()).contains(CORE), "{outcome}");
    outcome
}

/// The URLs of the requests that had the value in any form.
fn receivers(scene: &Scene) -> Vec<String> {
    let requests = scene.servers.requests().into_iter().filter(|request| request.to_string().contains(CORE));
    requests.map(|request| request["url"].as_str().unwrap().split('?').next().unwrap().to_owned()).collect()
}

/// Whether the writable memory of a process has the value. Only root may look.
fn remembers(process: &str) -> bool {
    let mut memory = fs::File::open(format!("/proc/{process}/mem")).unwrap();
    fs::read_to_string(format!("/proc/{process}/maps")).unwrap().lines().filter(|line| line.contains(" rw")).any(
        |line| {
            let bounds =
                Vec::from_iter(line.split([' ', '-']).take(2).map(|bound| u64::from_str_radix(bound, 16).unwrap()));
            let mut bytes = vec![0; (bounds[1] - bounds[0]) as usize];
            memory.seek(SeekFrom::Start(bounds[0])).and_then(|_| memory.read_exact(&mut bytes)).is_ok()
                && String::from_utf8_lossy(&bytes).contains(CORE)
        },
    )
}

#[test]
fn the_value_reaches_its_host_in_headers_logins_and_queries_and_is_nowhere_else() {
    let fixture = fixture!().with_files(&[("ws.py", WEB_SOCKET)]).committed();
    let Some(scene) = Scene::new(&fixture) else { return };
    with_key(&scene, "st create s --secret KEY@api.test --allow-host 'api.test:*' --allow-host 'other.test:*'").ok();
    let script = r#"st exec s -c 'for port in {https} {https1}; do
        for path in echo echo-gzip echo-split; do curl -sSi --compressed -H "Authorization: Bearer $KEY" https://api.test:$port/$path?k=$KEY; done
        curl -sSi -u "me:$KEY" https://api.test:$port/echo-basic; done; python3 ws.py {https1}'"#;
    let replies = with_key(&scene, script).ok().stdout();
    let mask = "*".repeat(CANARY.len());
    assert_eq!(replies.matches(&format!("Bearer {mask}")).count(), 12, "{replies}");
    assert!(replies.ends_with(&format!("{mask}\nmusc\n")) && !replies.contains("Basic bWU6"), "{replies}");
    let requests = scene.servers.requests();
    assert_eq!(requests[0]["headers"]["authorization"], format!("Bearer {CANARY}"));
    assert_eq!(requests[0]["url"], "/echo?k=canary%2F7f3a%2BQz91-not-a-real-key");
    let login = scene.command("printf 'Basic '; printf me:$KEY | base64 -w0").env("KEY", CANARY).outcome().stdout();
    assert_eq!(requests[3]["headers"]["authorization"], login);

    let before = receivers(&scene).len();
    let script = r#"st exec s -c 'send() { curl -sS -H "X-Api-Key: $KEY" "$@"; }
        send https://other.test:{https}/other?k=$KEY; send http://api.test:{http}/plain; curl -sS -d $KEY https://api.test:{https}/body
        send -iL "https://api.test:{https}/redirect?to=https://other.test:{https}/landed&k=$KEY"
        env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rs Qz91-not-a-rea[l] /tmp /run /var/tmp ~ .; git commit -qm x --allow-empty'"#;
    with_key(&scene, script).ok().says("KEY goes over TLS only");
    assert_eq!(receivers(&scene)[before..], ["/redirect"]);
    assert!(scene.requests().last().unwrap().starts_with("GET /landed"));
    assert_eq!(scene.events("s")[1]["secrets"][0], "KEY");
    if is_root() {
        let title = |process: &String| fs::read_to_string(format!("/proc/{process}/cmdline")).unwrap_or_default();
        let ours = Vec::from_iter(fixture.keepers().iter().map(ToString::to_string));
        let keeper = ours.iter().find(|process| title(process).starts_with("sandtree keeper")).unwrap();
        let children = fs::read_to_string(format!("/proc/{keeper}/task/{keeper}/children")).unwrap();
        let named =
            |name: &str| children.split(' ').map(String::from).find(|child| title(child).starts_with(name)).unwrap();
        assert!(remembers(&named("sandtree egr")), "the search would find nothing");
        assert!(!remembers(&named("sandtree sup")) && !remembers(keeper));
    }
    with_key(&scene, "st stop s; st log s; st log s --json; st policy show s --json; st diff s").ok();
    fixture.host(&format!("grep -rs {CORE} \"$SANDTREE_HOME\" ~ $TMPDIR . | wc -l")).prints("0\n");
}

#[test]
fn it_comes_from_a_file_or_a_command_at_each_start_and_may_go_without_tls_if_asked() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    fixture.write(fixture.home.join("keys/a"), "from-a-file\r\n");
    scene.create(
        "read = '~/keys'\n[[secret]]\nname = 'A'\nhost = 'api.test:{http}'\nfile = '~/keys/a'\nplaintext = true
        [[secret]]\nname = 'B'\nhost = 'api.test:{http}'\ncommand = '(while test -e keys/a; do sleep .1; done) & echo >>count; echo start-$(wc -l <count)'\nplaintext = true",
    );
    let send = "test ! -e ~/keys/a && curl -sS -H \"X-Api-Key: $A $B\" api.test:{http}";
    scene.exec("s", send).ok();
    scene.host("st stop s").ok();
    scene.exec("s", send).ok();
    let sent = Vec::from_iter(scene.servers.requests().iter().map(|request| request["headers"]["x-api-key"].clone()));
    assert_eq!(sent, ["from-a-file start-1", "from-a-file start-2"]);
    scene.host("st stop s; rm ~/keys/a; st exec s -- true").refuses("secret_missing");
}

#[test]
fn a_missing_one_stops_commands_but_not_review_and_no_flag_lets_the_value_in() {
    let fixture = fixture!().committed();
    let Some(scene) = Scene::new(&fixture) else { return };
    with_key(&scene, "st run --name s --secret KEY@api.test -- sh -c 'echo 1 >new; git add new; git commit -qm new'")
        .ok();
    scene.exec("s", "touch ran").refuses("secret_missing").says("the variable KEY");
    scene.host("st diff s --name-status; st cp s:new ../copy; st merge s; test -e new -a ! -e ran").ok();
    for command in ["run --secret KEY@api.test --env KEY", "exec s --env KEY", "run --name s --env KEY"] {
        with_key(&scene, &format!("st {command} -- env")).refuses("policy_conflict");
    }
    scene.host("KEY=test st run --secret KEY@api.test -- true").refuses("secret_missing").says("under 6 bytes");
    with_key(&scene, "EMAIL=$KEY st run --secret EMAIL@api.test -- env").refuses("policy_conflict");
    with_key(&scene, "st run --secret $KEY@api.test -- true").exits(2).says("never its value");
    with_key(&scene, "st run --secret 'KEY@*' -- true").exits(2).says("every host");
    fixture.write("../p.toml", "secret = { name = 'A', host = 'api.test', file = 'new' }");
    scene.host("st run --policy ../p.toml -- true").refuses("policy_exposes");
}

#[test]
fn a_child_gets_it_from_its_parent_and_for_no_other_host() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    let start =
        "st create s --delegate --secret KEY@api.test:{https} --allow-host other.test:{https}; st exec s -- true";
    with_key(&scene, start).ok();
    let send =
        |name: &str| format!("exec {name} -c 'curl -sS -H \"X-Api-Key: $KEY\" https://api.test:{{https}}/{name}'");
    fixture.write("../none.toml", "secret = []");
    scene.host(&format!("st fork s a; st {}; st fork s b --policy ../none.toml; st {}", send("a"), send("b"))).ok();
    scene
        .exec("s", &format!("sandtree fork s inner --secret KEY@api.test:{{https}} && sandtree {}", send("inner")))
        .ok();
    assert_eq!(receivers(&scene), ["/a", "/inner"]);
    for wider in ["KEY@other.test:{https}", "HOME@api.test:{https}", "KEY@api.test"] {
        scene.exec("s", &format!("sandtree fork s c --secret {wider}")).refuses("policy_wider");
    }
}
