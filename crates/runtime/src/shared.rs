//! A tree's `/shared`: one folder in its root's state, and the logging of who wrote there.
//!
//! Each member looks at the folder as one of its calls starts or ends. Looks take turns, and each knows from the roster
//! which calls of the tree have had processes since the last.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use sandtree_backends::{Additions, Sharing};
use sandtree_error::{Context, Result};
use sandtree_files::{Lock, RelPath, Stamp, Tree, durable, optional};
use sandtree_log::{SharedChange, SharedListing, SharedWriter, SharedWrites, What};
use sandtree_policy::folders::SHARED;

use crate::{Name, Sandbox, starts};

const FOLDER: &str = "shared";

/// In that folder. Only the first is seen inside.
const FILES: &str = "files";
const LISTING: &str = "listing.json";
const ROSTER: &str = "roster.json";

/// The calls that have processes, by their sandbox's id.
type Roster = BTreeMap<String, (Name, Vec<u64>)>;

impl<'a> Sandbox<'a> {
    pub(crate) fn shares(&self) -> bool {
        self.record.view.routes.shared.is_some()
    }

    fn shared_folder(&self) -> PathBuf {
        let is_own = self.record.view.routes.shared == Some(Sharing::Own);
        if is_own { self.folder.clone() } else { self.root_folder() }.join(FOLDER)
    }

    pub(crate) fn shared_files(&self) -> PathBuf {
        self.shared_folder().join(FILES)
    }

    /// Makes the folder where this is the tree's first start.
    pub(crate) fn mount_shared(&self, additions: &mut Additions) -> Result<()> {
        if !self.shares() {
            return Ok(());
        }
        // The root's own folder is not made: it may have been dropped just now.
        for folder in [self.shared_folder(), self.shared_files()] {
            let made = fs::create_dir(&folder).or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) });
            made.doing(|| "make the folder for /shared")?;
        }
        additions.add_route(&self.shared_files(), SHARED.as_ref());
        Ok(())
    }

    /// Whether dropping it would drop files in `/shared`. A folder that cannot be read may hold some.
    pub fn holds_shared_files(&self) -> bool {
        let names = || optional(Tree::open(&self.shared_files()).and_then(|tree| tree.names(&RelPath::root())));
        self.shares()
            && self.record.family.is_none()
            && !names().is_ok_and(|names| names.unwrap_or_default().is_empty())
    }

    /// Logs what has changed in `/shared` since the tree's last look. From here on, its `open` calls have processes.
    pub(crate) fn log_shared(&self, open: &[u64]) -> Result<()> {
        if !self.shares() {
            return Ok(());
        }
        let (folder, action) = (self.shared_folder(), || "look at /shared");
        let Some(_lock) = optional(Lock::wait(&folder)).doing(action)? else { return Ok(()) };
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(folder.join(ROSTER)).doing(action)?;
        let (mut roster, length) = read_roster(&file).doing(action)?;
        let writers = Vec::from_iter(roster.iter().map(|(id, (name, calls))| (self.member(id, name), calls.clone())));
        // This comes before the look, which therefore finds all that a sandbox wrote before it was killed.
        let boot = starts::this_boot()?;
        let live = writers.iter().flat_map(|(member, _)| member).filter(|member| member.record.id != self.record.id);
        let live = Vec::from_iter(live.filter(|member| !starts::inits(&member.folder, &boot).is_empty()));
        roster.retain(|id, _| live.iter().any(|member| member.record.id == *id));
        roster.extend((!open.is_empty()).then(|| (self.record.id.clone(), (self.name.clone(), open.to_vec()))));

        // After a power cut it can be empty. All files are then logged as new.
        let mut listing: SharedListing = durable::load(&folder.join(LISTING)).ok().flatten().unwrap_or_default();
        let (changes, unread) = listing.look(&Tree::open(&self.shared_files()).doing(action)?);
        if !changes.is_empty() || (unread.is_some() && !writers.is_empty()) {
            self.tell(&writers, &changes, unread.as_ref())?;
        }
        if !changes.is_empty() {
            durable::save_unsynced(&folder.join(LISTING), &listing)?;
            // So that the next write gets another ctime than the one that was just seen.
            Stamp::now().doing(|| "read the clock")?;
        }
        write_roster(&file, &roster, length).doing(action)
    }

    /// `None` where it has been dropped.
    fn member(&self, id: &str, name: &Name) -> Option<Self> {
        match id == self.record.id {
            true => Some(self.clone()),
            false => Self::load(self.project, name).ok().flatten().filter(|member| member.record.id == id),
        }
    }

    /// Writes the event to the log of each writer, or to its own where none of them is left.
    fn tell(
        &self,
        writers: &[(Option<Self>, Vec<u64>)],
        changes: &[SharedChange],
        unread: Option<&RelPath>,
    ) -> Result<()> {
        let known =
            Vec::from_iter(writers.iter().filter_map(|(member, calls)| Some((member.as_ref()?, calls.clone()))));
        let own = known.is_empty().then(|| (self, Vec::new()));
        for (reader, calls) in known.iter().chain(&own) {
            let below = known.iter().filter(|(member, _)| member.is_below(&reader.name));
            let descendants = Vec::from_iter(
                below.map(|(member, calls)| SharedWriter { sandbox: member.name.to_string(), calls: calls.clone() }),
            );
            reader.log().note(What::Shared(SharedWrites {
                changes: changes.to_vec(),
                others: writers.len() - descendants.len() - usize::from(!calls.is_empty()),
                calls: calls.clone(),
                descendants,
                ambiguous: writers.iter().map(|(_, calls)| calls.len()).sum::<usize>() > 1,
                unread: unread.cloned(),
            }))?;
        }
        Ok(())
    }
}

/// Also gives the file's length. One that a power cut has damaged named no process that is still there.
fn read_roster(mut file: &File) -> io::Result<(Roster, usize)> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok((serde_json::from_slice(&bytes).unwrap_or_default(), bytes.len()))
}

/// One write that covers the last. ext4 would flush a file that is replaced or truncated, twice in each call.
fn write_roster(file: &File, roster: &Roster, length: usize) -> io::Result<()> {
    let mut bytes = serde_json::to_vec(roster)?;
    bytes.resize(bytes.len().max(length), b' ');
    file.write_all_at(&bytes, 0)
}
