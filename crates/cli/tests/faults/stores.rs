//! Damage to the state that is no sandbox's: of batches, images, wiring and pools.

use std::fs;
use std::path::Path;

use sandtree_testkit::images::{Entry, Layer, TestImage, tar};
use sandtree_testkit::{Fixture, fixture, has_programs};

use crate::Steps;
use crate::damage::{Damage, files};

/// Calls `check` after each kind of damage, or with `true` after a folder has taken the place of `file`.
fn with_each_damage(file: &Path, check: impl Fn(bool)) {
    let (whole, aside) = (fs::read(file).unwrap(), file.with_file_name("aside"));
    for damage in [Damage::Cut, Damage::Empty, Damage::Garbage] {
        println!("{damage:?}: {}", file.display());
        // In place, so that its other links stay.
        fs::write(&aside, &whole).unwrap();
        damage.do_to(&aside);
        fs::write(file, fs::read(&aside).unwrap()).and_then(|()| fs::remove_file(&aside)).unwrap();
        check(false);
    }
    fs::rename(file, &aside).and_then(|()| fs::create_dir(file)).unwrap();
    check(true);
    fs::remove_dir(file).and_then(|()| fs::rename(aside, file)).and_then(|()| fs::write(file, whole)).unwrap();
}

fn file(fixture: &Fixture, pattern: &str) -> std::path::PathBuf {
    files(fixture, pattern).remove(0)
}

#[test]
fn damage_to_a_batch_runs_no_task_again_and_drops_no_work() {
    let fixture = fixture!().with_files(&[("f", "")]);
    fixture.script(r#"echo '{"name": "task", "command": "touch made"}' | st batch - --name b"#).ok();
    fixture.script("st exec task -- touch later; st stop task").ok();
    let results = file(&fixture, "batches/b/results.jsonl");
    let result = fs::read_to_string(&results).unwrap();
    let mark = file(&fixture, "batches/b/ready");
    fs::remove_file(&mark).unwrap();
    fixture.script("st batch --resume --name b --json").ok().prints(&result);
    fs::write(mark, "").unwrap();
    for journal in [&results, &file(&fixture, "batches/b/steps.jsonl")] {
        with_each_damage(journal, |is_folder| {
            let resumed = fixture.script("st batch --resume --name b --json");
            if is_folder {
                resumed.refuses("state_damaged").says(".jsonl is damaged");
            } else {
                resumed.ok().prints(&result);
                assert!(fs::read(&results).unwrap().ends_with(result.as_bytes()));
            }
        });
    }
    with_each_damage(&file(&fixture, "batches/b/batch.json"), |_| {
        fixture.script("st batch ls").refuses("state_damaged").says("ls --label batch=b").says("/batches/b, and then");
    });
    fs::write(file(&fixture, "batches/b/batch.json"), "").unwrap();
    fixture.script("st batch rm --force b").refuses("state_damaged");
    fixture.script("st gc; st ls --label batch=b | grep -q task; st merge task; ls").ok().prints("f\nlater\nmade\n");
}

#[test]
fn damage_to_the_image_store_stops_no_sandbox_and_a_pull_mends_a_record() {
    if !has_programs(&["busybox"]) {
        return;
    }
    let (fixture, busybox) = (fixture!(), fs::read("/bin/busybox").unwrap());
    let image = TestImage::new([Layer::plain(tar(&[Entry::file("bin/echo", busybox).mode(0o755)]))]);
    image.write_oci_archive(&fixture.root.join("image.tar"));
    fixture.script("st create box --image ../image.tar").ok();
    let goes_on = || fixture.script("st gc; st exec box -- echo up; st stop box").ok().prints("up\n");
    with_each_damage(&file(&fixture, "../../images/images/*/image.json"), |is_folder| {
        let refused = fixture.script("st create new --image ../image.tar").refuses("image_store_damaged");
        goes_on();
        if !is_folder {
            refused.says("image pull");
            fixture.script("st image ls; st image pull ../image.tar; st image rm ../image.tar").refuses("image_in_use");
        }
    });
    with_each_damage(&file(&fixture, "../../images/format"), |_| {
        fixture.script("st image ls").refuses("image_store_damaged");
    });
    for pattern in ["../../images/layers/*/record", "../../images/names/*", "../../images/format"] {
        fs::write(file(&fixture, pattern), "").unwrap();
    }
    goes_on().says("warning: cannot use");
}

#[test]
fn a_damaged_record_of_wiring_leaves_the_agents_config_alone_and_can_be_done_without() {
    let fixture = fixture!();
    let config = fixture.home.join(".claude/settings.json");
    fixture.write(&config, "{\"model\": \"mine\"}\n");
    fixture.script("st create box; st wire claude").ok();
    let (record, wired) = (file(&fixture, "../../wiring/*.json"), fs::read(&config).unwrap());
    with_each_damage(&record, |_| {
        for command in ["st wire claude", "st unwire claude"] {
            fixture.script(command).refuses("state_damaged").says("hint: remove /");
        }
        assert_eq!(fs::read(&config).unwrap(), wired);
    });
    fs::remove_file(record).unwrap();
    fixture.script("st unwire claude; grep -q mine ~/.claude/settings.json; ! grep hook ~/.claude/settings.json").ok();
}

#[test]
fn gc_warns_of_a_pool_with_a_damaged_charter_and_does_the_rest() {
    let fixture = fixture!();
    fixture.script("st create box; cd ../state; mkdir -p pools/key; echo '{\"backend\"' >pools/key/charter.json").ok();
    with_each_damage(&file(&fixture, "../../pools/key/charter.json"), |_| {
        fixture.script("st gc").ok().says("charter.json is damaged").says("that pool's pods").says("freed");
    });
}
