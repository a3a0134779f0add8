//! What a sandbox's private home starts with for its agents: changed copies of their settings, and stand-ins for logins.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sandtree_error::{Error, Result};
use sandtree_files::RelPath;
use sandtree_policy::Policy;
use serde_json::Value;

use crate::fitting::Fitting;
use crate::{Host, Launch, Preset, document};

/// The files go into a sandbox's record, which each command reads.
const MOST_BYTES: usize = 1 << 20;

/// Given an agent's program and a path below home: the file without what `sandtree wire` put there, which would not work
/// inside. `None` where that is all of it.
pub type Unwire = fn(&str, &Path, &[u8]) -> Option<Vec<u8>>;

/// The sandbox that is being made.
pub struct Inside<'a> {
    pub policy: &'a Policy,
    pub project: &'a Path,
    /// Where it has sandtree, and the socket for that.
    pub program: &'a Path,
    pub socket: &'a Path,
    pub unwire: Unwire,
}

#[derive(Default)]
pub struct Outfit {
    pub launches: Vec<Launch>,
    /// Below home, each with the host's folder that it shows copy-on-write.
    pub folders: Vec<(RelPath, PathBuf)>,
    /// The host's files that may hold a login, whether or not they exist.
    pub guarded: Vec<PathBuf>,
    pub(crate) documents: BTreeMap<RelPath, Value>,
    copies: BTreeMap<RelPath, Vec<u8>>,
}

/// The paths in the commands of hooks and their like, as far as they are written from home.
fn scripts_in(value: &Value, is_command: bool, home: &Path, found: &mut Vec<RelPath>) {
    match value {
        Value::String(text) if is_command => {
            let text = ["${HOME}/", "$HOME/"]
                .iter()
                .fold(text.replace(['"', '\''], ""), |text, mark| text.replace(mark, "~/"));
            let words = text.split(|c: char| c.is_whitespace() || ";|&()<>".contains(c));
            found.extend(words.filter_map(|word| match word.strip_prefix("~/") {
                Some(rest) => RelPath::new(rest),
                None => RelPath::below(home, Path::new(word)),
            }));
        }
        Value::Array(items) => items.iter().for_each(|item| scripts_in(item, is_command, home, found)),
        Value::Object(fields) => {
            fields.iter().for_each(|(key, inner)| scripts_in(inner, key == "command" || key == "notify", home, found));
        }
        _ => {}
    }
}

impl Outfit {
    pub fn add(&mut self, preset: &Preset, host: Host, inside: &Inside) -> Result<()> {
        let (fitting, data) = (Fitting::new(preset, host, inside)?, &preset.data);
        let logins = data.api.iter().flat_map(|api| &api.login).map(|login| &login.file);
        let guarded = logins.chain(data.variables.iter().map(|place| &place.file));
        self.guarded.extend(guarded.map(|file| preset.on_host(host, &file.0)));
        let mut launch = fitting.launch();
        launch.left_out = fitting.add_settings(&mut self.documents)?;
        fitting.add_credentials(&mut self.documents)?;
        for path in data.installed.iter().map(|path| &path.0) {
            let found = [path.under(host.home), preset.on_host(host, path)].into_iter().find(|real| real.is_dir());
            self.folders.extend(found.map(|real| (path.clone(), real)));
        }
        for path in data.copy.iter().flat_map(|path| preset.matching(host, &path.0)) {
            let real = preset.on_host(host, &path);
            let is_own = launch.places.iter().any(|place| path.is_within(place));
            launch.also_shown.extend((!is_own && real.exists()).then(|| path.clone()));
            if real.is_dir() { self.folders.push((path, real)) } else { self.copy(&fitting, path)? }
        }
        let mut scripts = Vec::new();
        self.documents.values().for_each(|settings| scripts_in(settings, false, host.home, &mut scripts));
        for path in scripts {
            let is_in = |top: &RelPath| path.is_within(top);
            let mut elsewhere =
                self.folders.iter().map(|(top, _)| top).chain(&launch.conversations).chain(&launch.traces);
            if launch.places.iter().any(is_in) && !elsewhere.any(is_in) && is_script(&preset.on_host(host, &path)) {
                self.copy(&fitting, path)?;
            }
        }
        self.launches.push(launch);
        Ok(())
    }

    fn copy(&mut self, fitting: &Fitting, path: RelPath) -> Result<()> {
        self.copies.extend(fitting.copy_of(&path, &self.guarded)?.map(|bytes| (path, bytes)));
        Ok(())
    }

    pub fn files(&self) -> Result<Vec<(RelPath, Vec<u8>)>> {
        let written = self.documents.iter().map(|(path, value)| (path.clone(), document::write(path.as_path(), value)));
        let files = BTreeMap::from_iter(self.copies.clone().into_iter().chain(written));
        let is_too_much = files.values().map(Vec::len).sum::<usize>() > MOST_BYTES;
        match files.iter().max_by_key(|(_, bytes)| bytes.len()).filter(|_| is_too_much) {
            Some((path, _)) => {
                let message = format!("the agent's settings have over 1 MB to copy, and ~/{path} is the largest");
                Err(Error::new("agent_settings_invalid", message, "shorten it, or leave it out with --hide"))
            }
            None => Ok(Vec::from_iter(files)),
        }
    }
}

/// A command may also name its log, or a file with a key.
fn is_script(file: &Path) -> bool {
    let is_named_so =
        file.extension().is_some_and(|end| ["sh", "py", "js", "mjs", "ts", "rb"].iter().any(|it| end == *it));
    file.is_file()
        && (is_named_so || document::bytes_of(file).is_ok_and(|it| it.is_some_and(|it| it.starts_with(b"#!"))))
}
