//! Writes each connection and denial to the sandbox's log, and remembers the latest denials for the end of a call.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use sandtree_log::{Crossing, Log, Verdict, Way, What};
use sandtree_policy::network::RequestRule;
use tokio::sync::Notify;

use crate::Denied;
use crate::state::lock;

/// Events are written together, this long after the first.
const GATHER: Duration = Duration::from_millis(20);

/// A sandbox could otherwise fill the disk. Denials have a budget of their own, so that traffic cannot drown them.
const BURST: f64 = 10_000.0;
const EACH_SECOND: f64 = 50.0;

const REMEMBERED: usize = 64;

/// Of each text in an event, in characters.
const MAX_TEXT: usize = 512;

struct Budget {
    left: f64,
    since: Instant,
    omitted: u64,
}

struct Entries {
    unwritten: Vec<Crossing>,
    /// For what passed, and for what did not.
    budgets: [Budget; 2],
    /// Each once, with when it last happened.
    denials: VecDeque<(Instant, Denied)>,
}

pub struct Journal {
    /// `None` for a sandbox that has no log.
    log: Box<dyn Fn() -> Option<Log> + Send + Sync>,
    entries: Mutex<Entries>,
    has_news: Notify,
}

impl Budget {
    fn spend(&mut self) -> bool {
        let earned = std::mem::replace(&mut self.since, Instant::now()).elapsed().as_secs_f64() * EACH_SECOND;
        self.left = (self.left + earned).min(BURST);
        let has_one = self.left >= 1.0;
        if has_one {
            self.left -= 1.0
        } else {
            self.omitted += 1
        }
        has_one
    }
}

fn remedy(crossing: &Crossing) -> Option<(String, String)> {
    let (flag, value) = match (crossing.reason.as_deref()?, crossing.kind) {
        ("host_not_allowed", Way::Lookup | Way::Connection) => ("--allow-host", crossing.place()),
        ("address_not_allowed", _) => ("--resolve", format!("{}={}", crossing.host.as_ref()?, crossing.address?)),
        ("request_not_allowed", Way::Request) if crossing.program.is_none() => {
            let rule = format!("{} {}", crossing.method.as_ref()?, crossing.path.as_ref()?);
            // The sandbox chose the path, and must not get a pattern suggested.
            (
                "--endpoint",
                format!("{}={}", crossing.place(), rule.parse::<RequestRule>().ok().filter(|_| !rule.contains('*'))?),
            )
        }
        _ => return None,
    };
    Some((flag.into(), value))
}

impl Journal {
    pub fn new(log: Box<dyn Fn() -> Option<Log> + Send + Sync>) -> Self {
        let budgets = [(); 2].map(|()| Budget { left: BURST, since: Instant::now(), omitted: 0 });
        let entries = Entries { unwritten: Vec::new(), budgets, denials: VecDeque::new() };
        Self { log, entries: Mutex::new(entries), has_news: Notify::new() }
    }

    pub fn note(&self, mut crossing: Crossing) {
        let texts = [
            &mut crossing.host,
            &mut crossing.method,
            &mut crossing.path,
            &mut crossing.program,
            &mut crossing.message,
        ];
        for text in texts.into_iter().flatten() {
            *text = text.chars().take(MAX_TEXT).map(|c| if c.is_control() { '?' } else { c }).collect();
        }
        let mut entries = lock(&self.entries);
        if matches!(crossing.verdict, Verdict::Denied | Verdict::Failed) && crossing.kind != Way::Published {
            let denied = Denied { what: crossing.to_string(), remedy: remedy(&crossing) };
            entries.denials.retain(|(_, other)| *other != denied);
            entries.denials.push_front((Instant::now(), denied));
            entries.denials.truncate(REMEMBERED);
        }
        if entries.budgets[usize::from(crossing.verdict != Verdict::Allowed)].spend() {
            entries.unwritten.push(crossing);
        }
        self.has_news.notify_one();
    }

    pub fn write(&self) {
        let mut entries = lock(&self.entries);
        let mut events = std::mem::take(&mut entries.unwritten);
        for (budget, verdict) in entries.budgets.iter_mut().zip([Verdict::Allowed, Verdict::Denied]) {
            let count = Some(std::mem::take(&mut budget.omitted)).filter(|&count| count > 0);
            events.extend(count.map(|_| Crossing { kind: Way::Omitted, verdict, count, ..Crossing::default() }));
        }
        // Where the log cannot be written, the end of the call says so.
        if let Some(mut writer) = (!events.is_empty()).then(&self.log).flatten().and_then(|log| log.lock().ok()) {
            let _ = events.into_iter().try_for_each(|event| writer.append(What::Network(event), Vec::new(), None));
        }
    }

    pub async fn keep_writing(&self) {
        loop {
            self.has_news.notified().await;
            tokio::time::sleep(GATHER).await;
            self.write();
        }
    }

    /// Oldest first.
    pub fn denied_within(&self, time: Duration) -> Vec<Denied> {
        let entries = lock(&self.entries);
        entries.denials.iter().rev().filter(|(at, _)| at.elapsed() <= time).map(|(_, denied)| denied.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_and_drowns_no_denial() {
        let folder = tempfile::tempdir().unwrap();
        let log = Log { events: folder.path().join("events"), head: folder.path().join("head") };
        let (reader, journal) = (log.reader(0), Journal::new(Box::new(move || Some(log.clone()))));
        (0..30_000).for_each(|_| journal.note(Crossing::default()));
        journal.note(Crossing { verdict: Verdict::Denied, ..Crossing::default() });
        journal.write();
        let crossing = |what| if let What::Network(crossing) = what { crossing } else { unreachable!() };
        let events: Vec<Crossing> = reader.map(|event| crossing(event.unwrap().what)).collect();
        let [logged @ .., denial, omitted] = &events[..] else { unreachable!() };
        assert_eq!((denial.verdict, omitted.kind), (Verdict::Denied, Way::Omitted));
        assert_eq!(logged.len() as u64 + omitted.count.unwrap(), 30_000);
    }
}
