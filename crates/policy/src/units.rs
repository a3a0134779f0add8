//! Amounts, as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const UNITS: [&str; 5] = ["", "K", "M", "G", "T"];

/// In bytes. `512M`, `512 MB` and `512 MiB` are all 512 × 1024², as in Docker and systemd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Size(pub u64);

/// Processor time, in thousandths of one core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cpus(pub u64);

/// A length of time above zero, in milliseconds. A bare number is seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

/// Digits with at most one point. A comma is refused, since it means two things.
fn decimal(text: &str) -> Option<f64> {
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then(|| text.parse().ok())?
}

/// humantime panics at the very end of its range, which 64 bytes with numbers of up to 11 digits cannot reach. It reads
/// on over spaces in a number.
fn with_units(text: &str) -> Option<Duration> {
    let is_small = |number: &str| number.bytes().filter(u8::is_ascii_digit).count() <= 11;
    let is_in_range = text.len() <= 64 && text.split(char::is_alphabetic).all(is_small);
    is_in_range.then(|| humantime::parse_duration(text).ok())?
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.to_ascii_uppercase();
        let letter = ["IB", "B", "I"].iter().find_map(|ending| unit.strip_suffix(ending)).unwrap_or(&unit);
        let power = UNITS.iter().position(|known| *known == letter);
        let bytes = decimal(number.trim()).zip(power).map(|(number, power)| number * 1024f64.powi(power as i32));
        match bytes {
            // A bare 512 is far more likely a slip than a wish.
            Some(bytes) if bytes < (1 << 20) as f64 => Err("is less than 1M; give a unit, as in 512M or 2G".into()),
            Some(bytes) if bytes < (1u64 << 62) as f64 => Ok(Self(bytes as u64)),
            _ => Err("is not a size such as 512M, 512 MiB or 1.5G".into()),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.trailing_zeros() as usize / 10).min(UNITS.len() - 1);
        write!(f, "{}{}", self.0 >> (10 * power), UNITS[power])
    }
}

impl FromStr for Cpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let cores = decimal(text).filter(|cores| (0.01..=65536.0).contains(cores));
        cores
            .map(|cores| Self((cores * 1000.0).round() as u64))
            .ok_or("is not a number of cores such as 2 or 0.5".into())
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.0 as f64 / 1000.0).fmt(f)
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let seconds = decimal(text).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let length = seconds.or_else(|| with_units(text));
        let milliseconds = length.and_then(|length| u64::try_from(length.as_millis()).ok()).filter(|&count| count > 0);
        milliseconds.map(Self).ok_or("is not a time above zero, such as 500ms, 30s, 5m or 2h".into())
    }
}

impl From<Time> for Duration {
    fn from(time: Time) -> Self {
        Self::from_millis(time.0)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration((*self).into()).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_alike_in_every_spelling() {
        for text in ["512M", "512m", "512 MiB", "512MB", "512Mi", "0.5G", "512\u{a0}mb", "536870912", "536870912 B"] {
            assert_eq!(text.parse(), Ok(Size(512 << 20)), "{text}");
        }
        for text in ["", "512", "0", "-1G", "1,5G", "1e3M", "M", "512 megs", "1.2.3G", "99999999999T", "NaN"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
        assert_eq!([Size(1536 << 20), Size(2 << 30)].map(|size| size.to_string()), ["1536M", "2G"]);
    }

    #[test]
    fn a_time_at_the_end_of_the_range_is_refused() {
        for text in ["18446744073709551615s 1000ms", "1844674407 3709551615s 1000000000ns"] {
            assert!(text.parse::<Time>().is_err(), "{text}");
        }
        assert_eq!(Time(u64::MAX).to_string().parse(), Ok(Time(u64::MAX)));
    }
}
