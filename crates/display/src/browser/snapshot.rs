//! A page's accessibility tree, through all its frames, and the refs by which its elements are named.

use std::collections::HashMap;
use std::time::Instant;

use sandtree_error::{Error, Result};
use sandtree_protocol::display::{Excerpt, Ref, Snapshot};
use serde_json::json;

use super::Session;
use super::events::text;
use super::outline::{self, Item, Tree};
use super::session::{REFUSED, unless_refused};

/// How deep frames are followed.
const DEEPEST: usize = 8;

/// A node keeps its ref for as long as its document lives, and no ref is given twice.
pub(super) struct Refs {
    last: Ref,
    /// By session, and by the browser's number for the node. With its frame, unless that is the session's top one.
    given: HashMap<String, HashMap<u64, (Ref, Option<String>)>>,
}

pub(super) fn stale(element: Ref, why: &str) -> Error {
    Error::new("stale_ref", format!("e{element} is stale: {why}"), "take a new snapshot, and use a ref from that")
}

impl Refs {
    pub fn after(last: Ref) -> Self {
        Self { last, given: HashMap::new() }
    }

    pub fn last(&self) -> Ref {
        self.last
    }

    pub fn forget(&mut self, session: &str) {
        self.given.remove(session);
    }

    fn give(&mut self, session: &str, node: u64, frame: Option<&str>) -> Ref {
        let given = self.given.entry(session.into()).or_default().entry(node).or_insert_with(|| {
            self.last += 1;
            (self.last, frame.map(Into::into))
        });
        given.0
    }

    /// Its session, node and frame.
    pub fn find(&self, element: Ref) -> Result<(String, u64, Option<String>)> {
        let in_session = |(session, nodes): (&String, &HashMap<u64, (Ref, Option<String>)>)| {
            nodes.iter().find(|(_, given)| given.0 == element).map(|(node, it)| (session.clone(), *node, it.1.clone()))
        };
        let why = if element > self.last { "no snapshot of this browser has had it" } else { "its page has gone" };
        self.given.iter().find_map(in_session).ok_or_else(|| stale(element, why))
    }
}

/// It ends with a whole line, unless one line is longer than it.
pub(super) fn excerpt(whole: &str, Excerpt { offset, length }: Excerpt) -> Snapshot {
    let start = whole.floor_char_boundary(offset);
    let rest = &whole[start..];
    let part = &rest[..rest.floor_char_boundary(length.max(4))];
    let end = part.rfind('\n').filter(|_| part.len() < rest.len()).map_or(part.len(), |at| at + 1);
    Snapshot { text: part[..end].into(), size: whole.len(), next: (end < rest.len()).then_some(start + end) }
}

impl Session<'_> {
    fn items(&mut self) -> Result<Vec<Item>> {
        loop {
            match self.frame(&self.page()?, None, 0) {
                // The document has been replaced meanwhile.
                Err(error) if error.code == REFUSED && Instant::now() < self.deadline => self.settle()?,
                items => return items,
            }
        }
    }

    pub(super) fn snapshot(&mut self) -> Result<String> {
        self.items().map(|items| outline::lines(&items))
    }

    /// All that it shows, as [`outline::plain`] has it.
    pub(super) fn words(&mut self) -> Result<String> {
        self.items().map(|items| outline::words(&items))
    }

    /// With no `frame`, it is the top one of the session.
    fn frame(&mut self, session: &str, frame: Option<&str>, depth: usize) -> Result<Vec<Item>> {
        let which = frame.map_or(json!({}), |frame| json!({ "frameId": frame }));
        let tree: Tree = self.ask_for(session, "Accessibility.getFullAXTree", which)?;
        let mut items = tree.outline();
        self.complete(&mut items, (session, frame), depth).map(|()| items)
    }

    /// Gives each its ref, and each frame its contents.
    fn complete(&mut self, items: &mut [Item], (session, frame): (&str, Option<&str>), depth: usize) -> Result<()> {
        for item in items {
            item.given = item.node.map(|node| self.browser.refs.give(session, node, frame));
            self.complete(&mut item.children, (session, frame), depth)?;
            if let Some(node) = item.node.filter(|_| item.role == outline::FRAME && depth < DEEPEST) {
                item.children = unless_refused(self.contents(session, node, depth + 1))?.unwrap_or_default();
            }
        }
        Ok(())
    }

    fn contents(&mut self, session: &str, node: u64, depth: usize) -> Result<Vec<Item>> {
        let described = self.ask(session, "DOM.describeNode", json!({ "backendNodeId": node }))?;
        let frame = text(&described["node"]["frameId"]);
        match self.browser.targets.iter().find(|(_, target)| target.id == frame).map(|(own, _)| own.clone()) {
            Some(own) => self.frame(&own, None, depth),
            None if frame.is_empty() => Ok(Vec::new()),
            None => self.frame(session, Some(frame), depth),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_excerpts_of_any_length_add_up_to_the_whole() {
        let whole = "a\nlong 日本語 line\n\n😀\n";
        for length in 0..40 {
            let (mut read, mut next) = (String::new(), Some(0));
            while let Some(offset) = next {
                let part = excerpt(whole, Excerpt { offset, length });
                assert!(part.text.len() <= length.max(4));
                (read, next) = (read + &part.text, part.next);
            }
            assert_eq!(read, whole);
        }
        assert_eq!(excerpt(whole, Excerpt { offset: 999, length: 9 }).text, "");
    }
}
