//! `--image` on the native backend, and `image`.

use sandtree_testkit::images::{Entry, TestImage};
use sandtree_testkit::registry::{AUTH, PASSWORD, Registry};
use sandtree_testkit::{Fixture, has_programs};
use serde_json::{Value, json};

use crate::roots::{self, archive, layer, small};
use crate::scene::{Kind, Scene, configure, project};

fn listed(fixture: &Fixture) -> Vec<Value> {
    fixture.sandtree(&["image", "ls", "--json"]).ok().json()["images"].as_array().unwrap().clone()
}

/// It has a file of another group, and a script that runs as it is installed.
const PACKAGE: &str = "mkdir -p p/DEBIAN p/usr/bin
    printf 'Package: hello\nVersion: 1\nArchitecture: all\nMaintainer: Tests <test@example.com>\nDescription: hello\n' >p/DEBIAN/control
    printf '#!/bin/sh -e\nchown daemon:mail /usr/bin/hello\nmkdir /var/lib/hello\n' >p/DEBIAN/postinst
    printf '#!/bin/sh\necho hello\n' >p/usr/bin/hello
    chmod -R 755 p; dpkg-deb --root-owner-group --build p hello.deb >/dev/null; rm -r p";

#[test]
fn a_package_that_a_child_installs_is_in_its_forks_and_nowhere_else() {
    let Some(debian) = roots::debian().filter(|_| has_programs(&["dpkg-deb"])) else { return };
    let fixture = project();
    fixture.host(PACKAGE).ok();
    fixture.sandtree(&["create", "main", "--image", debian.to_str().unwrap()]).ok();
    fixture.sandtree(&["fork", "main", "child", "sibling"]).ok();
    fixture.exec("child", "id -u; apt-get install -qqy ./hello.deb >&2 && hello").ok().prints("0\nhello\n");
    fixture.sandtree(&["fork", "child", "grandchild"]).ok();
    fixture
        .exec("grandchild", "hello; dpkg-query -W hello; ls -d /var/lib/hello")
        .ok()
        .prints("hello\nhello\t1\n/var/lib/hello\n");
    for name in ["main", "sibling"] {
        fixture.exec(name, "! command -v hello && ! dpkg -s hello && ! test -e /var/lib/hello").ok();
    }
    fixture.exec("grandchild", "dpkg -r hello").ok();
    fixture.exec("child", "hello").ok();
    fixture.sandtree(&["diff", "child"]).ok().prints("");
}

#[test]
fn env_user_and_workdir_apply_and_the_entrypoint_does_not() {
    let (Some(image), fixture) = (small(&[Entry::folder("srv/app")]), project()) else { return };
    let image = image.env(&["PATH=/bin", "MODE=test"]).user("app").workdir("/srv/app").entrypoint(&["/bin/false"]);
    let image = archive(&fixture, "image.tar", &image);
    let run = |more: &[&str]| {
        let script = ["--", "sh", "-c", "echo $(id -un) $HOME $MODE $PATH $LANG; pwd; touch ~/x made"];
        fixture.sandtree(&[&["run", "--rm", "--image", &image], more, &script].concat()).ok()
    };
    run(&["--no-project"]).prints("app /home/app test /bin\n/srv/app\n");
    run(&["--env", "MODE=mine"]).prints(&format!("app /home/app mine /bin\n{}\n", fixture.project.display()));
}

#[test]
fn a_run_is_kept_for_what_it_wrote_to_the_image_and_the_cache_never_changes() {
    let (Some(image), fixture) = (small(&[Entry::symlink("etc/resolv.conf", "/run/none")]), project()) else { return };
    let image = archive(&fixture, "image.tar", &image);
    let run = |script| fixture.sandtree(&["run", "--image", &image, "--", "sh", "-c", script]).ok();
    run("touch /tmp/x").says("no changes");
    run("echo mine >/etc/made-for; rm /bin/ls").says("its image");
    run("cat /etc/made-for; ls /bin/ls").prints("tests\n/bin/ls\n");
    fixture.sandtree(&["create", "box", "--image", &image]).ok();
    assert_eq!(fixture.sandtree(&["policy", "verify", "box", "--json"]).ok().json()["is_enforced"], true);
    fixture.exec("box", "mount -t tmpfs none /tmp || mknod /tmp/null c 1 3 || chroot / true").fails();
}

#[test]
fn pull_ls_and_rm_share_layers_and_spare_an_image_in_use() {
    let (Some(registry), Some(base), fixture) = (Registry::start(), roots::busybox(), project()) else { return };
    let with = |text: &str| TestImage::new([layer(&base), layer(&[Entry::file("version", text)])]);
    let [one, two] = ["one", "two"].map(|name| registry.push(&format!("{name}:latest"), &with(name)));
    fixture.sandtree(&["image", "pull", &one, &two]).ok();
    fixture.host("ls $SANDTREE_HOME/images/layers | wc -l").ok().prints("3\n");
    fixture.sandtree(&["create", "box", "--image", &one]).ok();
    registry.push("one:latest", &with("newer"));
    let version = || fixture.sandtree(&["run", "--image", &one, "--", "cat", "/version"]).ok();
    version().prints("one");
    fixture.sandtree(&["image", "pull", &one]).ok();
    drop(registry);
    version().prints("newer");
    fixture.exec("box", "cat /version").ok().prints("one");
    let used = listed(&fixture).into_iter().find(|image| image["names"] == json!([])).unwrap();
    let id = used["id"].as_str().unwrap();
    fixture.sandtree(&["image", "rm", id]).refuses("image_in_use");
    fixture.sandtree(&["discard", "box"]).ok();
    fixture.sandtree(&["image", "rm", id, &one, &two]).ok();
    fixture.host("$SANDTREE image ls | wc -l; ls $SANDTREE_HOME/images/layers").ok().prints("1\n");
}

#[test]
fn the_cache_keeps_to_its_cap() {
    let fixture = project();
    configure(&fixture, "image_cache = '3M'\n");
    for name in ["a", "b", "c"] {
        let image = TestImage::new([layer(&[Entry::file("big", name.repeat(1_200_000))])]);
        fixture.sandtree(&["image", "pull", &archive(&fixture, name, &image)]).ok();
    }
    let mut names =
        Vec::from_iter(listed(&fixture).iter().map(|image| image["names"][0].as_str().unwrap().chars().last()));
    names.sort();
    assert_eq!(names, [Some('b'), Some('c')]);
}

#[test]
fn a_login_is_taken_from_dockers_config_and_is_not_stored() {
    let (Some(registry), Some(image), fixture) = (Registry::start_with_login(), small(&[]), project()) else { return };
    let name = registry.push("private:1", &image);
    fixture.sandtree(&["run", "--image", &name, "--", "true"]).refuses("registry_denied");
    fixture.write(
        fixture.home.join(".docker/config.json"),
        json!({ "auths": { &registry.host: { "auth": AUTH } } }).to_string(),
    );
    fixture.sandtree(&["run", "--name", "box", "--image", &name, "--", "true"]).ok().says("pulling");
    fixture
        .host(&format!(
            "grep -rqe {AUTH} -e '{PASSWORD}' $SANDTREE_HOME/images $SANDTREE_HOME/projects/*/sandboxes/box/*.json"
        ))
        .exits(1);
}

#[test]
fn an_engines_own_image_runs_natively_and_an_archive_runs_in_the_engine() {
    for (kind, prefix) in [(Kind::Docker, "docker-daemon"), (Kind::Podman, "podman")] {
        let fixture = project();
        let Some(scene) = Scene::new(&fixture, kind, || small(&[])) else { return };
        let name = scene.flags[1].strip_prefix("--image=").unwrap();
        scene.ask_engine(&["pull", "--quiet", name]);
        let program = fixture.temp.join(kind.backend());
        fixture.write("engine", format!("#!/bin/sh\nPATH=${{PATH#*:}} exec {} \"$@\"\n", scene.engine.join(" ")));
        let run = format!("PATH=$TMPDIR:$PATH $SANDTREE run --image {prefix}:{name} -- cat /etc/made-for");
        fixture.host(&format!("install engine {}; {run}", program.display())).ok().prints("tests\n");
        let image =
            archive(&fixture, "own.tar", &small(&[Entry::file("own", "archive\n")]).unwrap().env(&["MODE=test"]));
        let words = ["run", &scene.flags[0], "--image", &image, "--", "sh", "-c", "cat /own; echo $MODE"];
        fixture.sandtree(&words).ok().prints("archive\ntest\n");
    }
}

#[test]
fn a_dockerfile_is_built_on_first_use_and_again_when_it_changes() {
    let fixture = project();
    let Some(scene) = Scene::new(&fixture, Kind::Docker, || small(&[])) else { return };
    fixture.write("package.json", "{}");
    fixture.host("$SANDTREE init --dockerfile && $SANDTREE trust").ok();
    // The tests' engine reaches no public registry, so their own image stands in for the one that is proposed.
    let ours = scene.flags[1].trim_start_matches("--image=");
    fixture
        .write("sandtree.Dockerfile", fixture.read("sandtree.Dockerfile").replace("docker.io/library/node:22", ours));
    let run = |flags: &str| {
        fixture.host(&format!("DOCKER_HOST={} $SANDTREE run --rm {flags} -- sh -c 'cat /added; true'", scene.engine[2]))
    };
    run("").ok().says("building").prints("");
    assert!(!run("").ok().stderr().contains("building"));
    fixture.host(&format!("echo 'RUN echo {} >/added' >>sandtree.Dockerfile", fixture.root.display())).ok();
    run("--backend=docker").ok().says("building").prints(&format!("{}\n", fixture.root.display()));
    assert!(!run("").ok().prints(&format!("{}\n", fixture.root.display())).stderr().contains("building"));
    fixture.host("echo 'COPY kept /' >>sandtree.Dockerfile").ok();
    run("").refuses("build_failed");
}

#[test]
fn a_volume_of_the_image_swallows_no_write() {
    let fixture = project();
    let Some(scene) = Scene::new(&fixture, Kind::Docker, || small(&[Entry::folder("app/data").mode(0o777)])) else {
        return;
    };
    let from = scene.flags[1].trim_start_matches("--image=");
    fixture.write("../Dockerfile", format!("FROM {from}\nVOLUME /app/data\n"));
    let image = format!("--image=dockerfile:{}/Dockerfile", fixture.root.display());
    let run =
        |more, name| fixture.sandtree(&["run", &scene.flags[0], &image, more, name, "--", "touch", "/app/data/new"]);
    run("--no-project", "--rm").fails();
    run("--workspace=/app", "--name=box").ok();
    fixture.sandtree(&["diff", "box", "--name-status"]).ok().prints("A\tdata/new\n");
    fixture.sandtree(&["discard", "--force", "box"]).ok();
}
