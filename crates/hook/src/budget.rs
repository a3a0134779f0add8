//! Bounds the work on one request. Loops in loops, functions that call others twice, and values that double make that
//! exponential in a script's length. It is counted and not timed, so the verdict is the same on any machine.

use std::cell::Cell;

use sandtree_error::{Error, Result};

/// What one command costs, beside its text. A byte of text costs 1.
pub(crate) const COMMAND: usize = 128;
/// The same for one word, or one name in a folder that a glob looks at.
pub(crate) const WORD: usize = 8;

/// What is left.
pub(crate) struct Budget(Cell<usize>);

impl Default for Budget {
    fn default() -> Self {
        Self(Cell::new(100_000 * COMMAND))
    }
}

impl Budget {
    pub fn spend(&self, cost: usize) -> Result<()> {
        let left = self.0.get().checked_sub(cost).ok_or_else(|| {
            let message = "cannot tell what a script with so many steps or so much text does before it runs";
            Error::new("command_unclear", message, "run it in parts, with fewer or shorter loops")
        })?;
        self.0.set(left);
        Ok(())
    }

    pub fn spend_on(&self, words: &[String]) -> Result<()> {
        self.spend(words.iter().map(|word| WORD + word.len()).sum())
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use sandtree_wiring::{Agent, Places};

    use super::*;
    use crate::Surroundings;
    use crate::bounds::Bounds;
    use crate::script::{Judge, Scope};

    /// With a small budget, so that it is soon spent.
    fn judge(script: &str) -> Result<()> {
        let absent = Path::new("/absent");
        let surroundings = Surroundings {
            policy: &Default::default(),
            project: absent,
            start: absent,
            home: absent,
            state: absent,
            config: &[],
            git: &sandtree_git::User { home: absent.into(), folder: absent.into(), global: None },
            places: &Places::from_environment(absent),
        };
        let bounds = Bounds::new(&surroundings, Agent::Claude);
        let mut judge = Judge::new(&bounds);
        (judge.minds_files, judge.budget) = (false, Budget(Cell::new(1000 * COMMAND)));
        judge.text(script, &Scope::at(absent))
    }

    #[test]
    fn each_way_to_grow_exponentially_spends_the_budget() {
        let scripts: [fn(usize) -> String; 8] = [
            |n| format!("{}:{}", "for a in {1..9}; do ".repeat(n), "; done".repeat(n)),
            |n| format!("{}:{}", "while :; do ".repeat(2 * n), "; done".repeat(2 * n)),
            |n| {
                String::from_iter((0..n).map(|at| format!("f{at}() {{ for a in {{1..9}}; do f{}; done; }}; ", at + 1)))
                    + "f0"
            },
            |n| format!("a=x; {}", "a=$a$a$a$a; ".repeat(n)),
            |n| format!("a=(''); {}", "a=(\"${a[@]}\" \"${a[@]}\"); ".repeat(2 * n)),
            |n| format!("echo a{}", " | { cat; cat; cat; cat; }".repeat(n)),
            |n| format!("{}:", "find a b c d e f g h i -exec ".repeat(n)),
            |n| format!(": /usr{}", "/*/..".repeat(n)),
        ];
        for script in scripts {
            assert_eq!(judge(&script(2)), Ok(()), "{}", script(2));
            let refusal = judge(&script(20)).unwrap_err();
            assert!(refusal.message.contains("so many steps"), "{}: {refusal}", script(20));
        }
    }
}
