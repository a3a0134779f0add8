//! What `/proc/PID/stat` says of a process. Fields have the numbers that proc_pid_stat(5) gives them.

use std::fmt::Display;
use std::str::FromStr;
use std::{fs, io};

use rustix::process::Pid;

/// The fields after the name.
pub struct Stat(String);

impl Stat {
    /// `process` is a pid, or `self`.
    pub fn of(process: impl Display) -> io::Result<Self> {
        fs::read(format!("/proc/{process}/stat")).map(|line| Self::parse(&line))
    }

    /// The process chooses its own name, so fields are counted from the last parenthesis.
    fn parse(line: &[u8]) -> Self {
        Self(String::from_utf8_lossy(line.rsplit(|&byte| byte == b')').next().unwrap_or_default()).into())
    }

    pub(crate) fn field<T: FromStr>(&self, number: usize) -> Option<T> {
        self.0.split_whitespace().nth(number - 3)?.parse().ok()
    }

    fn pid(&self, number: usize) -> Option<Pid> {
        Pid::from_raw(self.field(number).filter(|&pid| pid > 0)?)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.field(3), None | Some('Z' | 'X'))
    }

    /// By a signal or by a tracer.
    pub fn is_stopped(&self) -> bool {
        matches!(self.field(3), Some('T' | 't'))
    }

    pub fn parent(&self) -> Option<Pid> {
        self.pid(4)
    }

    pub fn session_leader(&self) -> Option<Pid> {
        self.pid(6)
    }

    /// In clock ticks since the boot.
    pub fn started(&self) -> Option<String> {
        self.field(22)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_a_field() {
        let stat = Stat::parse(b"7 (x) Z 99 \xff) T 3 8 9");
        assert_eq!((stat.parent(), stat.session_leader()), (Pid::from_raw(3), Pid::from_raw(9)));
        assert!(stat.is_stopped() && !stat.has_ended());
    }

    #[test]
    fn a_process_has_the_parent_that_the_kernel_gives() {
        assert_eq!(Stat::of("self").unwrap().parent(), rustix::process::getppid());
    }
}
