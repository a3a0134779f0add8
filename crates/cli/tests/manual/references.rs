//! What the manual points at is there.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use sandtree_testkit::source;

use crate::pages::{self, Page, files_in};

fn anchors(page: &Page) -> Vec<String> {
    let prose = page.prose().to_lowercase();
    let headings = prose.lines().filter_map(|line| line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' '));
    headings
        .map(|words| words.replace(' ', "-").replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), ""))
        .collect()
}

#[test]
fn each_link_leads_to_a_page_and_a_heading_and_the_readme_to_each_page() {
    let (all, mut broken) = (pages::all(), Vec::new());
    for page in &all {
        let prose: String = page.prose().split('`').step_by(2).collect();
        for link in prose.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|it| !it.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file =
                if file.is_empty() { page.name.clone().into() } else { Path::new(&page.name).with_file_name(file) };
            let has_anchor = || anchors(&pages::page(file.to_str().unwrap())).iter().any(|own| own == anchor);
            if !source().join(&file).exists() || !(anchor.is_empty() || has_anchor()) {
                broken.push(format!("{}: {link}", page.name));
            }
        }
    }
    let readme = pages::page("README.md");
    broken
        .extend(all.iter().map(|page| page.name.clone()).filter(|it| *it != readme.name && !readme.text.contains(it)));
    assert_eq!(broken, [""; 0]);
}

#[test]
fn each_test_that_a_promise_names_exists() {
    let files = ["crates", "python/tests"].map(|folder| files_in(&source().join(folder), &["rs", "py"])).concat();
    let code: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let names = code.split(['\n', '(']).filter_map(|part| part.rsplit_once("fn ").or(part.rsplit_once("def ")));
    let names = BTreeSet::from_iter(names.map(|(_, name)| name));
    let prose: String = pages::all().iter().map(Page::prose).collect();
    let is_test = |word: &&str| {
        !word.starts_with('_')
            && word.matches('_').count() > 3
            && word.chars().all(|it| matches!(it, 'a'..='z' | '0'..='9' | '_'))
    };
    let named = Vec::from_iter(prose.split('`').filter(is_test));
    assert!(named.len() > 100);
    assert_eq!(
        Vec::from_iter(named.into_iter().filter(|it| !names.contains(it) && !code.contains(&format!("\"{it}\"")))),
        [""; 0]
    );
}
