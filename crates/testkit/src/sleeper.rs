//! A process that a test can find from outside its sandbox.

/// A command that runs until it is killed, and that no other test's looks like.
pub struct Sleeper(pub String);

impl Sleeper {
    #[expect(clippy::new_without_default, reason = "no two are alike")]
    pub fn new() -> Self {
        Self(format!("sleep 9{:08}", fastrand::u32(..100_000_000)))
    }

    pub fn count(&self) -> usize {
        crate::Process::all().filter(|process| process.command() == self.0).count()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) {
        crate::eventually(&format!("{count} of `{self}` run"), || self.count() == count);
    }
}

impl std::fmt::Display for Sleeper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
