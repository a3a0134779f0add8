//! Looks for scripts and fetches in HTML, and in Markdown outside its code. It knows the usual forms and is no
//! sanitiser: viewers differ in what they take for markup.

use std::borrow::Cow;

use crate::markdown;

const ACTIVE_TAGS: &[&str] = &["script", "iframe", "frame", "object", "embed", "applet", "base", "link", "form"];

/// With no attribute these load nothing, and are more likely a type, as in `List<Object>`.
const IDLE_WHEN_BARE: &[&str] = &["frame", "object", "base", "link"];

const FETCHING_ATTRIBUTES: &[&str] = &["src", "srcset", "poster", "background"];
const SCRIPT_URLS: &[&str] = &["javascript:", "vbscript:", "data:text/html"];

const ENTITIES: &[(&str, char)] = &[("quot", '"'), ("apos", '\''), ("colon", ':'), ("sol", '/'), ("lpar", '(')];

/// Resolves the character references that could disguise a URL.
pub fn unescape(text: &str) -> Cow<'_, str> {
    let Some((first, rest)) = text.split_once('&') else { return text.into() };
    let mut plain = first.to_owned();
    for part in rest.split('&') {
        let resolved = part.split_once(';').and_then(|(name, after)| {
            let character = match name.strip_prefix('#').map(|number| (number, number.strip_prefix(['x', 'X']))) {
                Some((_, Some(hex))) => char::from_u32(u32::from_str_radix(hex, 16).ok()?),
                Some((decimal, None)) => char::from_u32(decimal.parse().ok()?),
                None => ENTITIES.iter().find(|(known, _)| *known == name).map(|(_, character)| *character),
            };
            Some((character?, after))
        });
        let (character, after) = resolved.unwrap_or(('&', part));
        plain.push(character);
        plain += after;
    }
    plain.into()
}

/// `style` is in lower case. An escape could spell any of this.
pub fn style_fetches(style: &str) -> bool {
    let is_outside = |rest: &str| {
        let target = rest.trim_start_matches([' ', '\t', '\n', '\r', '"', '\'']);
        !target.starts_with('#') && !target.starts_with("data:")
    };
    ["@import", "image-set(", "\\"].iter().any(|word| style.contains(word))
        || style.split("url(").skip(1).any(is_outside)
}

pub fn in_markdown(text: &str) -> Option<String> {
    let prose: String = markdown::pieces(text).filter(|piece| !piece.is_code).map(|piece| piece.text).collect();
    let lower = prose.to_ascii_lowercase();
    let targets = lower.split("](").skip(1).chain(lower.split("]:").skip(1)).chain(lower.split('<').skip(1));
    let link = targets.map(|rest| &rest[..rest.floor_char_boundary(200)]).any(is_script_url);
    if link { Some("a link that runs a script".into()) } else { in_html(&lower) }
}

fn is_script_url(target: &str) -> bool {
    let target = unescape(target.trim_start().trim_start_matches(['<', '"', '\''])).replace(['\t', '\n', '\r'], "");
    SCRIPT_URLS.iter().any(|scheme| target.trim_start().starts_with(scheme))
}

/// `html` is in lower case.
pub fn in_html(html: &str) -> Option<String> {
    let mut rest = html;
    while let Some((_, after)) = rest.split_once('<') {
        let (name, after) = after.split_at(after.find(|it: char| !it.is_ascii_alphanumeric()).unwrap_or(after.len()));
        rest = after;
        if !name.starts_with(char::is_alphabetic) || !after.starts_with(['>', '/', ' ', '\t', '\n', '\r', '\x0c']) {
            continue;
        }
        let (tag, after) = after.split_at(end_of_tag(after));
        rest = after;
        if ACTIVE_TAGS.contains(&name) && !(tag.is_empty() && IDLE_WHEN_BARE.contains(&name)) {
            return Some(format!("a <{name}> element"));
        }
        if name == "style" && style_fetches(after.split('<').next().unwrap_or_default()) {
            return Some("a style that fetches a file".into());
        }
        // A tag that never ends is a comparison in prose.
        if let Some(what) = in_attributes(tag).filter(|_| !after.is_empty()) {
            return Some(what.into());
        }
    }
    None
}

/// Where the tag ends, or the next one starts. A `>` in quotes does not end it, nor a `<` there start one.
fn end_of_tag(tag: &str) -> usize {
    let (bytes, mut at) = (tag.as_bytes(), 0);
    while let Some(&byte) = bytes.get(at).filter(|byte| !b"<>".contains(byte)) {
        at += 1;
        if byte == b'='
            && let Some(&quote @ (b'"' | b'\'')) = bytes.get(at)
        {
            at += memchr::memchr(quote, &bytes[at + 1..]).map_or(0, |length| length + 2);
        }
    }
    at
}

fn in_attributes(tag: &str) -> Option<&'static str> {
    let values = tag.split('=').skip(1).map(|value| value.trim_start().trim_start_matches(['"', '\'']));
    tag.split('=').zip(values).find_map(|(before, value)| {
        let name = before.trim_end().rsplit(|it: char| it.is_whitespace() || "\"'/".contains(it)).next()?;
        let is_remote = || markdown::is_remote(&unescape(value.split(['"', '\'']).next().unwrap_or_default()));
        match name {
            _ if name.len() > 4 && name.starts_with("on") && name.chars().all(char::is_alphabetic) => {
                Some("an event handler")
            }
            _ if is_script_url(value) => Some("a link that runs a script"),
            _ if FETCHING_ATTRIBUTES.contains(&name) && is_remote() => Some("an element that fetches a URL"),
            "http-equiv" if value.starts_with("refresh") => Some("a redirection"),
            "style" if style_fetches(&unescape(value)) => Some("a style that fetches a file"),
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_in_prose_is_no_element() {
        assert_eq!(in_markdown("It takes a List<Object> and gives a Vec<Frame>."), None);
        assert!(["<object data=x>", "<object/data=x>", "<script>"].iter().all(|tag| in_markdown(tag).is_some()));
    }
}
