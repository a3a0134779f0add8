//! The keys whose values can be tables, `[[endpoint]]` and `[[secret]]`: their fields, and the rules that they make.

use crate::network::{Access, Endpoint, RequestRule, Secret, SecretSource};
use crate::{Anchors, Rule};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    One,
    /// A number, or text with a unit.
    Amount,
    List,
    Switch,
}

pub(crate) type Field = (&'static str, Kind, &'static str);

pub(crate) const ENDPOINT: &[Field] = &[
    ("host", Kind::List, "HOST[:PORT], as in allow_host, which this also allows."),
    ("access", Kind::One, "read-only (GET, HEAD, OPTIONS), read-write (also POST, PUT, PATCH) or full."),
    ("allow", Kind::List, "Requests to allow, as in \"POST /repos/*/issues\" or \"GET /search?q=*\"."),
    ("deny", Kind::List, "Requests to refuse, whatever allows them."),
    ("programs", Kind::List, "The programs that may connect, with those that they start, by their paths."),
    ("audit", Kind::Switch, "Log the requests that break these rules, and let them pass."),
];

pub(crate) const SECRET: &[Field] = &[
    ("name", Kind::One, "The variable that holds the placeholder inside."),
    ("host", Kind::List, "HOST[:PORT], which gets the value, and is allowed."),
    ("variable", Kind::One, "The host's variable that has the value. The default is the same name."),
    ("file", Kind::One, "The host's file that has the value."),
    ("command", Kind::One, "A shell command that prints the value. It runs on the host."),
    ("plaintext", Kind::Switch, "Put the value into requests that have no TLS too."),
];

/// The fields that one table has, each with its values as text.
pub(crate) struct Table(pub Vec<(&'static str, Vec<String>)>);

impl Table {
    fn get(&self, field: &str) -> Option<&[String]> {
        self.0.iter().find(|(name, _)| *name == field).map(|(_, values)| &values[..])
    }

    pub fn each<T>(&self, field: &str, read: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
        let values = self.get(field).unwrap_or_default().iter();
        values.map(|text| read(text).map_err(|why| format!("{field}: \"{text}\" {why}"))).collect()
    }

    fn is_on(&self, field: &str) -> Result<bool, String> {
        Ok(self.each(field, |text| crate::spelling::switch(text.as_bytes()))? == [true])
    }

    pub fn rules(&self, key: &str, anchors: &Anchors) -> Result<Vec<Rule>, String> {
        match self.get("host") {
            None | Some([]) => Err("it needs a `host`".into()),
            Some(_) if key == "secret" => self.secrets(anchors),
            Some(_) => self.endpoints(anchors),
        }
    }

    fn endpoints(&self, anchors: &Anchors) -> Result<Vec<Rule>, String> {
        let preset = |text: &str| {
            crate::spelling::choice(text.replace(['_', ' '], "-").as_bytes(), Access::NAMES).map(Access::rule)
        };
        let allow = [self.each("access", preset)?, self.each("allow", str::parse::<RequestRule>)?].concat();
        let allow = self.get("access").or(self.get("allow")).map(|_| allow);
        let program = |text: &str| match text.starts_with(['/', '~', '$', '.']) {
            true => {
                Ok(anchors.expand(text.as_bytes())?.components().collect::<std::path::PathBuf>().display().to_string())
            }
            false => Err("is not a path, such as /usr/bin/curl or /**/node".into()),
        };
        let (deny, programs) = (self.each("deny", str::parse)?, self.each("programs", program)?);
        if self.get("programs").is_some_and(<[_]>::is_empty) {
            return Err("`programs` is empty, so none could connect; leave it out, or deny the host".into());
        }
        if allow.is_none() && deny.is_empty() && programs.is_empty() {
            return Err(
                "it has no `access`, `allow`, `deny` or `programs`; `allow_host` allows a host with no rules".into()
            );
        }
        let audit = self.is_on("audit")?;
        let endpoint =
            |target| Endpoint { target, allow: allow.clone(), deny: deny.clone(), programs: programs.clone(), audit };
        self.each("host", |host| host.parse().map(endpoint).map(Rule::Endpoint))
    }

    fn secrets(&self, anchors: &Anchors) -> Result<Vec<Rule>, String> {
        let named = |text: &str| Secret::new(text, "host").map(|secret| secret.name);
        // What stands in place of a name may be the value, so it is not repeated.
        let unquoted =
            |field: &str| self.each(field, named).map_err(|_| format!("`{field}` needs the name of a variable"));
        let name = unquoted("name")?.pop().ok_or("it needs a `name`")?;
        let sources = [
            unquoted("variable")?.into_iter().map(SecretSource::Variable).collect(),
            self.each("file", |text| anchors.path(text.as_bytes()).map(SecretSource::File))?,
            self.each("command", |text| Ok(SecretSource::Command(text.into())))?,
        ];
        let source = match &sources.concat()[..] {
            [] => SecretSource::Variable(name.clone()),
            [source] => source.clone(),
            _ => return Err("it takes only one of `variable`, `file` and `command`".into()),
        };
        let plaintext = self.is_on("plaintext")?;
        self.each("host", |host| {
            Ok(Rule::Secret(Secret { source: source.clone(), plaintext, ..Secret::new(&name, host)? }))
        })
    }
}
