//! What a sandbox's private home starts with for its agents: changed copies of their settings, and stand-ins for logins.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sandtree_error::Result;
use sandtree_files::RelPath;
use sandtree_policy::Policy;
use sandtree_policy::network::Secret;
use serde_json::{Map, Value};

use crate::preset::{Settings, When};
use crate::{Host, Launch, Preset, document, login, scrub};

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
    documents: BTreeMap<RelPath, Value>,
    copies: BTreeMap<RelPath, Vec<u8>>,
}

/// One preset, for one sandbox.
struct Fitting<'a> {
    preset: &'a Preset,
    host: Host<'a>,
    inside: &'a Inside<'a>,
    secrets: Vec<&'a Secret>,
}

impl Outfit {
    pub fn add(&mut self, preset: &Preset, host: Host, inside: &Inside) -> Result<()> {
        let secrets = inside.policy.secrets().filter(|secret| preset.key_names().any(|name| *name == secret.name));
        let mut secrets = Vec::from_iter(secrets);
        secrets.dedup_by_key(|secret| &secret.name);
        let (fitting, data) = (Fitting { preset, host, inside, secrets }, &preset.data);
        for path in data.copy.iter().map(|path| &path.0) {
            let real = preset.on_host(host, path);
            if real.is_dir() {
                self.folders.push((path.clone(), real));
            } else if let Some(bytes) = fitting.contents(path)? {
                self.copies.insert(path.clone(), bytes);
            }
        }
        fitting.add_settings(&mut self.documents)?;
        fitting.add_logins(&mut self.documents)?;
        let logins = data.api.iter().flat_map(|api| &api.login).map(|login| &login.file);
        let guarded = logins.chain(data.variables.iter().map(|place| &place.file));
        self.guarded.extend(guarded.map(|file| preset.on_host(host, &file.0)));
        self.launches.push(fitting.launch());
        Ok(())
    }

    pub fn files(&self) -> Result<Vec<(RelPath, Vec<u8>)>> {
        let written = self.documents.iter().map(|(path, value)| (path.clone(), document::write(path.as_path(), value)));
        let files = BTreeMap::from_iter(self.copies.clone().into_iter().chain(written));
        let is_too_much = files.values().map(Vec::len).sum::<usize>() > MOST_BYTES;
        match files.iter().max_by_key(|(_, bytes)| bytes.len()).filter(|_| is_too_much) {
            Some((path, _)) => {
                let message = format!("the agent's settings have over 1 MB to copy, and ~/{path} is the largest");
                Err(sandtree_error::Error::new(
                    "agent_settings_invalid",
                    message,
                    "shorten it, or leave it out with --hide",
                ))
            }
            None => Ok(Vec::from_iter(files)),
        }
    }
}

impl Fitting<'_> {
    fn holds(&self, when: Option<&When>) -> bool {
        let policy = self.inside.policy;
        match when {
            None => true,
            Some(When::Unattended) => {
                policy.in_place(self.inside.project).is_none() && policy.write_through().next().is_none()
            }
            Some(When::Delegate) => policy.delegates(),
            Some(When::Only(name)) => matches!(self.secrets[..], [only] if only.name == *name),
        }
    }

    fn launch(&self) -> Launch {
        let data = &self.preset.data;
        let flags = data.flag.iter().filter(|flag| self.holds(flag.when.as_ref()));
        Launch {
            name: self.preset.name.clone(),
            program: self.preset.program().into(),
            flags: flags.map(|flag| crate::launch::Flag { when: None, ..flag.clone() }).collect(),
            task: data.task.clone(),
            is_unattended: self.holds(Some(&When::Unattended)),
            keys: self.secrets.iter().map(|secret| secret.name.clone()).collect(),
            places: data.places.keys().map(|place| place.0.clone()).collect(),
            conversations: data.conversations.iter().map(|folder| folder.0.clone()).collect(),
            traces: data.traces.iter().map(|path| path.0.clone()).collect(),
        }
    }

    fn contents(&self, path: &RelPath) -> Result<Option<Vec<u8>>> {
        let file = self.preset.on_host(self.host, path);
        let real = file.canonicalize().unwrap_or_else(|_| file.clone());
        if self.inside.policy.hidden().any(|hidden| real.starts_with(hidden) || file.starts_with(hidden)) {
            return Ok(None);
        }
        let bytes = document::bytes_of(&file)?;
        Ok(bytes.and_then(|bytes| (self.inside.unwire)(self.preset.program(), path.as_path(), &bytes)))
    }

    /// `value` with the sandbox's own things in place of `{project}` and its like, in keys too.
    fn filled(&self, value: &Value) -> Value {
        let Inside { project, program, socket, .. } = self.inside;
        let text = |text: &str| {
            let text = self.secrets.iter().fold(text.into(), |text: String, secret| {
                let (name, placeholder) = (&secret.name, secret.placeholder());
                // Claude Code knows a key by its last 20 characters.
                text.replace(&format!("{{{name}}}"), &placeholder)
                    .replace(&format!("{{{name}:20}}"), &placeholder[placeholder.len() - 20..])
            });
            let paths = [("{sandtree}", program), ("{socket}", socket), ("{project}", project)];
            paths.iter().fold(text, |text, (mark, path)| text.replace(mark, &path.to_string_lossy()))
        };
        match value {
            Value::String(own) => text(own).into(),
            Value::Array(items) => items.iter().map(|item| self.filled(item)).collect(),
            Value::Object(fields) => fields.iter().map(|(key, value)| (text(key), self.filled(value))).collect(),
            plain => plain.clone(),
        }
    }

    /// The host's file with no key in it, and with each API's URL as it is inside.
    fn cleaned(&self, path: &RelPath, entries: &[&Settings]) -> Result<Option<Value>> {
        let (preset, data) = (self.preset, &self.preset.data);
        let is_login = data.api.iter().flat_map(|api| &api.login).any(|login| login.file.0 == *path);
        let kept = Vec::from_iter(entries.iter().filter_map(|entry| entry.keep.as_ref()).flatten());
        let is_selected = is_login || entries.iter().any(|entry| entry.keep.is_some());
        let Some(bytes) = self.contents(path)? else { return Ok(None) };
        let mut settings = document::parse(&preset.on_host(self.host, path), &bytes)?;
        if is_selected {
            let top = settings.as_object().filter(|_| entries.iter().any(|entry| entry.keep_switches));
            let switches = top.into_iter().flatten().filter(|(_, value)| value.is_boolean() || value.is_number());
            let switches = switches.map(|(key, value)| (key, value.clone())).collect();
            settings = document::select(&settings, kept.iter().map(|pointer| pointer.0.as_str()));
            document::merge(&mut settings, switches);
        }
        let keys = data.api.iter().flat_map(|api| &api.keys).map(|name| preset.variable(self.host, &name.0));
        let keys = keys.collect::<Result<Vec<_>>>()?.into_iter().flatten().map(|(_, value)| value.trim().to_owned());
        scrub::scrub(&mut settings, &Vec::from_iter(keys.filter(|key| key.len() >= scrub::SHORTEST_KEY)));
        for place in data.variables.iter().filter(|place| place.file.0 == *path) {
            preset.key_names().for_each(|name| document::remove(&mut settings, &place.pointer_to(name)));
            for name in data.api.iter().flat_map(|api| &api.url) {
                let inside = self.inside.policy.variables().find(|(own, _)| ***own == *name.0.as_bytes());
                if let Some((old, url)) =
                    settings.pointer_mut(&place.pointer_to(&name.0)).zip(inside.and_then(|it| it.1))
                {
                    *old = String::from_utf8_lossy(url).into();
                }
            }
        }
        Ok(Some(settings))
    }

    fn add_settings(&self, documents: &mut BTreeMap<RelPath, Value>) -> Result<()> {
        let mut by_file = BTreeMap::<&RelPath, Vec<&Settings>>::new();
        for entry in self.preset.data.settings.iter().filter(|entry| self.holds(entry.when.as_ref())) {
            by_file.entry(&entry.file.0).or_default().push(entry);
        }
        for (path, entries) in by_file {
            let found = documents.remove(path).map_or_else(|| self.cleaned(path, &entries), |had| Ok(Some(had)))?;
            if found.is_some() || entries.iter().any(|entry| !entry.set.is_empty()) {
                let mut settings = found.unwrap_or_else(|| Map::new().into());
                for entry in entries {
                    entry.drop.iter().for_each(|pointer| document::remove(&mut settings, &pointer.0));
                    document::merge(&mut settings, self.filled(&entry.set.clone().into()));
                }
                documents.insert(path.clone(), settings);
            }
        }
        Ok(())
    }

    fn add_logins(&self, documents: &mut BTreeMap<RelPath, Value>) -> Result<()> {
        for own in self.preset.data.api.iter().flat_map(|api| &api.login) {
            let Some(secret) = self.secrets.iter().find(|secret| secret.name == own.name.0) else { continue };
            let real =
                self.preset.read(self.host, &own.file.0)?.filter(|real| login::token_in(real, &own.token.0).is_some());
            let stand_in = own.stand_in(&real.unwrap_or_default(), &secret.placeholder());
            document::merge(documents.entry(own.file.0.clone()).or_insert(Value::Null), stand_in);
        }
        Ok(())
    }
}
