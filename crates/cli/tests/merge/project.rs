//! Projects to start from, and the steps that most tests share. Their sandbox is called `box`.

use sandtree_testkit::{Fixture, Outcome, Snapshot, fixture, snapshot};

pub const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";

/// A project that `script` fills.
pub fn plain(script: &str) -> Fixture {
    let fixture = fixture!();
    fixture.host(&format!("set -e\n{script}")).ok();
    fixture
}

/// The same, with all of it committed.
pub fn repository(script: &str) -> Fixture {
    plain(script).committed()
}

pub fn with_and_without_git(script: &str, test: impl Fn(&Fixture)) {
    for (kind, make) in [("without git", plain as fn(&str) -> Fixture), ("with git", repository)] {
        println!("{kind}");
        test(&make(script));
    }
}

/// [`LINES`] with some of them replaced, each given by its number.
pub fn lines_with(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(LINES.into(), |text, (line, new)| text.replace(line, new))
}

pub trait Steps {
    /// Runs a script in the sandbox. Each of its commands must succeed.
    fn work(&self, script: &str) -> Outcome;
    /// The same on the host.
    fn edit(&self, script: &str) -> Outcome;
    fn merge(&self, flags: &[&str]) -> Outcome;
    fn diff(&self, flags: &[&str]) -> Outcome;
    fn undo(&self, flags: &[&str]) -> Outcome;
    /// The merge fails with status 1, and nothing in the project changes, not even in `.git`.
    fn merge_writes_nothing(&self, flags: &[&str]) -> Outcome;
    /// The project with its `.git`.
    fn everything(&self) -> Snapshot;
    /// The subjects of the commits of `revision`, newest first, between spaces.
    fn log(&self, revision: &str) -> String;
    /// `git fsck` finds no fault, and `git status --short` prints this.
    fn has_status(&self, status: &str);
}

impl Steps for Fixture {
    #[track_caller]
    fn work(&self, script: &str) -> Outcome {
        self.run("box", &format!("set -e\n{script}")).ok()
    }

    #[track_caller]
    fn edit(&self, script: &str) -> Outcome {
        self.host(&format!("set -e\n{script}")).ok()
    }

    fn merge(&self, flags: &[&str]) -> Outcome {
        self.sandtree(&[&["merge", "box"], flags].concat())
    }

    fn diff(&self, flags: &[&str]) -> Outcome {
        self.sandtree(&[&["diff", "box"], flags].concat())
    }

    fn undo(&self, flags: &[&str]) -> Outcome {
        self.sandtree(&[&["undo", "--project"], flags].concat())
    }

    #[track_caller]
    fn merge_writes_nothing(&self, flags: &[&str]) -> Outcome {
        let before = self.everything();
        let outcome = self.merge(flags).exits(1);
        assert_eq!(self.everything(), before);
        outcome
    }

    fn everything(&self) -> Snapshot {
        snapshot(&self.project, &[])
    }

    #[track_caller]
    fn log(&self, revision: &str) -> String {
        self.edit(&format!("git log --format=%s {revision} --")).stdout().lines().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn has_status(&self, status: &str) {
        self.edit("git fsck --strict --no-dangling >&2; git status --short").prints(status);
    }
}
