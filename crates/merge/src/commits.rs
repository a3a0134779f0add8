//! Decides where a sandbox's commits land.
//!
//! A branch moves only by fast-forward from where it stood, and only if the merge admits every change in the new
//! commits. Otherwise the commits are parked on a branch of their own, where they harm nothing and are not lost.
//!
//! Parking is for good, unless all that stood in the way was a flag that the user had not given. A conflict shows only
//! once, since the merge that settles it moves the file's base, so the ledger has to remember it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sandtree_error::Result;
use sandtree_files::{ByteString, RelPath};
use sandtree_git::plumbing::{Difference, Scratch, Staged};
use sandtree_git::refs::{RefName, Refs, Update, held_elsewhere};
use sandtree_git::{Oid, Repository};
use sandtree_layers::{Landed, Ledger, Listing, RefKey};

use crate::staged::{self, IsSuperseded, NewIndex};

const PARKING: &str = "sandtree";
pub(crate) const SYMLINK_MODE: u32 = 0o120000;

/// What a merge does to one repository.
pub struct Landing {
    pub repository: Repository,
    pub(crate) scratch: Scratch,
    pub(crate) project: Refs,
    /// Where the repository is a parent sandbox's.
    pub mirror: Option<Mirror>,
    pub updates: Vec<Update>,
    pub(crate) index: Option<NewIndex>,
    pub arrivals: Vec<Arrival>,
    /// What the sandbox did to refs that brings no commit and does not come back, in words.
    pub staying: Vec<String>,
    pub(crate) landed: Vec<(RefKey, Option<Landed>)>,
    /// The sandbox's.
    head: Option<Oid>,
}

/// What a parent sandbox has said of its repository, which no git on the host may read.
pub struct Mirror {
    /// Has an index with the same entries.
    pub git_dir: PathBuf,
    /// The branches that must not move.
    pub held: BTreeSet<RefName>,
}

/// Where one of the sandbox's refs ends up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub name: RefName,
    pub tip: Oid,
    /// Newest first, each with its subject.
    pub commits: Vec<(Oid, ByteString)>,
    /// The branch that takes the commits in its place, and why.
    pub parked: Option<(RefName, String)>,
    /// Whether the branch is checked out in the sandbox and not in the project, which gets its files all the same.
    pub leaves_files_uncommitted: bool,
    /// Each path in the project that the commits change. Empty where they are parked.
    pub(crate) paths: BTreeMap<RelPath, Committed>,
}

/// What a branch's new commits come to at one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Committed {
    pub at_tip: Option<Staged>,
    /// Whether it ends as it began, so that only the history has the change.
    pub is_taken_back: bool,
}

/// Why a ref does not move.
pub enum Refusal {
    /// A later merge with other flags or paths may move it.
    ForNow(String),
    ForGood(String),
}

/// One repository's refs in the three places, and the sandbox's name.
pub struct Sides<'a> {
    pub name: &'a str,
    pub pin: &'a Path,
    pub pinned: &'a Refs,
    pub sandbox: &'a Refs,
    pub ledger: &'a Ledger,
    /// What the project held when the sandbox was created, once that is recorded.
    pub listing: Option<&'a Listing>,
    /// Why no branch is to move this time, if none is.
    pub parking: Option<&'a str>,
}

/// Says why the merge does not admit a change to this path, which is a symlink or not.
pub type Objection<'a> = &'a mut dyn FnMut(&RelPath, bool) -> Result<Option<Refusal>>;

fn is_parking(name: &RefName) -> bool {
    name.branch().is_some_and(|branch| branch.starts_with(PARKING.as_bytes()))
}

impl Landing {
    /// A landing that does nothing yet. `scratch` holds the sandbox's objects, and `project` is the refs as they are.
    pub fn new(repository: Repository, scratch: Scratch, project: Refs) -> Self {
        Self {
            repository,
            scratch,
            project,
            mirror: None,
            updates: Vec::new(),
            index: None,
            arrivals: Vec::new(),
            staying: Vec::new(),
            landed: Vec::new(),
            head: None,
        }
    }

    /// Whether it moves a ref, or notes in the ledger that the project has one where the sandbox does.
    pub fn has_effect(&self) -> bool {
        !self.updates.is_empty() || !self.landed.is_empty()
    }

    /// For a sandbox that started from `at_fork`: moves each of the `pinned` refs to there, if the project has moved it so
    /// too. Gives whether that holds for the branch which was checked out.
    pub fn catch_up(&self, pinned: &mut Refs, at_fork: &Refs) -> bool {
        let shared = at_fork.tips.iter().filter(|(name, tip)| self.project.tips.get(name) == Some(tip));
        pinned.tips.extend(shared.map(|(name, tip)| (name.clone(), *tip)));
        at_fork.current.as_ref().is_none_or(|name| pinned.tips.get(name) == at_fork.tips.get(name))
    }

    /// The branch on which the sandbox's HEAD is parked, by this landing or an earlier one.
    pub fn parked_head(&self) -> Option<&RefName> {
        let arriving = self.updates.iter().map(|update| (&update.name, update.new));
        let mut all = arriving.chain(self.project.tips.iter().map(|(name, tip)| (name, Some(*tip))));
        all.find(|(name, tip)| *tip == self.head && is_parking(name)).map(|(name, _)| name)
    }

    pub fn plan(&mut self, sides: &Sides, objection: Objection) -> Result<()> {
        self.head = sides.sandbox.current.as_ref().and_then(|current| sides.sandbox.tips.get(current)).copied();
        let mut refs: Vec<(&RefName, Oid)> = sides.sandbox.tips.iter().map(|(name, tip)| (name, *tip)).collect();
        refs.retain(|(name, tip)| Some(*tip) != self.stood(sides, name));
        let commits = self.scratch.commits_among(refs.iter().map(|(_, tip)| *tip))?;
        refs.retain(|(_, tip)| commits.contains(tip));
        refs.sort_by_key(|(name, _)| (sides.sandbox.current.as_ref() != Some(name), name.branch().is_none()));
        let mut stuck = Vec::new();
        for (name, tip) in refs {
            let reason = self.try_to_move(sides, name, tip, objection)?;
            stuck.extend(reason.map(|reason| (name, tip, reason)));
        }
        stuck.into_iter().try_for_each(|(name, tip, reason)| self.park(sides, name, tip, reason))
    }

    fn held(&self) -> Result<BTreeSet<RefName>> {
        self.mirror.as_ref().map_or_else(|| held_elsewhere(&self.repository), |mirror| Ok(mirror.held.clone()))
    }

    fn key(&self, name: &RefName) -> RefKey {
        (self.repository.worktree.clone(), name.clone())
    }

    fn landed_before(&self, sides: &Sides, name: &RefName) -> Landed {
        sides.ledger.refs.get(&self.key(name)).copied().unwrap_or_default()
    }

    fn stood(&self, sides: &Sides, name: &RefName) -> Option<Oid> {
        self.landed_before(sides, name).moved_to.or_else(|| sides.pinned.tips.get(name).copied())
    }

    /// Gives why the project's ref of that name cannot go to `tip`.
    fn try_to_move(
        &mut self,
        sides: &Sides,
        name: &RefName,
        tip: Oid,
        objection: Objection,
    ) -> Result<Option<Refusal>> {
        let (stood, now) = (self.stood(sides, name), self.project.tips.get(name).copied());
        let moved = (self.key(name), Some(Landed { moved_to: Some(tip), tip: Some(tip), declined: None }));
        if now == Some(tip) {
            self.landed.push(moved);
            return Ok(None);
        }
        let parking = sides.parking.map(|reason| Refusal::ForNow(reason.into()));
        if let Some(refusal) = self.obstacle(name, stood, tip)?.map(Refusal::ForGood).or(parking) {
            return Ok(Some(refusal));
        }
        // What the user had before the sandbox is theirs already; parked commits are not.
        let trusted = sides.pinned.tips.iter().filter(|(name, _)| !is_parking(name)).map(|(_, tip)| *tip);
        let known = trusted.chain(stood).collect();
        let commits = self.scratch.new_commits(tip, &known)?;
        let is_checked_out = self.project.current.as_ref() == Some(name);
        let is_new_branch = stood.is_none() && !is_checked_out;
        if self.landed_before(sides, name).declined.is_some()
            || (!is_new_branch && self.holds_declined(sides, tip, known, commits.len())?)
        {
            return Ok(Some(Refusal::ForGood("an earlier merge parked the commits that this work comes from".into())));
        }
        let touched = self.scratch.touched(commits.iter().map(|(oid, _)| *oid))?;
        let net = (!is_new_branch).then(|| self.scratch.differences(stood, Some(tip))).transpose()?;
        let checked_out = net.iter().flatten().filter(|_| is_checked_out);
        if let Some(refusal) = self.object(touched.iter().chain(checked_out), objection)? {
            return Ok(Some(refusal));
        }
        if is_checked_out && let Some(reason) = self.check_out(sides, name, (stood, tip))? {
            return Ok(Some(Refusal::ForGood(reason)));
        }
        let paths = self.committed(tip, &touched, net)?;
        self.updates.push(Update { name: name.clone(), old: stood, new: Some(tip) });
        let leaves_files_uncommitted =
            !is_checked_out && sides.sandbox.current.as_ref() == Some(name) && !paths.is_empty();
        self.arrivals.push(Arrival { name: name.clone(), tip, commits, parked: None, leaves_files_uncommitted, paths });
        self.landed.push(moved);
        Ok(None)
    }

    /// Whether some of the `count` commits from `known` to `tip` were parked for good, under any ref's name.
    fn holds_declined(&self, sides: &Sides, tip: Oid, mut known: BTreeSet<Oid>, count: usize) -> Result<bool> {
        let here = sides.ledger.refs.iter().filter(|((worktree, _), _)| *worktree == self.repository.worktree);
        let declined: Vec<Oid> = here.filter_map(|(_, landed)| landed.declined).collect();
        if declined.is_empty() {
            return Ok(false);
        }
        known.extend(self.scratch.commits_among(declined)?);
        Ok(self.scratch.new_commits(tip, &known)?.len() < count)
    }

    fn in_project(&self, path: &ByteString) -> Option<RelPath> {
        RelPath::new(&**path).map(|path| self.repository.worktree.join(path.as_bytes()))
    }

    /// The gravest objection to any of `changes`: a protected path must not cover up a conflict in another.
    fn object<'a>(
        &self,
        changes: impl Iterator<Item = &'a Difference>,
        objection: Objection,
    ) -> Result<Option<Refusal>> {
        let mut first = None;
        for change in changes {
            let is_link = [change.old, change.new].iter().flatten().any(|side| side.mode == SYMLINK_MODE);
            let refusal = match self.in_project(&change.path) {
                Some(path) => objection(&path, is_link)?,
                None => Some(Refusal::ForGood("is no plain path".into())),
            };
            let in_full = |reason| format!("a commit changes {}, which {reason}", change.path);
            match refusal {
                Some(Refusal::ForGood(reason)) => return Ok(Some(Refusal::ForGood(in_full(reason)))),
                Some(Refusal::ForNow(reason)) if first.is_none() => first = Some(Refusal::ForNow(in_full(reason))),
                _ => {}
            }
        }
        Ok(first)
    }

    /// Plans the index for a move of the checked-out branch. Gives why there can be none.
    fn check_out(&mut self, sides: &Sides, name: &RefName, (stood, tip): (Option<Oid>, Oid)) -> Result<Option<String>> {
        if !self.head.map_or(Ok(false), |head| self.scratch.is_ancestor(tip, head))? {
            return Ok(Some(format!("{name} is checked out, but the sandbox's files are another branch's")));
        }
        let (pinned, worktree) = (self.scratch.load_index(sides.pin)?.0, self.repository.worktree.clone());
        // The sandbox had it staged too, and in its file. A version that only the index held is in no commit.
        let is_superseded =
            |path: &ByteString, staged: Option<Staged>| match (staged, sides.listing, RelPath::new(&**path)) {
                _ if pinned.get(path).copied().flatten() != staged => Ok(false),
                (Some(staged), Some(listing), Some(path)) => {
                    listing.had_blob(&worktree.join(path.as_bytes()), staged.oid)
                }
                _ => Ok(staged.is_none()),
            };
        Ok(self.move_index((stood, Some(tip)), &is_superseded)?.err())
    }

    /// `net` is what differs from where the branch stood. A new branch stood nowhere.
    fn committed(
        &self,
        tip: Oid,
        touched: &[Difference],
        net: Option<Vec<Difference>>,
    ) -> Result<BTreeMap<RelPath, Committed>> {
        let is_new_branch = net.is_none();
        let ends = match net {
            Some(net) => net,
            None if touched.is_empty() => Vec::new(),
            None => self.scratch.differences(None, Some(tip))?,
        };
        let gone = Committed { at_tip: None, is_taken_back: !is_new_branch };
        let mut paths: BTreeMap<_, _> = touched.iter().map(|change| (&change.path, gone)).collect();
        for end in &ends {
            if !is_new_branch || paths.contains_key(&end.path) {
                paths.insert(&end.path, Committed { at_tip: end.new, is_taken_back: false });
            }
        }
        Ok(paths.into_iter().filter_map(|(path, committed)| Some((self.in_project(path)?, committed))).collect())
    }

    fn obstacle(&self, name: &RefName, stood: Option<Oid>, tip: Oid) -> Result<Option<String>> {
        let now = self.project.tips.get(name).copied();
        Ok(Some(match stood {
            None if *name == RefName::head() => "HEAD is detached in the sandbox".into(),
            _ if name.branch().is_none() && *name != RefName::head() => "only branches come back as they are".into(),
            _ if now != stood => format!("{name} has moved in the project"),
            None if self.project.is_in_the_way(name) => format!("the name {name} could be taken for another"),
            Some(stood) if !self.scratch.is_ancestor(stood, tip)? => {
                format!("the sandbox rewrote the history of {name}")
            }
            _ if self.held()?.contains(name) => {
                format!("{name} is in use by another worktree, or a rebase")
            }
            _ => return Ok(None),
        }))
    }

    fn move_index(
        &mut self,
        step: (Option<Oid>, Option<Oid>),
        is_superseded: IsSuperseded,
    ) -> Result<Result<(), String>> {
        let git_dir = self.mirror.as_ref().map_or(&*self.repository.git_dir, |mirror| &mirror.git_dir);
        Ok(staged::follow(&self.scratch, git_dir, step, is_superseded)?.map(|index| self.index = Some(index)))
    }

    fn park(&mut self, sides: &Sides, name: &RefName, tip: Oid, refusal: Refusal) -> Result<()> {
        let (before, stood) = (self.landed_before(sides, name), self.stood(sides, name));
        // What a tag, a stash or a newly detached HEAD holds may yet be put on a branch, and a reset brings nothing.
        let could_move = name.branch().is_some() || (*name == RefName::head() && stood.is_some());
        let is_reset = stood.map_or(Ok(false), |stood| self.scratch.is_ancestor(tip, stood))?;
        if let Some(tag) = name.as_bytes().strip_prefix(b"refs/tags/") {
            self.staying.push(format!("the tag {} stays in the sandbox", ByteString::from(tag)));
        } else if is_reset && name.branch().is_some() {
            self.staying.push(format!("the reset of {name} to an earlier commit stays in the sandbox"));
        }
        let (reason, mut after) = match refusal {
            Refusal::ForGood(reason) if could_move && !is_reset => (reason, Landed { declined: Some(tip), ..before }),
            Refusal::ForGood(reason) | Refusal::ForNow(reason) => (reason, before),
        };
        let arriving = self.updates.iter().filter_map(|update| update.new);
        let known: BTreeSet<Oid> =
            self.project.tips.values().chain(sides.pinned.tips.values()).copied().chain(arriving).collect();
        let commits = self.scratch.new_commits(tip, &known)?;
        if !commits.is_empty() && before.tip != Some(tip) {
            let update = self.free_branch(sides.name, name, tip)?;
            let parked = Some((update.name.clone(), reason));
            self.arrivals.push(Arrival {
                name: name.clone(),
                tip,
                commits,
                parked,
                leaves_files_uncommitted: false,
                paths: BTreeMap::new(),
            });
            self.updates.push(update);
            after.tip = Some(tip);
        }
        if after != before {
            self.landed.push((self.key(name), Some(after)));
        }
        Ok(())
    }

    /// A branch to park on: a new one, or one that only moves forward. No earlier commit is ever displaced.
    fn free_branch(&self, sandbox: &str, name: &RefName, tip: Oid) -> Result<Update> {
        let is_taken =
            RefName::of_branch(PARKING.as_bytes()).is_some_and(|branch| self.project.tips.contains_key(&branch));
        let mut stem = format!("{PARKING}{}{sandbox}", if is_taken { '-' } else { '/' });
        if self.arrivals.iter().any(|arrival| arrival.parked.is_some()) {
            let plain = name
                .short()
                .iter()
                .take(64)
                .map(|&byte| if byte.is_ascii_alphanumeric() { char::from(byte) } else { '-' });
            stem = format!("{stem}--{}", plain.collect::<String>());
        }
        let held = self.held()?;
        let mut number = 1;
        loop {
            let branch = if number == 1 { stem.clone() } else { format!("{stem}-{number}") };
            number += 1;
            let name = RefName::of_branch(branch.as_bytes()).ok_or_else(|| {
                sandtree_error::Error::new(
                    "name_invalid",
                    format!("{branch} is no valid branch name"),
                    "use another sandbox name",
                )
            })?;
            let old = self.project.tips.get(&name).copied();
            let is_busy = held.contains(&name)
                || self.project.current.as_ref() == Some(&name)
                || self.updates.iter().any(|update| update.name == name);
            if !is_busy
                && old.map_or(Ok(!self.project.is_in_the_way(&name)), |old| self.scratch.is_ancestor(old, tip))?
            {
                return Ok(Update { name, old, new: Some(tip) });
            }
        }
    }

    /// Plans to take `update` back. Gives why that cannot be done, in which case the ref stays as it is.
    pub fn take_back(&mut self, update: &Update, moved_index: bool) -> Result<Option<String>> {
        let Update { name, old, new } = update;
        let is_checked_out = self.project.current.as_ref() == Some(name);
        if self.project.tips.get(name) != new.as_ref() {
            return Ok(Some(format!("{name} has moved since")));
        }
        if self.held()?.contains(name) || (is_checked_out && !moved_index) {
            return Ok(Some(format!("{name} has been checked out since")));
        }
        if is_checked_out && let Err(reason) = self.move_index((*new, *old), &|_, _| Ok(false))? {
            return Ok(Some(reason));
        }
        self.updates.push(Update { name: name.clone(), old: *new, new: *old });
        Ok(None)
    }
}
