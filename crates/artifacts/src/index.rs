//! What a store holds, and the names by which it is known. Nothing here reads or writes a file.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sandtree_files::Digest;
use sandtree_log::{Artifact, Refusal};
use serde::{Deserialize, Serialize};

use crate::content::Format;
use crate::folder::Fingerprint;
use crate::rules::Room;

pub const SCHEME: &str = "artifact://";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// A relative path as a URL, which is also safe as a Markdown link's target and as an attribute.
pub fn as_url(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}

/// The name that `reference` stands for. Text without the scheme is a name already.
pub fn name_in(reference: &str) -> String {
    reference.strip_prefix(SCHEME).map_or(reference.into(), |rest| percent_decode_str(rest).decode_utf8_lossy().into())
}

/// The name under which a drawing's picture is saved.
pub fn picture_name(name: &str) -> String {
    format!("{name}.png")
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub artifact: Artifact,
    /// The id of the descendant that made it. With the path, it tells which item a new version belongs to.
    pub maker: Option<String>,
    /// Of what was last saved for it, which a later version may replace.
    pub written: Vec<Digest>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Refused {
    pub refusal: Refusal,
    /// Whether it is about an entry of the manifest, and so lasts only while that does.
    pub is_of_manifest: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub items: Vec<Item>,
    pub refused: Vec<Refused>,
    /// The files of the folder whose contents have been judged.
    pub seen: BTreeMap<String, Fingerprint>,
}

impl Index {
    pub fn position(&self, maker: Option<&str>, path: &str) -> Option<usize> {
        self.items.iter().position(|item| item.maker.as_deref() == maker && item.artifact.path == path)
    }

    /// A new version takes the place of the old.
    pub fn room_for(&self, maker: Option<&str>, path: &str, total: u64) -> Room {
        let own = self.position(maker, path);
        let others = self.items.iter().enumerate().filter(|(at, _)| Some(*at) != own);
        let (files, bytes) = others.fold((0, 0), |(files, bytes), (_, item)| (files + 1, bytes + item.artifact.size));
        Room { files, bytes, total }
    }

    /// Takes in `new`, whose name is only a wish. Gives it as it is stored, and whether its contents are new.
    pub fn put(&mut self, maker: Option<&str>, new: Artifact) -> (Artifact, bool) {
        let Some(at) = self.position(maker, &new.path) else {
            let name = self.free_name(&new.name);
            let artifact =
                Artifact { reference: SCHEME.to_owned() + &as_url(&name), name, version: 1, saved: false, ..new };
            self.items.push(Item { artifact: artifact.clone(), maker: maker.map(Into::into), written: Vec::new() });
            return (artifact, true);
        };
        let old = &mut self.items[at].artifact;
        let is_new = old.digest != new.digest;
        let (version, saved, call) =
            if is_new { (old.version + 1, false, new.call) } else { (old.version, old.saved, old.call) };
        *old = Artifact { reference: old.reference.clone(), name: old.name.clone(), version, saved, call, ..new };
        (old.clone(), is_new)
    }

    /// All names can be saved side by side: none is another's folder, or that of a drawing's picture.
    fn free_name(&self, wish: &str) -> String {
        let claims = |name: &str| {
            let picture = (Format::named(name) == Some(Format::Svg)).then(|| picture_name(name) + "/");
            [format!("{name}/")].into_iter().chain(picture)
        };
        let taken: Vec<String> = self.items.iter().flat_map(|item| claims(&item.artifact.name)).collect();
        let clash = |name: &str| {
            claims(name).find_map(|own| {
                let other = taken.iter().find(|other| own.starts_with(*other) || other.starts_with(&own))?;
                Some(own.matches('/').count().min(other.matches('/').count()) - 1)
            })
        };
        let (mut name, mut number) = (wish.to_owned(), 1);
        while let Some(depth) = clash(&name) {
            number += 1;
            let mut parts: Vec<String> = wish.split('/').map(Into::into).collect();
            let stem = parts[depth].find('.').unwrap_or(parts[depth].len());
            parts[depth].insert_str(stem, &format!("-{number}"));
            name = parts.join("/");
        }
        name
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn artifact(name: &str, contents: &str) -> Artifact {
        let format = Format::named(name).unwrap();
        crate::store::describe(name, name, contents.as_bytes(), format.mime(), format.is_image())
    }

    #[test]
    fn names_that_could_not_be_saved_side_by_side_get_numbers() {
        let mut index = Index::default();
        let mut put = |maker, name| index.put(maker, artifact(name, "")).0.reference;
        assert_eq!(put(None, "w/a b.md"), "artifact://w/a%20b.md");
        assert_eq!(put(Some("1"), "w/a b.md"), "artifact://w/a%20b-2.md");
        assert_eq!(put(Some("2"), "w/a b.md"), "artifact://w/a%20b-3.md");
        assert_eq!(put(Some("1"), "w/a b.md"), "artifact://w/a%20b-2.md");
        assert_eq!(put(None, "w/a b.md/c.md"), "artifact://w/a%20b-4.md/c.md");
        assert_eq!(put(None, "d.svg"), "artifact://d.svg");
        assert_eq!(put(None, "d.svg.png"), "artifact://d-2.svg.png");
    }
}
