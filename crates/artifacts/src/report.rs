//! Rewrites a Markdown report for the folder that it is saved in: each `artifact://` reference becomes a relative path.
//! So does a link that names an artifact by the path that it had inside.
//!
//! Only pictures show inline. Any other image becomes a link, and so does one on another machine, whose address could
//! carry out what the sandbox has read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::content::Format;
use crate::index::{Item, SCHEME, as_url, name_in, picture_name};
use crate::markdown::{self, is_remote};

/// How far an image's text or target is followed, in bytes.
const MAX_PART: usize = 2048;

const MAX_UNRESOLVED: usize = 20;

/// What stands before a link's target, in Markdown and in HTML.
const OPENINGS: &[&str] = &["](", "](<", "]: ", "]: <", "src=\"", "src='", "href=\"", "href='"];

pub struct Report<'a> {
    pub own: &'a Item,
    pub all: &'a [Item],
    /// The artifact folder, as the sandbox has it.
    pub inside: &'a Path,
    /// The names of the drawings whose pictures have been saved.
    pub drawn: &'a BTreeSet<String>,
}

pub struct Rewritten {
    pub text: String,
    /// The first references that name no artifact. They stay as they are.
    pub unresolved: BTreeSet<String>,
}

/// What `text` starts with, as a link's target.
fn target(text: &str) -> &str {
    let text = text[..text.floor_char_boundary(MAX_PART)].trim_start();
    match text.strip_prefix('<') {
        Some(rest) => rest.split('>').next(),
        None => text.split(|it: char| it.is_whitespace() || it == ')').next(),
    }
    .unwrap_or_default()
}

/// The start of `rest` that the last mark of `before` encloses, less a link's title. Parentheses may come in pairs.
fn enclosed<'t>(before: &str, rest: &'t str) -> Option<&'t str> {
    let rest = &rest[..rest.floor_char_boundary(MAX_PART)];
    let mut depth = 1;
    let end = match before.chars().next_back()? {
        '(' => rest.char_indices().find_map(|(at, it)| {
            depth += i32::from(it == '(') - i32::from(it == ')');
            (depth == 0 || rest[at..].starts_with(" \"")).then_some(at)
        }),
        '<' => rest.find('>'),
        quote @ ('"' | '\'') => rest.find(quote),
        _ => return None,
    };
    Some(&rest[..end.unwrap_or(rest.len())])
}

/// Whether the target that follows `before` is that of an image.
fn opens_image(before: &str) -> bool {
    let before = &before[before.floor_char_boundary(before.len().saturating_sub(MAX_PART))..];
    match before.trim_end_matches('<').strip_suffix("](") {
        Some(text) => text.rsplit_once('[').is_some_and(|(start, _)| start.ends_with('!')),
        None => before.trim_end_matches(['"', '\'']).ends_with("src="),
    }
}

/// Splits `text` at the bracket that closes one before it.
fn bracketed(text: &str) -> Option<(&str, &str)> {
    let (mut depth, mut is_escaped) = (1, false);
    let end = text.bytes().take(MAX_PART).position(|byte| {
        depth += if is_escaped { 0 } else { i32::from(byte == b'[') - i32::from(byte == b']') };
        is_escaped = !is_escaped && byte == b'\\';
        depth == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
}

impl Report<'_> {
    /// A reference is a path as its maker knew it, from the artifact folder or from the report; or a name; or the end
    /// of only one path.
    fn find(&self, reference: &str) -> Option<&Item> {
        let name = name_in(reference);
        let name = Path::new(&name).strip_prefix(self.inside).ok().and_then(Path::to_str).unwrap_or(&name);
        let name = name.trim_start_matches("./");
        let beside = self.own.artifact.path.rsplit_once('/').map(|(folder, _)| format!("{folder}/{name}"));
        let kin = || self.all.iter().filter(|item| item.maker == self.own.maker);
        let only_ending = || {
            let mut fitting =
                kin().filter(|item| item.artifact.path.strip_suffix(name).is_some_and(|it| it.ends_with('/')));
            fitting.next().filter(|_| fitting.next().is_none())
        };
        kin()
            .find(|item| item.artifact.path == name)
            .or_else(|| kin().find(|item| Some(&item.artifact.path) == beside.as_ref()))
            .or_else(|| self.all.iter().find(|item| item.artifact.name == name))
            .or_else(only_ending)
    }

    /// The artifact that a path led to inside, for one who read the report there.
    fn at_path(&self, path: &Path) -> Option<&Item> {
        let mut whole = PathBuf::new();
        for part in self.inside.join(&self.own.artifact.path).with_file_name("").join(path).components() {
            if part == Component::ParentDir { _ = whole.pop() } else { whole.push(part) }
        }
        let path = whole.strip_prefix(self.inside).ok()?.to_str()?;
        self.all.iter().find(|item| item.maker == self.own.maker && item.artifact.path == path)
    }

    /// Puts references in the place of the paths that would not serve once saved: absolute ones, and those of images,
    /// since a drawing shows as its picture.
    fn with_references(&self, text: &str) -> String {
        let mut done = String::with_capacity(text.len());
        for piece in markdown::pieces(text) {
            let mut from = 0;
            for (at, _) in piece.text.match_indices(['(', '<', ' ', '"', '\'']).filter(|_| !piece.is_code) {
                let (before, rest) = piece.text.split_at(at + 1);
                if at < from || !OPENINGS.iter().any(|opening| before.ends_with(opening)) {
                    continue;
                }
                let written = enclosed(before, rest).unwrap_or_else(|| target(rest));
                let path = percent_decode_str(written.strip_prefix("file://").unwrap_or(written)).decode_utf8_lossy();
                let is_due = rest.starts_with(written) && (path.starts_with('/') || opens_image(before));
                if let Some(item) = is_due.then(|| self.at_path(Path::new(&*path))).flatten() {
                    done.extend([&before[from..], SCHEME, &as_url(&item.artifact.path)]);
                    from = before.len() + written.len();
                }
            }
            done += &piece.text[from..];
        }
        done
    }

    fn path_to(&self, item: &Item) -> String {
        let name = &item.artifact.name;
        let name = if self.drawn.contains(name) { picture_name(name) } else { name.clone() };
        let mut from = self.own.artifact.name.split('/').collect::<Vec<_>>();
        from.pop();
        let shared = from.iter().zip(name.split('/')).take_while(|(one, other)| *one == other).count();
        // With its dot, no path can complete a tag that the text before it has begun.
        let up = if from.len() == shared { "./".into() } else { "../".repeat(from.len() - shared) };
        up + &as_url(&name.split('/').skip(shared).collect::<Vec<_>>().join("/"))
    }

    fn may_show(&self, target: &str) -> bool {
        let is_picture = |item: &Item| match Format::of_mime(&item.artifact.mime) {
            Some(Format::Svg) => self.drawn.contains(&item.artifact.name),
            format => format.is_some_and(Format::is_image),
        };
        if target.starts_with(SCHEME) { self.find(target).is_some_and(is_picture) } else { !is_remote(target) }
    }

    /// `rest` follows an image's `![`. `labels` tells for each label of a definition whether its target may show.
    fn is_shown(&self, rest: &str, labels: &BTreeMap<String, bool>) -> bool {
        let Some((text, after)) = bracketed(rest) else { return false };
        if let Some(inline) = after.strip_prefix('(') {
            let spaced = inline.starts_with(SCHEME).then(|| &inline[..self.reference("(", inline).0]);
            return self.may_show(spaced.unwrap_or_else(|| target(inline)));
        }
        let label = after.strip_prefix('[').and_then(bracketed).map(|(label, _)| label).filter(|it| !it.is_empty());
        labels.get(&label.unwrap_or(text).to_lowercase()) == Some(&true)
    }

    /// Gives how much of `rest` the reference at its start takes, and what it names. `before` precedes it.
    fn reference(&self, before: &str, rest: &str) -> (usize, Option<&Item>) {
        let rest = &rest[..rest.floor_char_boundary(MAX_PART)];
        let word = rest.split(|it: char| it.is_whitespace() || "()<>[]\"'|#?".contains(it)).next().unwrap_or(rest);
        let word = word.trim_end_matches(['.', ',', ';', '!', ':', '*', '_']);
        let found =
            enclosed(before, rest).into_iter().chain([word]).find_map(|text| Some((text.len(), self.find(text)?)));
        found.map_or((word.len().max(SCHEME.len()), None), |(length, item)| (length, Some(item)))
    }

    pub fn rewrite(&self, text: &str) -> Rewritten {
        let (text, mut labels) = (&self.with_references(text), BTreeMap::new());
        for (label, rest) in text.lines().filter_map(|line| bracketed(line.trim_start().strip_prefix('[')?)) {
            if let Some(target) = rest.strip_prefix(':').map(target) {
                *labels.entry(label.to_lowercase()).or_insert(true) &= !target.is_empty() && self.may_show(target);
            }
        }
        let (mut done, mut offset) = (Rewritten { text: String::new(), unresolved: BTreeSet::new() }, 0);
        for piece in markdown::pieces(text) {
            let mut from = 0;
            let marks = memchr::memchr2_iter(b'!', b'a', piece.text.as_bytes()).filter(|_| !piece.is_code);
            for at in marks {
                let rest = &piece.text[at..];
                if at >= from && rest.starts_with("![") && !self.is_shown(&text[offset + at + 2..], &labels) {
                    // A second mark before it would make it an image again.
                    done.text += piece.text[from..at].trim_end_matches('!');
                    from = at + 1;
                } else if at >= from && rest.starts_with(SCHEME) {
                    let (length, item) = self.reference(&piece.text[..at], rest);
                    done.text += &piece.text[from..at];
                    done.text += &item.map_or_else(|| rest[..length].to_owned(), |item| self.path_to(item));
                    if item.is_none() && done.unresolved.len() < MAX_UNRESOLVED {
                        done.unresolved.insert(rest[..length].to_owned());
                    }
                    from = at + length;
                }
            }
            done.text += &piece.text[from..];
            offset += piece.text.len();
        }
        done
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::Index;
    use crate::index::tests::artifact;

    fn rewritten(text: &str) -> Rewritten {
        let mut index = Index::default();
        for name in ["docs/report.md", "docs/near.png", "plots/a b.png", "d.svg", "undrawn.svg", "t.csv", "c (1).png"] {
            index.put(None, artifact(name, ""));
        }
        Report { own: &index.items[0], all: &index.items, inside: Path::new("/out"), drawn: &["d.svg".into()].into() }
            .rewrite(text)
    }

    #[test]
    fn references_become_paths_from_the_report() {
        for (text, expected) in [
            ("![a](artifact://plots/a%20b.png)", "![a](../plots/a%20b.png)"),
            ("![`a`](artifact://a b.png)", "![`a`](../plots/a%20b.png)"),
            ("![a](artifact://near.png \"title\")", "![a](./near.png \"title\")"),
            ("<img src=\"artifact://d.svg\">", "<img src=\"../d.svg.png\">"),
            ("![a][D]\n\n[d]: artifact://d.svg\n", "![a][D]\n\n[d]: ../d.svg.png\n"),
            ("See artifact://t.csv.", "See ../t.csv."),
            (
                "`artifact://t.csv`\n```\n![a](artifact://t.csv)\n```",
                "`artifact://t.csv`\n```\n![a](artifact://t.csv)\n```",
            ),
        ] {
            let done = rewritten(text);
            assert_eq!((&*done.text, done.unresolved.len()), (expected, 0));
        }
    }

    #[test]
    fn a_name_may_have_parentheses() {
        for (text, expected) in [
            ("![a](artifact://c (1).png) (b)", "![a](../c%20%281%29.png) (b)"),
            ("![a](artifact://c%20(1).png \"t\")", "![a](../c%20%281%29.png \"t\")"),
            ("(artifact://t.csv, (b))", "(../t.csv, (b))"),
        ] {
            assert_eq!(rewritten(text).text, expected);
        }
    }

    #[test]
    fn the_paths_that_served_inside_serve_once_saved() {
        for (text, expected) in [
            ("![a](/out/docs/near.png) [t](file:///out/t.csv)", "![a](./near.png) [t](../t.csv)"),
            ("![a](artifact:///out/d.svg)", "![a](../d.svg.png)"),
            ("![a](</out/plots/a b.png>)", "![a](<../plots/a%20b.png>)"),
            ("![a]\n\n[a]: /out/d.svg\n", "![a]\n\n[a]: ../d.svg.png\n"),
            ("![a](../d.svg \"t\") <img src='../d.svg'>", "![a](../d.svg.png \"t\") <img src='../d.svg.png'>"),
            ("![a](../undrawn.svg)", "[a](../undrawn.svg)"),
        ] {
            assert_eq!(rewritten(text).text, expected);
        }
        for text in ["[é](../d.svg) ![a](d.svg) ![a](/outer/d.svg)", "in /out/t.csv, `![a](/out/d.svg)` []() ]("] {
            assert_eq!(rewritten(text).text, text);
        }
    }

    #[test]
    fn what_is_no_stored_picture_becomes_a_link() {
        for (text, expected) in [
            ("![a](artifact://t.csv)", "[a](../t.csv)"),
            ("![a](artifact://undrawn.svg)", "[a](../undrawn.svg)"),
            ("![a [b]](https://example.com/?x)", "[a [b]](https://example.com/?x)"),
            ("!![a](//example.com/x)", "[a](//example.com/x)"),
            ("![r]\n\n[r]: <https://example.com>", "[r]\n\n[r]: <https://example.com>"),
            ("![a](local.png)", "![a](local.png)"),
        ] {
            assert_eq!(rewritten(text).text, expected);
        }
        let done = rewritten("![a](artifact://none.png) artifact://");
        assert_eq!(done.text, "[a](artifact://none.png) artifact://");
        assert_eq!(Vec::from_iter(done.unresolved), ["artifact://", "artifact://none.png"]);
    }
}
