//! Makes a short outline of an accessibility tree: a line for each thing that a person would see or use.
//!
//! All that a page says is quoted, so it cannot pass for another line or a ref.

use std::collections::HashMap;
use std::fmt::Write;

use sandtree_protocol::display::Ref;
use serde::Deserialize;
use serde_json::Value;

use super::events::text;

pub const FRAME: &str = "iframe";
const TEXT: &str = "text";

/// A page can nest deeper than a stack.
const DEEPEST: usize = 300;
const MOST_OPTIONS: usize = 60;
const LONGEST_URL: usize = 200;

const UNSEEN: &[&str] = &["InlineTextBox", "ListMarker", "LineBreak"];

/// Their text runs on with what is around them.
#[rustfmt::skip]
const INLINE: &[&str] = &["strong", "emphasis", "code", "mark", "time", "Abbr", "insertion"];

/// They only group, unless they have a name or take the focus.
#[rustfmt::skip]
const PLAIN: &[&str] = &[
    "generic", "none", "RootWebArea", "LabelText", "Legend", "rowgroup", "sectionheader", "sectionfooter", "Pre",
    "separator", "LayoutTable", "LayoutTableRow", "LayoutTableCell",
];

/// Their names are only their children's text again.
const NAMED_BY_CHILDREN: &[&str] = &["row", "cell", "gridcell", "LayoutTableRow", "LayoutTableCell", "RootWebArea"];

/// Their children are the browser's own making.
#[rustfmt::skip]
const LEAVES: &[&str] = &["textbox", "searchbox", "spinbutton", "slider", "Date", "DateTime", "InputTime", "ColorWell"];

const FLAGS: &[&str] =
    &["checked", "pressed", "selected", "expanded", "disabled", "readonly", "required", "invalid", "focused"];

#[derive(Deserialize)]
pub struct Tree {
    nodes: Vec<Node>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Valued {
    value: Value,
}

#[derive(Deserialize)]
struct Property {
    name: String,
    value: Valued,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Node {
    node_id: String,
    ignored: bool,
    role: Valued,
    name: Valued,
    value: Valued,
    properties: Vec<Property>,
    child_ids: Vec<String>,
    #[serde(rename = "backendDOMNodeId")]
    node: Option<u64>,
}

#[derive(Default)]
pub struct Item {
    pub role: String,
    name: String,
    value: String,
    /// All else that is said of it.
    details: String,
    /// The browser's number for it.
    pub node: Option<u64>,
    pub given: Option<Ref>,
    pub children: Vec<Item>,
    /// For text: whether more may be added.
    is_open: bool,
}

fn tidy(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

impl Node {
    fn property(&self, name: &str) -> &Value {
        self.properties.iter().find(|property| property.name == name).map_or(&Value::Null, |it| &it.value.value)
    }

    fn details(&self, origin: &str) -> String {
        let mut details = String::new();
        for &flag in FLAGS {
            match self.property(flag) {
                on if *on == true || *on == "true" => details.extend([" ", flag]),
                half if *half == "mixed" => details.push_str(" mixed"),
                off if *off == false && flag == "expanded" => details.push_str(" collapsed"),
                _ => {}
            }
        }
        if let (Some(level), "heading") = (self.property("level").as_u64(), text(&self.role.value)) {
            let _ = write!(details, " level={level}");
        }
        if let (Some(url), "link") = (self.property("url").as_str(), text(&self.role.value)) {
            let url = url.strip_prefix(origin).filter(|rest| rest.starts_with('/')).unwrap_or(url);
            let _ = write!(details, " url={}", quoted(&format!("{url:.LONGEST_URL$}")));
        }
        details
    }
}

struct Walk<'a> {
    nodes: HashMap<&'a str, &'a Node>,
    origin: &'a str,
}

impl Tree {
    pub fn outline(&self) -> Vec<Item> {
        let (mut items, Some(root)) = (Vec::new(), self.nodes.first()) else { return Vec::new() };
        let url = text(root.property("url"));
        let origin = url.match_indices('/').nth(2).map_or(url, |(at, _)| &url[..at]);
        Walk { nodes: self.nodes.iter().map(|node| (&*node.node_id, node)).collect(), origin }.add(root, &mut items, 0);
        finish(items)
    }
}

/// Tidies text, and drops that which only labels its neighbour.
fn finish(mut items: Vec<Item>) -> Vec<Item> {
    items.iter_mut().filter(|item| item.role == TEXT).for_each(|item| item.name = tidy(&item.name));
    items.retain(|item| item.role != TEXT || !item.name.is_empty());
    let is_label = |at: usize| {
        let mut beside = [at.checked_sub(1), Some(at + 1)].into_iter().flatten().filter_map(|at| items.get(at));
        items[at].role == TEXT && beside.any(|other| other.role != TEXT && other.name == items[at].name)
    };
    let labels = Vec::from_iter((0..items.len()).map(is_label));
    items.into_iter().zip(labels).filter_map(|(item, is_label)| (!is_label).then_some(item)).collect()
}

impl<'a> Walk<'a> {
    fn children(&self, node: &'a Node) -> impl Iterator<Item = &'a Node> {
        node.child_ids.iter().filter_map(|id| self.nodes.get(&**id).copied())
    }

    fn add_children(&self, node: &'a Node, items: &mut Vec<Item>, depth: usize) {
        self.children(node).filter(|_| depth < DEEPEST).for_each(|child| self.add(child, items, depth + 1));
    }

    fn add(&self, node: &'a Node, items: &mut Vec<Item>, depth: usize) {
        let role = text(&node.role.value);
        let name = if NAMED_BY_CHILDREN.contains(&role) { "" } else { text(&node.name.value) };
        let is_usable = *node.property("focusable") == true && role != "RootWebArea";
        let close = |items: &mut Vec<Item>| items.last_mut().into_iter().for_each(|last| last.is_open = false);
        // The tree does not say whether two texts touch on the screen, and 3 and 15 must not become 315.
        let is_word = |edge: Option<char>| edge.is_some_and(char::is_alphanumeric);
        let runs_on = |last: &&mut Item| !(is_word(last.name.chars().next_back()) && is_word(name.chars().next()));
        // An empty box that Chromium has kept may be an icon that takes clicks.
        let is_usable = is_usable || (role == "generic" && node.child_ids.is_empty());
        match items.last_mut().filter(|last| last.is_open).filter(runs_on) {
            _ if node.ignored || INLINE.contains(&role) => self.add_children(node, items, depth),
            Some(last) if role == "StaticText" || role == "LineBreak" => last.name += name,
            _ if UNSEEN.contains(&role) => {}
            _ if role == "StaticText" => {
                let is_open = !name.trim().is_empty();
                items.push(Item { role: TEXT.into(), name: name.into(), node: node.node, is_open, ..Item::default() });
            }
            _ if PLAIN.contains(&role) && name.is_empty() && !is_usable => {
                close(items);
                self.add_children(node, items, depth);
                close(items);
            }
            _ => items.push(self.item(node, role, tidy(name), depth)),
        }
    }

    fn item(&self, node: &'a Node, role: &str, mut name: String, depth: usize) -> Item {
        let (mut details, mut children) = (node.details(self.origin), Vec::new());
        let value = node.value.value.as_str().map(Into::into).or(node.value.value.as_number().map(ToString::to_string));
        match self.children(node).find(|child| child.role.value == "MenuListPopup") {
            Some(list) => details += &self.options(list),
            None if LEAVES.contains(&role) || *node.property("editable") == "plaintext" => {}
            None => self.add_children(node, &mut children, depth),
        }
        let mut children = finish(children);
        children.retain(|child| child.role != TEXT || !name.contains(&child.name));
        if name.is_empty() && matches!(&children[..], [only] if only.role == TEXT) {
            name = children.remove(0).name;
        }
        let role = match role {
            "Iframe" | "IframePresentational" => FRAME.into(),
            "generic" if node.property("editable").is_string() => "textbox".into(),
            _ => role.to_lowercase(),
        };
        Item { role, name, value: value.unwrap_or_default(), details, node: node.node, children, ..Item::default() }
    }

    /// Those of a drop-down list, which are chosen by their names.
    fn options(&self, list: &'a Node) -> String {
        let mut items = Vec::new();
        self.add_children(list, &mut items, DEEPEST - 4);
        let all = items
            .iter()
            .flat_map(|item| if item.role == "option" { std::slice::from_ref(item) } else { &item.children });
        let mut names = Vec::from_iter(all.map(|option| quoted(&option.name)));
        let more = names.drain(names.len().min(MOST_OPTIONS)..).count();
        names.extend((more > 0).then(|| format!("and {more} more")));
        format!(" options=[{}]", names.join(", "))
    }
}

fn each<'a>(items: &'a [Item], depth: usize, visit: &mut impl FnMut(&'a Item, usize)) {
    for item in items {
        visit(item, depth);
        each(&item.children, depth + 1, visit);
    }
}

pub fn lines(items: &[Item]) -> String {
    let mut text = String::new();
    each(items, 0, &mut |Item { role, name, value, details, given, .. }, depth| {
        let _ = write!(text, "{:1$}{role}", "", 2 * depth);
        text.extend((!name.is_empty()).then(|| format!(" {}", quoted(name))));
        text.extend(given.map(|number| format!(" [e{number}]")));
        text.extend((!value.is_empty()).then(|| format!(" value={}", quoted(value))));
        text.extend([details, "\n"]);
    });
    text
}

pub fn words(items: &[Item]) -> String {
    let mut all = Vec::new();
    each(items, 0, &mut |item, _| all.extend([&*item.name, &item.value]));
    plain(&all.concat())
}

/// With no space and no capital, which a page's style decides.
pub fn plain(text: &str) -> String {
    text.split_whitespace().collect::<String>().to_lowercase()
}
