//! The one error type of sandtree: a stable code, a message that names the action and the object, and a way out.
//!
//! Messages may quote names that a sandbox chose. Whoever prints them escapes control characters.

use std::{fmt, io};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, the same in every front end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    /// Programs match on this, so a released code never changes its meaning.
    pub code: String,
    pub message: String,
    pub hint: String,
}

impl Error {
    pub fn new(code: &'static str, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), hint: hint.into() }
    }

    /// A failed system call. `action` completes "cannot ...".
    pub fn io(action: &str, cause: &io::Error) -> Self {
        let (code, hint) = match Errno::from_io_error(cause) {
            Some(Errno::NOSPC | Errno::DQUOT) => ("disk_full", "free some space and try again"),
            Some(Errno::ACCESS | Errno::PERM) => ("permission_denied", "check its owner and mode, and its folder's"),
            Some(Errno::ROFS) => ("read_only", "it is on a read-only file system; make that writable"),
            Some(Errno::NOENT | Errno::NOTDIR) => ("not_found", "check the path"),
            // The same limit bounds the descriptors that all of a user's processes have on their way through sockets.
            Some(Errno::MFILE | Errno::NFILE | Errno::TOOMANYREFS) => {
                ("too_many_files", "raise the limit on open files (ulimit -n)")
            }
            _ => ("io", "remove the cause and try again"),
        };
        Self::new(code, format!("cannot {action}: {cause}"), hint)
    }

    /// This error with the code and hint for a lack of disk or descriptors, if it tells of one, be it in git's words.
    pub fn shortage(&self) -> Option<Self> {
        let is_told = |cause: &io::Error| {
            cause.to_string().split_once(" (").is_some_and(|(words, _)| self.message.contains(words))
        };
        let cause = [Errno::NOSPC, Errno::DQUOT, Errno::MFILE, Errno::TOOMANYREFS]
            .map(io::Error::from)
            .into_iter()
            .find(is_told)?;
        Some(Self { message: self.message.clone(), ..Self::io("", &cause) })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error[{}]: {}\nhint: {}", self.code, self.message, self.hint)
    }
}

impl std::error::Error for Error {}

/// Names the action that a system call was part of.
pub trait Context<T> {
    /// `action` completes "cannot ...", and is only built on failure.
    fn doing<S: AsRef<str>>(self, action: impl FnOnce() -> S) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn doing<S: AsRef<str>>(self, action: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|cause| Error::io(action().as_ref(), &cause.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_has_its_own_code_and_names_the_action() {
        let error = Err::<(), _>(Errno::NOSPC).doing(|| "write a.txt").unwrap_err();
        assert_eq!(error.code, "disk_full");
        assert!(error.to_string().starts_with("error[disk_full]: cannot write a.txt: No space left"));
    }
}
