//! Where presets come from: ours, and the user's, which add to one of ours or stand alone.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Error, Result};
use sandtree_files::optional;
use sandtree_policy::{Anchors, NO_AGENT, Rule, Source};

use crate::Preset;
use crate::document::line_of;
use crate::launch::GOAL;
use crate::preset::Data;

const BUILT_IN: [(&str, &str); 5] = [
    ("claude", include_str!("../presets/claude.toml")),
    ("codex", include_str!("../presets/codex.toml")),
    ("gemini", include_str!("../presets/gemini.toml")),
    ("goose", include_str!("../presets/goose.toml")),
    ("opencode", include_str!("../presets/opencode.toml")),
];

/// How many presets one may build on, which also ends a circle.
const MOST_BASES: usize = 8;

/// The presets that one user has.
pub struct Shelf<'a> {
    /// sandtree's config folder.
    pub config: &'a Path,
    pub anchors: Anchors<'a>,
}

impl Shelf<'_> {
    pub fn file(&self, name: &str) -> PathBuf {
        self.config.join("agents").join(format!("{name}.toml"))
    }

    pub fn built_in(name: &str) -> Option<&'static str> {
        BUILT_IN.iter().find(|(own, _)| *own == name).map(|(_, text)| *text)
    }

    /// It costs one `stat`.
    pub fn has(&self, name: &str) -> bool {
        name != NO_AGENT && (Self::built_in(name).is_some() || self.file(name).symlink_metadata().is_ok())
    }

    pub fn names(&self) -> BTreeSet<String> {
        let files = self.config.join("agents").read_dir().into_iter().flatten().flatten();
        let own = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
        own.chain(BUILT_IN.map(|(name, _)| name.into())).filter(|name| name != NO_AGENT).collect()
    }

    pub fn load(&self, name: &str) -> Result<Preset> {
        self.load_named(name, MOST_BASES)
    }

    fn load_named(&self, name: &str, room: usize) -> Result<Preset> {
        let mut preset = self.load_onto(name, room)?;
        preset.data.program.get_or_insert_with(|| name.into());
        Ok(Preset { name: name.into(), ..preset })
    }

    fn load_onto(&self, name: &str, room: usize) -> Result<Preset> {
        let file = self.file(name);
        let built_in = Self::built_in(name).map(|text| self.parse(Path::new(name), text)).transpose()?;
        let Some(bytes) = optional(std::fs::read(&file)).doing(|| format!("read {}", file.display()))? else {
            return built_in.filter(|_| !file.is_symlink()).ok_or_else(|| self.unknown(name));
        };
        let own = self.parse(&file, &sandtree_policy::text_of(&file, &bytes)?)?;
        let base = match (&own.data.extends, room) {
            (Some(base), _) if base == name && built_in.is_some() => built_in,
            (Some(_), 0) => return Err(invalid(&file, "`extends` goes round in a circle")),
            (Some(base), _) => Some(self.load_named(base, room - 1)?),
            (None, _) => built_in,
        };
        Ok(own.over(base.unwrap_or_default()))
    }

    fn unknown(&self, name: &str) -> Error {
        let hint = format!(
            "there are {}; your own goes in {}",
            Vec::from_iter(self.names()).join(", "),
            self.file(name).display()
        );
        Error::new("agent_unknown", format!("there is no preset named \"{name}\""), hint)
    }

    fn parse(&self, file: &Path, text: &str) -> Result<Preset> {
        let rules = sandtree_policy::parse_section(file, text, Source::Preset, &self.anchors)?;
        let data: Data = toml::from_str(text).map_err(|cause: toml::de::Error| {
            let line = line_of(&cause, text);
            invalid(file, &format!("line {line}: {}", cause.message()))
        })?;
        let is_movable = |moved: &String| moved.is_empty() || moved.starts_with('$');
        let fault = match () {
            () if data.task.as_ref().is_some_and(|task| !task.iter().any(|word| word.contains(GOAL))) => {
                "`task` has no {goal}"
            }
            () if !data.places.values().all(is_movable) => "a place is neither \"\" nor \"$VARIABLE[/PATH]\"",
            () if data.api.iter().any(|api| api.hosts.is_empty() && api.url.is_none()) => "an `api` has no `hosts`",
            () if rules.iter().any(|stated| matches!(stated.rule, Rule::Agent(_))) => {
                "its policy names an agent; `extends` builds on another preset"
            }
            () => {
                let rules = rules.into_iter().map(|stated| stated.rule).collect();
                return Ok(Preset { name: String::new(), data, rules });
            }
        };
        Err(invalid(file, fault))
    }
}

fn invalid(file: &Path, cause: &str) -> Error {
    let hint = "`sandtree agents claude` prints a preset to go by";
    Error::new("preset_invalid", format!("{}: {cause}", file.display()), hint)
}
