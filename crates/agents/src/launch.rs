//! How an agent is started in a sandbox. This is fixed when the sandbox is created, and stored with it.

use std::path::Path;

use sandtree_files::{ByteString, RelPath};
use serde::{Deserialize, Serialize};

use crate::preset::When;

pub(crate) const GOAL: &str = "{goal}";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Flag {
    pub add: String,
    /// Flags that the user may give in its place, and subcommands that do not take it.
    #[serde(default)]
    pub unless: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<When>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    /// Of its preset.
    pub name: String,
    pub program: String,
    pub(crate) flags: Vec<Flag>,
    pub(crate) task: Option<Vec<String>>,
    /// Whether it is set to ask for no permission.
    pub is_unattended: bool,
    /// The fields of its settings that looked like credentials.
    pub left_out: Vec<String>,
    /// Below home: what it has of the host's beyond its own places.
    pub also_shown: Vec<RelPath>,
    /// Below home: what it writes there is no work to keep a sandbox for.
    pub places: Vec<RelPath>,
    /// Below home: the folders that outlast the sandbox.
    pub conversations: Vec<RelPath>,
    /// Below home: what else tells of a conversation, and so is not handed to a fork.
    pub traces: Vec<RelPath>,
}

impl Flag {
    fn suits(&self, arguments: &[ByteString]) -> bool {
        let options = || arguments.iter().take_while(|word| ***word != *b"--");
        let is_given = |name: &str| match name.starts_with('-') {
            true => options().any(|word| word.split(|&byte| byte == b'=').next() == Some(name.as_bytes())),
            false => options().find(|word| !word.starts_with(b"-")).is_some_and(|word| **word == *name.as_bytes()),
        };
        !self.unless.iter().map(String::as_str).chain(self.add.split('=').next()).any(is_given)
    }
}

impl Launch {
    pub fn starts(&self, command: &[ByteString]) -> bool {
        command.first().is_some_and(|first| first.as_path().file_name() == Path::new(&self.program).file_name())
    }

    pub fn flags_for(&self, command: &[ByteString]) -> impl Iterator<Item = &str> {
        let arguments = command.get(1..).unwrap_or_default();
        self.flags.iter().filter(|flag| flag.suits(arguments)).map(|flag| flag.add.as_str())
    }

    /// `command` with the flags after its first word.
    pub fn complete(&self, command: &[ByteString]) -> Vec<ByteString> {
        let flags = self.flags_for(command).map(Into::into);
        command.iter().take(1).cloned().chain(flags).chain(command.iter().skip(1).cloned()).collect()
    }

    /// The command that has it work on `goal` and then end, if its preset says how.
    pub fn task(&self, goal: &str) -> Option<Vec<ByteString>> {
        let words = [&self.program].into_iter().chain(self.task.as_ref()?);
        let command = self.complete(&Vec::from_iter(words.map(|word| word.as_str().into())));
        Some(command.iter().map(|word| String::from_utf8_lossy(word).replace(GOAL, goal).as_str().into()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_yields_to_the_users_own_and_never_to_a_prompt() {
        let flags = vec![Flag { add: "--yes=1".into(), unless: vec!["--mode".into(), "login".into()], when: None }];
        let task = Some(vec![GOAL.into()]);
        let launch = Launch { program: "a".into(), flags, task, ..Launch::default() };
        let is_added =
            |line: &str| launch.complete(&Vec::from_iter(line.split(' ').map(Into::into)))[1] == "--yes=1".into();
        assert_eq!(["a go", "a fix login", "a -- --mode"].map(is_added), [true; 3]);
        assert_eq!(["a login", "a -v login", "a go --mode x", "a --mode=x", "a --yes=0"].map(is_added), [false; 5]);
        assert_eq!(launch.task("login").unwrap(), ["a", "--yes=1", "login"].map(ByteString::from));
    }
}
