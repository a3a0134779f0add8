//! Leases, removal and the cap.

use std::fs;
use std::path::Path;
use std::time::Duration;

use sandtree_images::Source;
use sandtree_testkit::images::{Entry, TestImage};

use crate::bench::Bench;

const UNIT: usize = 100 << 10;

fn sized(name: &str, units: usize) -> TestImage {
    TestImage::of(&[Entry::file(name, vec![0; units * UNIT])])
}

fn names(bench: &Bench) -> String {
    let names = bench.store.list().unwrap().into_iter().flat_map(|listed| listed.names);
    names.map(|name| name.replace(&bench.text(""), "")).collect()
}

/// The kernel's clock for files moves in ticks.
fn tick() {
    std::thread::sleep(Duration::from_millis(15));
}

#[test]
fn removing_an_image_frees_only_its_own_layers() {
    let bench = Bench::new();
    assert_eq!((bench.store.list().unwrap(), bench.store.collect_garbage().unwrap()), (vec![], 0));
    let [a, b] = ["a", "b"].map(|name| bench.load(name, &sized("base", 1).layer(&[Entry::file(name, name)])).unwrap());
    assert_eq!((&a.layers[0], bench.count("layers")), (&b.layers[0], 3));
    let flat = bench.store.flatten(&a, Path::new("/")).unwrap();
    fs::write(bench.store.layer(&a.layers[1]).with_file_name("beside"), "").unwrap();

    let removed = bench.store.remove(&bench.text("a")).unwrap();
    assert_eq!((&removed.id, removed.names), (&a.id, vec![bench.text("a")]));
    assert_eq!(removed.bytes as usize / UNIT, 1, "the flattened copy, and not the shared layer");
    assert_eq!((flat.exists(), bench.count("layers"), bench.cached(&bench.text("a"))), (false, 2, None));
    assert_eq!(bench.read(&b, "base").unwrap().len(), UNIT);
    for wanted in ["", "../..", &a.id] {
        assert_eq!(bench.store.remove(wanted).unwrap_err().code, "image_not_found");
        assert_eq!(bench.store.image(wanted).unwrap_err().code, "image_not_found");
    }
    bench.store.remove(&b.id[..6]).unwrap();
    assert_eq!(["images", "layers", "names", "tmp"].map(|part| bench.count(part)), [0; 4]);
}

#[test]
fn a_leased_image_stays_until_its_link_goes() {
    let bench = Bench::new();
    let image = bench.load("a", &sized("a", 1)).unwrap();
    bench.store.lease(&image, &bench.path("lease")).unwrap();
    assert_eq!(bench.store.list().unwrap()[0].sandboxes, 1);
    assert_eq!(bench.store.remove(&image.id).unwrap_err().code, "image_in_use");
    assert_eq!(bench.store.collect_garbage().unwrap(), 0);
    fs::remove_file(bench.path("lease")).unwrap();
    bench.store.remove(&image.id).unwrap();
    assert_eq!(bench.store.lease(&image, &bench.path("lease")).unwrap_err().code, "image_not_found");
}

#[test]
fn of_a_lease_and_a_removal_exactly_one_wins() {
    let bench = Bench::new();
    for round in 0..20 {
        let image = bench.load("a", &TestImage::of(&[Entry::file("a", "a")])).unwrap();
        let (leased, removed) = std::thread::scope(|scope| {
            let removal = scope.spawn(|| bench.store.remove(&image.id));
            std::thread::sleep(Duration::from_micros(round * 50));
            (bench.store.lease(&image, &bench.path("lease")).is_ok(), removal.join().unwrap().is_ok())
        });
        assert_ne!(leased, removed);
        if leased {
            assert_eq!(bench.read(&image, "a").unwrap(), "a");
            fs::remove_file(bench.path("lease")).unwrap();
        }
    }
}

#[test]
fn the_least_recently_used_image_that_is_not_in_use_is_evicted() {
    let bench = Bench::capped(UNIT as u64 * 7 / 2);
    let load = |name: &str, units| {
        tick();
        bench.load(name, &sized(name, units))
    };
    bench.store.lease(&load("a", 1).unwrap(), &bench.path("lease")).unwrap();
    load("b", 1).unwrap();
    load("c", 1).unwrap();
    tick();
    bench.cached(&bench.text("b")).unwrap();
    load("d", 1).unwrap();
    assert_eq!((names(&bench), bench.count("layers")), ("dba".into(), 3));

    for (units, reason) in [(4, "larger than the cache's cap of 350.0K"), (3, "with the images in use")] {
        let error = load("e", units).unwrap_err();
        assert!(error.code == "image_too_large" && error.message.contains(reason), "{error}");
        assert_eq!((names(&bench), bench.count("layers"), bench.count("tmp")), ("dba".into(), 3, 0));
    }
    fs::remove_file(bench.path("lease")).unwrap();
    load("e", 3).unwrap();
    assert_eq!(names(&bench), "e");
}

#[test]
fn a_store_of_another_format_is_left_alone() {
    let bench = Bench::new();
    let image = bench.load("a", &sized("a", 1)).unwrap();
    fs::write(bench.path("store/format"), "2\n").unwrap();
    let errors = [
        bench.pull(&bench.text("a")).err(),
        bench.store.cached(&Source::parse(&bench.text("a")).unwrap()).err(),
        bench.store.remove(&image.id).err(),
        bench.store.collect_garbage().err(),
    ];
    assert_eq!(errors.map(|error| error.unwrap().code), ["image_store_format"; 4]);
}

/// Leases the image, and empties its record.
fn lease_and_damage(bench: &Bench, image: &sandtree_images::Image) {
    bench.store.lease(image, &bench.path("lease")).unwrap();
    fs::write(bench.path("lease"), "").unwrap();
}

#[test]
fn a_mended_image_keeps_the_layers_that_its_sandboxes_name() {
    let bench = Bench::new();
    let over = |mode| TestImage::of(&[Entry::folder("d").mode(mode)]).layer(&[Entry::file("d/x", "x")]);
    let (a, b) = (bench.load("a", &over(0o755)).unwrap(), bench.load("b", &over(0o700)).unwrap());
    bench.store.remove(&a.id).unwrap();
    lease_and_damage(&bench, &b);
    assert_ne!(bench.pull(&bench.text("b")).unwrap().layers, b.layers);
    bench.store.collect_garbage().unwrap();
    assert!(bench.store.layer(&b.layers[1]).join("d/x").exists());
}

#[test]
fn a_pull_that_finds_no_room_beside_a_damaged_image_names_the_damage() {
    let bench = Bench::capped(5 * UNIT as u64);
    let used = bench.load("used", &sized("used", 1)).unwrap();
    bench.load("a", &sized("a", 3)).unwrap();
    lease_and_damage(&bench, &used);
    assert_eq!(bench.load("b", &sized("b", 3)).unwrap_err().code, "image_store_damaged");
    bench.pull(&bench.text("used")).unwrap();
    bench.pull(&bench.text("b")).unwrap();
}
