//! A finished command, and assertions on it that show all of it when they fail.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

pub struct Outcome {
    pub command: String,
    pub output: Output,
}

pub trait Run {
    /// Runs it to its end.
    fn outcome(&mut self) -> Outcome;
}

impl Run for Command {
    fn outcome(&mut self) -> Outcome {
        let words: Vec<_> = [self.get_program()].into_iter().chain(self.get_args()).collect();
        Outcome { command: format!("{words:?}"), output: self.output().unwrap() }
    }
}

impl Outcome {
    /// The exit status, or minus the signal that killed it.
    pub fn code(&self) -> i32 {
        self.output.status.code().unwrap_or_else(|| -self.output.status.signal().unwrap())
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.output.stdout).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.output.stderr).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.output.stdout).unwrap_or_else(|error| panic!("{error} in {self}"))
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code(), code, "{self}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// The command ran and failed: sandtree itself did not refuse, and the program was found.
    #[track_caller]
    pub fn fails(self) -> Self {
        assert!((1..124).contains(&self.code()), "{self}");
        self
    }

    #[track_caller]
    pub fn prints(self, stdout: &str) -> Self {
        assert_eq!(self.stdout(), stdout, "{self}");
        self
    }

    /// Standard error holds `words`.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr().contains(words), "no {words:?} in {self}");
        self
    }

    /// sandtree refused, with this code and a hint.
    #[track_caller]
    pub fn refuses(self, code: &str) -> Self {
        self.exits(125).says(&format!("error[{code}]: ")).says("\nhint: ")
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ({})\n--- stdout\n{}--- stderr\n{}",
            self.command,
            self.output.status,
            self.stdout(),
            self.stderr()
        )
    }
}
