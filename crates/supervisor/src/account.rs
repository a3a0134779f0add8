//! Runs one call as another user of the image. The sandbox's own files say who that is, since it can add users.

use std::borrow::Cow;

use rustix::process::{getegid, geteuid};
use rustix::thread::{CapabilitySet, capabilities};
use sandtree_error::{Error, Result};
use sandtree_files::{RelPath, Tree};
use sandtree_protocol::{Account, Call};
use sandtree_sys::shepherd::User;

const MAX_FILE: u64 = 16 << 20;

/// Gives whom to become, if anyone, and the call with that user's home and name.
pub fn switch(call: &Call) -> Result<(Option<User>, Cow<'_, Call>)> {
    let Some(wanted) = &call.user else { return Ok((None, Cow::Borrowed(call))) };
    // A FIFO in the file's place must not hold up the other calls.
    let read = |name: &str| {
        let file = RelPath::root().join(name);
        Tree::open("/etc".as_ref()).and_then(|folder| folder.read(&file, MAX_FILE)).unwrap_or_default()
    };
    let Account { name, home, uid, gid, groups } = Account::find(wanted, &read("passwd"), &read("group"))?;
    if (uid, gid) == (geteuid().as_raw(), getegid().as_raw()) {
        return Ok((None, Cow::Borrowed(call)));
    }
    if !capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SETUID)) {
        let message = format!("this sandbox has only one user, so nothing can run as \"{wanted}\"");
        return Err(Error::new("user_unavailable", message, "create one with --image and --user, for separate users"));
    }
    let mut call = call.clone();
    let name = name.unwrap_or_else(|| uid.to_string());
    call.variables.extend(["USER", "LOGNAME"].map(|variable| (variable.into(), name.as_str().into())));
    call.variables.extend(home.map(|home| ("HOME".into(), (&*home).into())));
    Ok((Some(User { uid, gid, groups }), Cow::Owned(call)))
}
