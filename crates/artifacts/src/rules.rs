//! The checks that a file must pass, and the quotas. Those that need its contents are in [`crate::content`].

use sandtree_error::Error;
use sandtree_files::{ByteString, RelPath, escape};
use sandtree_log::Refusal;

pub const MAX_FILE: u64 = 50 << 20;
pub const MAX_TOTAL: u64 = 500 << 20;
pub const MAX_FILES: usize = 200;

/// Of a name, in bytes and in components. A component leaves room for what makes a name unique.
pub const MAX_NAME: usize = 1024;
pub const MAX_DEPTH: usize = 8;
const MAX_COMPONENT: usize = 200;

/// In the order in which they are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Manifest,
    Outside,
    InWorkspace,
    Link,
    Missing,
    NotAFile,
    Name,
    Extension,
    Count,
    Size,
    Total,
    Unreadable,
    Type,
    Active,
    NotStored,
}

impl Check {
    pub fn code(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Manifest => ("artifact_manifest", "write {\"version\": 1, \"artifacts\": [{\"path\": ...}]}"),
            Self::Outside => ("artifact_outside", "copy the file into $SANDTREE_ARTIFACTS"),
            Self::InWorkspace => ("artifact_in_workspace", "have it written to /tmp, or take it with `sandtree cp`"),
            Self::Link => ("artifact_link", "name or copy the file itself"),
            Self::Missing => ("artifact_missing", "check the path, and that the command wrote it"),
            Self::NotAFile => ("artifact_not_a_file", "name a regular file; pack a folder with tar first"),
            Self::Name => ("artifact_name", "give it a plain name"),
            Self::Extension => ("artifact_extension", "take other files with `exec --collect` or `sandtree cp`"),
            Self::Count => ("artifact_count", "take it with `sandtree cp`; a fork has a quota of its own"),
            Self::Size => ("artifact_size", "take it with `sandtree cp`"),
            Self::Total => ("artifact_total", "take it with `sandtree cp`; a fork has a quota of its own"),
            Self::Unreadable => ("artifact_unreadable", "remove the cause and try again"),
            Self::Type => ("artifact_type", "write it in the format that its extension names"),
            Self::Active => ("artifact_active", "write it without scripts and outside references"),
            Self::NotStored => ("artifact_not_stored", "free some space and try again"),
        }
    }

    pub fn fails(self, reason: impl Into<String>) -> Fault {
        Fault { check: self, reason: reason.into() }
    }
}

/// Why a file is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub check: Check,
    pub reason: String,
}

impl Fault {
    pub fn of(&self, path: &[u8]) -> Refusal {
        let path = ByteString::from(&path[..path.len().min(MAX_NAME)]);
        Refusal { path, code: self.check.code().into(), reason: one_line(&self.reason, 300) }
    }

    /// `action` completes "cannot ...".
    pub fn error(&self, action: &str) -> Error {
        let (code, hint) = self.check.words();
        Error::new(code, format!("cannot {action}: {}", self.reason), hint)
    }
}

pub fn one_line(text: &str, length: usize) -> String {
    let plain = |character| if escape::is_unsafe(character) { ' ' } else { character };
    text.trim().chars().take(length).map(plain).collect::<String>().trim().into()
}

/// A name that starts with a dot could be saved as a setting that the host trusts, such as `.mcp.json`.
pub fn plain_name(path: &RelPath) -> Result<&str, Fault> {
    let name = str::from_utf8(path.as_bytes()).ok().filter(|name| !name.contains(escape::is_unsafe));
    let name = name.ok_or_else(|| Check::Name.fails("its name has a control character, or is not UTF-8"))?;
    if name.split('/').any(|part| part.starts_with('.')) {
        return Err(Check::Name.fails("its name, or a folder's, starts with a dot"));
    }
    if name.len() > MAX_NAME || name.split('/').any(|part| part.len() > MAX_COMPONENT) {
        return Err(Check::Name.fails("its name is too long"));
    }
    if name.split('/').count() > MAX_DEPTH {
        return Err(Check::Name.fails(format!("its path has more than {MAX_DEPTH} parts")));
    }
    Ok(name)
}

/// What the sandbox's other artifacts take, and what all may.
pub struct Room {
    pub files: usize,
    pub bytes: u64,
    pub total: u64,
}

impl Room {
    pub fn admit(&self, size: u64) -> Result<(), Fault> {
        if self.files >= MAX_FILES {
            return Err(Check::Count.fails(format!("a sandbox stores at most {MAX_FILES} artifacts")));
        }
        if size > MAX_FILE {
            return Err(too_large());
        }
        if self.bytes + size > self.total {
            let total = self.total.div_ceil(1 << 20);
            return Err(Check::Total.fails(format!("the sandbox's artifacts would take more than {total} MiB")));
        }
        Ok(())
    }
}

pub fn too_large() -> Fault {
    Check::Size.fails(format!("it is larger than {} MiB", MAX_FILE >> 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_quota_takes_its_last_byte_or_file_and_no_more() {
        let admit = |files, bytes, size| Room { files, bytes, total: MAX_TOTAL }.admit(size).map_err(|it| it.check);
        assert_eq!(admit(MAX_FILES - 1, MAX_TOTAL - MAX_FILE, MAX_FILE), Ok(()));
        assert_eq!(admit(MAX_FILES, MAX_TOTAL, MAX_FILE + 1), Err(Check::Count));
        assert_eq!(admit(0, MAX_TOTAL, MAX_FILE + 1), Err(Check::Size));
        assert_eq!(admit(0, MAX_TOTAL, 1), Err(Check::Total));
    }
}
