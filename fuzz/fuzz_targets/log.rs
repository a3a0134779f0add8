//! The event log. The input is an event, a place in its log, and the bytes that are written over that.

#![no_main]

use std::fs;

use libfuzzer_sys::fuzz_target;
use sandtree_fuzz::{parts, scratch};
use sandtree_log::{Event, Log, What};

fuzz_target!(|bytes: &[u8]| {
    let [line, place, damage] = parts(bytes);
    let log = Log { events: scratch().join("events"), head: scratch().join("head") };
    drop((fs::remove_file(&log.events), fs::remove_file(&log.head)));
    let what = serde_json::from_slice(line).map_or(What::Discard, |event: Event| event.what);
    let told = serde_json::to_value(&what).unwrap();
    log.note(what).and_then(|()| log.note(What::Discard)).unwrap();
    assert_eq!(log.verify().unwrap(), 2);
    assert_eq!(serde_json::to_value(log.reader(0).next().unwrap().unwrap().what).unwrap(), told);

    let sound = fs::read(&log.events).unwrap();
    let at = place.iter().map(|&byte| usize::from(byte)).sum::<usize>().min(sound.len());
    let damaged = [&sound[..at], damage, sound.get(at + damage.len()..).unwrap_or_default()].concat();
    fs::write(&log.events, &damaged).unwrap();
    log.reader(0).for_each(drop);
    log.note(What::Discard).unwrap();
    if !damaged.starts_with(&sound) {
        assert!(log.verify().is_err(), "a later event hides no edit");
    } else if !damaged[sound.len()..].contains(&b'\n') {
        assert_eq!(log.verify().unwrap(), 3, "a torn line is cut off");
    }
});
