//! A project whose sandboxes find the providers' names at the scripted model, and the search for what must stay out.

use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use sandtree_testkit::{Fixture, fixture, is_root};
use serde_json::{Value, json};

use crate::model::{HOSTS, Model, has_agent};

/// Each credential of these tests has this in it. [`SEARCH`] does not.
pub const CANARY: &str = "Qz91canary";
pub const KEY: &str = "sk-0123456789-Qz91canary";

/// Prints whatever a sandbox can find of a credential, and then "searched".
pub const SEARCH: &str = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | grep -a 'Qz91canar[y]'; \
                          grep -rsl -D skip 'Qz91canar[y]' ~ /tmp /var/tmp /run .; echo searched";

pub const LINES: &str = "one\ntwo\nthree\nfour\nfive\nsix\nseven\n";

pub fn project() -> Fixture {
    fixture!().with_files(&[("a.txt", LINES)]).committed()
}

/// With `None` the test is left out and must return.
#[track_caller]
pub fn model_for<'a>(fixture: &'a Fixture, agents: &[&str]) -> Option<Model<'a>> {
    let names = HOSTS.map(|host| format!("'{host}=127.0.0.1'")).join(", ");
    in_home(fixture, ".config/sandtree/config.toml", &format!("resolve = [{names}]\n"));
    agents.iter().all(|agent| has_agent(agent)).then(|| Model::start(fixture))?
}

pub fn in_home(fixture: &Fixture, path: &str, contents: &str) {
    fixture.write(fixture.home.join(path), contents);
}

/// Steps that change one line of `a.txt`.
pub fn edit(fixture: &Fixture, old: &str) -> [Value; 2] {
    let file = fixture.project.join("a.txt");
    [json!({ "read": file }), json!({ "edit": file, "old": old, "new": old.to_uppercase() })]
}

/// Puts a script on `PATH` that stands in for an agent, and gives the variables for that.
pub fn stand_in(fixture: &Fixture, name: &str, script: &str) -> String {
    in_home(fixture, &format!(".local/bin/{name}"), &format!("#!/bin/sh\n{script}\n"));
    fixture.host(&format!("chmod +x ~/.local/bin/{name}")).ok();
    "export PATH=~/.local/bin:$PATH; st() { \"$SANDTREE\" \"$@\"; };".into()
}

#[track_caller]
pub fn assert_not_stored(fixture: &Fixture) {
    fixture.host(&format!("grep -rsl -D skip {CANARY} $SANDTREE_HOME")).prints("");
}

fn remembers(process: &std::path::Path) -> bool {
    let mut memory = fs::File::open(process.join("mem")).unwrap();
    let has_it = |line: &str| {
        let mut bounds = line.split([' ', '-']).map(|bound| u64::from_str_radix(bound, 16).unwrap());
        let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.seek(SeekFrom::Start(start)).and_then(|_| memory.read_exact(&mut bytes)).is_ok()
            && String::from_utf8_lossy(&bytes).contains(CANARY)
    };
    fs::read_to_string(process.join("maps")).unwrap().lines().filter(|line| line.contains(" rw")).any(has_it)
}

/// The one live sandbox's pid 1 has no credential in its memory, where its egress process has. Only root may look.
#[track_caller]
pub fn assert_not_remembered(fixture: &Fixture) {
    let folder = |pid: &str| PathBuf::from("/proc").join(pid);
    let title = |process: &PathBuf| String::from_utf8_lossy(&fs::read(process.join("cmdline")).unwrap()).into_owned();
    if is_root() {
        let ours = Vec::from_iter(fixture.keepers().iter().map(|pid| folder(&pid.as_raw_nonzero().to_string())));
        let keeper = ours.iter().find(|process| title(process).starts_with("sandtree keeper")).unwrap();
        let children =
            fs::read_to_string(keeper.join("task").join(keeper.file_name().unwrap()).join("children")).unwrap();
        let is_init = |process: &PathBuf| fs::read_to_string(process.join("status")).unwrap().contains("\t1\nNSpgid");
        assert!(!remembers(&children.split_whitespace().map(folder).find(is_init).unwrap()));
        assert!(ours.iter().any(|process| title(process).starts_with("sandtree egress") && remembers(process)));
    }
}
