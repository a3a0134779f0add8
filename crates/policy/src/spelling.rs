//! Reads plain values in any letter case, and finds what a misspelt word may have meant.
//!
//! An error completes a sentence that starts with the value.

pub fn nearest<'a>(text: &str, names: impl Iterator<Item = &'a str>) -> &'a str {
    let likeness = |name: &str| strsim::jaro_winkler(text, name) + strsim::normalized_damerau_levenshtein(text, name);
    names.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

pub(crate) fn words(text: &[u8]) -> String {
    String::from_utf8_lossy(text).trim().to_lowercase()
}

pub(crate) fn choice<T: Copy>(text: &[u8], choices: &[(&str, T)]) -> Result<T, String> {
    let (text, names) = (words(text), || choices.iter().map(|(name, _)| *name));
    choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value).ok_or_else(|| {
        format!("is none of {}; the nearest is `{}`", names().collect::<Vec<_>>().join(", "), nearest(&text, names()))
    })
}

pub(crate) fn switch(text: &[u8]) -> Result<bool, String> {
    match words(text).as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err("is neither true nor false".into()),
    }
}

pub(crate) fn up_to(text: &[u8], most: u64) -> Result<u64, String> {
    words(text).parse().ok().filter(|&count| count <= most).ok_or(format!("is not a whole number from 0 to {most}"))
}
