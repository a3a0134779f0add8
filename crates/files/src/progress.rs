//! How long work tells a front end that it is getting on. Libraries never touch the terminal themselves.

pub trait Progress {
    /// One more item of `activity` is done. Called often, so it must be cheap.
    fn advance(&self, activity: &'static str);
}

/// For work that nobody watches.
pub struct Quiet;

impl Progress for Quiet {
    fn advance(&self, _activity: &'static str) {}
}
