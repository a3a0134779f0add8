//! From what a client has written to the parts of a [`Call`].

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use sandtree_error::Result;
use sandtree_files::{ByteString, HostPath};
use sandtree_protocol::{Call, Size, Terminal, Variables};

use super::asked::usage;
use super::errand::Wish;

/// Longer than any sandbox lives, and short enough to be added to a time.
const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);

/// The interface that a call has come through, which the log names as its tool.
#[derive(Clone, Copy)]
pub enum Through {
    Http,
    E2b,
}

impl Through {
    pub fn wish(self, call: Call, may_queue: bool) -> Wish {
        let through = if matches!(self, Self::Http) { "http" } else { "e2b" };
        Wish::Call { call: call.into(), through: through.into(), may_queue }
    }
}

pub fn word(text: &str) -> Result<ByteString> {
    if text.contains('\0') { Err(usage("no command, variable or path can hold a NUL")) } else { Ok(text.into()) }
}

pub fn path(text: &str) -> Result<HostPath> {
    word(text).map(|_| Path::new(text).into())
}

pub fn variables(given: &BTreeMap<String, String>) -> Result<Variables> {
    let variable = |(name, value): (&String, &String)| match name.is_empty() || name.contains('=') {
        true => Err(usage(format!("\"{name:.40}\" is no name of a variable"))),
        false => Ok((word(name)?, word(value)?)),
    };
    given.iter().map(variable).collect()
}

pub fn seconds(count: f64) -> Result<Duration> {
    let time = Duration::try_from_secs_f64(count).ok().filter(|time| !time.is_zero() && *time <= LONGEST);
    time.ok_or_else(|| usage(format!("a timeout is above 0 and at most {} seconds", LONGEST.as_secs())))
}

pub fn terminal(size: Size) -> Terminal {
    Terminal { size, is_stdin: true, is_stderr: true }
}
