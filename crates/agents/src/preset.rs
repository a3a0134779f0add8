//! What a preset says. docs/agents.md explains each key.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use sandtree_files::RelPath;
use sandtree_policy::network::{Ports, RequestRule, Secret, Target};
use sandtree_policy::{Origin, Rule, Source, Stated};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::launch::Flag;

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
    /// For variables: whether these beat those of the environment.
    #[serde(default)]
    pub overrides: bool,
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
    /// Those of the keys with which the agent uses no login.
    pub before_login: Vec<Variable>,
    pub login: Vec<LoginFile>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LoginFile {
    pub name: Variable,
    pub file: InHome,
    pub token: Pointer,
    pub expires: Option<Pointer>,
    /// The setting by which the agent uses it, where it does not always.
    pub chosen: Option<Field>,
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
pub(crate) struct Data {
    pub extends: Option<String>,
    pub program: Option<String>,
    pub task: Option<Vec<String>>,
    pub renew: Option<String>,
    pub log_in: Option<String>,
    pub keychain: Vec<Field>,
    pub variables: Vec<Field>,
    /// Whether the agent goes by a login where it has a key too.
    pub prefers_login: Option<bool>,
    pub installed: Vec<InHome>,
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
    pub(crate) data: Data,
    pub(crate) rules: Vec<Rule>,
}

impl Preset {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn program(&self) -> &str {
        self.data.program.as_deref().unwrap_or(&self.name)
    }

    pub(crate) fn stated(&self, rule: Rule) -> Stated {
        let origin = Origin { source: Source::Preset, file: Some((Path::new(&self.name).into(), 0)) };
        Stated { rule, origin, named: None }
    }

    /// Lists add up. Where the first or the last of a list counts, that is this one's.
    pub(crate) fn over(self, mut base: Self) -> Self {
        let (own, old) = (self.data, base.data);
        base.rules.retain(|rule| !self.rules.iter().any(|own| own.competes_with(rule)));
        let is_kept = |flag: &Flag| !own.flag.iter().any(|own| own.add == flag.add);
        let data = Data {
            program: own.program.or(old.program),
            task: own.task.or(old.task),
            renew: own.renew.or(old.renew),
            log_in: own.log_in.or(old.log_in),
            keychain: [own.keychain, old.keychain].concat(),
            variables: [own.variables, old.variables].concat(),
            prefers_login: own.prefers_login.or(old.prefers_login),
            installed: [old.installed, own.installed].concat(),
            copy: [old.copy, own.copy].concat(),
            conversations: [old.conversations, own.conversations].concat(),
            traces: [old.traces, own.traces].concat(),
            places: old.places.into_iter().chain(own.places).collect(),
            flag: old.flag.into_iter().filter(is_kept).chain(own.flag.clone()).collect(),
            api: [own.api, old.api].concat(),
            settings: [old.settings, own.settings].concat(),
            ..Data::default()
        };
        Self { name: self.name, data, rules: [base.rules, self.rules].concat() }
    }
}
