//! The commands that are denied by name: the policy's, and those that would undo the wiring.

use sandtree_error::Result;

use crate::denial;
use crate::paths::matches;
use crate::programs::{GIT_VALUED, Options};
use crate::script::{UNKNOWN, base_name};

/// The agents' own ways to change what `wire` has set.
#[rustfmt::skip]
const REWIRING: &[&str] = &[
    "claude mcp add*", "claude mcp remove", "claude config set", "claude config remove", "claude plugin install",
    "codex mcp add", "codex mcp remove", "codex features disable",
    "gemini mcp add", "gemini mcp remove", "gemini mcp disable", "gemini hooks",
    "goose configure", "opencode mcp add",
];

/// What an agent may ask of sandtree from its shell. The rest grants, merges or drops, which is for the user.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "diff", "log", "ls", "read", "wait", "doctor", "agents", "help", "hook", "policy show", "policy schema",
    "policy import", "policy verify", "wire --check", "wire --dry-run", "--version", "--help", "-V", "-h",
];

fn is_option(word: &str) -> bool {
    word.len() > 1 && word.starts_with(['-', '+'])
}

/// Each letter of a short one may stand in any cluster.
fn has_option(arguments: &[String], wanted: &str) -> bool {
    let given = || arguments.iter().take_while(|word| *word != "--").filter(|word| is_option(word));
    let has_letter = |letter| given().any(|word| !word.starts_with("--") && word.contains(letter));
    given().any(|word| matches(wanted, word) || word.split_once('=').is_some_and(|(name, _)| name == wanted))
        || (!wanted.starts_with("--") && wanted.chars().skip(1).all(has_letter))
}

/// A word that follows an option may be that option's value, or else an operand.
fn starts_with_operands(arguments: &[String], wanted: &[&str], may_be_value: bool) -> bool {
    let (Some((first, rest)), Some(word)) = (arguments.split_first(), wanted.first()) else { return wanted.is_empty() };
    if is_option(first) {
        return starts_with_operands(rest, wanted, !first.contains('='));
    }
    let fits = matches(word, first) || first.starts_with(UNKNOWN);
    (fits && starts_with_operands(rest, &wanted[1..], false))
        || (may_be_value && starts_with_operands(rest, wanted, false))
}

/// Whether the program is the rule's, its first operands are the rule's other words, and it has all the rule's options.
fn is_named(words: &[String], rule: &str) -> bool {
    let mut parts = rule.split(' ');
    let (Some(program), Some((first, arguments))) = (parts.next(), words.split_first()) else { return false };
    let (options, operands): (Vec<&str>, Vec<&str>) = parts.partition(|part| is_option(part));
    // Which of git's own options take a value is known, so its subcommand needs no guess.
    let is_for_subcommand = || base_name(first) == "git" && rule.split(' ').nth(1).is_none_or(|word| !is_option(word));
    let rest = || if is_for_subcommand() { Options::leading(arguments, GIT_VALUED).1 } else { arguments };
    matches(base_name(program), base_name(first))
        && options.iter().all(|option| has_option(arguments, option))
        && starts_with_operands(rest(), &operands, false)
}

pub(crate) fn require_unlisted<'a>(words: &[String], mut rules: impl Iterator<Item = &'a String>) -> Result<()> {
    rules.find(|rule| is_named(words, rule)).map_or(Ok(()), |rule| Err(denial::command(words, rule)))
}

pub(crate) fn require_no_rewiring(words: &[String]) -> Result<()> {
    let is_forbidden = match words.split_first() {
        Some((program, arguments)) if base_name(program) == "sandtree" => !is_harmless(arguments),
        _ => REWIRING.iter().any(|rule| is_named(words, rule)),
    };
    if is_forbidden { Err(denial::wiring(format_args!("`{:.200}`", words.join(" ")))) } else { Ok(()) }
}

fn is_harmless(arguments: &[String]) -> bool {
    let is_start = |rule: &&str| {
        rule.split(' ').enumerate().all(|(index, part)| match index > 0 && is_option(part) {
            true => arguments.iter().any(|word| word == part),
            false => arguments.get(index).is_some_and(|word| word == part),
        })
    };
    match arguments {
        [] => true,
        [flag, _, rest @ ..] if flag == "-C" => is_harmless(rest),
        [_, flag] if flag == "--help" => true,
        // `diff --tool` runs a command.
        _ => HARMLESS.iter().any(is_start) && !arguments.iter().any(|word| word.starts_with("--tool")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_names_a_program_its_first_operands_and_options_anywhere() {
        let fits = |command: &str, rule| is_named(&Vec::from_iter(command.split(' ').map(String::from)), rule);
        for (rule, named, others) in [
            (
                "git push",
                &["git push", "/bin/git -C a -p push b"][..],
                &["git", "git pull", "git stash push", "gitk push"][..],
            ),
            ("git push", &["git --git-dir=a push"], &["git commit -m push", "git --git-dir=a log push"]),
            ("git push --force", &["git push a --force"], &["git push", "git push --force-with-lease"]),
            ("git -c core.*", &["git -c core.pager=a log"], &["git -c color.ui=never log"]),
            ("rm -rf", &["rm -fr a", "rm a -r -vf"], &["rm -r a", "rm -r --force a", "rm -- -rf"]),
            ("cargo publish", &["cargo +nightly publish"], &["cargo test publish"]),
            ("mkfs* /dev/*", &["mkfs.ext4 /dev/sda"], &["mkfs.ext4 image"]),
        ] {
            named.iter().for_each(|command| assert!(fits(command, rule), "{command}"));
            others.iter().for_each(|command| assert!(!fits(command, rule), "{command}"));
        }
    }
}
