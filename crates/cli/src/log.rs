//! `log` and `export`.

use std::collections::BTreeSet;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sandtree_error::Result;
use sandtree_files::Progress;
use sandtree_log::{Event, What};
use sandtree_runtime::{Logged, Project, counted};
use serde_json::json;

use crate::output::{self, say};
use crate::{arguments, exit, story};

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
        return output::report(&options.format, json!({ "sandbox": name, "events": events, "hash": hash }), words);
    }
    if sandbox.is_none() && !options.format.json {
        say(format_args!("note: this is the log of \"{name}\", which has been dropped"));
    }
    let (mut ended, mut named_before) = (BTreeSet::new(), BTreeSet::new());
    for event in log.reader(0).flatten() {
        match event.what {
            What::Call(call) => drop(ended.insert(call.started.call)),
            What::Changes { calls } if !options.format.json => {
                named_before.extend(calls.into_iter().filter(|call| !ended.contains(call)))
            }
            _ => {}
        }
    }
    ended.retain(|call| !named_before.contains(call));
    let (mut events, mut day) = (log.reader(0), String::new());
    loop {
        let goes_on = options.follow && sandbox.as_ref().map_or(Ok(false), |sandbox| sandbox.reconcile_if_lost())?;
        for event in events.by_ref() {
            match event {
                // Its end says all that its start does.
                Ok(Event { what: What::Start(started), .. }) if ended.contains(&started.call) => {}
                Ok(event) if options.format.json => output::json(&event)?,
                Ok(event) => output::print_escaped(&story::tell(&event, &mut day))?,
                // The verdict at the end tells of it.
                Err(error) if error.code == "log_broken" => {}
                Err(error) => return Err(error),
            }
        }
        if !goes_on || has_reader_gone() {
            return Ok(log.verify().map_err(say).map_or(exit::LOG_BROKEN, |_| 0));
        }
    }
}

pub fn export(project: &Project, asked: &arguments::Export, progress: &dyn Progress) -> Result<u8> {
    let logged = project.pick_log(asked.name.as_ref(), progress)?;
    let (name, usual) = (logged.name.clone(), format!("{}.eval", logged.name).into());
    let file = asked.output.as_ref().unwrap_or(&usual);
    let made = project.export_eval(logged, file)?;
    crate::summary::notes(&made.notes);
    let sandboxes = if made.sandboxes == 1 { "1 sandbox".into() } else { format!("{} sandboxes", made.sandboxes) };
    let (calls, pictures) = (counted(made.calls, "call"), counted(made.screenshots, "screenshot"));
    let words = format!("sandtree: wrote {}: {sandboxes}, {calls}, {pictures}", file.display());
    let data = json!({
        "sandbox": name, "file": file.display().to_string(), "sandboxes": made.sandboxes, "calls": made.calls,
        "screenshots": made.screenshots, "notes": made.notes,
    });
    output::report(&asked.format, data, words)
}

/// Takes a moment where it has not.
fn has_reader_gone() -> bool {
    let patience = Timespec::try_from(POLL).ok();
    poll(&mut [PollFd::new(&rustix::stdio::stdout(), PollFlags::empty())], patience.as_ref())
        .is_ok_and(|ready| ready > 0)
}
