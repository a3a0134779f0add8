//! One preset, applied to one sandbox.

use std::collections::BTreeMap;
use std::path::PathBuf;

use sandtree_error::Result;
use sandtree_files::RelPath;
use sandtree_policy::network::Secret;
use serde_json::{Map, Value};

use crate::host::Found;
use crate::launch::Flag;
use crate::preset::{InHome, Settings, When};
use crate::provider::{Given, Provider};
use crate::{Host, Inside, Launch, Preset, document, scrub};

pub(crate) struct Fitting<'a> {
    preset: &'a Preset,
    host: Host<'a>,
    inside: &'a Inside<'a>,
    providers: Vec<Provider<'a>>,
    /// By the preset's names for them.
    placeholders: BTreeMap<&'a str, String>,
    /// The values of the user's keys.
    known: Vec<String>,
}

impl<'a> Fitting<'a> {
    pub fn new(preset: &'a Preset, host: Host<'a>, inside: &'a Inside<'a>) -> Result<Self> {
        let (providers, mut placeholders, mut known) = (preset.providers(host)?, BTreeMap::new(), Vec::new());
        for credential in providers.iter().flat_map(|provider| &provider.credentials) {
            let name = if let Given::Secret { name, .. } = &credential.given { name } else { credential.key };
            let secret = inside.policy.secrets().find(|secret| secret.name == name);
            placeholders.extend(secret.map(Secret::placeholder).map(|placeholder| (credential.key, placeholder)));
        }
        for key in preset.data.api.iter().flat_map(|api| &api.keys) {
            let values = [std::env::var(&key.0).ok(), preset.variable(host, &key.0)?.map(|(_, value)| value)];
            let values = values.into_iter().flatten().map(|value| value.trim().to_owned());
            known.extend(values.filter(|value| value.len() > crate::provider::LONGEST_DUMMY));
        }
        Ok(Self { preset, host, inside, providers, placeholders, known })
    }

    fn holds(&self, when: Option<&When>) -> bool {
        let Inside { policy, project, .. } = self.inside;
        match when {
            None => true,
            Some(When::Unattended) => policy.in_place(project).is_none() && policy.write_through().next().is_none(),
            Some(When::Delegate) => policy.delegates(),
            Some(When::Only(name)) => self.placeholders.keys().eq([name]),
        }
    }

    pub fn launch(&self) -> Launch {
        let (data, paths) = (&self.preset.data, |paths: &[InHome]| paths.iter().map(|path| path.0.clone()).collect());
        let flags = data.flag.iter().filter(|flag| self.holds(flag.when.as_ref()));
        Launch {
            name: self.preset.name.clone(),
            program: self.preset.program().into(),
            flags: flags.map(|flag| Flag { when: None, ..flag.clone() }).collect(),
            task: data.task.clone(),
            is_unattended: self.holds(Some(&When::Unattended)),
            places: data.places.keys().map(|place| place.0.clone()).collect(),
            conversations: paths(&data.conversations),
            traces: paths(&data.traces),
            ..Launch::default()
        }
    }

    fn contents(&self, path: &RelPath) -> Result<Option<Vec<u8>>> {
        let bytes = self.preset.bytes_of(self.host, path)?;
        Ok(bytes.and_then(|bytes| (self.inside.unwire)(self.preset.program(), path.as_path(), &bytes)))
    }

    /// The file, with no key in its text. `None` for one of the `guarded`, under whatever name.
    pub fn copy_of(&self, path: &RelPath, guarded: &[PathBuf]) -> Result<Option<Vec<u8>>> {
        let real = self.preset.on_host(self.host, path).canonicalize().ok();
        let bytes = self.contents(path)?.filter(|_| guarded.iter().all(|file| file.canonicalize().ok() != real));
        Ok(bytes.map(|bytes| scrub::masked(bytes, &self.known)))
    }

    /// `value` with the sandbox's own things in place of `{project}` and its like, in keys too.
    fn filled(&self, value: &Value) -> Value {
        let Inside { project, program, socket, .. } = self.inside;
        let text = |text: &str| {
            let text = self.placeholders.iter().fold(text.into(), |text: String, (key, placeholder)| {
                // Claude Code knows a key by its last 20 characters.
                let end = &placeholder[placeholder.len() - 20..];
                text.replace(&format!("{{{key}}}"), placeholder).replace(&format!("{{{key}:20}}"), end)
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

    /// What `entries` keep of the host's file, with no credential. `left_out` gets the names of those that were there.
    fn cleaned(&self, path: &RelPath, entries: &[&Settings], left_out: &mut Vec<String>) -> Result<Option<Value>> {
        let (preset, data) = (self.preset, &self.preset.data);
        let Some(bytes) = self.contents(path)? else { return Ok(None) };
        let mut settings = document::parse(&preset.on_host(self.host, path), &bytes)?;
        let is_login = data.api.iter().flat_map(|api| &api.login).any(|login| login.file.0 == *path);
        if is_login || entries.iter().any(|entry| entry.keep.is_some()) {
            let top = settings.as_object().filter(|_| entries.iter().any(|entry| entry.keep_switches));
            let switches = top.into_iter().flatten().filter(|(_, value)| value.is_boolean() || value.is_number());
            let switches = switches.map(|(key, value)| (key, value.clone())).collect();
            let kept = entries.iter().filter_map(|entry| entry.keep.as_ref()).flatten();
            settings = document::select(&settings, kept.map(|pointer| pointer.0.as_str()));
            document::merge(&mut settings, switches);
        }
        entries.iter().flat_map(|entry| &entry.drop).for_each(|pointer| document::remove(&mut settings, &pointer.0));
        for place in data.variables.iter().filter(|place| place.file.0 == *path) {
            let names = data.api.iter().flat_map(|api| api.keys.iter().chain(&api.url));
            names.for_each(|name| document::remove(&mut settings, &place.pointer_to(&name.0)));
        }
        scrub::scrub(&mut settings, &self.known, left_out);
        Ok(Some(settings))
    }

    /// Gives the names of the fields that were left out for looking like credentials.
    pub fn add_settings(&self, documents: &mut BTreeMap<RelPath, Value>) -> Result<Vec<String>> {
        let (mut by_file, mut left_out) = (BTreeMap::<RelPath, Vec<&Settings>>::new(), Vec::new());
        for entry in self.preset.data.settings.iter().filter(|entry| self.holds(entry.when.as_ref())) {
            for path in self.preset.matching(self.host, &entry.file.0) {
                by_file.entry(path).or_default().push(entry);
            }
        }
        for (path, entries) in by_file {
            let had = documents.remove(&path);
            let found = if had.is_some() { had } else { self.cleaned(&path, &entries, &mut left_out)? };
            if found.is_some() || entries.iter().any(|entry| !entry.set.is_empty()) {
                let mut settings = found.unwrap_or_else(|| Map::new().into());
                entries.iter().for_each(|entry| document::merge(&mut settings, self.filled(&entry.set.clone().into())));
                documents.insert(path, settings);
            }
        }
        Ok(left_out)
    }

    /// Puts stand-ins where the host's files have keys, logins and URLs.
    pub fn add_credentials(&self, documents: &mut BTreeMap<RelPath, Value>) -> Result<()> {
        let mut put = |found: &Found, value: &str, around: Value| {
            if let Found::File(file, pointer) = found {
                let document = documents.entry(file.clone()).or_insert(Value::Null);
                document::merge(document, around);
                document::set(document, pointer, value.into());
            }
        };
        let nothing = || Value::from(Map::new());
        for Provider { moved, credentials, .. } in &self.providers {
            moved.iter().for_each(|(found, moved)| put(found, &moved.url, nothing()));
            for credential in credentials {
                match (&credential.given, self.placeholders.get(credential.key)) {
                    (Given::Dummy(value), _) => put(&credential.found, value, nothing()),
                    (Given::Secret { login: Some(own), .. }, Some(placeholder)) => {
                        let real = self.preset.read(self.host, &own.file.0)?.unwrap_or_default();
                        put(&credential.found, placeholder, own.stand_in(&real));
                    }
                    (_, Some(placeholder)) => put(&credential.found, placeholder, nothing()),
                    (_, None) => {}
                }
            }
        }
        Ok(())
    }
}
