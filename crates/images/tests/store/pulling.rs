//! Pulls from a real registry, also when it or the way to it misbehaves.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Stdio};
use std::sync::mpsc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sandtree_images::{Progress, Source, Store, remove_tree};
use sandtree_testkit::eventually;
use sandtree_testkit::images::{Entry, Layer, TestImage, architecture, digest, tar};
use sandtree_testkit::registry::Registry;

use crate::bench::{Bench, isolated, noise, started, this_test};
use crate::front::{Act, Front, proxy};

/// In a process that [`puller`] started, pulls instead.
fn with_registry(test: impl FnOnce(Bench, Registry)) {
    if let (Ok(folder), Ok(source)) = (std::env::var("PULL_INTO"), std::env::var("PULL")) {
        let mut watcher = |progress| {
            if progress == Progress::WaitingForPull {
                fs::write(format!("{folder}.waits.{}", std::process::id()), "").unwrap();
            }
        };
        Store::new((&folder).into(), 1 << 30, remove_tree)
            .pull(&Source::parse(&source).unwrap(), &mut watcher)
            .unwrap();
        return;
    }
    isolated(&["docker-registry"], || test(Bench::new(), Registry::start().unwrap()));
}

fn puller(bench: &Bench, source: &str) -> Child {
    this_test().env("PULL_INTO", bench.path("store")).env("PULL", source).stdout(Stdio::null()).spawn().unwrap()
}

fn two_layers() -> TestImage {
    TestImage::of(&[Entry::file("base", "one")]).layer(&[Entry::file("big", noise(1, 100_000))])
}

#[test]
fn an_image_is_pulled_with_its_settings_and_then_needs_no_registry() {
    with_registry(|bench, registry| {
        let zstd = |bytes: &[u8]| bytes.chunks(700).flat_map(|part| zstd::encode_all(part, 1).unwrap()).collect();
        let layer = |name| Layer::plain(tar(&[Entry::file(name, name)]));
        let built = TestImage::new([layer("plain"), layer("zstd").compressed("zstd", zstd)])
            .layer(&[Entry::file("gzip", "gzip")])
            .env(&["A=b=c"])
            .workdir("/app")
            .user("nobody");
        let name = registry.push("a/b:1", &built);
        assert_eq!(bench.cached(&name), None);
        assert!(!bench.path("store").exists());

        let (image, seen) = bench.watch(&name);
        let image = image.unwrap();
        assert_eq!(image.id, built.id());
        assert_eq!(image.env, [("A".into(), "b=c".into())]);
        assert_eq!((image.workdir.as_deref(), image.user.as_deref()), (Some("/app"), Some("nobody")));
        for file in ["plain", "zstd", "gzip"] {
            assert_eq!(bench.read(&image, file).unwrap(), file);
        }
        let total = built.layers[2].blob.len() as u64;
        assert!(seen.ends_with(&[
            Progress::Bytes { layer: 3, of: 3, done: total, total },
            Progress::Unpacked { layer: 3, of: 3 }
        ]));
        assert_eq!(fs::metadata(bench.path("store")).unwrap().mode() & 0o777, 0o700);
        assert_eq!(bench.pull(&format!("{}/a/b@{}", registry.host, digest(&built.manifest()))).unwrap(), image);
        assert_eq!(bench.pull(&format!("{}/a/b:2", registry.host)).unwrap_err().code, "image_not_found");

        drop(registry);
        assert_eq!(bench.cached(&name).unwrap(), image);
        assert_eq!(bench.store.image(&image.id).unwrap(), image);
    });
}

#[test]
fn an_index_gives_the_image_for_this_machine() {
    with_registry(|bench, registry| {
        let [ours, other] = ["ours", "other"].map(|text| TestImage::of(&[Entry::file("for", text)]));
        let both = registry.push_index("x:both", &[("mips", &other), (architecture(), &ours)]);
        assert_eq!(bench.pull(&both).unwrap().id, ours.id());
        let error = bench.pull(&registry.push_index("x:foreign", &[("mips", &other)])).unwrap_err();
        assert!(error.code == "image_platform" && error.message.contains("linux/mips"), "{error}");
    });
}

#[test]
fn a_tag_moves_only_with_a_pull_which_fetches_only_new_layers() {
    with_registry(|bench, registry| {
        let name = registry.push("x:1", &two_layers());
        let old = bench.pull(&name).unwrap();
        registry.push("x:1", &two_layers().layer(&[Entry::file("more", "")]));
        assert_eq!(bench.cached(&name).unwrap(), old);
        let (new, seen) = bench.watch(&name);
        assert_eq!(new.as_ref().unwrap().layers[..2], old.layers);
        assert_eq!((seen[0], started(&seen)), (Progress::AlreadyHere { layer: 1, of: 3 }, 1));
        assert_eq!(bench.cached(&name), new.ok());
    });
}

#[test]
fn corrupt_content_is_refused_and_finished_layers_are_kept() {
    with_registry(|bench, registry| {
        let built = two_layers();
        let (name, top) = (registry.push("x:1", &built), built.layers[1].digest());
        let refused = |layers| {
            let error = bench.pull(&name).unwrap_err();
            assert_eq!(error.code, "image_corrupt", "{error}");
            assert_eq!((bench.cached(&name), bench.count("layers"), bench.count("tmp")), (None, layers, 0));
        };
        let manifest = registry.blob_path(&digest(&built.manifest()));
        fs::write(&manifest, [&built.manifest()[..], b" "].concat()).unwrap();
        let by_digest = format!("{}/x@{}", registry.host, digest(&built.manifest()));
        assert_eq!(bench.pull(&by_digest).unwrap_err().code, "image_corrupt");
        fs::write(&manifest, built.manifest()).unwrap();

        registry.corrupt(&digest(&built.config()));
        refused(0);
        registry.corrupt(&digest(&built.config()));
        registry.corrupt(&top);
        refused(1);
        fs::write(registry.blob_path(&top), &built.layers[1].blob[..5000]).unwrap();
        refused(1);

        fs::write(registry.blob_path(&top), &built.layers[1].blob).unwrap();
        let (image, seen) = bench.watch(&name);
        assert_eq!((image.unwrap().layers.len(), started(&seen)), (2, 1));
    });
}

#[test]
fn pulls_that_race_become_one() {
    with_registry(|bench, registry| {
        let built = two_layers();
        registry.push("x:1", &built);
        registry.push("x:2", &built.clone().workdir("/other"));
        let ((open, gate), first) = (mpsc::channel::<()>(), built.layers[0].digest());
        let front = Front::new(&registry, move |head| {
            if head.contains(&first) {
                let _ = gate.recv();
            }
            Act::Pass
        });
        // The front serves no one while it holds the first layer back, so the other tag asks the registry itself.
        let mut pullers = vec![puller(&bench, &format!("{}/x:1", front.host))];
        eventually("the first pull asks for its layer", || front.count(&built.layers[0].digest()) == 1);
        pullers.extend(
            [(&front.host, 1), (&front.host, 1), (&registry.host, 2)]
                .map(|(host, tag)| puller(&bench, &format!("{host}/x:{tag}"))),
        );
        for waiter in &pullers[1..] {
            eventually("the others wait", || bench.path(&format!("store.waits.{}", waiter.id())).exists());
        }
        drop(open);
        assert!(pullers.iter_mut().all(|puller| puller.wait().unwrap().success()));
        assert_eq!((front.count("/manifests/"), front.count(&built.layers[0].digest())), (1, 1));
        assert_eq!(["images", "layers", "locks", "tmp"].map(|part| bench.count(part)), [2, 2, 0, 0]);
    });
}

#[test]
fn a_killed_pull_leaves_only_garbage_which_a_live_one_does_not() {
    with_registry(|bench, registry| {
        let built = two_layers();
        let (name, top) = (registry.push("x:1", &built), built.layers[1].digest());
        let front = Front::new(&registry, move |head| if head.contains(&top) { Act::Stall(1000) } else { Act::Pass });
        let mut puller = puller(&bench, &format!("{}/x:1", front.host));
        eventually("the second layer is on its way", || front.count(&built.layers[1].digest()) == 1);
        assert_eq!((bench.store.collect_garbage().unwrap(), bench.count("layers")), (0, 1));
        puller.kill().unwrap();
        puller.wait().unwrap();

        assert_eq!((bench.store.list().unwrap(), bench.count("layers")), (vec![], 1));
        assert!(bench.store.collect_garbage().unwrap() > 0);
        assert_eq!(["layers", "locks", "tmp"].map(|part| bench.count(part)), [0; 3]);
        assert_eq!(bench.pull(&name).unwrap().id, built.id());
    });
}

#[test]
fn a_broken_download_goes_on_where_it_broke_but_not_for_ever() {
    with_registry(|bench, registry| {
        let built = two_layers();
        registry.push("x:1", &built);
        let breaking = |mut times: usize| {
            let top = built.layers[1].digest();
            Front::new(&registry, move |head| {
                if !head.contains(&top) || times == 0 {
                    return Act::Pass;
                }
                times -= 1;
                Act::Cut(1000)
            })
        };
        let error = bench.pull(&format!("{}/x:1", breaking(99).host)).unwrap_err();
        assert_eq!((&*error.code, bench.count("layers")), ("registry_unreachable", 1), "{error}");
        let front = breaking(1);
        assert_eq!(bench.pull(&format!("{}/x:1", front.host)).unwrap().id, built.id());
        assert_eq!(front.count("range: bytes="), 1);
    });
}

#[test]
fn a_rate_limit_is_waited_out_within_bounds() {
    with_registry(|bench, registry| {
        registry.push("x:1", &two_layers());
        let pull = |part: &'static str, mut refusals: usize, header: &'static str, body: &'static str| {
            let front = Front::new(&registry, move |head| {
                if !head.contains(part) || refusals == 0 {
                    return Act::Pass;
                }
                refusals -= 1;
                Act::Answer(429, header.into(), body.into())
            });
            let (pulled, seen) = bench.watch(&format!("{}/x:1", front.host));
            let wait = |progress| if let Progress::RateLimited { seconds } = progress { Some(seconds) } else { None };
            (pulled.err().map(|error| error.code), seen.into_iter().filter_map(wait).collect::<Vec<_>>())
        };
        let (hub, gave_up) = (r#"{"errors":[{"code":"TOOMANYREQUESTS"}]}"#, Some("registry_rate_limit".to_owned()));
        assert_eq!(pull("/blobs/", 2, "Retry-After: 0\r\n", hub), (None, vec![0]));
        assert_eq!(pull("/manifests/", 2, "", "slow down"), (None, vec![1]));
        assert_eq!(pull("/manifests/", 99, "Retry-After: 21600\r\n", hub), (gave_up.clone(), vec![]));
        assert_eq!(pull("/manifests/", 99, "Retry-After: 0\r\n", hub), (gave_up, vec![0; 10]));
    });
}

#[test]
fn tls_goes_through_the_proxy_and_trusts_only_known_certificates() {
    with_registry(|bench, registry| {
        let direct = registry.push("x:1", &two_layers());
        let [(url, ours), (_, other)] = ["registry.invalid", "other.invalid"].map(|host| proxy(&registry, host));
        let pull = |source: &str, trusted: &[u8]| {
            let pem = format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", STANDARD.encode(trusted));
            fs::write(bench.path("trusted"), pem).unwrap();
            let mut command = this_test();
            command
                .env("PULL_INTO", bench.path("store"))
                .env("PULL", source)
                .env("SSL_CERT_FILE", bench.path("trusted"));
            String::from_utf8(command.env("HTTPS_PROXY", &url).env("HTTP_PROXY", &url).output().unwrap().stdout)
                .unwrap()
        };
        let said = pull("registry.invalid/x:1", &other);
        assert!(said.contains("registry_unreachable") && said.contains("invalid peer certificate"), "{said}");
        for source in ["registry.invalid/x:1", &direct] {
            let said = pull(source, &ours);
            assert!(bench.cached(source).is_some(), "{said}");
        }
    });
}
