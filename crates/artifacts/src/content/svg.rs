//! Refuses a drawing that a browser would run a script for, or fetch something for. Links that take a click may stay.

use xmlparser::{ElementEnd, Token, Tokenizer};

use super::html::{style_fetches, unescape};
use super::{active, not};
use crate::rules::Fault;

const ACTIVE_ELEMENTS: &[&str] = &["script", "foreignObject", "handler", "listener"];

/// Their elements are live wherever they are, under any prefix.
const ACTIVE_NAMESPACES: &[&str] = &["/1999/xhtml", "/1998/math/mathml"];

/// In any other, a browser would read other markup than is checked here.
const ENCODINGS: &[&str] = &["utf-8", "utf8", "us-ascii", "ascii", "iso-8859-1"];

const PICTURES: &[&str] = &["data:image/png", "data:image/jpeg", "data:image/jpg", "data:image/webp", "data:image/gif"];
const LINKS: &[&str] = &["http://", "https://", "mailto:"];

const MAX_DEPTH: usize = 256;

pub fn check(text: &str) -> Result<(), Fault> {
    let not_svg = |why: &dyn std::fmt::Display| not("an SVG drawing", why);
    let (mut open, mut style, mut has_root) = (Vec::new(), String::new(), false);
    for token in Tokenizer::from(text) {
        match token.map_err(|cause| not_svg(&cause))? {
            Token::Declaration { encoding: Some(name), .. } if !ENCODINGS.contains(&&*name.to_ascii_lowercase()) => {
                return Err(not_svg(&"its encoding is not UTF-8"));
            }
            Token::DtdStart { .. } => return Err(active("a DOCTYPE with declarations of its own")),
            Token::ProcessingInstruction { target, .. } if target.starts_with("xml-") => {
                return Err(active("a style sheet from elsewhere"));
            }
            Token::ElementStart { local, .. } => {
                if !std::mem::replace(&mut has_root, true) && local != "svg" {
                    return Err(not_svg(&"it does not start with <svg>"));
                }
                if let Some(name) = ACTIVE_ELEMENTS.iter().find(|name| name.eq_ignore_ascii_case(&local)) {
                    return Err(active(format_args!("a <{name}> element")));
                }
                if open.len() == MAX_DEPTH || open.last() == Some(&"style") {
                    return Err(not_svg(&"its elements are nested too deeply"));
                }
                open.push(local.as_str());
            }
            Token::Attribute { prefix, local, value, .. } => {
                attribute(open.last().unwrap_or(&""), &prefix, &local, &value)
                    .map_or(Ok(()), |what| Err(active(what)))?;
            }
            Token::ElementEnd { end: ElementEnd::Empty, .. } => drop(open.pop()),
            Token::ElementEnd { end: ElementEnd::Close(_, local), .. } if open.pop() != Some(local.as_str()) => {
                return Err(not_svg(&"its tags do not match"));
            }
            Token::Text { text } | Token::Cdata { text, .. } if open.last() == Some(&"style") => style += &text,
            _ => {}
        }
    }
    if !has_root || !open.is_empty() {
        return Err(not_svg(&"it is cut short"));
    }
    if style_fetches(&unescape(&style).to_ascii_lowercase()) {
        Err(active("a style that fetches a file"))
    } else {
        Ok(())
    }
}

fn attribute(element: &str, prefix: &str, name: &str, value: &str) -> Option<&'static str> {
    let (name, value) = (name.to_ascii_lowercase(), unescape(value).trim().to_ascii_lowercase());
    let starts = |beginnings: &[&str]| beginnings.iter().any(|beginning| value.starts_with(beginning));
    match (prefix, name.as_str()) {
        ("xmlns", _) | ("", "xmlns") => ACTIVE_NAMESPACES.iter().any(|end| value.ends_with(end)).then_some("HTML"),
        ("xml", "base") => Some("a reference to something outside it"),
        (_, "href") => {
            let is_inert =
                value.is_empty() || value.starts_with('#') || starts(if element == "a" { LINKS } else { PICTURES });
            (!is_inert).then_some("a reference to something outside it")
        }
        (_, "attributename") => (value.ends_with("href") || value.starts_with("on")).then_some("an animated reference"),
        (_, name) if name.starts_with("on") => Some("an event handler"),
        // Labels are free text, in which a backslash escapes nothing.
        (_, name) if name.starts_with("data-") || name.starts_with("aria-") || name == "title" => None,
        _ => (value.contains('(') && style_fetches(&value)).then_some("a style that fetches a file"),
    }
}
