//! Writes rules as a policy file that reads back as the same rules.

use sandtree_files::RelPath;
use toml::Value;

use crate::keys::{KEYS, Shape};
use crate::network::{Endpoint, Secret, SecretSource};
use crate::{Pattern, Rule, Stated};

fn quoted(text: impl ToString) -> String {
    Value::String(text.to_string()).to_string()
}

pub(crate) fn list(values: impl IntoIterator<Item = impl ToString>) -> String {
    let values = Vec::from_iter(values.into_iter().map(quoted));
    match values.join(", ") {
        line if line.len() < 80 => format!("[{line}]"),
        _ => format!("[\n    {},\n]", values.join(",\n    ")),
    }
}

/// A file has no backslashes, so a name with a bracket is written as the plain name that it was made from.
fn spelling(pattern: &Pattern) -> String {
    let plain = pattern.to_string().replace('\\', "");
    let spellings = [format!("./{plain}"), plain.trim_start_matches("**/").into()];
    let reads_back = |text: &String| Pattern::new(&RelPath::root(), text.as_bytes()).as_ref() == Some(pattern);
    spellings.into_iter().find(reads_back).unwrap_or_else(|| format!("./{pattern}").replace(r"\[", "[[]"))
}

fn endpoint(Endpoint { target, allow, deny, programs, audit }: &Endpoint) -> Vec<Option<(&'static str, String)>> {
    vec![
        Some(("host", quoted(target))),
        allow.as_ref().map(|rules| ("allow", list(rules))),
        (!deny.is_empty()).then(|| ("deny", list(deny))),
        (!programs.is_empty()).then(|| ("programs", list(programs))),
        audit.then(|| ("audit", "true".into())),
    ]
}

fn secret(secret: &Secret) -> Vec<Option<(&'static str, String)>> {
    let source = match &secret.source {
        SecretSource::Variable(variable) => (*variable != secret.name).then(|| ("variable", quoted(variable))),
        SecretSource::File(file) => Some(("file", quoted(file.display()))),
        // Only a preset makes one.
        SecretSource::Login(_) => None,
        SecretSource::Command(command) => Some(("command", quoted(command))),
    };
    let plaintext = secret.plaintext.then(|| ("plaintext", "true".into()));
    vec![Some(("name", quoted(&secret.name))), Some(("host", quoted(secret.host()))), source, plaintext]
}

/// What was passed over comes first, as comments.
pub fn render(rules: &[Stated]) -> String {
    let (mut text, mut tables) = (String::new(), String::new());
    for stated in rules {
        let fields = match &stated.rule {
            Rule::PassedOver(what) => {
                let line = stated.origin.file.as_ref().map(|(_, line)| format!("Line {line}: ")).unwrap_or_default();
                text += &format!("# {line}{}\n", what.replace(sandtree_files::escape::is_unsafe, " "));
                continue;
            }
            Rule::Endpoint(rule) => endpoint(rule),
            Rule::Secret(rule) => secret(rule),
            _ => continue,
        };
        tables += &format!("\n[[{}]]\n", stated.rule.key());
        tables.extend(fields.into_iter().flatten().map(|(field, value)| format!("{field} = {value}\n")));
    }
    for key in KEYS {
        let own = || rules.iter().map(|stated| &stated.rule).filter(|rule| rule.key() == key.name);
        let written = |rule: &Rule| match rule {
            Rule::Listed(_) => None,
            Rule::Env(name, Some(value)) => {
                Some(format!("{}={}", name.as_os_str().display(), value.as_os_str().display()))
            }
            Rule::Read(path)
            | Rule::Hide(path)
            | Rule::ReadOnly(path)
            | Rule::WriteThrough(path)
            | Rule::Skills(Some(path))
            | Rule::HostSocket(path) => Some(path.display().to_string()),
            Rule::HideMatching(pattern) | Rule::Protect(pattern) => Some(spelling(pattern)),
            rule => Some(rule.value()),
        };
        let mut values: Vec<String> = own().filter_map(written).collect();
        values.sort();
        values.dedup();
        let value = match (key.shape, values.first()) {
            _ if own().next().is_none() => continue,
            (Shape::Tables(_) | Shape::Named(_), Some(_)) => continue,
            (Shape::List | Shape::Ports, _) | (_, None) => list(values),
            (Shape::Switch | Shape::Number(_) | Shape::UpTo(_), Some(value)) => value.clone(),
            (_, Some(value)) => quoted(value),
        };
        text += &format!("{} = {value}\n", key.name);
    }
    text + &tables
}
