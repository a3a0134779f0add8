//! Several backends and images in one tree.

use sandtree_testkit::images::Entry;

use crate::roots::{self, archive, small};
use crate::scene::{Kind, Scene, project};

#[test]
fn work_and_commits_pass_down_and_up_through_four_backends() {
    let fixture = project();
    let scenes = [Kind::Docker, Kind::Ssh, Kind::Image].map(|kind| Scene::new(&fixture, kind, roots::with_tools));
    let [Some(docker), Some(ssh), Some(image)] = &scenes else { return };
    fixture.write(".env", "canary\n");
    fixture.sandtree(&["create", "a", "--hide", ".env"]).ok();
    fixture.exec("a", "rm gone; export FROM=a; git commit -qam a").ok();
    for (scene, parent, child) in [(docker, "a", "b"), (ssh, "b", "c"), (image, "c", "d")] {
        scene.sandtree(&["fork", parent, child], &[]).ok();
        let script =
            format!("! test -e gone && ! test -e .env && echo $FROM && echo {child} >>kept && git commit -qam {child}");
        fixture.exec(child, &script).ok().prints("a\n");
        fixture.exec(child, "test -e /etc/made-for").exits((!scene.kind.has_image()).into());
    }
    for name in ["d", "c", "b", "a"] {
        fixture.sandtree(&["merge", name, "--rm"]).ok();
    }
    fixture
        .host("tail -n 3 kept; git log --format=%s; git status -s")
        .ok()
        .prints("b\nc\nd\nd\nc\nb\na\nfirst\n?? .env\n");
}

#[test]
fn a_child_on_another_image_has_the_workspace_and_none_of_the_old_root() {
    let fixture = project();
    let with = |name: &str| Some(archive(&fixture, name, &small(&[Entry::file("which", name)])?));
    let (Some(one), Some(two)) = (with("one"), with("two")) else { return };
    fixture.sandtree(&["run", "--name", "main", "--image", &one, "--", "touch", "/installed", "made"]).ok();
    fixture.sandtree(&["fork", "main", "other", "--image", &two]).ok();
    fixture.exec("other", "cat /which; test -e made && ! test -e /installed").ok().prints("two");
    fixture.sandtree(&["image", "rm", &two]).refuses("image_in_use");
}

#[test]
fn a_local_parent_and_a_native_child_share_git() {
    let fixture = project();
    fixture.sandtree(&["create", "main", "--backend=local", "--profile=cooperative"]).ok();
    fixture.sandtree(&["fork", "main", "child", "--backend=native"]).ok();
    fixture.sandtree(&["fork", "child", "last", "--backend=local"]).ok();
    for name in ["main", "child", "last"] {
        let logged = fixture.exec(name, "git log --format=%s").ok().prints("first\n");
        assert_eq!(logged.stderr(), "");
    }
    fixture.sandtree(&["fork", "main", "tree", "--backend=worktree"]).refuses("backend_cannot");
}

#[test]
fn a_program_inside_cannot_choose_a_backend_or_an_image() {
    let fixture = project();
    fixture.sandtree(&["create", "main", "--delegate"]).ok();
    for flag in ["--backend=docker", "--image=/usr", "--user=root", "--runtime=runsc"] {
        fixture.exec("main", &format!("sandtree fork main child {flag}")).refuses("not_delegated");
    }
    fixture.write("sandtree.toml", "backend = 'mine'\n[backends.mine]\nkind = 'command'\ncommand = ['touch', 'ran']\n");
    fixture.inside("true").refuses("policy_untrusted");
    assert!(!fixture.exists("ran"));
}

#[test]
fn a_child_on_another_backend_has_its_parents_image_wherever_the_name_leads_now() {
    let fixture = project();
    let Some(scene) = Scene::new(&fixture, Kind::Docker, || small(&[])) else { return };
    let write = |words: &str| archive(&fixture, "image.tar", &small(&[Entry::file("which", words)]).unwrap());
    fixture.sandtree(&["create", "main", "--image", &write("first")]).ok();
    write("the second");
    fixture.sandtree(&["fork", "main", "child", &scene.flags[0]]).ok();
    fixture.exec("child", "cat /which").ok().prints("first");

    scene.create("engines", &[]).ok();
    let forked = fixture.sandtree(&["fork", "engines", "native", "--backend=native"]).ok();
    forked.says("pulling docker-daemon:sha256:");
    fixture.exec("native", "cat /etc/made-for").ok().prints("tests\n");
}

#[test]
fn commits_on_the_detached_head_of_a_worktree_get_a_branch() {
    let fixture = project();
    fixture.sandtree(&["create", "main", "--backend=worktree", "--profile=cooperative"]).ok();
    fixture.exec("main", "git checkout -q --detach; touch new; git add new; git commit -qm detached").ok();
    fixture.sandtree(&["merge", "main", "--rm"]).ok();
    fixture.host("git log --format=%s --branches='sandtree/main--*'").ok().prints("detached\nfirst\n");
}
