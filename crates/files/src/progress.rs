//! How long work tells a front end that it is getting on. Libraries never touch the terminal themselves.

pub trait Progress {
    /// One more item of `activity` is done. Called often, so it must be cheap.
    fn advance(&self, activity: &'static str);

    /// How far work has come that has no items to count. Each line takes the place of the last.
    fn show(&self, _line: &str) {}

    /// What the user should hear at once, since it explains a wait.
    fn tell(&self, _line: &str) {}

    /// Fails where whoever asked has called it off. It is asked after a wait, before anything is changed.
    fn require_wanted(&self) -> sandtree_error::Result<()> {
        Ok(())
    }
}

/// For work that nobody watches.
pub struct Quiet;

impl Progress for Quiet {
    fn advance(&self, _activity: &'static str) {}
}
