//! Changing the rules of a live sandbox, what its descendants get, and drafting rules.

use sandtree_testkit::{Run, eventually, fixture};

use crate::scene::Scene;

#[test]
fn allow_and_deny_hold_at_once_also_where_there_was_no_network_and_after_a_restart() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    fixture.write(fixture.home.join(".config/sandtree/config.toml"), "");
    scene.host("st create s; st exec s -c 'sleep 1000 & echo $! >/tmp/sleeper'").ok();
    let fetch = "curl -sS allowed.test:{http}";
    scene.exec("s", fetch).exits(6);
    let allowed =
        scene.host("st policy allow s allowed.test:{http} --resolve allowed.test=127.0.0.1 --json").ok().json();
    assert_eq!((&allowed["version"], &allowed["live"]), (&2.into(), &true.into()));
    scene.exec("s", &format!("kill -0 $(cat /tmp/sleeper) && {fetch}")).ok();
    scene.host("st policy deny s allowed.test").ok();
    scene.exec("s", fetch).exits(6);
    scene.host("st stop s").ok();
    scene.exec("s", fetch).exits(6);
    scene.host("st policy allow s allowed.test:{http}; st policy deny s '*.wild.test'").ok();
    scene.exec("s", fetch).ok();
    scene.host("st policy allow s a.wild.test").refuses("policy_conflict");
    assert_eq!(scene.host("st policy show s --json").json()["version"], 5);
    // To lift this denial would open the host's other ports too.
    scene.host("st policy allow s '*.test:*'; st policy deny s allowed.test").ok();
    scene.host("st policy allow s allowed.test:443").refuses("policy_conflict").says("--remove");
    scene.exec("s", fetch).exits(6);
    scene.host("st policy deny s --remove allowed.test").ok();
    scene.exec("s", fetch).ok();
}

#[test]
fn a_denial_cuts_open_connections_and_narrows_every_descendant() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    scene.host("st create s --allow-host '*.test:*'; st fork s child idle; st fork child grandchild").ok();
    scene.host("st exec grandchild --background -- bash -c 'cat </dev/tcp/allowed.test/{echo}'").ok();
    eventually("it has connected", || scene.host("st read grandchild 1").stdout().contains("banner"));
    scene.host("st policy deny s allowed.test").ok();
    scene.host("st wait grandchild 1").exits(1);
    for name in ["s", "child", "grandchild", "idle"] {
        scene
            .exec(name, "curl -sS other.test:{http} && curl -sS allowed.test:{http}")
            .exits(6)
            .prints("ok GET / HTTP/1.1\n");
    }
    scene
        .host("st policy allow grandchild allowed.test")
        .refuses("policy_wider")
        .says("sandtree policy allow s allowed.test");
}

#[test]
fn a_child_keeps_only_the_hosts_that_it_names_and_cannot_loosen_an_endpoint() {
    let fixture = fixture!();
    let Some(scene) = Scene::new(&fixture) else { return };
    scene.create("allow_host = '*.wild.test:{http}'\n[[endpoint]]\nhost = 'api.test:{http}'\naccess = 'read-write'\ndeny = '* /admin'");
    scene.host("st fork s a --allow-host a.wild.test:{http} --endpoint api.test:{http}=read-only").ok();
    let script = "c() { curl -so /dev/null -w '%{http_code} ' \"$@\"; }
        c a.wild.test:{http}; c b.wild.test:{http}; c api.test:{http}; c -d x api.test:{http}; c api.test:{http}/admin";
    scene.exec("s", script).prints("200 200 200 200 403 ");
    scene.exec("a", script).prints("200 000 200 403 403 ");
    fixture.write(
        "../audit.toml",
        scene.fill("endpoint = { host = 'api.test:{http}', access = 'read-only', audit = true }"),
    );
    let wider = [
        "--allow-host other.test",
        "--allow-host a.wild.test",
        "--endpoint api.test:{http}=full",
        "--policy ../audit.toml",
        "--host-port 1",
        "--resolve a.wild.test=10.0.0.1",
    ];
    for flags in wider {
        scene.host(&format!("st fork s b {flags}")).refuses("policy_wider");
    }
}

#[test]
fn learn_drafts_the_rules_that_a_command_needs_and_shows_it_no_secret() {
    let fixture = fixture!().with_files(&[(".env", "x")]);
    let Some(scene) = Scene::new(&fixture) else { return };
    fixture.write(
        "job",
        scene.fill(
            "curl -sS https://registry.test:{https}/a https://registry.test:{https}/b && ./tcp a.wild.test {echo}",
        ),
    );
    fixture.write("sandtree.toml", "secret = 'KEY@api.test'\nenv = 'OTHER'");
    let script = "st trust >&2; st policy learn -- bash -c 'sh job; test ! -e .env -a -z \"$KEY$OTHER\" && touch made; cat </dev/tcp/x.localhost/{echo}; test -e made'";
    let draft = scene.command(script).envs([("KEY", "1"), ("OTHER", "2")]).outcome().ok().says("ok GET /b").stdout();
    let rules = "# Left out: connection to x.localhost:{echo}: it has a loopback address
allow_host = [\"a.wild.test:{echo}\", \"registry.test:{https}\"]
resolve = [\"a.wild.test=127.0.0.1\", \"registry.test=127.0.0.1\"]\n";
    assert_eq!(draft, scene.fill(rules));
    assert!(!fixture.exists("made") && fixture.sandtree(&["ls"]).stdout().is_empty());
    fixture.write("../draft.toml", draft);
    scene.host("rm sandtree.toml ~/.config/sandtree/config.toml; st run --policy ../draft.toml -- sh job").ok();
    scene.host("KEY=1 st policy learn --secret KEY@api.test -- true").refuses("policy_conflict");
}
