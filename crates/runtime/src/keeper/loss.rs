//! A site that is lost between calls has nobody to tell. So the next keeper tells its first command.

use std::path::Path;

use sandtree_error::Error;
use sandtree_files::durable;
use sandtree_log::What;

use crate::{Sandbox, is_site_lost};

const NOTICE: &str = "lost.json";

/// `is_told` is whether a running call gets `error`.
pub fn record(sandbox: &Sandbox, error: &Error, is_told: bool) {
    if !is_site_lost(error) {
        return;
    }
    sandbox.note(What::Lost { code: error.code.clone(), message: error.message.clone() });
    let hint = "its files are as its last call left them; start again what ran in its background";
    let notice = Error::new("processes_lost", format!("before this call, {}", error.message), hint);
    // The log has it, if this fails.
    let _ = (!is_told).then(|| durable::save_unsynced(Path::new(NOTICE), &notice));
}

pub fn take_notice(sandbox: &Sandbox) -> Option<Error> {
    sandbox.record.view.site.as_ref()?;
    let notice = durable::load(Path::new(NOTICE)).ok()??;
    std::fs::remove_file(NOTICE).ok().map(|()| notice)
}
