//! Git's plumbing on objects and indexes, in a scratch repository that borrows the project's objects.
//!
//! The scratch repository has none of the project's config or hooks, so git runs no other program here. Objects from a
//! sandbox wait in it, checked, until a merge takes them; the project sees none before that.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::ByteSlice;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{ByteString, Digest, Lock, escape, link_or_copy, optional, remove_tree};

use crate::{Config, Oid, Repository};

/// A file as a tree or an index holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Staged {
    pub mode: u32,
    pub oid: Oid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub path: ByteString,
    pub old: Option<Staged>,
    pub new: Option<Staged>,
}

/// What an index holds, by path; `None` for a path in the middle of a conflict.
pub type Entries = BTreeMap<ByteString, Option<Staged>>;

/// Removes its folder when dropped.
pub struct Scratch {
    folder: PathBuf,
    format: gix_hash::Kind,
    /// Tells it from one that a killed command has left.
    _in_use: Lock,
}

/// A git that reads nothing of the user's, and looks for no repository by itself.
pub(crate) fn git(git_dir: &Path) -> Command {
    let mut command = Command::new("git");
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).current_dir("/");
    command.env("GIT_DIR", git_dir).env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_CONFIG_GLOBAL", "/dev/null");
    // Git refuses to start without the worktree that `core.worktree` names, and a pin of a submodule has none.
    command.env("GIT_WORK_TREE", ".");
    command.env("GIT_NO_REPLACE_OBJECTS", "1").env("GIT_NO_LAZY_FETCH", "1").env("LC_ALL", "C");
    command.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "protocol.allow=never"]);
    command
}

/// A file in memory, so that git's input is whole before git starts and neither side waits for the other.
pub fn memory_file(bytes: &[u8]) -> Result<File> {
    let make = || {
        let mut file = File::from(rustix::fs::memfd_create("git-input", rustix::fs::MemfdFlags::CLOEXEC)?);
        file.write_all(bytes)?;
        file.rewind()?;
        io::Result::Ok(file)
    };
    make().doing(|| "prepare git's input")
}

pub(crate) fn cannot_start(cause: io::Error) -> Error {
    let error = Error::new("git_missing", format!("cannot run git: {cause}"), "install git, or put it on PATH");
    error.shortage().unwrap_or(error)
}

pub(crate) fn failed(said: &[u8]) -> Error {
    let message = format!("git failed: {}", escape::text(said.trim()));
    let error = Error::new("git_failed", message, "remove the cause and try again");
    error.shortage().unwrap_or(error)
}

fn run_on(command: &mut Command, mut input: File) -> Result<Vec<u8>> {
    input.rewind().doing(|| "read git's input")?;
    let output = command.stdin(input).output().map_err(cannot_start)?;
    if output.status.success() { Ok(output.stdout) } else { Err(failed(&output.stderr)) }
}

pub(crate) fn run(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    run_on(command, memory_file(input)?)
}

/// Input for a command that takes `--stdin`: the commits that `tips` reach and `known` do not.
pub fn range(tips: impl IntoIterator<Item = Oid>, known: &BTreeSet<Oid>) -> Vec<u8> {
    let lines = tips.into_iter().map(|tip| format!("{tip}\n")).chain(known.iter().map(|oid| format!("^{oid}\n")));
    lines.collect::<String>().into_bytes()
}

impl Scratch {
    /// Makes `folder`, which borrows from `repository` and from `kept`, where its pruned objects live on.
    pub fn new(folder: PathBuf, repository: &Repository, config: &Config, kept: &Path) -> Result<Self> {
        let lock =
            fs::create_dir_all(&folder).and_then(|()| Lock::wait(&folder)).doing(|| "make a scratch repository")?;
        let scratch = Self { folder, format: config.object_format(), _in_use: lock };
        let make = || {
            let folder = &scratch.folder;
            ["refs", "objects/info", "objects/pack"]
                .iter()
                .try_for_each(|name| fs::create_dir_all(folder.join(name)))?;
            fs::write(folder.join("HEAD"), "ref: refs/heads/none\n")?;
            let format = if scratch.format == gix_hash::Kind::Sha1 { "sha1" } else { "sha256" };
            fs::write(
                folder.join("config"),
                format!("[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {format}\n"),
            )?;
            // Links, since the list of alternates cannot hold every path as it is.
            let mut alternates = String::new();
            for (number, objects) in [repository.common_dir.join("objects"), kept.to_owned()].iter().enumerate() {
                std::os::unix::fs::symlink(objects, folder.join(number.to_string()))?;
                alternates += &format!("../{number}\n");
            }
            fs::write(folder.join("objects/info/alternates"), alternates)?;
            optional(link_or_copy(&repository.common_dir.join("shallow"), &folder.join("shallow")))
        };
        make().doing(|| "make a scratch repository")?;
        Ok(scratch)
    }

    fn git(&self) -> Command {
        let mut command = git(&self.folder);
        // An empty place, so that git never looks at a file while it writes an index.
        command.env("GIT_WORK_TREE", self.folder.join("refs"));
        command
    }

    fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        run(self.git().args(arguments), input)
    }

    /// A new empty file, which goes when this does.
    pub fn spare_file(&self) -> Result<File> {
        let path = self.folder.join(sandtree_files::random_hex(16));
        File::options().read(true).write(true).create_new(true).open(path).doing(|| "make a scratch file")
    }

    pub fn blob(&self, oid: Oid) -> Result<Vec<u8>> {
        self.run(&["cat-file", "blob", &oid.to_string()], b"")
    }

    pub fn write_blob(&self, bytes: &[u8]) -> Result<Oid> {
        let name = self.run(&["hash-object", "-w", "--no-filters", "--stdin"], bytes)?;
        Oid::parse(name.trim()).ok_or_else(|| failed(&name))
    }

    /// Takes a pack from a sandbox. Git names every object by its contents, and refuses malformed ones.
    pub fn receive(&self, pack: File) -> Result<()> {
        run_on(self.git().args(["index-pack", "--strict", "--stdin"]), pack).map(drop)
    }

    /// Fails unless each of `names`, and all that it leads to, is here.
    pub fn require(&self, names: impl IntoIterator<Item = Oid>) -> Result<()> {
        // `receive` has checked that no object of a pack leads to a missing one.
        self.run(&["rev-list", "--no-walk", "--quiet", "--stdin"], &range(names, &BTreeSet::new())).map(drop)
    }

    /// Those of `names` that are commits here.
    pub fn commits_among(&self, names: impl IntoIterator<Item = Oid>) -> Result<BTreeSet<Oid>> {
        let kinds =
            self.run(&["cat-file", "--batch-check=%(objecttype) %(objectname)"], &range(names, &BTreeSet::new()))?;
        Ok(kinds.lines().filter_map(|line| Oid::parse(line.strip_prefix(b"commit ")?)).collect())
    }

    /// The commits that `tip` reaches and `known` does not, newest first, each with its subject.
    pub fn new_commits(&self, tip: Oid, known: &BTreeSet<Oid>) -> Result<Vec<(Oid, ByteString)>> {
        let listed = self.run(&["rev-list", "--format=oneline", "--stdin"], &range([tip], known))?;
        let parse = |line: &[u8]| {
            let (name, subject) = line.split_once_str(" ").unwrap_or((line, b""));
            Some((Oid::parse(name)?, subject.into()))
        };
        Ok(listed.lines().filter_map(parse).collect())
    }

    pub fn is_ancestor(&self, older: Oid, newer: Oid) -> Result<bool> {
        Ok(self.run(&["rev-list", "-n1", "--stdin"], &range([older], &BTreeSet::from([newer])))?.is_empty())
    }

    /// Every path that one of `commits` changes, with its mode there. A merge changes what differs from all its parents.
    pub fn touched(&self, commits: impl IntoIterator<Item = Oid>) -> Result<Vec<Difference>> {
        let arguments = ["diff-tree", "-r", "-z", "-c", "--raw", "--root", "--no-commit-id", "--no-renames", "--stdin"];
        parse_raw(&self.run(&arguments, &range(commits, &BTreeSet::new()))?)
    }

    /// What differs between two commits. `None` is the empty tree.
    pub fn differences(&self, old: Option<Oid>, new: Option<Oid>) -> Result<Vec<Difference>> {
        let name = |oid: Option<Oid>| oid.map_or_else(|| self.format.empty_tree().to_string(), |oid| oid.to_string());
        parse_raw(&self.run(&["diff-tree", "-r", "-z", "--no-renames", &name(old), &name(new)], b"")?)
    }

    /// Takes a copy of the index in `git_dir` as the one to read and edit. Gives its entries, and its digest.
    pub fn load_index(&self, git_dir: &Path) -> Result<(Entries, Option<Digest>)> {
        let load = || {
            optional(fs::remove_file(self.index_file()))?;
            for entry in fs::read_dir(git_dir)? {
                let name = entry?.file_name();
                // A copy, since git touches a shared index whenever it reads it.
                if (name == "index" || name.as_bytes().starts_with(b"sharedindex."))
                    && !self.folder.join(&name).exists()
                {
                    sandtree_files::copy_file(&git_dir.join(&name), &self.folder.join(&name))?;
                }
            }
            optional(File::open(self.index_file()).and_then(Digest::of_reader))
        };
        let digest = load().doing(|| format!("read the index in {}", git_dir.display()))?.map(|(digest, _)| digest);
        let listed = self.run(&["ls-files", "--stage", "-z"], b"")?;
        let parse = |line: &[u8]| {
            let (about, path) = line.split_once_str("\t")?;
            let [mode, oid, stage] = about.fields().collect::<Vec<_>>()[..] else { return None };
            Some((path.into(), staged(mode, oid).filter(|_| stage == b"0")))
        };
        Ok((listed.split_str("\0").filter_map(parse).collect(), digest))
    }

    /// Gives each path of `edits` its `new` entry in the loaded index, and gives that index as a file.
    pub fn edit_index(&self, edits: &[Difference]) -> Result<Vec<u8>> {
        let input = self.index_input(edits);
        self.run(
            &["-c", "core.splitIndex=false", "update-index", "--force-write-index", "-z", "--index-info"],
            &input,
        )?;
        fs::read(self.index_file()).doing(|| "read the new index")
    }

    /// `edits` as `git update-index -z --index-info` reads them.
    pub fn index_input(&self, edits: &[Difference]) -> Vec<u8> {
        let mut input = Vec::new();
        // Removals come first, so that a file can become a folder.
        for edit in edits.iter().filter(|edit| edit.new.is_none()).chain(edits.iter().filter(|edit| edit.new.is_some()))
        {
            let entry = edit
                .new
                .map_or_else(|| format!("0 {}", self.format.null()), |new| format!("{:o} {}", new.mode, new.oid));
            input.extend([entry.as_bytes(), b"\t", &edit.path, b"\0"].concat());
        }
        input
    }

    /// Gives a folder whose index has the entries of `listing`, which a sandbox's `ls-files --stage -z` printed.
    pub fn mirror(&self, listing: &[u8], is_in_progress: bool) -> Result<PathBuf> {
        let folder = self.folder.join("mirror");
        let make = || {
            fs::create_dir(&folder)
                .and_then(|()| is_in_progress.then(|| File::create(folder.join("MERGE_HEAD"))).transpose())
        };
        make().doing(|| "make a scratch repository")?;
        let arguments = ["update-index", "--force-write-index", "-z", "--index-info"];
        run(self.git().env("GIT_INDEX_FILE", folder.join("index")).args(arguments), listing).map(|_| folder)
    }

    fn index_file(&self) -> PathBuf {
        self.folder.join("index")
    }

    /// The objects that `wanted` need and that `known` does not reach.
    pub fn pack(&self, wanted: &[Oid], known: &BTreeSet<Oid>) -> Result<File> {
        let mut pack = self.spare_file()?;
        let mut packing = self.git();
        packing
            .args(["pack-objects", "--revs", "--quiet", "--stdout"])
            .stdout(pack.try_clone().doing(|| "write a pack")?);
        run(&mut packing, &range(wanted.iter().copied(), known))?;
        pack.rewind().doing(|| "read a pack").map(|()| pack)
    }

    /// Writes `pack` into `repository`, and syncs it.
    pub fn deliver(&self, repository: &Repository, pack: File) -> Result<()> {
        let objects = repository.common_dir.join("objects");
        run_on(self.git().env("GIT_OBJECT_DIRECTORY", &objects).args(["index-pack", "--stdin"]), pack)?;
        sandtree_files::durable::sync_folder(&objects.join("pack")).doing(|| "sync git's packs")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = remove_tree(&self.folder);
    }
}

fn staged(mode: &[u8], oid: &[u8]) -> Option<Staged> {
    Some(Staged { mode: u32::from_str_radix(mode.to_str().ok()?, 8).ok()?, oid: Oid::parse(oid)? })
}

/// Reads `diff-tree -z`: one colon for each parent, then their modes and the result's, the names likewise, and a status.
fn parse_raw(output: &[u8]) -> Result<Vec<Difference>> {
    let mut fields = output.split_str("\0").filter(|field| !field.is_empty());
    let mut differences = Vec::new();
    while let Some(about) = fields.next() {
        let parents = about.iter().take_while(|&&byte| byte == b':').count();
        let words: Vec<&[u8]> = about[parents..].fields().collect();
        let path =
            fields.next().filter(|_| parents > 0 && words.len() == 2 * parents + 3).ok_or_else(|| failed(about))?;
        let side = |number: usize| staged(words[number], words[parents + 1 + number]);
        differences.push(Difference { path: path.into(), old: side(0), new: side(parents) });
    }
    Ok(differences)
}
