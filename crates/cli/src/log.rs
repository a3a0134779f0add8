//! `log`.

use std::collections::BTreeSet;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sandtree_error::Result;
use sandtree_files::{Progress, escape};
use sandtree_log::{Event, What};
use sandtree_runtime::{Logged, Project, counted};
use serde_json::json;

use crate::output::{self, say};
use crate::{arguments, exit, manage, story};

const POLL: Duration = Duration::from_millis(50);

pub fn log(project: &Project, options: &arguments::Log, progress: &dyn Progress) -> Result<u8> {
    show(&project.pick_log(options.name.as_ref(), progress)?, options)
}

pub fn show(Logged { name, log, sandbox }: &Logged, options: &arguments::Log) -> Result<u8> {
    if options.verify {
        let events = match log.verify() {
            Err(error) if error.code == "log_broken" => {
                crate::fail(&error, options.format.json);
                return Ok(exit::LOG_BROKEN);
            }
            verified => verified?,
        };
        let words = format!("sandtree: the log of \"{name}\" is whole: {}", counted(events as usize, "event"));
        let hash = log.head().and_then(|head| head.hash);
        return manage::report(&options.format, json!({ "sandbox": name, "events": events, "hash": hash }), words);
    }
    if sandbox.is_none() && !options.format.json {
        say(format_args!("note: this is the log of \"{name}\", which has been dropped"));
    }
    let end_of = |event: Event| if let What::Call(ended) = event.what { Some(ended.started.call) } else { None };
    let ended: BTreeSet<u64> = log.reader(0).flatten().filter_map(end_of).collect();
    let (mut events, mut day, mut status) = (log.reader(0), String::new(), 0);
    loop {
        let goes_on = options.follow && sandbox.as_ref().map_or(Ok(false), |sandbox| sandbox.reconcile_if_lost())?;
        for event in events.by_ref() {
            match event {
                // Its end says all that its start does.
                Ok(Event { what: What::Start(started), .. }) if ended.contains(&started.call) => {}
                Ok(event) if options.format.json => output::json(&event)?,
                Ok(event) => output::print(&escape::text(story::tell(&event, &mut day).as_bytes()))?,
                Err(error) if error.code == "log_broken" => {
                    say(error);
                    status = exit::LOG_BROKEN;
                }
                Err(error) => return Err(error),
            }
        }
        if !goes_on || has_reader_gone() {
            return Ok(status);
        }
    }
}

/// Takes a moment where it has not.
fn has_reader_gone() -> bool {
    let patience = Timespec::try_from(POLL).ok();
    poll(&mut [PollFd::new(&rustix::stdio::stdout(), PollFlags::empty())], patience.as_ref())
        .is_ok_and(|ready| ready > 0)
}
