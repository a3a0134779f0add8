//! Each source other than a registry.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use sandtree_testkit::images::{Entry, Layer, TestImage, gzip, tar};

use crate::bench::{Bench, home, install, isolated};

fn saying(text: &str) -> TestImage {
    TestImage::of(&[Entry::file("says", text)])
}

#[test]
fn each_form_of_an_image_gives_the_same_image() {
    let built = saying("one").layer(&[Entry::file("says", "two")]).layer(&[Entry::file("says", "one")]);
    let files = Bench::new();
    built.write_oci_archive(&files.path("oci.tar"));
    built.write_docker_archive(&files.path("docker.tar"), "x:1");
    built.write_layout(&files.path("layout"));
    fs::write(files.path("docker.tgz"), gzip(&fs::read(files.path("docker.tar")).unwrap())).unwrap();
    let forms = [
        ("oci-archive:", "oci.tar"),
        ("docker-archive:", "docker.tar"),
        ("docker-archive:", "docker.tgz"),
        ("oci:", "layout"),
    ];
    for source in forms.iter().flat_map(|(prefix, name)| [format!("{prefix}{}", files.text(name)), files.text(name)]) {
        let bench = Bench::new();
        let image = bench.pull(&source).unwrap();
        assert_eq!((&image.id, image.layers.len()), (&built.id(), 2), "{source}");
        assert_eq!(bench.read(&image, "says").unwrap(), "one", "the topmost of a repeated layer counts");
        assert_eq!(bench.cached(&source).unwrap(), image);
    }
}

#[test]
fn a_root_tarball_is_an_image_even_with_a_manifest_of_its_own() {
    let bench = Bench::new();
    let root = tar(&[Entry::folder("./"), Entry::file("./manifest.json", "{}")]);
    fs::write(bench.path("root.tgz"), gzip(&root)).unwrap();
    fs::write(bench.path("root.tar"), root).unwrap();
    let image = bench.pull(&bench.text("root.tgz")).unwrap();
    assert_eq!(bench.read(&image, "/manifest.json").unwrap(), "{}");
    assert_eq!(bench.pull(&bench.text("root.tar")).unwrap(), image);
    assert_eq!(bench.load("wrapped", &TestImage::from_tarball(&bench.path("root.tgz"))).unwrap().layers, image.layers);
}

#[test]
fn an_archive_or_layout_that_changed_is_not_cached() {
    let bench = Bench::new();
    bench.load("a.tar", &saying("one")).unwrap();
    saying("one").write_layout(&bench.path("layout"));
    bench.pull(&bench.text("layout")).unwrap();
    let two = saying(&"two".repeat(9)).layer(&[]).layer(&[]).layer(&[]).layer(&[]);
    two.write_oci_archive(&bench.path("a.tar"));
    two.write_layout(&bench.path("layout"));
    for source in ["a.tar", "layout"].map(|name| bench.text(name)) {
        assert_eq!(bench.cached(&source), None);
        assert_eq!(bench.pull(&source).unwrap().id, two.id());
    }
}

#[test]
fn a_folder_is_copied_once_and_again_only_by_a_pull() {
    let bench = Bench::new();
    let long = format!("root/{}", "n".repeat(200));
    fs::create_dir_all(bench.path(&long)).unwrap();
    fs::write(bench.path("root/a"), "one").unwrap();
    fs::hard_link(bench.path("root/a"), bench.path(&format!("{long}/b"))).unwrap();
    symlink("/a", bench.path("root/link")).unwrap();
    let source = format!("dir:{}", bench.text("root"));
    let image = bench.pull(&source).unwrap();
    assert_eq!(bench.pull(&bench.text("root")).unwrap(), image);
    assert_eq!(fs::metadata(bench.store.layer(&image.layers[0]).join("a")).unwrap().nlink(), 2);
    assert!(bench.store.owners(&image.layers[0]).unwrap().is_empty());

    fs::write(bench.path("root/a"), "two").unwrap();
    assert_eq!(bench.read(&bench.cached(&source).unwrap(), "link").unwrap(), "one");
    assert_eq!(bench.read(&bench.pull(&source).unwrap(), "link").unwrap(), "two");
    let around_the_store = bench.pull(&bench.text("")).unwrap();
    assert_eq!(bench.read(&around_the_store, "root/a").unwrap(), "two");
    assert_eq!(bench.read(&around_the_store, "store/format"), None);
}

#[test]
fn what_is_no_whole_image_is_refused() {
    let bench = Bench::new();
    let code = |name: &str, bytes: &[u8]| {
        fs::write(bench.path(name), bytes).unwrap();
        bench.pull(&bench.text(name)).unwrap_err().code
    };
    let root = tar(&[Entry::file("a", vec![1; 5000])]);
    assert_eq!(code("empty", b""), "image_invalid");
    assert_eq!(code("text", "no archive\n".repeat(99).as_bytes()), "image_invalid");
    assert_eq!(code("short.tar", &root[..3000]), "image_corrupt");
    assert_eq!(code("short.tgz", &gzip(&root)[..40]), "image_corrupt");
    assert_eq!(bench.pull(&bench.text("missing")).unwrap_err().code, "not_found");
    assert_eq!(bench.pull(&format!("oci-archive:{}", bench.text("short.tar"))).unwrap_err().code, "image_invalid");
    assert_eq!(bench.load("none", &TestImage::new([])).unwrap_err().code, "image_invalid");

    let other_content = TestImage::new([Layer { tar: root, ..Layer::new(&[Entry::file("b", "")]) }]);
    let error = bench.load("swapped", &other_content).unwrap_err();
    assert!(error.code == "image_corrupt" && error.message.contains("the layer's content"), "{error}");
    assert_eq!(bench.count("layers"), 0);
}

#[test]
fn an_engine_is_asked_for_the_id_and_saves_only_what_changed() {
    isolated(&[], || {
        for (program, source) in [("docker", "docker-daemon:x:1"), ("podman", "podman:x:1")] {
            let bench = Bench::new();
            let hold = |image: &TestImage| {
                image.write_docker_archive(&home().join("saved"), "x:1");
                install(program, &format!("[ $1 = image ] && echo {} || cat ~/saved", image.id()));
            };
            hold(&saying("one"));
            let image = bench.pull(source).unwrap();
            fs::remove_file(home().join("saved")).unwrap();
            assert_eq!((bench.cached(source).unwrap(), bench.pull(source).unwrap()), (image.clone(), image));

            hold(&saying("two"));
            assert_eq!(bench.cached(source), None);
            assert_eq!(bench.pull(source).unwrap().id, saying("two").id());

            install(program, "[ $1 = image ] && echo new && exit; head -c 600 ~/saved; echo it died >&2; exit 1");
            let error = bench.pull(source).unwrap_err();
            assert!(error.code == "image_engine" && error.message.contains("it died"), "{error}");
            assert_eq!((bench.count("images"), bench.count("tmp")), (2, 0));
        }
    });
}
