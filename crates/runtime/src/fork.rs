//! `fork`: children that start with all of their parent's files, and with no more rights.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sandtree_backends::{Overlays, Toolchain, Workspace};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{HostPath, Lock, Progress, RelPath, Stamp, Tree, durable, random_hex};
use sandtree_images::Image;
use sandtree_log::{Lost, What};
use sandtree_policy::{Pattern, Policy, Profile, Rule};
use serde::{Deserialize, Serialize};

use crate::create::{DRAFT, name_is_taken};
use crate::discard::erase;
use crate::images::LEASE;
use crate::keeper::{self, carried};
use crate::sandbox::{RECORD, Record};
use crate::{Name, Project, Sandbox, Tags, Wishes, starts};

/// How many of the files that `--partial` leaves are named.
const LOST_SHOWN: usize = 10;

/// A child's place in its tree. No sandbox outlives its parent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Family {
    /// Its parent first, and the root last. The root's pin and merge bases serve the whole tree.
    pub ancestors: Vec<Name>,
    pub root_created: Stamp,
    /// What it was forked with, topmost first, from the project's folder of sandboxes.
    pub layers: Vec<RelPath>,
    /// What it may merge back. Empty for all.
    pub scope: Vec<Pattern>,
    /// Whether it is a task of a batch. Its ancestors are then only its starting point, and it merges into the project.
    #[serde(default)]
    pub is_task: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ForkOptions {
    pub wishes: Wishes,
    /// Patterns as the user typed them.
    pub scope: Vec<std::ffi::OsString>,
    pub accept_suspect: bool,
    /// The call at whose end the children's files start.
    pub at: Option<u64>,
    /// Whether to go on where some of those cannot be restored.
    pub is_partial: bool,
    /// Whether it is understood that a child has none of the parent's pages and programs.
    pub has_fresh_display: bool,
    pub tags: Tags,
    /// For a batch, which starts the child at once.
    pub is_task: bool,
}

fn unforkable(name: &Name, why: &str, hint: &str) -> Error {
    Error::new("fork_unavailable", format!("\"{name}\" cannot be forked: {why}"), hint)
}

impl Project {
    /// Each after its parent. A sandbox whose record is damaged is nobody's.
    pub fn descendants(&self, name: &Name) -> Result<Vec<Name>> {
        if !self.sandboxes_folder().join(name.as_str()).join("layers").exists() {
            return Ok(Vec::new());
        }
        let depth_below = |other: Name| match Sandbox::load(self, &other) {
            Ok(sandbox) => Some(Ok((sandbox?.ancestors().iter().position(|ancestor| ancestor == name)?, other))),
            Err(error) => error.shortage().map(Err),
        };
        let mut found: Vec<(usize, Name)> = self.names()?.into_iter().filter_map(depth_below).collect::<Result<_>>()?;
        found.sort();
        Ok(found.into_iter().map(|(_, name)| name).collect())
    }

    fn scope(&self, typed: &std::ffi::OsStr) -> Result<Pattern> {
        let whole = RelPath::below(&self.root, Path::new(typed)).map(|path| [b"./", path.as_bytes()].concat());
        let here = RelPath::below(&self.root, &self.here).filter(|_| whole.is_none()).unwrap_or_default();
        let text = whole.as_deref().unwrap_or(typed.as_encoded_bytes());
        // A plain name is that one path, since a scope must not be wider than it looks.
        let anchored =
            if Pattern::is_meant(text) || text.starts_with(b"./") { text.to_vec() } else { [b"./", text].concat() };
        Pattern::new(&here, &anchored).ok_or_else(|| {
            let message = format!("--scope {} is no path or pattern below this folder", typed.display());
            Error::new("usage", message, "give one such as src or 'tests/**/*.py'")
        })
    }
}

impl<'a> Sandbox<'a> {
    pub fn parent_name(&self) -> Option<&Name> {
        self.record.family.as_ref()?.ancestors.first()
    }

    pub(crate) fn is_task(&self) -> bool {
        self.record.family.as_ref().is_some_and(|family| family.is_task)
    }

    /// `None` for the project.
    pub fn merges_into(&self) -> Option<&Name> {
        self.parent_name().filter(|_| !self.is_task())
    }

    /// Whether children of these names could be made now.
    pub(crate) fn require_free(&self, children: &[Name]) -> Result<()> {
        self.require_room(children.len())?;
        for (at, name) in children.iter().enumerate() {
            if children[..at].contains(name) {
                return Err(Error::new("usage", format!("\"{name}\" is named twice"), "give each child its own name"));
            }
            if self.project.sandboxes_folder().join(name.as_str()).exists() {
                return Err(name_is_taken(name));
            }
        }
        Ok(())
    }

    /// Refuses all that a fork would for its options, and changes nothing. Gives the child's policy and scope.
    pub(crate) fn rehearse_fork(&self, child: &Name, options: &ForkOptions) -> Result<(Policy, Vec<Pattern>)> {
        self.require_forkable()?;
        self.require_sound(options.accept_suspect, "fork")?;
        let policy = self.project.policy_of_child(self, child, &options.wishes)?;
        if !options.has_fresh_display && policy.has_display() {
            self.require_display_unused()?;
        }
        self.require_same_kind(&policy)?;
        self.require_fit_backend(&policy)?;
        self.project.require_limits(&policy)?;
        Ok((policy, options.scope.iter().map(|typed| self.project.scope(typed)).collect::<Result<_>>()?))
    }

    /// Makes all of `children`, or none.
    pub fn fork(&self, children: &[Name], options: &ForkOptions, progress: &dyn Progress) -> Result<Vec<Sandbox<'a>>> {
        let project = self.project;
        self.require_free(children)?;
        let Some(first) = children.first() else { return Ok(Vec::new()) };
        let (policy, scope) = self.rehearse_fork(first, options)?;
        let mut system = self.has_other_system(&policy)?.then(|| self.system_for(&policy, progress)).transpose()?;
        let image = system.as_mut().and_then(|system| system.image.take());
        let _family = self.lock_family()?;
        progress.require_wanted()?;
        self.recover_merge()?;
        let mut record = self.record_of_child(policy, scope)?;
        system.into_iter().try_for_each(|system| self.move_child(&mut record, system))?;
        let mut record = record.announce_delegation();
        record.require_display_apart()?;
        record.life = self.record.life.within(&record.policy, &options.tags)?;
        record.labels.extend(options.tags.labels.clone());
        let mark = (!options.is_task).then(|| starts::mark(&self.folder, None)).transpose()?;
        let mut layers = self.layers_for_child(progress)?;
        let lost = options.at.map(|call| self.add_earlier_layer(call, &mut layers, options, progress)).transpose()?;
        record.family.iter_mut().for_each(|family| (family.layers, family.is_task) = (layers.clone(), options.is_task));
        let hidden = self.deny_in_layers(&mut record)?;
        let room = self.reserve_room(children.len(), &layers)?;
        let mut made = Vec::new();
        let make = |name| self.make_child(name, &record, image.as_ref(), progress);
        let outcome = children.iter().try_for_each(|name| make(name).map(|child| made.push(child)));
        // An ancestor's discard does not wait for this fork.
        outcome
            .and_then(|()| self.exists()?.then_some(()).ok_or_else(|| project.no_such(&self.name)))
            .inspect_err(|_| made.iter().for_each(|child| drop(crate::discard::bury(&child.folder))))?;
        drop(room);
        self.note(What::Fork { children: children.iter().map(Name::to_string).collect(), at: options.at });
        for child in &mut made {
            let left = lost.iter().flatten().map(|Lost { path, reason }| format!("{path} is as it is now: {reason}"));
            let more = lost.as_ref().and_then(|lost| lost.len().checked_sub(LOST_SHOWN)).filter(|&more| more > 0);
            let more = more.map(|more| format!("so are {more} more; without --partial, all are named"));
            child.notes = left.take(LOST_SHOWN).chain(more).chain(child.hide_from_own_git(&hidden)).collect();
            child.notes.extend(crate::import::notes(&record.policy).chain(child.worktree_note()));
            child.note_birth(What::Forked { parent: self.name.to_string(), at: options.at });
        }
        // A task's own start leaves a mark, whose sync takes these layers along.
        let Some(mark) = mark else { return Ok(made) };
        // A child is suspect while an ancestor is, so this one mark covers them all.
        let folder = Lock::unlocked(&self.folder).doing(|| format!("open \"{}\"", self.name))?;
        keeper::detach(folder, &[], |_| {
            let _ = sandtree_sys::process::yield_to_all();
            std::thread::sleep(keeper::CHILD_FIRST);
            starts::sync(Path::new("."), &[mark]);
        })?;
        Ok(made)
    }

    pub(crate) fn require_forkable(&self) -> Result<()> {
        let name = &self.name;
        match self.record.view.workspace {
            _ if self.record.life.has_expired() => Err(self.expired()),
            Workspace::InPlace => {
                Err(unforkable(name, "it writes to the project itself", "fork one that was created without --in-place"))
            }
            Workspace::Copy if self.record.view.overlays != Overlays::Stored && self.record.view.site.is_none() => {
                Err(unforkable(
                    name,
                    "its workspace is a plain copy, with no layers",
                    "`sandtree doctor` says how to get an overlay",
                ))
            }
            _ => self.require_layers_apart(),
        }
    }

    /// The kernel takes no lower layer that lies in another, so neither side could start again.
    fn require_layers_apart(&self) -> Result<()> {
        let (view, device) = (&self.record.view, |path: &Path| path.metadata().ok().map(|status| status.dev()));
        let state = &self.project.user.host.state;
        let is_in_the_way = |toolchain: &&Toolchain| {
            let written = || Tree::open(&self.top()).and_then(|top| top.names(&toolchain.place(&view.home)));
            state.starts_with(&*toolchain.folder)
                && device(state) == device(&toolchain.folder)
                && written().is_ok_and(|names| !names.is_empty())
        };
        view.toolchains.iter().filter(|_| view.site.is_none()).find(is_in_the_way).map_or(Ok(()), |toolchain| {
            let why = format!("it has written to {}, which holds sandtree's state folder", toolchain.folder);
            Err(unforkable(&self.name, &why, "merge it, and set SANDTREE_HOME to a folder outside every toolchain"))
        })
    }

    fn require_same_kind(&self, policy: &Policy) -> Result<()> {
        let own = &self.record;
        let changes_kind = |rule: &Rule| match rule {
            Rule::Profile(profile) => own.view.is_cooperative && *profile != Profile::Cooperative,
            Rule::Frozen(_) | Rule::Copying(_) => {
                !own.policy.has(rule) && *rule != Rule::Frozen(false) && *rule != Rule::Copying(own.policy.copying())
            }
            _ => false,
        };
        policy.rules().iter().find(|stated| changes_kind(&stated.rule)).map_or(Ok(()), |stated| {
            Err(stated.refusal(
                "policy_fixed",
                "is chosen for a whole tree, by its root",
                "create a root sandbox with it",
            ))
        })
    }

    /// All but its name, id and layers.
    fn record_of_child(&self, policy: Policy, scope: Vec<Pattern>) -> Result<Record> {
        let own = &self.record;
        let mut view = self.view_with_hidden()?;
        for path in std::mem::take(&mut view.write_through) {
            if path.starts_with(&view.project) { view.read_only.push(path) } else { view.read.push(path) }
        }
        view.is_nested = policy.is_nested();
        view.routes.narrow(&policy);
        let added: Vec<HostPath> = policy.hidden().filter(|path| !view.is_hidden(path)).cloned().collect();
        view.hidden.extend(added.clone());
        view.hidden_in_layers.extend(added);
        // Its own children inherit these.
        let traces = own.agents.iter().filter(|_| own.family.is_none()).flat_map(|agent| &agent.traces);
        view.hidden_in_layers.extend(traces.map(|path| path.under(&own.view.home).into()));
        view.read_only.extend(policy.read_only().filter(|path| !own.view.read_only.contains(path)).cloned());
        if view.is_hidden(&view.project.join(".git/objects")) {
            view.objects.clear();
        }
        let (cwd, mut variables) = carried::left_in(&self.folder)
            .map_or((own.cwd.clone(), own.variables.clone()), |state| (state.cwd, state.variables));
        let changed = variables.iter().filter(|(name, value)| own.variables.get(name) != Some(value));
        let exported = changed.map(|(name, _)| name).chain(&own.exported).cloned().collect();
        let is_new = |(name, value): &(_, Option<_>)| !own.policy.variables().any(|had| had == (*name, *value));
        variables
            .extend(policy.variables().filter(is_new).filter_map(|(name, value)| Some((name.clone(), value?.clone()))));
        let family = Family {
            ancestors: [self.name.clone()]
                .into_iter()
                .chain(own.family.iter().flat_map(|family| family.ancestors.clone()))
                .collect(),
            root_created: self.origin().created,
            layers: Vec::new(),
            scope,
            is_task: false,
        };
        let created = Stamp::now().doing(|| "read the clock")?;
        Ok(Record {
            created,
            command: None,
            policy,
            view,
            cwd,
            variables,
            exported,
            guarded: Vec::new(),
            family: Some(family),
            ..own.clone()
        })
    }

    /// `image` is the child's, where it has another than this sandbox. An ancestor holds any other in the cache.
    fn make_child(&self, name: &Name, model: &Record, image: Option<&Image>, progress: &dyn Progress) -> Result<Self> {
        let mut record = Record { id: random_hex(16), ..model.clone() };
        record.variables.insert("SANDTREE_NAME".into(), name.as_str().into());
        let folder = self.project.sandboxes_folder().join(format!("{DRAFT}{}", record.id));
        fs::create_dir(&folder).doing(|| format!("create \"{name}\""))?;
        let draft = Self {
            project: self.project,
            name: name.clone(),
            folder: folder.clone(),
            record,
            is_new: false,
            notes: Vec::new(),
        };
        let lease = |image| self.project.images_under(&model.policy).0.lease(image, &folder.join(LEASE));
        let filled = image.into_iter().try_for_each(lease).and_then(|()| draft.copy_inherited(progress));
        let saved = filled.and_then(|()| durable::save_unsynced(&folder.join(RECORD), &draft.record));
        let named = saved.and_then(|()| draft.take_name()?.ok_or_else(|| name_is_taken(name)));
        named.inspect_err(|_| drop(erase(&folder, progress)))
    }

    /// A sandbox that no list shows, for the same tree and policy as this child's, with `layers` below it.
    pub(crate) fn draft_beside(&self, layers: Vec<RelPath>, progress: &dyn Progress) -> Result<(Self, Lock)> {
        let mut record =
            Record { id: random_hex(16), life: Default::default(), ..self.record.clone() }.without_delegating();
        record.family.iter_mut().for_each(|family| family.layers = layers.clone());
        record.view = self.view_with_hidden()?;
        record.view.routes.stop_sharing();
        let folder = self.project.sandboxes_folder().join(format!("{DRAFT}{}", record.id));
        let lock = fs::create_dir(&folder).and_then(|()| Lock::wait(&folder)).doing(|| "make a throw-away sandbox")?;
        let draft = Self { folder, record, ..self.clone() };
        draft.copy_inherited(progress).inspect_err(|_| drop(erase(&draft.folder, progress)))?;
        Ok((draft, lock))
    }
}
