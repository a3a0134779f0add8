//! What a container is given beyond its workspace, and what is kept from it.

use std::io::Write;
use std::os::unix::net::UnixListener;

use crate::roots::small;
use crate::scene::{Kind, Scene, project};

#[test]
fn folders_sockets_and_delegation_reach_a_container_with_no_c_library() {
    for kind in [Kind::Docker, Kind::Podman, Kind::Apptainer] {
        let fixture = project();
        let Some(scene) = Scene::new(&fixture, kind, || small(&[])) else { return };
        let data = fixture.root.join("da,ta");
        fixture.write(data.join("file"), "data\n");
        let read = format!("--read={}", data.display());
        scene.create("main", &[&read, "--read-only=src", "--hide=gone", "--shared", "--delegate"]).ok();
        let script = format!("cat {0}/file; ! touch {0}/new && ! touch src/new && ! test -e gone", data.display());
        fixture.exec("main", &script).ok().prints("data\n");
        let script = "sandtree fork main child && sandtree exec child -c 'echo s >/shared/s; echo c >c' && \
            sandtree merge child --rm >&2 && cat c /shared/s";
        fixture.exec("main", script).ok().prints("c\ns\n");
        let _socket = UnixListener::bind(data.join("socket")).unwrap();
        scene.sandtree(&["run", &read], &["--", "true"]).refuses("backend_cannot").says("socket");
    }
}

#[test]
fn a_link_in_place_of_a_mount_leads_no_engine_to_the_host() {
    let fixture = project();
    let Some(scene) = Scene::new(&fixture, Kind::Docker, || small(&[])) else { return };
    fixture.write("deep/fixed/file", "own\n");
    fixture.write(fixture.temp.join("fixed/file"), "canary\n");
    scene.create("main", &["--read-only=deep/fixed"]).ok();
    fixture.exec("main", &format!("mv deep moved && ln -s {} deep", fixture.temp.display())).ok();
    fixture.sandtree(&["stop", "main"]).ok();
    fixture.exec("main", "cat moved/fixed/file deep/fixed/file").fails().prints("own\n");
}

#[test]
fn a_socket_of_the_host_connects_from_a_container() {
    let fixture = project();
    let Some(scene) = Scene::new(&fixture, Kind::Docker, crate::roots::with_tools) else { return };
    let path = fixture.temp.join("socket");
    let listener = UnixListener::bind(&path).unwrap();
    std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi").unwrap();
        std::io::copy(&mut client, &mut std::io::sink())
    });
    let path = path.to_str().unwrap();
    scene
        .sandtree(&["run", "--host-socket", path], &["--", "curl", "-s", "--unix-socket", path, "http://x/"])
        .ok()
        .prints("hi");
}

#[test]
fn an_engine_holds_a_limit_or_it_is_refused() {
    for kind in [Kind::Docker, Kind::Podman] {
        let fixture = project();
        let Some(scene) = Scene::new(&fixture, kind, || small(&[])) else { return };
        let created = scene.create("main", &["--memory=64M", "--pids=40"]);
        if kind == Kind::Podman && created.code() != 0 {
            created.refuses("backend_cannot").says("no such cgroup");
            continue;
        }
        fixture.exec("main", "dd if=/dev/zero of=/dev/null bs=8M count=1").ok();
        fixture.exec("main", "dd if=/dev/zero of=/dev/null bs=200M count=1").exits(137);
        fixture.exec("main", "for i in $(seq 60); do sleep 1 & done").fails();
        fixture.sandtree(&["fork", "main", "child"]).refuses("backend_cannot");
    }
}
