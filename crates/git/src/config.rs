//! Git's config as a flat list, and the parts of it that a sandbox may see.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use gix_config::file::{Metadata, includes, init};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{RelPath, optional};

use crate::Repository;

/// Where the user's own git files are.
#[derive(Clone, Debug)]
pub struct User {
    pub home: PathBuf,
    /// `$XDG_CONFIG_HOME/git`.
    pub folder: PathBuf,
    /// `$GIT_CONFIG_GLOBAL`, which stands in for both usual files.
    pub global: Option<PathBuf>,
}

/// Section and key are in lower case.
#[derive(Clone, Debug)]
struct Setting {
    section: String,
    subsection: Option<BString>,
    key: String,
    value: BString,
}

/// Settings in the order in which git reads them, with included files in place.
#[derive(Clone, Debug, Default)]
pub struct Config {
    settings: Vec<Setting>,
    /// The files that an `include` names, whether or not they exist or its condition holds.
    included: Vec<PathBuf>,
}

/// Sections of a repository's config that hold logins, or that name signers and files which are not there inside.
const PRIVATE_SECTIONS: &[&str] = &["credential", "gpg", "http", "imap", "include", "includeif", "sendemail"];
const PRIVATE_KEY_PARTS: &[&str] = &["askpass", "fsmonitor", "gpgsign", "key", "passw", "proxy", "secret", "token"];

/// What carries in from the user's own config; an empty key stands for the whole section.
const CARRIED: &[(&str, &[&str])] = &[
    ("user", &["name", "email"]),
    ("author", &[]),
    ("committer", &[]),
    ("alias", &[]),
    ("init", &["defaultbranch"]),
    ("core", &["autocrlf", "eol", "quotepath"]),
    ("merge", &["conflictstyle"]),
    ("pull", &[]),
    ("rebase", &[]),
];

const NO_SIGNING: &[u8] = b"[commit]\n\tgpgsign = false\n[tag]\n\tgpgsign = false\n\tforcesignannotated = false\n";

impl Config {
    /// The user's config, as it applies to the repository at `git_dir`.
    pub fn of_user(user: &User, git_dir: Option<&Path>) -> Result<Self> {
        let usual = || vec![user.folder.join("config"), user.home.join(".gitconfig")];
        Self::read(&user.global.clone().map_or_else(usual, |file| vec![file]), user, git_dir)
    }

    /// The user's config and then the repository's.
    pub fn in_effect(user: &User, repository: &Repository) -> Result<Self> {
        let mut config = Self::of_user(user, Some(&repository.git_dir))?;
        let files = [repository.common_dir.join("config"), repository.git_dir.join("config.worktree")];
        let own = Self::read(&files, user, Some(&repository.git_dir))?;
        config.settings.extend(own.settings);
        config.included.extend(own.included);
        Ok(config)
    }

    pub(crate) fn read(files: &[PathBuf], user: &User, git_dir: Option<&Path>) -> Result<Self> {
        let mut includes = includes::Options::follow_without_conditional(Some(&user.home));
        includes.conditional.git_dir = git_dir;
        includes.interpolate.home_for_user = None;
        includes.err_on_missing_config_path = false;
        let options = init::Options { includes, lossy: true, ignore_io_errors: false };
        let mut config = Self::default();
        for file in files {
            let read = optional(std::fs::read(file)).doing(|| format!("read {}", file.display()))?;
            let Some(mut bytes) = read else { continue };
            let parsed = gix_config::File::from_bytes_owned(&mut bytes, Metadata::api().at(file), options);
            config.add(&parsed.map_err(|cause| {
                let message = format!("cannot read git's config in {}: {cause}", file.display());
                Error::new("git_config_invalid", message, "`git config --list` shows the line to correct")
            })?);
        }
        Ok(config)
    }

    fn add(&mut self, file: &gix_config::File) {
        for section in file.sections() {
            if section.header().name().to_ascii_lowercase().starts_with(b"include") {
                let folder = section.meta().path.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
                self.included.extend(section.values("path").iter().map(|path| folder.join(OsStr::from_bytes(path))));
            }
            for (key, value) in section.body() {
                let is_bare_key = value.is_empty() && section.value_implicit(&key) == Some(None);
                self.settings.push(Setting {
                    section: section.header().name().to_string().to_ascii_lowercase(),
                    subsection: section.header().subsection_name().map(ToOwned::to_owned),
                    key: key.to_ascii_lowercase(),
                    value: if is_bare_key { "true".into() } else { value },
                });
            }
        }
    }

    /// The paths in the `.gitmodules` of `worktree`. What git would not accept there is passed over.
    pub(crate) fn submodule_paths(worktree: &Path) -> Vec<RelPath> {
        let file = worktree.join(".gitmodules");
        let bytes = file.symlink_metadata().ok().filter(|found| found.is_file()).and_then(|_| std::fs::read(file).ok());
        let parse =
            |bytes: Vec<u8>| gix_config::File::from_bytes_no_includes(&bytes, Metadata::api(), Default::default());
        let mut config = Self::default();
        bytes.map(parse).into_iter().flatten().for_each(|file| config.add(&file));
        let paths = config.settings.iter().filter(|setting| setting.section == "submodule" && setting.key == "path");
        paths.filter_map(|setting| RelPath::new(&setting.value)).filter(|path| !path.is_root()).collect()
    }

    pub fn included(&self) -> &[PathBuf] {
        &self.included
    }

    /// The last value of `section.key`, both given in lower case.
    pub fn get(&self, section: &str, key: &str) -> Option<&[u8]> {
        let is_it =
            |setting: &&Setting| setting.section == section && setting.subsection.is_none() && setting.key == key;
        self.settings.iter().rfind(is_it).map(|setting| setting.value.as_bytes())
    }

    pub fn is_on(&self, section: &str, key: &str) -> bool {
        self.get(section, key)
            .is_some_and(|value| matches!(&*value.to_ascii_lowercase(), b"true" | b"yes" | b"on" | b"1"))
    }

    /// A value that names a path, with `~/` expanded.
    pub fn path(&self, section: &str, key: &str, user: &User) -> Option<PathBuf> {
        let path = Path::new(OsStr::from_bytes(self.get(section, key)?));
        Some(path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| user.home.join(rest)))
    }

    /// The patterns that the user ignores everywhere.
    pub fn global_ignores(&self, user: &User) -> Vec<u8> {
        let file = self.path("core", "excludesfile", user).unwrap_or_else(|| user.folder.join("ignore"));
        std::fs::read(file).unwrap_or_default()
    }

    /// The user's config for a sandbox: identity, aliases and a few habits, and no signing.
    pub fn carried(&self) -> Vec<u8> {
        let is_carried = |setting: &&Setting| {
            let keys = CARRIED.iter().find(|(section, _)| *section == setting.section).map(|(_, keys)| keys);
            keys.is_some_and(|keys| keys.is_empty() || keys.contains(&setting.key.as_str()))
                || (setting.section == "filter" && setting.subsection.as_ref().is_some_and(|name| name == "lfs"))
        };
        [&write(self.settings.iter().filter(is_carried)), NO_SIGNING].concat()
    }

    /// What `file`, a config of the repository at `git_dir`, says without its credentials.
    pub fn scrubbed(file: &Path, user: &User, git_dir: &Path) -> Result<Vec<u8>> {
        Ok(Self::read(&[file.into()], user, Some(git_dir))?.without_credentials())
    }

    /// A repository's config for a sandbox: all of it but credentials and signing.
    fn without_credentials(&self) -> Vec<u8> {
        write(self.settings.iter().filter(|setting| {
            !PRIVATE_SECTIONS.contains(&setting.section.as_str())
                && !PRIVATE_KEY_PARTS.iter().any(|part| setting.key.contains(part))
                && !matches!(setting.key.as_str(), "sshcommand" | "forcesignannotated")
                // Inside, the user's ignores are in their usual place.
                && (setting.key != "excludesfile" || !setting.value.starts_with(b"~"))
        }))
    }
}

fn write<'a>(settings: impl Iterator<Item = &'a Setting>) -> Vec<u8> {
    let quote = |text: &[u8]| {
        let escaped = strip_logins(text).replace("\\", "\\\\").replace("\"", "\\\"").replace("\n", "\\n");
        [b"\"", &escaped[..], b"\""].concat()
    };
    let mut text = Vec::new();
    let mut open = None;
    for Setting { section, subsection, key, value } in settings {
        if open.replace((section, subsection)) != Some((section, subsection)) {
            let subsection = subsection.as_ref().map(|name| [b" ", &quote(name)[..]].concat()).unwrap_or_default();
            text.extend([&b"["[..], section.as_bytes(), &subsection, b"]\n"].concat());
        }
        let is_plain =
            !value.is_empty() && value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(byte));
        let value = if is_plain { value.to_vec() } else { quote(value) };
        text.extend([b"\t", key.as_bytes(), b" = ", &value, b"\n"].concat());
    }
    text
}

/// Removes `user:password@` from every URL in `text`. A lone name can be a token too, except over ssh.
fn strip_logins(text: &[u8]) -> Vec<u8> {
    let mut clean = Vec::new();
    let mut rest = text;
    while let Some(scheme_end) = rest.find("://") {
        let (before, after) = rest.split_at(scheme_end + 3);
        let authority = &after[..after.find_byteset("/ \t\n").unwrap_or(after.len())];
        let is_ssh_name =
            before.ends_with(b"ssh://") && !authority.split_str("@").next().unwrap_or_default().contains(&b':');
        clean.extend(before);
        rest = authority.rfind_byte(b'@').filter(|_| !is_ssh_name).map_or(after, |at| &after[at + 1..]);
    }
    [&clean, rest].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, included: &str) -> Config {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("config"), text).unwrap();
        std::fs::write(folder.path().join("more"), included).unwrap();
        let user = User { home: folder.path().into(), folder: folder.path().into(), global: None };
        Config::of_user(&user, None).unwrap()
    }

    #[test]
    fn credentials_are_removed_wherever_they_stand() {
        let config = read(
            "[core]\n\tbare\n[remote \"origin\"]\n\turl = https://me:CANARY@example.com/r.git\n\
             [url \"https://CANARY@example.com/\"]\n\tinsteadOf = ssh://git@example.com/\n[include]\n\tpath = ~/more\n",
            "[http]\n\textraHeader = Authorization: CANARY\n[github]\n\ttoken = CANARY\n[commit]\n\tgpgSign = true\n",
        );
        assert_eq!(
            config.without_credentials().as_bstr(),
            "[core]\n\tbare = true\n[remote \"origin\"]\n\turl = \"https://example.com/r.git\"\n\
             [url \"https://example.com/\"]\n\tinsteadof = \"ssh://git@example.com/\"\n"
        );
        assert_eq!(config.included().len(), 1);
    }

    #[test]
    fn identity_and_aliases_carry_with_their_quoting() {
        let config = read("[user]\nname = A \\\"B\\\" C\nsigningKey = K\n[alias]\nx = \"!echo a;b\"\n", "");
        let again = read(str::from_utf8(&config.carried()).unwrap(), "");
        assert_eq!(again.get("user", "name").unwrap().as_bstr(), "A \"B\" C");
        assert_eq!(again.get("alias", "x").unwrap().as_bstr(), "!echo a;b");
        assert_eq!(again.get("user", "signingkey"), None);
    }
}
