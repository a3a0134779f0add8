//! The backend `worktree`: a sandbox's copy is a worktree of the project's repository, on a branch of its own.
//!
//! Its commits are in that repository at once. The branch goes with the sandbox only if it has none.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use sandtree_backends::Zone;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{HostPath, durable, escape, remove_tree};
use serde::{Deserialize, Serialize};

use crate::Sandbox;

/// In the sandbox's folder.
const FILE: &str = "worktree.json";

#[derive(Serialize, Deserialize)]
struct Worktree {
    /// The repository's folder, and the worktree's in that.
    common_dir: HostPath,
    git_dir: HostPath,
    branch: String,
    /// The commit at which the branch was made.
    start: String,
}

fn git(folder: &Path, words: &[&str]) -> Result<String> {
    let mut git = Command::new("git");
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"].iter().for_each(|name| _ = git.env_remove(name));
    git.args(["-c", "core.hooksPath=/dev/null"]).args(words).current_dir(folder).stdin(Stdio::null());
    match git.output().doing(|| "run git")? {
        output if output.status.success() => Ok(String::from_utf8_lossy(output.stdout.trim_ascii()).into()),
        output => Err(Error::new(
            "git_failed",
            format!("git cannot make the sandbox's worktree: {}", escape::text(output.stderr.trim_ascii())),
            "it needs a commit, and no branch named `sandtree`; the backend local needs neither",
        )),
    }
}

impl Sandbox<'_> {
    /// Makes a new copy a worktree, at the commit that the original has checked out.
    pub(crate) fn attach_worktree(&self) -> Result<()> {
        let (root, copy, action) = (&self.project.root, Zone::Workspace.in_layer(&self.top()), || "make the worktree");
        let start = git(if self.record.family.is_some() { &copy } else { root }, &["rev-parse", "--verify", "HEAD"])?;
        let Some(repository) = self.record.repositories.first() else { return Ok(()) };
        let (own, plain) = (format!("sandtree-{}", self.record.id), format!("sandtree/{}", self.name));
        let is_taken = git(root, &["rev-parse", "--verify", "--quiet", &format!("refs/heads/{plain}")]).is_ok();
        let branch = if is_taken { format!("{plain}-{:.6}", self.record.id) } else { plain };
        let (common_dir, empty) = (repository.common_dir.clone(), self.folder.join(&own));
        let worktree = Worktree { git_dir: common_dir.join("worktrees").join(own).into(), common_dir, branch, start };
        durable::save_unsynced(&self.folder.join(FILE), &worktree)?;
        let Worktree { git_dir, branch, start, .. } = &worktree;
        git(root, &["worktree", "add", "--quiet", "--no-checkout", "-b", branch, &empty.to_string_lossy(), start])?;
        // The sandbox's folder has yet to get its name.
        let named = Zone::Workspace.in_layer(&self.project.folder_of(&self.name).join("top"));
        remove_tree(&copy.join(".git"))
            .and_then(|()| fs::remove_file(empty.join(".git")))
            .and_then(|()| fs::remove_dir(&empty))
            .and_then(|()| {
                fs::write(copy.join(".git"), [b"gitdir: ", git_dir.as_os_str().as_encoded_bytes(), b"\n"].concat())
            })
            .and_then(|()| {
                fs::write(git_dir.join("gitdir"), [named.as_os_str().as_encoded_bytes(), b"/.git\n"].concat())
            })
            .doing(action)?;
        git(&copy, &["reset", "--quiet"]).map(drop)
    }

    pub(crate) fn worktree_branch(&self) -> Option<String> {
        Some(durable::load::<Worktree>(&self.folder.join(FILE)).ok()??.branch)
    }

    pub(crate) fn worktree_note(&self) -> Option<String> {
        let branch = self.worktree_branch()?;
        Some(format!("commits in \"{}\" go straight to the branch {branch}; merge brings only its files", self.name))
    }
}

/// Takes the worktree of the sandbox in `folder`, if it has one, out of its repository.
pub(crate) fn detach(folder: &Path) {
    if let Ok(Some(Worktree { common_dir, git_dir, branch, start })) = durable::load(&folder.join(FILE)) {
        let ask = |words: &[&str]| git(&git_dir, &[&["--git-dir=."], words].concat()).unwrap_or_default();
        // Commits on a detached HEAD would go with the folder.
        if ask(&["for-each-ref", "--count=1", "--contains=HEAD", "refs/heads"]).is_empty() {
            ask(&["branch", &format!("{branch}--{}", ask(&["rev-parse", "--short", "HEAD"])), "HEAD"]);
        }
        // What is left here is what `git worktree prune` and `git branch -d` remove.
        let _ = remove_tree(&git_dir);
        let _ = git(&common_dir, &["--git-dir=.", "update-ref", "-d", &format!("refs/heads/{branch}"), &start]);
    }
}
