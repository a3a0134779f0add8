//! `exec --collect`: stores a file from outside the workspace as an artifact, and only then has it deleted.
//!
//! The supervisor reads and deletes, so both happen with exactly a command's rights.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use sandtree_artifacts::{Artifact, Check, Fault, MAX_FILE};
use sandtree_error::{Error, Result};
use sandtree_log::What;
use sandtree_policy::folders::SHARED;
use sandtree_protocol::collect::{Offer, STORED, Wanted};
use sandtree_protocol::{Call, Leftovers, Program, Status};
use serde::Serialize;

use crate::Sandbox;
use crate::exchange::Exchange;

#[derive(Debug, Serialize)]
pub struct Collected {
    pub artifact: Artifact,
    /// Why the file is still there, where it is.
    pub not_deleted: Option<String>,
}

fn refusal(path: &Path, fault: &Fault) -> Error {
    fault.error(&format!("collect {}", path.display()))
}

fn in_workspace() -> Fault {
    Check::InWorkspace.fails("it is in the workspace")
}

impl Sandbox<'_> {
    /// Where `path` is inside, going by its names. Asked before a call, it refuses early what [`Self::collect`] would.
    pub fn collectable(&self, path: &Path) -> Result<PathBuf> {
        let tidy = crate::links::tidy(&self.inside(path));
        if tidy.starts_with(&self.record.view.project) { Err(refusal(&tidy, &in_workspace())) } else { Ok(tidy) }
    }

    /// It does not wait for other calls. A refusal is logged, and leaves the file where it is.
    pub fn collect(&self, path: &Path) -> Result<Collected> {
        let path = self.collectable(path)?;
        let fail = |fault: Fault| {
            self.note(What::ArtifactRefused(fault.of(path.as_os_str().as_encoded_bytes())));
            refusal(&path, &fault)
        };
        let wanted = Wanted { path: path.clone().into(), workspace: self.record.view.project.clone(), limit: MAX_FILE };
        let call = Call::new(Program::Collect(wanted), Leftovers::End);
        // The log lays each change in /shared to a call, so there this is one. An expired sandbox takes no such call.
        let carried = self.shares() && path.starts_with(SHARED) && !self.record.life.has_expired();
        let mut exchange = Exchange::from(self.call(&Call { cwd: Some(Path::new("/").into()), carried, ..call })?);
        let stored = match Offer::read(&mut exchange) {
            Ok(Offer::File(size @ ..=MAX_FILE)) => {
                let mut bytes = vec![0; size as usize];
                exchange.read_exact(&mut bytes).ok().map(|()| self.store().add_collected(&path, &bytes)?.map_err(fail))
            }
            Ok(Offer::File(_) | Offer::TooLarge) => Some(Err(fail(sandtree_artifacts::too_large()))),
            Ok(Offer::InWorkspace) => Some(Err(fail(in_workspace()))),
            Ok(Offer::Missing) => Some(Err(fail(Check::Missing.fails("there is no such file")))),
            Ok(Offer::Link) => Some(Err(fail(Check::Link.fails("it is a link, and none is followed")))),
            Ok(Offer::NotAFile) => Some(Err(fail(Check::NotAFile.fails("it is not a regular file")))),
            Err(_) => None,
        };
        if let Some(Ok(_)) = stored {
            // How the call ends says whether this arrived.
            let _ = exchange.write_all(&[STORED]);
        }
        let complaint = match exchange.finish() {
            Ok((Status::Exited(0), _)) => None,
            Ok((Status::Exited(_), complaint)) => Some(complaint),
            Ok(_) => Some("it was killed in the sandbox".into()),
            Err(error) if stored.is_none() => return Err(error),
            Err(error) => Some(error.message),
        };
        match stored {
            Some(stored) => Ok(Collected { artifact: stored?, not_deleted: complaint }),
            None => Err(fail(Check::Unreadable.fails(complaint.unwrap_or_else(|| "it ended early".into())))),
        }
    }
}
