//! One suite for every backend. Where `doctor` says that a backend cannot do something, it must refuse.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use sandtree_testkit::{Run, Sleeper, eventually};
use serde_json::json;

use crate::client::Client;
use crate::roots;
use crate::scene::{Kind, Scene, project};
use crate::servers::{RESOLVE, Servers};

macro_rules! on_every_backend {
    ($($test:ident: $kind:ident),*) => {
        $(#[test] fn $test() { conforms(Kind::$kind) })*
    };
}

on_every_backend!(
    native: Native, native_on_an_image: Image, docker: Docker, docker_with_gvisor: Gvisor, podman: Podman,
    apptainer: Apptainer, ssh: Ssh, command: Command, worktree: Worktree, local: Local, hosted: Hosted
);

pub fn conforms(kind: Kind) {
    let fixture = project();
    let Some(scene) = Scene::new(&fixture, kind, roots::with_tools) else { return };
    fixture.write("unsaved", "draft\n");
    scene.create("main", &[]).ok();
    for step in [exec, confinement, file_tools, fork, diff_and_merge, commits, clean_up, egress, refusals] {
        step(&scene);
    }
}

/// No other test's looks like it.
fn sleeper(scene: &Scene) -> Sleeper {
    Sleeper(format!("sleep 9{}{}", std::process::id(), scene.kind as u8))
}

fn exec(Scene { fixture, .. }: &Scene) {
    fixture
        .exec("main", "cat unsaved; echo no >&2; cd src; export CARRIED=yes; exit 7")
        .exits(7)
        .prints("draft\n")
        .says("no");
    fixture.exec("main", "cat lib; echo $CARRIED $SANDTREE_NAME; cd ..").ok().prints("lib\nyes main\n");
    let bytes = Vec::from_iter((0..3_000_000u32).map(|at| (at % 251) as u8));
    fixture.write(fixture.temp.join("bytes"), &bytes);
    fixture.host("$SANDTREE exec main -- cat <$TMPDIR/bytes | cmp - $TMPDIR/bytes").ok();
    fixture.sandtree(&["exec", "main", "--timeout", "100ms", "--", "sleep", "100"]).exits(124);
    fixture.sandtree(&["exec", "main", "--", "no-such-program"]).exits(127);
    fixture.exec("main", "echo art >$SANDTREE_ARTIFACTS/note.md").ok();
    fixture.sandtree(&["cp", "main:src/lib", fixture.temp.join("lib").to_str().unwrap()]).ok();
    assert_eq!(fixture.read(fixture.temp.join("lib")), "lib\n");
    fixture.exec("main", "echo oops >kept").ok();
    fixture.sandtree(&["undo", "main"]).ok();
    fixture.exec("main", "head -n 1 kept").ok().prints("1\n");
}

fn confinement(Scene { fixture, kind, .. }: &Scene) {
    let secret = fixture.home.join("secret");
    fixture.write(&secret, "canary\n");
    let seen = fixture.exec("main", &format!("cat {}", secret.display()));
    if !kind.confines() {
        seen.ok().prints("canary\n");
        return;
    }
    seen.fails();
    fixture.exec("main", &format!("test $(pwd) = {}", fixture.project.display())).exits((*kind == Kind::Hosted).into());
    fixture.exec("main", "test -e /etc/made-for").exits((!kind.has_image()).into());
    fixture.exec("main", "echo home >~/note; echo temp >/tmp/note").ok();
    if *kind != Kind::Image {
        fixture.exec("main", "grep CapEff /proc/self/status").ok().prints("CapEff:\t0000000000000000\n");
        fixture.exec("main", "touch /etc/new").fails();
    }
}

fn file_tools(Scene { fixture, .. }: &Scene) {
    let mut client = Client::start(fixture, &["--name", "main"]);
    client.ok("write_file", json!({ "path": "new/file", "content": "a needle\n" }));
    client.ok("edit_file", json!({ "path": "new/file", "old_string": "a ", "new_string": "the " }));
    assert_eq!(client.ok("read_file", json!({ "path": "new/file" })).text(), "the needle\n");
    assert_eq!(client.ok("grep", json!({ "pattern": "needle" }))["matches"][0]["path"], "new/file");
    assert_eq!(client.ok("glob", json!({ "pattern": "new/*" }))["files"], json!(["new/file"]));
    client.ok("ls", json!({ "path": "src" })).says("lib");
    client.ok("execute", json!({ "command": "cat new/file" })).says("the needle");
    client.close();
    assert!(!fixture.exists("new"));
}

fn fork(scene @ Scene { fixture, kind, .. }: &Scene) {
    fixture.exec("main", &format!("{} >/dev/null 2>&1 &", sleeper(scene))).ok();
    fixture.exec("main", "rm gone; sed -i s/1/one/ kept; ln -s kept link; mkdir out; echo built >out/bin").ok();
    fixture.sandtree(&["fork", "main", "left", "right"]).ok();
    fixture.exec("main", "echo later >after").ok();
    let inherited = "cat new/file out/bin; readlink link; echo $CARRIED; ! test -e gone && ! test -e after";
    fixture.exec("left", inherited).ok().prints("the needle\nbuilt\nkept\nyes\n");
    if kind.confines() {
        // A service's sandbox has nothing mounted, so its `/tmp` is its own.
        let temp = if *kind == Kind::Hosted { "" } else { "temp\n" };
        fixture.exec("left", "cat ~/note /tmp/note").prints(&format!("home\n{temp}"));
    }
    fixture.exec("left", "sed -i s/3/three/ kept; echo again >gone; rm -r new").ok();
    fixture.run("right", "sed -i s/5/five/ kept; ! test -e gone && chmod +x src/lib").ok();
    fixture.sandtree(&["diff", "left", "--name-status"]).ok().prints("A\tgone\nM\tkept\nD\tnew/file\n");
    fixture.sandtree(&["merge", "left", "--rm"]).ok();
    fixture.sandtree(&["merge", "right", "--rm", "--check", "grep -q three kept && grep -q five kept"]).ok();
    let merged = "cat kept gone; test -x src/lib && ! test -e new/file && rm gone";
    fixture.exec("main", merged).ok().prints("one\n2\nthree\n4\nfive\nagain\n");
}

fn diff_and_merge(Scene { fixture, .. }: &Scene) {
    let changes = "A\tafter\nD\tgone\nM\tkept\nA\tlink\nM\tsrc/lib\n";
    fixture.sandtree(&["diff", "main", "--name-status"]).ok().prints(changes);
    assert_eq!((fixture.read("kept"), fixture.exists("gone")), ("1\n2\n3\n4\n5\n".into(), true));
    fixture.write("kept", "1\n2\n3\n4\nmine\n");
    fixture.sandtree(&["merge", "main"]).exits(1);
    fixture.write("kept", "1\n2\n3\n4\n5\n");
    fixture.write("unsaved", "edited meanwhile\n");
    fixture.sandtree(&["merge", "main"]).ok();
    fixture
        .host("cat kept unsaved; readlink link; ls")
        .ok()
        .prints("one\n2\nthree\n4\nfive\nedited meanwhile\nkept\nafter\nkept\nlink\nsrc\nunsaved\n");
}

fn commits(Scene { fixture, kind, .. }: &Scene) {
    fixture.exec("main", "git add after && git commit -qm parent").ok();
    fixture.sandtree(&["fork", "main", "child"]).ok();
    fixture.exec("child", "echo c >child && git add child && git commit -qm child").ok();
    fixture.sandtree(&["merge", "child", "--rm"]).ok();
    fixture.sandtree(&["merge", "main"]).ok();
    let branch = if *kind == Kind::Worktree { "sandtree/child" } else { "main" };
    fixture.host(&format!("git log --format=%s {branch}; cat child")).ok().prints("child\nparent\nfirst\nc\n");
}

fn clean_up(scene @ Scene { fixture, kind, .. }: &Scene) {
    let label = (!scene.engine.is_empty()).then(|| scene.label("main"));
    let is_sleeping = || sleeper(scene).count() > 0;
    // gVisor's processes are none of this kernel's.
    assert_eq!(is_sleeping(), *kind != Kind::Gvisor);
    assert!(label.iter().all(|label| scene.containers(label).len() == 1));
    fixture.sandtree(&["stop", "main"]).ok();
    assert!(!is_sleeping() && label.iter().all(|label| scene.containers(label).is_empty()));
    fixture.sandtree(&["artifacts", "main", "--cat", "note.md"]).ok().prints("art\n");
    fixture.exec("main", "cat out/bin").ok().prints("built\n");
    fixture.sandtree(&["discard", "--force", "main"]).ok();
    assert!(label.iter().all(|label| scene.containers(label).is_empty()));
    scene.namespace.iter().for_each(|namespace| namespace.require_swept(fixture));
    fixture.host("git worktree list | wc -l").ok().prints("1\n");
    let left =
        "find $SANDTREE_HOME/containers $SANDTREE_HOME/projects/*/sandboxes ../far/.cache/sandtree/sites -mindepth 1";
    // Where the engine was still removing a container, its entry stays until the next command.
    eventually("nothing is left", || fixture.host(&format!("$SANDTREE ls; {left}")).stdout().is_empty());
}

fn egress(scene @ Scene { fixture, kind, .. }: &Scene) {
    let Some(servers) = Servers::start(fixture) else { return };
    let (http, https) = (servers.http, servers.https);
    let outside = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut create = servers.command();
    create.args(["create", "net"]).args(&scene.flags).args(RESOLVE).arg(format!("--allow-host=allowed.test:{http}"));
    create.args([
        "--secret=KEY@api.test".into(),
        format!("--allow-host=api.test:{https}"),
        format!("--host-port={}", servers.echo),
    ]);
    let created = create.arg(format!("--publish={outside}:8080")).env("KEY", "canary-value").outcome();
    if *kind == Kind::Hosted {
        created.refuses("backend_cannot");
        return;
    }
    if !kind.confines() {
        created.exits(125);
        scene.sandtree(&["run", "--rm"], &["--", "curl", "-sf", &format!("http://127.0.0.1:{http}/echo")]).ok();
        return;
    }
    created.ok();
    let exec =
        |script: &str| servers.command().args(["exec", "net", "-c", script]).env("KEY", "canary-value").outcome();
    exec(&format!("curl -sf http://allowed.test:{http}/echo")).ok();
    exec(&format!("curl -sf http://other.test:{http}/echo")).fails().says("network_denied");
    exec(&format!("curl -sf http://127.0.0.1:{http}/echo")).fails();
    let said = exec(&format!("env; curl -sSf -H \"x-api-key: $KEY\" https://api.test:{https}/echo")).ok().stdout();
    assert!(!said.contains("canary-value"), "{said}");
    let requests = servers.requests();
    assert_eq!((requests.len(), &requests[1]["headers"]["x-api-key"]), (2, &json!("canary-value")));
    exec(&format!("echo | busybox nc 127.0.0.1 {} | head -n 1", servers.echo)).ok().prints("banner\n");
    servers.sandtree(&["policy", "allow", "net", &format!("other.test:{http}")]).ok();
    exec(&format!("curl -sf http://other.test:{http}/echo")).ok();
    exec("busybox httpd -p 127.0.0.1:8080 -h src").ok();
    let (mut stream, mut page) = (TcpStream::connect(("127.0.0.1", outside)).unwrap(), String::new());
    stream.write_all(b"GET /lib HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut page)).unwrap();
    assert!(page.ends_with("\r\n\r\nlib\n"), "{page}");
    if kind.backend() != "native" {
        servers.sandtree(&["policy", "allow", "net", "192.0.2.0/24:80"]).refuses("backend_cannot");
    }
    fixture.sandtree(&["discard", "net"]).ok();
}

fn refusals(scene @ Scene { fixture, kind, .. }: &Scene) {
    let asking = [
        ("confinement", "--profile=exclusive"),
        ("host_network", "--profile=cooperative"),
        ("images", "--image=localhost:1/none"),
        ("users", "--user=app"),
        ("runtimes", "--runtime=runsc"),
        ("egress", "--allow-host=allowed.test"),
        ("hiding", "--hide=kept"),
        ("host_folders", "--shared"),
        ("sockets", "--delegate"),
        ("writing_through", "--in-place"),
        ("nesting", "--nested"),
        ("limits", "--pids=64"),
        ("display", "--display"),
        ("disk_limit", "--disk=1G"),
    ];
    let table = fixture.sandtree(&["doctor", "--json"]).ok().json()["abilities"].take();
    assert_eq!(table.as_array().unwrap().len(), asking.len());
    for (row, (name, flag)) in table.as_array().unwrap().iter().zip(asking) {
        assert_eq!(row["name"], name);
        if !row["backends"].as_array().unwrap().contains(&json!(kind.backend())) {
            let others = scene.flags.iter().filter(|own| own.split('=').next() != flag.split('=').next());
            let mut run = fixture.command(&fixture.binary);
            let refused = run.args(["run", flag]).args(others).args(["--", "touch", "ran"]).outcome();
            // The policy itself refuses a host, or a display, for a sandbox that is not confined.
            let is_cooperative = scene.flags.iter().any(|own| own.ends_with("=cooperative"));
            refused.refuses(if is_cooperative && matches!(name, "egress" | "display") {
                "policy_conflict"
            } else {
                "backend_cannot"
            });
        }
    }
    assert_eq!(fixture.sandtree(&["ls", "--json"]).ok().json(), json!([]));
}
