//! What a preset says, and where presets come from: ours, and the user's, which add to one of ours or stand alone.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use sandtree_error::{Context, Error, Result};
use sandtree_files::{RelPath, optional};
use sandtree_policy::network::{Ports, RequestRule, Secret, Target};
use sandtree_policy::{Anchors, NO_AGENT, Origin, Rule, Source, Stated};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::launch::{Flag, GOAL};

const BUILT_IN: [(&str, &str); 5] = [
    ("claude", include_str!("../presets/claude.toml")),
    ("codex", include_str!("../presets/codex.toml")),
    ("gemini", include_str!("../presets/gemini.toml")),
    ("goose", include_str!("../presets/goose.toml")),
    ("opencode", include_str!("../presets/opencode.toml")),
];

/// How many presets one may build on, which also ends a circle.
const MOST_BASES: usize = 8;

/// A value that is written as text, and checked as it is read.
macro_rules! checked {
    ($(#[$about:meta])* $name:ident($inner:ty), $read:expr) => {
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
        #[serde(try_from = "String")]
        pub(crate) struct $name(pub $inner);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                let read: fn(&str) -> Result<$inner, String> = $read;
                read(text.trim()).map(Self).map_err(|why| format!("\"{text}\" {why}"))
            }
        }
    };
}

checked!(
    /// Written as `~/PATH`.
    InHome(RelPath),
    |text| {
        let path = text.strip_prefix("~/").and_then(|rest| RelPath::new(rest.trim_end_matches('/')));
        path.filter(|path| !path.is_root()).ok_or("is not a path below home, such as ~/.agent/config.json".into())
    }
);
checked!(
    /// A JSON pointer, which serves for every format.
    Pointer(String),
    |text| (text.is_empty() || text.starts_with('/')).then(|| text.into()).ok_or("is not a field, such as /a/b".into())
);
checked!(Variable(String), |text| Secret::new(text, "a.test").map(|secret| secret.name));
checked!(ApiHost(Target), |text| Secret::new("KEY", text).and_then(|_| Target::parse(text, Ports::One(443))));
checked!(Request(RequestRule), RequestRule::from_str);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Field {
    pub file: InHome,
    pub field: Option<Pointer>,
    /// Empty for any.
    #[serde(default)]
    pub is: Vec<String>,
}

/// One provider of models.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Api {
    pub hosts: Vec<ApiHost>,
    pub allow: Option<Vec<Request>>,
    pub deny: Vec<Request>,
    /// Where this is set, its URL's host takes the place of the three above.
    pub url: Option<Variable>,
    pub keys: Vec<Variable>,
    pub login: Vec<LoginFile>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LoginFile {
    pub name: Variable,
    pub file: InHome,
    pub token: Pointer,
    pub expires: Option<Pointer>,
    #[serde(default)]
    pub keep: Vec<Pointer>,
    /// JWTs that are kept for their claims, without their signatures.
    #[serde(default)]
    pub unsigned: Vec<Pointer>,
    #[serde(default)]
    pub set: Map<String, Value>,
}

/// A file of settings, of which the sandbox gets a changed copy.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    pub file: InHome,
    pub when: Option<When>,
    pub keep: Option<Vec<Pointer>>,
    /// With `keep`: the booleans and numbers at the top too.
    #[serde(default)]
    pub keep_switches: bool,
    #[serde(default)]
    pub drop: Vec<Pointer>,
    #[serde(default)]
    pub set: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum When {
    /// No write reaches the host unreviewed.
    Unattended,
    Delegate,
    /// This key is all that the agent has.
    Only(String),
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Stuff {
    extends: Option<String>,
    pub program: Option<String>,
    pub task: Option<Vec<String>>,
    pub renew: Option<String>,
    pub log_in: Option<String>,
    pub keychain: Vec<Field>,
    pub variables: Vec<Field>,
    pub copy: Vec<InHome>,
    pub conversations: Vec<InHome>,
    pub traces: Vec<InHome>,
    /// Each with where the host has it when a variable is set, as in `$AGENT_HOME/sub`.
    pub places: BTreeMap<InHome, String>,
    pub flag: Vec<Flag>,
    pub api: Vec<Api>,
    pub settings: Vec<Settings>,
    policy: serde::de::IgnoredAny,
}

#[derive(Clone, Debug, Default)]
pub struct Preset {
    pub(crate) name: String,
    pub(crate) stuff: Stuff,
    pub(crate) rules: Vec<Rule>,
}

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
        preset.stuff.program.get_or_insert_with(|| name.into());
        Ok(Preset { name: name.into(), ..preset })
    }

    fn load_onto(&self, name: &str, room: usize) -> Result<Preset> {
        let file = self.file(name);
        let built_in = Self::built_in(name).map(|text| self.parse(Path::new(name), text)).transpose()?;
        let Some(bytes) = optional(std::fs::read(&file)).doing(|| format!("read {}", file.display()))? else {
            return built_in.filter(|_| !file.is_symlink()).ok_or_else(|| self.unknown(name));
        };
        let own = self.parse(&file, &sandtree_policy::text_of(&file, &bytes)?)?;
        let base = match (&own.stuff.extends, room) {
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
        let stuff: Stuff = toml::from_str(text).map_err(|cause: toml::de::Error| {
            let line = 1 + text.bytes().take(cause.span().map_or(0, |span| span.start)).filter(|&b| b == b'\n').count();
            invalid(file, &format!("line {line}: {}", cause.message()))
        })?;
        let is_movable = |moved: &String| moved.is_empty() || moved.starts_with('$');
        let fault = match () {
            () if stuff.task.as_ref().is_some_and(|task| !task.iter().any(|word| word.contains(GOAL))) => {
                "`task` has no {goal}"
            }
            () if !stuff.places.values().all(is_movable) => "a place is neither \"\" nor \"$VARIABLE[/PATH]\"",
            () if stuff.api.iter().any(|api| api.hosts.is_empty() && api.url.is_none()) => "an `api` has no `hosts`",
            () if rules.iter().any(|stated| matches!(stated.rule, Rule::Agent(_))) => {
                "its policy names an agent; `extends` builds on another preset"
            }
            () => {
                let rules = rules.into_iter().map(|stated| stated.rule).collect();
                return Ok(Preset { name: String::new(), stuff, rules });
            }
        };
        Err(invalid(file, fault))
    }
}

fn invalid(file: &Path, cause: &str) -> Error {
    let hint = "`sandtree agents claude` prints a preset to go by";
    Error::new("preset_invalid", format!("{}: {cause}", file.display()), hint)
}

impl Preset {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn program(&self) -> &str {
        self.stuff.program.as_deref().unwrap_or(&self.name)
    }

    pub(crate) fn stated(&self, rule: Rule) -> Stated {
        let origin = Origin { source: Source::Preset, file: Some((Path::new(&self.name).into(), 0)) };
        Stated { rule, origin, named: None }
    }

    /// Lists add up. Where the first or the last of a list counts, that is this one's.
    fn over(self, mut base: Self) -> Self {
        let (own, old) = (self.stuff, base.stuff);
        base.rules.retain(|rule| !self.rules.iter().any(|own| own.competes_with(rule)));
        let is_kept = |flag: &Flag| !own.flag.iter().any(|own| own.add == flag.add);
        let stuff = Stuff {
            program: own.program.or(old.program),
            task: own.task.or(old.task),
            renew: own.renew.or(old.renew),
            log_in: own.log_in.or(old.log_in),
            keychain: [own.keychain, old.keychain].concat(),
            variables: [own.variables, old.variables].concat(),
            copy: [old.copy, own.copy].concat(),
            conversations: [old.conversations, own.conversations].concat(),
            traces: [old.traces, own.traces].concat(),
            places: old.places.into_iter().chain(own.places).collect(),
            flag: old.flag.into_iter().filter(is_kept).chain(own.flag.clone()).collect(),
            api: [own.api, old.api].concat(),
            settings: [old.settings, own.settings].concat(),
            ..Stuff::default()
        };
        Self { name: self.name, stuff, rules: [base.rules, self.rules].concat() }
    }
}
