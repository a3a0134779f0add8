//! Reads refs, and moves the project's under git's own locks.
//!
//! Git does both, so every ref format works. It is only ever run on the project's metadata or on a pin of it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use bstr::ByteSlice;
use sandtree_error::Result;
use sandtree_files::ByteString;
use serde::{Deserialize, Serialize};

use crate::plumbing::{cannot_start, failed, git, run};
use crate::{Oid, Repository};

const BRANCHES: &[u8] = b"refs/heads/";

/// `HEAD`, or a name below `refs/` that git accepts. It holds no space or control character, and starts no option.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "ByteString")]
pub struct RefName(ByteString);

impl RefName {
    pub fn new(name: &[u8]) -> Option<Self> {
        let is_part =
            |part: &[u8]| !part.is_empty() && part.len() < 250 && !part.starts_with(b".") && !part.ends_with(b".lock");
        let is_valid = name.starts_with(b"refs/")
            && name.len() < 1024
            && name.split_str("/").all(is_part)
            && name.iter().all(|&byte| byte > b' ' && !b"\x7f~^:?*[\\".contains(&byte))
            && !(name.contains_str("..") || name.contains_str("@{") || name.ends_with(b"."));
        (is_valid || name == b"HEAD").then(|| Self(name.into()))
    }

    pub fn head() -> Self {
        Self("HEAD".into())
    }

    pub fn of_branch(branch: &[u8]) -> Option<Self> {
        Self::new(&[BRANCHES, branch].concat())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn branch(&self) -> Option<&[u8]> {
        self.0.strip_prefix(BRANCHES)
    }

    /// The name as people say it.
    pub fn short(&self) -> &[u8] {
        self.branch().or_else(|| self.0.strip_prefix(b"refs/")).unwrap_or(&self.0)
    }
}

impl TryFrom<ByteString> for RefName {
    type Error = &'static str;

    fn try_from(name: ByteString) -> Result<Self, Self::Error> {
        Self::new(&name).ok_or("not a ref name")
    }
}

impl fmt::Display for RefName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ByteString::from(self.short()).fmt(f)
    }
}

/// A repository's refs at one moment.
#[derive(Clone, Debug, Default)]
pub struct Refs {
    /// What each ref names, with tags peeled. `HEAD` is among them only where it is detached.
    pub tips: BTreeMap<RefName, Oid>,
    /// The branch that HEAD is on, which may have no commit yet; or `HEAD` itself.
    pub current: Option<RefName>,
}

/// The arguments that make git list refs as [`Refs::parse`] reads them. Git exits with 1 where there is none.
pub const LIST: &[&str] = &["show-ref", "--head", "--dereference"];
/// The same for the current branch. Git exits with 1 where HEAD is detached.
pub const CURRENT: &[&str] = &["symbolic-ref", "--quiet", "HEAD"];

impl Refs {
    /// Lines that are not what git would print are passed over, since they can come from a sandbox.
    pub fn parse(list: &[u8], current: &[u8]) -> Self {
        let parse = |line: &[u8]| {
            let (oid, name) = line.split_once_str(" ")?;
            Some((RefName::new(name.strip_suffix(b"^{}").unwrap_or(name))?, Oid::parse(oid)?))
        };
        let mut tips: BTreeMap<RefName, Oid> = list.split_str("\n").filter_map(parse).collect();
        let branch = RefName::new(current.trim()).filter(|name| name.branch().is_some());
        if branch.is_some() {
            tips.remove(&RefName::head());
        }
        Self { tips, current: branch.or(Some(RefName::head())) }
    }

    /// Gives each stash but the newest a name, since only a reflog holds those. `git` runs git and gives its output.
    pub fn with_stashes(mut self, git: impl FnOnce(&[&str]) -> Result<Vec<u8>>) -> Result<Self> {
        if let Some(&newest) = self.tips.get(&RefName("refs/stash".into())) {
            let stashes = git(&["rev-list", "--walk-reflogs", "refs/stash", "--"])?;
            let older = stashes.split_str("\n").filter_map(Oid::parse).filter(|stash| *stash != newest);
            self.tips
                .extend(older.map(|stash| (RefName(format!("refs/stash/{}", stash.short()).as_str().into()), stash)));
        }
        Ok(self)
    }

    /// The refs in `git_dir`, which is `repository`'s or a pin of it; `kept` holds the objects that it has pruned.
    pub fn read(git_dir: &Path, repository: &Repository, kept: &Path) -> Result<Self> {
        let ask = |arguments: &[&str]| {
            let mut command = git(git_dir);
            // Relative to the working folder, since this variable cannot hold every path as it is.
            command.current_dir(kept).env("GIT_ALTERNATE_OBJECT_DIRECTORIES", ".");
            command.env("GIT_OBJECT_DIRECTORY", repository.common_dir.join("objects"));
            let output = command.args(arguments).stdin(Stdio::null()).output().map_err(cannot_start)?;
            if matches!(output.status.code(), Some(0 | 1)) { Ok(output.stdout) } else { Err(failed(&output.stderr)) }
        };
        Self::parse(&ask(LIST)?, &ask(CURRENT)?).with_stashes(ask)
    }

    /// Whether making `name` would collide with a ref, or its short name already means something else to git.
    pub fn is_in_the_way(&self, name: &RefName) -> bool {
        let is_below =
            |inner: &[u8], outer: &[u8]| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with(b"/"));
        let short = name.short();
        let meanings = [("", ""), ("refs/", ""), ("refs/tags/", ""), ("refs/remotes/", ""), ("refs/remotes/", "/HEAD")]
            .map(|(before, after)| [before.as_bytes(), short, after.as_bytes()].concat());
        let is_reserved = matches!(short, b"HEAD" | b"@" | [b'-', ..]) || short.ends_with(b"_HEAD");
        let could_name_an_object = short.len() >= 7 && short.iter().all(u8::is_ascii_hexdigit);
        self.tips.keys().map(RefName::as_bytes).any(|other| {
            is_below(other, name.as_bytes())
                || is_below(name.as_bytes(), other)
                || meanings.iter().any(|meaning| meaning == other)
        }) || is_reserved
            || could_name_an_object
    }
}

/// Empty where git says no. That git could not run is no answer.
fn answer(command: &mut Command) -> Result<Vec<u8>> {
    run(command, b"").or_else(|error| if error.code == "git_failed" { Ok(Vec::new()) } else { Err(error) })
}

/// The branch that HEAD is on in `git_dir`, or `HEAD` where it is detached.
pub fn current(git_dir: &Path) -> Result<Option<RefName>> {
    Ok(Refs::parse(b"", &answer(git(git_dir).args(CURRENT))?).current)
}

/// What `name` names in `git_dir`, if it exists.
pub fn tip(git_dir: &Path, name: &RefName) -> Result<Option<Oid>> {
    let found = answer(git(git_dir).args(["show-ref", "--verify", "--hash"]).arg(name.0.as_os_str()))?;
    Ok(Oid::parse(found.trim()))
}

/// The branches that must not move from here: those checked out in another worktree, or being rebased or bisected.
pub fn held_elsewhere(repository: &Repository) -> Result<BTreeSet<RefName>> {
    let mut held = BTreeSet::new();
    for folder in repository.worktree_git_dirs() {
        let read = |name: &str| std::fs::read(folder.join(name)).unwrap_or_default();
        held.extend(
            ["rebase-merge/head-name", "rebase-apply/head-name"]
                .iter()
                .filter_map(|name| RefName::new(read(name).trim())),
        );
        held.extend(RefName::of_branch(read("BISECT_START").trim()));
        if folder != *repository.git_dir {
            held.extend(current(&folder)?);
        }
    }
    held.remove(&RefName::head());
    Ok(held)
}

/// `None` is a ref that does not exist.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Update {
    pub name: RefName,
    pub old: Option<Oid>,
    pub new: Option<Oid>,
}

/// The start of a transaction of `git update-ref --stdin`.
pub fn script(updates: &[Update]) -> Vec<u8> {
    let mut script = b"start\n".to_vec();
    for Update { name, old, new } in updates {
        let Some(none) = old.or(*new).map(Oid::none) else { continue };
        let value = |oid: &Option<Oid>| oid.map_or_else(|| none.clone(), |oid| oid.to_string());
        script.extend([b"update ", name.as_bytes(), format!(" {} {}\n", value(new), value(old)).as_bytes()].concat());
    }
    script
}

/// Updates that git has checked and locked. If this process dies, git sees its input end and drops the locks.
pub struct Prepared(Child);

impl Prepared {
    pub fn new(repository: &Repository, updates: &[Update], reason: &str) -> Result<Self> {
        let mut command: Command = git(&repository.git_dir);
        command.args(["-c", "core.filesRefLockTimeout=2000", "-c", "core.fsync=reference"]);
        command.args(["update-ref", "--no-deref", "-m", reason, "--stdin"]).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut prepared = Self(command.spawn().map_err(cannot_start)?);
        prepared.order(&script(updates), "prepare")?;
        Ok(prepared)
    }

    pub fn commit(mut self) -> Result<()> {
        self.order(b"", "commit")
    }

    fn order(&mut self, before: &[u8], verb: &str) -> Result<()> {
        let Child { stdin, stdout, stderr, .. } = &mut self.0;
        let is_sent =
            stdin.as_mut().is_some_and(|input| input.write_all(&[before, verb.as_bytes(), b"\n"].concat()).is_ok());
        let mut replies = stdout.iter_mut().flat_map(|output| BufReader::new(output).lines()).map_while(Result::ok);
        if is_sent && replies.any(|line| line == format!("{verb}: ok")) {
            return Ok(());
        }
        *stdin = None;
        Err(failed(stderr.as_mut().and_then(|said| std::io::read_to_string(said).ok()).unwrap_or_default().as_bytes()))
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        // This closes git's input first.
        let _ = self.0.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_mean_something_else_are_refused() {
        for bad in ["refs/heads/../../config", "refs/heads/a b", "refs/heads/a\nupdate", "config", "refs/heads/x.lock"]
        {
            assert_eq!(RefName::new(bad.as_bytes()), None, "{bad}");
        }
        assert_eq!(RefName::new(b"refs/heads/feature/x").unwrap().short(), b"feature/x");
    }

    #[test]
    fn a_new_branch_may_not_shadow_or_collide() {
        let oid = "1".repeat(40);
        let refs = Refs::parse(format!("{oid} refs/remotes/origin/main\n{oid} refs/heads/a/b\n").as_bytes(), b"");
        let is_in_the_way = |branch: &str| refs.is_in_the_way(&RefName::of_branch(branch.as_bytes()).unwrap());
        assert!(is_in_the_way("origin/main") && is_in_the_way("a") && is_in_the_way("a/b/c"));
        assert!(!is_in_the_way("a/c"));
    }
}
