//! The results as Markdown.

use std::fmt;
use std::time::Duration;

pub struct Report {
    facts: Vec<(&'static str, String)>,
    lines: Vec<[String; 6]>,
    notes: Vec<String>,
}

/// The median of some samples.
#[derive(Clone, Copy)]
pub struct Median {
    time: Duration,
    samples: usize,
}

impl Median {
    pub fn of(mut times: Vec<Duration>) -> Self {
        times.sort();
        let samples = times.len();
        let middle = times.get(samples.saturating_sub(1) / 2).zip(times.get(samples / 2));
        Self { time: middle.map_or(Duration::ZERO, |(&low, &high)| (low + high) / 2), samples }
    }
}

impl fmt::Display for Median {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.time.as_secs_f64() {
            seconds @ 1.0.. => write!(f, "{seconds:.2} s (n={})", self.samples),
            seconds => write!(f, "{:.2} ms (n={})", seconds * 1e3, self.samples),
        }
    }
}

impl Report {
    pub fn new(facts: Vec<(&'static str, String)>) -> Self {
        Self { facts, lines: Vec::new(), notes: Vec::new() }
    }

    /// `target` is the highest ratio that meets it.
    pub fn compare(&mut self, row: &str, ours: Median, (peer, theirs): (&str, Median), target: Option<f64>) {
        let ratio = ours.time.div_duration_f64(theirs.time);
        self.lines.push([
            row.into(),
            ours.to_string(),
            format!("{peer}: {theirs}"),
            format!("{ratio:.3}"),
            target.map(|target| format!("≤ {target:?}")).unwrap_or_default(),
            target.map(|target| verdict(ratio <= target)).unwrap_or_default(),
        ]);
    }

    /// The medians are times for `bytes`. `target` is the lowest ratio of the rates that meets it.
    pub fn throughput(&mut self, row: &str, bytes: usize, ours: Median, peer: (&str, Median), target: Option<f64>) {
        let rate =
            |Median { time, samples }| format!("{:.0} MB/s (n={samples})", bytes as f64 / 1e6 / time.as_secs_f64());
        let ratio = peer.1.time.div_duration_f64(ours.time);
        self.lines.push([
            row.into(),
            rate(ours),
            format!("{}: {}", peer.0, rate(peer.1)),
            format!("{ratio:.3}"),
            target.map(|target| format!("≥ {target:?}")).unwrap_or_default(),
            target.map(|target| verdict(ratio >= target)).unwrap_or_default(),
        ]);
    }

    /// `target` is the most that ours may take beyond the peer's time.
    pub fn added(&mut self, row: &str, ours: Median, (peer, theirs): (&str, Median), target: Duration) {
        let added = format!("{:+.2} ms", (ours.time.as_secs_f64() - theirs.time.as_secs_f64()) * 1e3);
        let (most, result) = (format!("≤ +{} ms", target.as_millis()), verdict(ours.time <= theirs.time + target));
        self.lines.push([row.into(), ours.to_string(), format!("{peer}: {theirs}"), added, most, result]);
    }

    pub fn size(&mut self, row: &str, bytes: u64, target: u64) {
        let megabytes = |bytes| bytes as f64 / 1e6;
        let (ours, most) = (format!("{:.2} MB", megabytes(bytes)), format!("≤ {} MB", megabytes(target)));
        self.lines.push([row.into(), ours, String::new(), String::new(), most, verdict(bytes <= target)]);
    }

    /// Ours is to be no larger.
    pub fn bytes(&mut self, row: &str, ours: usize, (peer, theirs): (&str, usize)) {
        let (ratio, result) = (format!("{:.3}", ours as f64 / theirs as f64), verdict(ours <= theirs));
        self.lines.push([
            row.into(),
            format!("{ours} B"),
            format!("{peer}: {theirs} B"),
            ratio,
            "≤ 1.0".into(),
            result,
        ]);
    }

    /// There are to be none.
    pub fn faults(&mut self, row: &str, count: usize, of: usize) {
        self.lines.push([
            row.into(),
            format!("{count} of {of}"),
            String::new(),
            String::new(),
            "0".into(),
            verdict(count == 0),
        ]);
    }

    pub fn note(&mut self, note: &str) {
        self.notes.push(note.replace('\n', " "));
    }

    pub fn not_measured(&mut self, what: &str, why: &str) {
        self.note(&format!("Not measured: {what}: {why}"));
    }
}

fn verdict(is_met: bool) -> String {
    if is_met { "met" } else { "MISSED" }.into()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| row | sandtree | peer | ratio | target | result |\n| --- | --- | --- | --- | --- | --- |")?;
        self.lines.iter().try_for_each(|cells| writeln!(f, "| {} |", cells.join(" | ")))?;
        writeln!(f, "\n- Times are medians of n whole processes, from spawn to exit.")?;
        self.notes.iter().try_for_each(|note| writeln!(f, "- {note}"))?;
        writeln!(f, "\n| measured with | |\n| --- | --- |")?;
        self.facts.iter().try_for_each(|(name, value)| writeln!(f, "| {name} | {value} |"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn median(milliseconds: &[u64]) -> Median {
        Median::of(milliseconds.iter().copied().map(Duration::from_millis).collect())
    }

    #[test]
    fn the_median_is_the_middle_sample_or_the_mean_of_the_middle_two() {
        assert_eq!(median(&[90, 1, 4]).to_string(), "4.00 ms (n=3)");
        assert_eq!(median(&[90, 1, 4, 5]).to_string(), "4.50 ms (n=4)");
    }

    #[test]
    fn a_target_is_met_up_to_its_ratio_and_no_further() {
        let mut report = Report::new(Vec::new());
        report.compare("at", median(&[50]), ("peer", median(&[100])), Some(0.5));
        report.compare("over", median(&[51]), ("peer", median(&[100])), Some(0.5));
        let table = report.to_string();
        assert!(table.contains("| 0.500 | ≤ 0.5 | met |") && table.contains("| 0.510 | ≤ 0.5 | MISSED |"), "{table}");
    }
}
