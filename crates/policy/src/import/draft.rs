//! An imported policy as a file of our own, for the user to keep.

use std::path::Path;

use sandtree_files::HostPath;

use super::Imported;
use crate::render::{list, render};
use crate::{Anchors, Rule};

/// The key that keeps a draft from being used before someone has read it.
pub(crate) const REFUSED: &str = "refused";

/// So that the file serves in another clone, and for another user.
fn portable(path: &Path, anchors: &Anchors) -> HostPath {
    let from = |(name, top): (&str, &Path)| Some(Path::new(name).join(path.strip_prefix(top).ok()?));
    let short = [(".", anchors.project), ("~", anchors.home)].into_iter().find_map(from);
    short.map_or(path.into(), |short| short.components().collect::<std::path::PathBuf>().into())
}

impl Imported {
    pub fn to_toml(&self, anchors: &Anchors) -> String {
        let mut rules = self.rules.clone();
        for stated in &mut rules {
            if let Rule::Read(path) | Rule::Hide(path) | Rule::ReadOnly(path) = &mut stated.rule {
                *path = portable(path, anchors);
            }
        }
        if self.refused.is_empty() {
            return render(&rules);
        }
        let refused = list(self.sentences(&self.refused));
        let advice =
            "# Nothing below enforces these. Decide on each, then remove the list: until then, this file is refused.";
        format!("{advice}\n{REFUSED} = {refused}\n\n{}", render(&rules))
    }
}
