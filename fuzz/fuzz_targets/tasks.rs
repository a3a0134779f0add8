//! Task files.

#![no_main]

use std::path::Path;

use libfuzzer_sys::fuzz_target;
use sandtree_batch::{Reader, Schedule};
use sandtree_fuzz::{HOME, PROJECT, anchors};

fuzz_target!(|bytes: &[u8]| {
    let anchors = anchors(Path::new(HOME), Path::new(PROJECT));
    let Ok(file) = Reader { file: Path::new("tasks"), anchors, judge_name: &|_| Ok(()) }.read(bytes) else { return };
    let mut schedule = Schedule::new(file.tasks.iter().map(|task| &task.after[..]), 1);
    while let Some(task) = schedule.next() {
        assert!(file.tasks[task].after.iter().all(|&earlier| schedule.has_ended(earlier)));
        schedule.start(task);
        schedule.end(task, true);
    }
    assert!(schedule.is_over() && (0..file.tasks.len()).all(|task| schedule.has_ended(task)));
});
