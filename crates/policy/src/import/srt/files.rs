//! srt's `filesystem`. There all is readable until it is denied, and a denied folder can be opened again in part. Here
//! little is readable and a denial always wins, so such a folder becomes denials of what a sandbox would see in it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use gix_glob::wildmatch::Mode;
use sandtree_files::RelPath;

use super::NOT_GRANTED;
use crate::folders::TEMPORARY;
use crate::import::findings::Findings;
use crate::import::node::{Fault, Node};
use crate::{Anchors, Pattern, Rule};

/// srt keeps these from being written, at any depth and with no rule.
#[rustfmt::skip]
const GUARDED: &[&str] = &[
    ".gitconfig", ".gitmodules", ".bashrc", ".bash_profile", ".zshrc", ".zprofile", ".profile", ".ripgreprc", ".mcp.json",
    ".vscode", ".idea", "**/.claude/commands", "**/.claude/agents",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Unreadable, but for what is `Readable` below it.
    Denied,
    Hidden,
    Readable,
    Writable,
    ReadOnly,
}

struct Entry<'a> {
    kind: Kind,
    node: &'a Node,
    /// Up to its first wildcard, as it is written and with links followed.
    named: PathBuf,
    real: PathBuf,
    /// From there on. Empty for a plain path.
    glob: String,
}

pub(super) struct Files<'a> {
    /// Where a relative path starts.
    pub base: PathBuf,
    /// The list that names all that may be written, if there is one.
    writable: Option<&'a Node>,
    entries: Vec<Entry<'a>>,
}

impl Entry<'_> {
    fn pattern(&self, project: &Path) -> Option<Pattern> {
        let is_known = Pattern::is_meant(self.glob.as_bytes())
            && self.glob.split('/').all(|segment| segment == "**" || !segment.contains("**"));
        Pattern::new(&RelPath::below(project, &self.real).filter(|_| is_known)?, format!("./{}", self.glob).as_bytes())
    }

    /// Whether its glob may match `folder`, or anything above or below that.
    fn may_touch(&self, folder: &Path) -> bool {
        let Ok(rest) = folder.strip_prefix(&self.real) else { return self.real.starts_with(folder) };
        let mut steps = self.glob.split('/').zip(rest).take_while(|(segment, _)| !segment.contains("**"));
        steps.all(|(segment, name)| gix_glob::wildmatch(segment.into(), name.as_bytes().into(), Mode::empty()))
    }
}

impl<'a> Files<'a> {
    pub fn new(findings: &Findings) -> Self {
        Self { base: findings.anchors.project.into(), writable: None, entries: Vec::new() }
    }

    pub fn add(&mut self, kind: Kind, node: &'a Node, text: &str, findings: &Findings) -> Result<(), Fault> {
        if text.contains('\\') {
            return Err(node.fault("has a backslash; paths take forward slashes"));
        }
        let anchors = Anchors { base: &self.base, ..*findings.anchors };
        let whole = anchors.expand(text.as_bytes()).map_err(|why| node.fault(format!("\"{text}\" {why}")))?;
        // Brackets in the name of the project or of home are no wildcards.
        let top = [anchors.project, anchors.home].into_iter().find(|top| whole.starts_with(top));
        let mut parts = Vec::from_iter(whole.components());
        while parts.last().is_some_and(|last| last.as_os_str() == "**") {
            parts.pop();
        }
        let is_wild = |part: &Component| part.as_os_str().as_bytes().iter().any(|byte| b"*?[".contains(byte));
        let fixed = top.map_or(0, |top| top.components().count());
        let first = (fixed..parts.len()).find(|&at| is_wild(&parts[at])).unwrap_or(parts.len());
        let (named, glob) = (PathBuf::from_iter(&parts[..first]), PathBuf::from_iter(&parts[first..]));
        let real = findings.machine.real(&named);
        self.entries.push(Entry { kind, node, named, real, glob: glob.to_string_lossy().into() });
        Ok(())
    }

    pub fn hide_credential(&mut self, path: &'a Node, findings: &Findings) -> Result<(), Fault> {
        self.add(Kind::Hidden, path, path.text()?, findings)
    }

    pub fn read(&mut self, filesystem: &'a Node, lists_all: bool, findings: &mut Findings) -> Result<(), Fault> {
        let lists = [
            ("denyRead", Kind::Denied),
            ("allowRead", Kind::Readable),
            ("allowWrite", Kind::Writable),
            ("denyWrite", Kind::ReadOnly),
        ];
        for (key, kind) in lists {
            filesystem.list(key)?.iter().try_for_each(|node| self.add(kind, node, node.text()?, findings))?;
        }
        if lists_all && !filesystem.is_on("disabled")? {
            self.writable = filesystem.get("allowWrite")?.or(Some(filesystem));
        }
        findings.pass_over(
            filesystem,
            &["disabled"],
            &format!("{NOT_GRANTED}; the rules for files hold all the same"),
        )?;
        findings.pass_over(filesystem, &["allowGitConfig"], &format!("{NOT_GRANTED}; git's config never merges"))?;
        findings.pass_over(filesystem, &["allowManagedReadPathsOnly"], super::claude::MANAGED)
    }

    fn plain(&self, kind: Kind) -> impl Iterator<Item = &Entry<'a>> {
        self.entries.iter().filter(move |entry| entry.kind == kind && entry.glob.is_empty())
    }

    /// Gives the real paths that it hides. `seen` is all that the sandbox would see.
    fn hide(&self, denial: &Entry, seen: &[&Path], findings: &mut Findings) -> Vec<PathBuf> {
        let (project, top) = (findings.anchors.project, &*denial.real);
        let grants = self.plain(Kind::Readable).chain(self.plain(Kind::Writable)).map(|grant| &*grant.real);
        let opened =
            Vec::from_iter(grants.filter(|path| denial.kind == Kind::Denied && path.starts_with(top) && *path != top));
        let is_opened = |path: &Path| opened.iter().any(|opened| path.starts_with(opened));
        let is_broad = project.starts_with(top) || findings.machine.real(findings.anchors.home).starts_with(top);
        if project.starts_with(top) && !is_opened(project) {
            findings.refuse(denial.node, "covers the project, which a sandbox always sees; add it to `allowRead`");
        }
        if !is_broad && (opened.is_empty() || seen.iter().any(|folder| top.starts_with(folder))) {
            findings.enforce(denial.node, Rule::Hide(denial.named.as_path().into()));
            return vec![top.into()];
        }
        let inside = seen.iter().filter(|path| path.starts_with(top) && !is_opened(path) && !project.starts_with(path));
        let hidden = Vec::from_iter(inside.map(|path| path.to_path_buf()));
        hidden.iter().for_each(|path| findings.enforce(denial.node, Rule::Hide(path.as_path().into())));
        hidden
    }

    fn hide_matches(denial: &Entry, seen: &[&Path], findings: &mut Findings) {
        let project = findings.anchors.project;
        match denial.pattern(project) {
            Some(pattern) => findings.enforce(denial.node, Rule::HideMatching(pattern)),
            None if denial.real.starts_with(project) => {
                findings.refuse(denial.node, "a pattern here has a * or a ?, and ** only as a whole name");
            }
            None if seen.iter().any(|folder| denial.may_touch(folder)) => {
                findings
                    .refuse(denial.node, "patterns hide only in the project, and this may match what is seen outside");
            }
            None => findings.report(denial.node, "matches nothing that the sandbox sees, and binds no later `read`"),
        }
    }

    fn enforce_reads(&self, findings: &mut Findings) {
        let shown = findings.machine.shown();
        let mut seen = Vec::from_iter(shown.iter().map(PathBuf::as_path).chain([findings.anchors.project]));
        let is_seen = |seen: &[&Path], path: &Path| seen.iter().any(|folder| path.starts_with(folder));
        let (mut grants, mut met) = (Vec::new(), Vec::new());
        for entry in self.entries.iter().filter(|entry| entry.kind == Kind::Readable) {
            match findings.machine.why_unreadable(&entry.named) {
                _ if !entry.glob.is_empty() => findings.report(entry.node, "a pattern grants nothing here"),
                _ if is_seen(&seen, &entry.real) => met.push(entry),
                Some(why) => findings.report(entry.node, format!("{NOT_GRANTED}, since it {why}")),
                None => grants.push(entry),
            }
        }
        seen.extend(grants.iter().map(|grant| &*grant.real));
        let mut hidden = Vec::new();
        for denial in self.entries.iter().filter(|entry| matches!(entry.kind, Kind::Denied | Kind::Hidden)) {
            match denial.glob.is_empty() {
                true => hidden.extend(self.hide(denial, &seen, findings)),
                false => Self::hide_matches(denial, &seen, findings),
            }
        }
        let patterns = self.entries.iter().filter(|entry| matches!(entry.kind, Kind::Denied | Kind::Hidden));
        let patterns = Vec::from_iter(patterns.filter_map(|denial| denial.pattern(findings.anchors.project)));
        for (entry, is_new) in grants.iter().map(|entry| (entry, true)).chain(met.iter().map(|entry| (entry, false))) {
            let place = RelPath::below(findings.anchors.project, &entry.real);
            if hidden.iter().any(|top| entry.real.starts_with(top))
                || place.is_some_and(|place| patterns.iter().any(|pattern| pattern.covers(&place)))
            {
                findings.report(entry.node, "stays hidden, since a denial wins here");
            } else if is_new {
                findings.enforce(entry.node, Rule::Read(entry.named.as_path().into()));
            }
        }
    }

    fn enforce_writes(&self, findings: &mut Findings) {
        let project = findings.anchors.project;
        let is_whole = self.plain(Kind::Writable).any(|grant| project.starts_with(&grant.real));
        let closed = self.writable.filter(|_| !is_whole);
        closed.inspect(|list| findings.enforce(list, Rule::ReadOnly(project.into())));
        for entry @ Entry { node, real, .. } in &self.entries {
            let (is_inside, is_plain) = (real.starts_with(project), entry.glob.is_empty());
            match entry.kind {
                Kind::Writable if is_inside && closed.is_some() => {
                    findings
                        .report(node, "the project is read-only as a whole; add \".\", and narrow it with `denyWrite`");
                }
                Kind::Writable if is_inside || TEMPORARY.iter().any(|folder| real == Path::new(folder)) => {}
                Kind::Writable => findings.report(node, "the host's is not written; `write_through` would do that"),
                Kind::ReadOnly if is_plain && project.starts_with(real) => {
                    findings.enforce(node, Rule::ReadOnly(project.into()));
                }
                Kind::ReadOnly if is_plain && is_inside => {
                    let is_named_inside = entry.named.starts_with(project);
                    findings.enforce(node, Rule::ReadOnly(if is_named_inside { &*entry.named } else { real }.into()));
                }
                Kind::ReadOnly if !is_plain && entry.may_touch(project) => match entry.pattern(project) {
                    Some(pattern) => {
                        findings.enforce(node, Rule::Protect(pattern));
                        findings
                            .report(node, "a pattern, so its files can be changed inside, and a merge holds them back");
                    }
                    None => findings.refuse(node, "may match in the project, and cannot be written as a pattern of it"),
                },
                Kind::ReadOnly => findings.report(node, "the host's is not written anyway, unless by `write_through`"),
                _ => {}
            }
        }
    }

    pub fn enforce(&self, block: &Node, findings: &mut Findings) {
        self.enforce_reads(findings);
        self.enforce_writes(findings);
        let guarded = GUARDED.iter().filter_map(|text| Pattern::new(&RelPath::root(), text.as_bytes()));
        guarded.for_each(|pattern| findings.enforce(block, Rule::Protect(pattern)));
    }
}
