//! Fetches a sandbox's commits, as from a remote that nobody trusts.
//!
//! Git runs on the sandbox's metadata only inside the sandbox. What comes out is a list of refs and a pack, and the
//! host's git checks that pack in a scratch repository.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use sandtree_error::{Context, Error, Result};
use sandtree_files::{ByteString, RelPath, random_hex};
use sandtree_git::plumbing::{Scratch, range};
use sandtree_git::refs::{CURRENT, LIST, RefName, Refs};
use sandtree_git::{Config, Ignores, Oid, Repository};
use sandtree_layers::{Bar, Bars, Form, Ignored, Layer, Ledger, Listing, Stack};
use sandtree_merge::commits::{Landing, Mirror, Refusal, Sides};
use sandtree_merge::{Admission, Outcome, Plan, Resolution};
use sandtree_policy::protected::Caution;
use sandtree_protocol::{Call, Event, Leftovers, Program, Request, Status};

use crate::connection::Hold;
use crate::create::DRAFT;
use crate::exchange::Exchange;
use crate::keeper::{self, Lifetime};
use crate::parent::Parent;
use crate::recollection::Recollection;
use crate::sandbox::store_name;
use crate::{Connection, Project, Report, Sandbox};

pub const SETTINGS_STAY: &str = "git hooks, config and gitdir pointers stay in the sandbox";

const CROWDED: &[&str] = &["backend_full", "backend_quota", "backend_unschedulable"];

/// What git inside may take and say: to list refs, and to pack objects.
const LISTING: (Duration, u64) = (Duration::from_secs(20), 64 << 20);
pub const PACKING: (Duration, u64) = (Duration::from_secs(1200), 16 << 30);

/// What the merge lets through, against which each commit is held.
pub struct Admitted<'a> {
    pub plan: &'a Plan,
    pub admission: &'a Admission,
    pub bars: &'a Bars,
    pub ignored: Ignored,
    pub parking: Option<&'static str>,
}

impl Admitted<'_> {
    fn objection(&self, path: &RelPath, is_link: bool, ignores: &mut Ignores) -> Result<Option<Refusal>> {
        use Refusal::{ForGood, ForNow};
        let item = self.plan.items.get(path);
        let is_taken_whole = self.plan.resolution == Some(Resolution::Theirs)
            && item.is_some_and(|item| matches!(item.outcome, Outcome::Merge(_)));
        Ok(Some(match self.admission.caution(path, is_link) {
            _ if self.admission.is_git_metadata(path) => ForGood("is git's own metadata".into()),
            _ if self.bars.on(path) == Some(Bar::Hidden) => ForGood("the policy hides".into()),
            _ if self.bars.on(path) == Some(Bar::ReadOnly) => ForGood("the policy makes read-only".into()),
            _ if !self.admission.is_in_scope(path) => ForGood("is outside the sandbox's scope".into()),
            _ if item.is_some_and(|item| item.conflict.is_some()) && !is_taken_whole => {
                ForGood("is in conflict".into())
            }
            Some(Caution::Protected(reason)) => ForNow(format!("is protected ({reason})")),
            _ if !self.admission.is_selected(path) => ForNow("is not among the paths that were named".into()),
            _ if self.ignored == Ignored::LeftOut && ignores.is_ignored(path, false)? => {
                ForNow("the project ignores (see --ignored)".into())
            }
            _ => return Ok(None),
        }))
    }
}

impl Project {
    pub(crate) fn scratch(&self, repository: &Repository) -> Result<Scratch> {
        let folder = self.sandboxes_folder().join(format!("{DRAFT}{}", random_hex(16)));
        Scratch::new(
            folder,
            repository,
            &Config::in_effect(&self.user.git, repository)?,
            &self.kept_objects().join(store_name(repository)),
        )
    }

    pub(crate) fn refs(&self, git_dir: &Path, repository: &Repository) -> Result<Refs> {
        Refs::read(git_dir, repository, &self.kept_objects().join(store_name(repository)))
    }

    /// A landing in `repository` that does nothing yet.
    pub(crate) fn landing(&self, repository: &Repository, scratch: Scratch) -> Result<Landing> {
        Ok(Landing::new(repository.clone(), scratch, self.refs(&repository.git_dir, repository)?))
    }
}

/// Gives a sandbox's refs, once `scratch` has the objects that they need. `open` is called if git has to be asked.
fn fetch<'a>(
    repository: &Repository,
    pinned: &Refs,
    scratch: &Scratch,
    recollection: &Recollection,
    open: impl Fn() -> Result<(Sandbox<'a>, Hold)>,
) -> Result<Refs> {
    let opened = OnceCell::new();
    let git = |words: &[&str], input: &[u8], output: &mut dyn Write, bounds| {
        let question = [format!("{:?} {words:?}", repository.git_dir).as_bytes(), input].concat();
        recollection.answer(&question, output, |output| {
            let (sandbox, _hold) = opened.get_or_init(&open).as_ref().map_err(Clone::clone)?;
            sandbox.git(repository, words, input, output, bounds)
        })
    };
    let list = |words: &[&str]| {
        let mut said = Vec::new();
        git(words, b"", &mut said, LISTING).map(|()| said)
    };
    let refs = Refs::parse(&list(LIST)?, &list(CURRENT)?).with_stashes(list)?;
    let known: BTreeSet<Oid> = pinned.tips.values().copied().collect();
    let wanted: BTreeSet<Oid> = refs.tips.values().filter(|tip| !known.contains(tip)).copied().collect();
    if !wanted.is_empty() {
        let (mut pack, range) = (scratch.spare_file()?, range(wanted.iter().copied(), &known));
        git(&["pack-objects", "--revs", "--quiet", "--stdout"], &range, &mut pack, PACKING)?;
        scratch.receive(pack)?;
        scratch.require(wanted)?;
    }
    Ok(refs)
}

impl Sandbox<'_> {
    /// Plans a landing for each repository in which the sandbox wrote a ref. No git runs for the others.
    pub(crate) fn plan_commits(
        &self,
        parent: &Parent,
        admitted: &Admitted,
        ledger: &Ledger,
        report: &mut Report,
    ) -> Result<Vec<Landing>> {
        let project = self.project;
        let mut ignores = Ignores::new(parent.tree(), &self.record.repositories, &project.user.git);
        let mut landings = Vec::new();
        for repository in &self.record.repositories {
            let activity = self.activity_in(&repository.git_dir)? | self.activity_in(&repository.common_dir)?;
            let shown_as = repository.worktree.join(".git");
            if activity.settings {
                report.leave(shown_as.clone(), SETTINGS_STAY);
            }
            if !activity.refs {
                continue;
            }
            let mut plan = || -> Result<Landing> {
                let (pin, scratch) = (self.pinned(&repository.git_dir), project.scratch(repository)?);
                let pinned = project.refs(&pin, repository)?;
                let (sandbox, mut parking) = (self.fetch(repository, &pinned, &scratch)?, admitted.parking);
                let (mut landing, pinned, listing) = match &parent.sandbox {
                    None => {
                        let at_fork =
                            self.is_task().then(|| self.refs_at_fork(repository, &pinned, &scratch)).transpose()?;
                        let (landing, mut pinned) = (project.landing(repository, scratch)?, pinned);
                        if at_fork.is_some_and(|at_fork| !landing.catch_up(&mut pinned, &at_fork)) {
                            parking = parking.or(Some("it builds on commits that the project's branch does not have"));
                        }
                        (landing, pinned, Listing::open(&self.capture().file)?)
                    }
                    Some((parent, _)) => {
                        let at_fork = self.refs_at_fork(repository, &pinned, &scratch)?;
                        let of_parent = |error: Error| Error {
                            message: format!(
                                "git fails in \"{}\", which is to take them: {}",
                                parent.name, error.message
                            ),
                            ..error
                        };
                        (parent.landing(repository, &pinned, scratch).map_err(of_parent)?, at_fork, None)
                    }
                };
                let pin = landing.mirror.as_ref().map_or(pin, |mirror| mirror.git_dir.clone());
                let sides = Sides {
                    name: self.name.as_str(),
                    pin: &pin,
                    pinned: &pinned,
                    sandbox: &sandbox,
                    ledger,
                    listing: listing.as_ref(),
                    parking,
                };
                landing.plan(&sides, &mut |path, is_link| admitted.objection(path, is_link, &mut ignores))?;
                Ok(landing)
            };
            match plan() {
                Ok(landing) => {
                    landing.staying.iter().for_each(|words| report.leave(shown_as.clone(), words));
                    landings.push(landing);
                }
                // A repository that the sandbox has broken must not keep its files from being reviewed and merged.
                // Nor must a backend that has gone for good. One that only has no room will have later.
                Err(error) if CROWDED.contains(&&*error.code) => return Err(error),
                Err(error) => {
                    let why = format!("its commits cannot be read, and stay in the sandbox: {}", error.message);
                    report.leave_work(shown_as, why);
                    report.unread_commits.push(error);
                }
            }
        }
        Ok(landings)
    }

    /// Nothing was recorded at the fork, which has no time for git, so a throw-away sandbox on the same layers is asked.
    fn refs_at_fork(&self, repository: &Repository, pinned: &Refs, scratch: &Scratch) -> Result<Refs> {
        let mut has_refs = false;
        for folder in [&repository.git_dir, &repository.common_dir] {
            let (zone, place) = self.record.view.locate_git(folder);
            let inherited =
                Layer { stack: Stack::new(self.stack(&zone, self.inherited_layers()?)?), form: Form::Upper };
            has_refs |= inherited.git_activity(&place).doing(|| "read the git folder as it was at the fork")?.refs;
        }
        if !has_refs {
            return Ok(pinned.clone());
        }
        fetch(repository, pinned, scratch, &self.recollection_of_fork(), || {
            let layers = self.record.family.iter().flat_map(|family| family.layers.clone()).collect();
            let (base, lock) = self.draft_beside(layers, &sandtree_files::Quiet)?;
            let mut keeper = Hold(keeper::start(&base, lock, Lifetime::Dropped, keeper::Purpose::Own)?);
            keeper.0.send(&Request::Open);
            match keeper.0.take_over().doing(|| "talk to the sandbox's keeper")?.0 {
                Some(Event::Opened(_)) => Ok((base, keeper)),
                Some(Event::Failed(error)) => Err(error),
                _ => Err(Connection::lost()),
            }
        })
    }

    /// A landing in this sandbox's `repository` that does nothing yet.
    fn landing(&self, repository: &Repository, pinned: &Refs, scratch: Scratch) -> Result<Landing> {
        // One line for each branch that is being rebased or is in another worktree, and one if git is in the middle of something.
        const BUSY: &str = r#"cd "$GIT_DIR" || exit 2
            for file in MERGE_HEAD rebase-merge rebase-apply; do [ ! -e $file ] || echo busy; done
            cat rebase-merge/head-name rebase-apply/head-name 2>/dev/null
            git worktree list --porcelain | sed -n 's/^branch //p' | grep -vxF "$(git symbolic-ref -q HEAD || echo none)""#;
        let refs = self.fetch(repository, pinned, &scratch)?;
        let (mut staged, mut busy) = (Vec::new(), Vec::new());
        self.git(repository, &["ls-files", "--stage", "-z"], b"", &mut staged, (LISTING.0, 1 << 30))?;
        self.ask(repository, Path::new("/"), &["sh", "-c", BUSY], &mut io::empty(), &mut busy, LISTING)?;
        let lines = || busy.split(|&byte| byte == b'\n');
        let git_dir = scratch.mirror(&staged, lines().any(|line| line == b"busy"))?;
        let mut landing = Landing::new(repository.clone(), scratch, refs);
        landing.mirror = Some(Mirror { git_dir, held: lines().filter_map(RefName::new).collect() });
        Ok(landing)
    }

    fn fetch(&self, repository: &Repository, pinned: &Refs, scratch: &Scratch) -> Result<Refs> {
        fetch(repository, pinned, scratch, &self.own_recollection(), || Ok((self.clone(), self.hold()?)))
    }

    fn git(
        &self,
        repository: &Repository,
        arguments: &[&str],
        mut input: &[u8],
        output: &mut dyn Write,
        bounds: (Duration, u64),
    ) -> Result<()> {
        self.ask(repository, Path::new("/"), &[&["git"], arguments].concat(), &mut input, output, bounds)
    }

    /// Runs a command of git's in the sandbox. Status 1 is how the listing commands say "none".
    pub(crate) fn ask(
        &self,
        repository: &Repository,
        worktree: &Path,
        words: &[&str],
        input: &mut dyn Read,
        output: &mut dyn Write,
        (timeout, limit): (Duration, u64),
    ) -> Result<()> {
        let words = words.iter().map(|&word| ByteString::from(word)).collect();
        let mut call = Call {
            carried: false,
            cwd: Some(worktree.into()),
            timeout: Some(timeout),
            ..Call::new(Program::Argv(words), Leftovers::End)
        };
        call.variables.extend(
            [
                ("GIT_CONFIG_GLOBAL", "/dev/null"),
                ("GIT_NO_REPLACE_OBJECTS", "1"),
                ("GIT_WORK_TREE", "."),
                ("LC_ALL", "C"),
            ]
            .map(|(name, value)| (name.into(), value.into())),
        );
        call.variables.insert("GIT_DIR".into(), (&*repository.git_dir).into());
        let mut exchange = Exchange::from(self.call(&call)?);
        // Where git has stopped reading, its status says why.
        let _ = io::copy(input, &mut exchange);
        exchange.end_input();
        let length = io::copy(&mut (&mut exchange).take(limit), output).doing(|| "read git's output")?;
        let complaint = match (length < limit).then(|| exchange.finish()).transpose()? {
            Some((Status::Exited(0 | 1), _)) => return Ok(()),
            Some((Status::TimedOut, _)) => "it timed out".into(),
            Some((_, said)) => said,
            None => "its output is too large".into(),
        };
        Err(Error::new(
            "git_failed",
            format!("git failed in the sandbox: {complaint}"),
            "repair the repository inside, with `sandtree shell`",
        ))
    }
}
