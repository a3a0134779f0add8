//! Counters, in Prometheus's text format. No label holds anything that a client chose.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sandtree_error::Result;
use serde_json::json;

use super::store::{Job, State};
use super::{Gateway, locked};

/// In seconds.
const BUCKETS: [f64; 8] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, f64::INFINITY];

#[derive(Default)]
pub struct Metrics {
    /// Each sample by its name and labels.
    counters: Mutex<BTreeMap<(&'static str, String), f64>>,
    /// Each handler holds one more.
    handlers: Arc<()>,
}

const FAMILIES: &[(&str, &str, &str)] = &[
    ("requests_total", "counter", "Requests that have been answered."),
    ("request_seconds", "histogram", "The time until an answer's head."),
    ("cleanups_total", "counter", "Clean-ups of jobs."),
    ("jobs", "gauge", "Jobs that count against a quota."),
    ("handlers", "gauge", "Processes at work for a request."),
    ("resident_bytes", "gauge", "The gateway's own memory."),
];

impl Metrics {
    fn add(&self, name: &'static str, labels: String, amount: f64) {
        *locked(&self.counters).entry((name, labels)).or_default() += amount;
    }

    pub fn handler(&self) -> Arc<()> {
        self.handlers.clone()
    }

    pub fn count_request(&self, route: &str, status: u16, time: Duration) {
        self.add("requests_total", format!("route=\"{route}\",status=\"{status}\""), 1.0);
        for (name, amount) in [("request_seconds_count", 1.0), ("request_seconds_sum", time.as_secs_f64())] {
            self.add(name, format!("route=\"{route}\""), amount);
        }
        for bound in BUCKETS {
            let labels = format!("route=\"{route}\",le=\"{}\"", bound.to_string().replace("inf", "+Inf"));
            self.add("request_seconds_bucket", labels, f64::from(time.as_secs_f64() <= bound));
        }
    }

    pub fn count_end(&self, job: &Job) {
        let outcome = job.outcome.map_or(json!("failed"), |outcome| json!(outcome));
        self.add("cleanups_total", format!("reason={},outcome={outcome}", json!(job.reason)), 1.0);
    }
}

impl Gateway {
    pub fn tell_metrics(&self) -> Result<String> {
        let (jobs, mut samples) = (self.store.holding_jobs()?, locked(&self.metrics.counters).clone());
        for (state, name) in [(State::Running, "running"), (State::Ending, "ending"), (State::Ended, "kept")] {
            let count = jobs.iter().filter(|job| job.state == state).count();
            samples.insert(("jobs", format!("state=\"{name}\"")), count as f64);
        }
        samples.insert(("handlers", String::new()), (Arc::strong_count(&self.metrics.handlers) - 1) as f64);
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let resident =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
        samples.extend(resident.map(|size: f64| (("resident_bytes", String::new()), size * 1024.0)));
        let mut text = String::new();
        for (family, kind, about) in FAMILIES {
            text += &format!("# HELP sandtree_{family} {about}\n# TYPE sandtree_{family} {kind}\n");
            let bound =
                |labels: &str| labels.split_once("le=\"").and_then(|(_, rest)| rest.trim_end_matches('"').parse().ok());
            let mut own = Vec::from_iter(samples.iter().filter(|((name, _), _)| name.starts_with(family)));
            // Each route's samples go together, and its buckets in the order of their bounds.
            own.sort_by_key(|((name, labels), _)| (labels.split(',').next(), *name, bound(labels).map(f64::to_bits)));
            for ((name, labels), value) in own {
                let labels = if labels.is_empty() { String::new() } else { format!("{{{labels}}}") };
                text += &format!("sandtree_{name}{labels} {value}\n");
            }
        }
        Ok(text)
    }
}
