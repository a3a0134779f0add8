//! Puts a project's sandboxes in the order of their tree, and finds where siblings have changed the same file.

use std::collections::BTreeMap;

use sandtree_files::RelPath;

use crate::reported::Overlap;
use crate::{Name, Summary};

pub fn arrange(mut all: Vec<Summary>) -> Vec<Summary> {
    let mut changers = BTreeMap::<(Option<Name>, RelPath), Vec<Name>>::new();
    for summary in &all {
        summary.paths.iter().for_each(|path| {
            changers.entry((summary.parent.clone(), path.clone())).or_default().push(summary.name.clone())
        });
    }
    for summary in &mut all {
        for path in &summary.paths {
            let mut with = changers[&(summary.parent.clone(), path.clone())].clone();
            with.retain(|other| *other != summary.name);
            summary.overlaps.extend((!with.is_empty()).then(|| Overlap { path: path.clone(), with }));
        }
    }
    let places: BTreeMap<Name, _> =
        all.iter().map(|summary| (summary.name.clone(), (summary.moment, summary.parent.clone()))).collect();
    // From the root down. The bound only guards against records that name each other.
    let lineage = |name: &Name| {
        let upwards = std::iter::successors(places.get_key_value(name), |(_, (_, parent))| {
            places.get_key_value(parent.as_ref()?)
        });
        let mut lineage: Vec<_> =
            upwards.take(places.len()).map(|(name, (moment, _))| (*moment, name.clone())).collect();
        lineage.reverse();
        lineage
    };
    all.iter_mut().for_each(|summary| summary.depth = lineage(&summary.name).len() - 1);
    all.sort_by_cached_key(|summary| lineage(&summary.name));
    all
}
