//! What the targets share. A target reports a broken property by a panic.

pub mod network;
pub mod yard;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use landlock::{ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules};
use sandtree_policy::{Anchors, Places};

/// Between the parts of an input. It means nothing to any parser, and leaves a seed readable.
const DIVIDER: &[u8] = "¦".as_bytes();

pub const HOME: &str = "/home/user";
pub const PROJECT: &str = "/home/user/project";

/// The last takes all that is left, and those that are missing are empty.
pub fn parts<const N: usize>(mut input: &[u8]) -> [&[u8]; N] {
    std::array::from_fn(|number| {
        let end = memchr::memmem::find(input, DIVIDER).filter(|_| number + 1 < N);
        let (part, rest) = input.split_at(end.unwrap_or(input.len()));
        input = rest.get(DIVIDER.len()..).unwrap_or_default();
        part
    })
}

/// `None` where they are not UTF-8.
pub fn texts<const N: usize>(input: &[u8]) -> Option<[&str; N]> {
    str::from_utf8(input).ok()?;
    Some(parts(input).map(|part| str::from_utf8(part).unwrap()))
}

pub fn anchors<'a>(home: &'a Path, project: &'a Path) -> Anchors<'a> {
    Anchors { home, project, base: project }
}

pub fn places<'a>(home: &'a Path, project: &'a Path) -> Places<'a> {
    Places { project, home, private: ["/state", "/config"].map(Path::new), ceiling: Path::new("/etc/sandtree") }
}

/// A folder of this process's own. From the first call on, the process can write and list nothing but the temporary
/// folder and `fuzz/`, so neither an input nor a bug that it meets can harm the machine or walk all of it.
pub fn scratch() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let temporary = std::env::temp_dir().canonicalize().unwrap();
        let access = AccessFs::from_write(ABI::V3) | AccessFs::ReadDir;
        let rules = path_beneath_rules([&temporary, Path::new(env!("CARGO_MANIFEST_DIR"))], access);
        let rules = Ruleset::default().handle_access(access).unwrap().create().unwrap().add_rules(rules).unwrap();
        assert_ne!(rules.restrict_self().unwrap().ruleset, RulesetStatus::NotEnforced, "this target needs Landlock");
        let folder = temporary.join(format!("sandtree-fuzz-{}", std::process::id()));
        std::fs::create_dir_all(&folder).unwrap();
        folder
    });
    &FOLDER
}
