//! Git. What it shows from history, and what a checkout or a merge brings, is not known here.

use sandtree_error::Result;

use super::search::found;
use super::{Call, Options};
use crate::bounds::Access;
use crate::denial;
use crate::paths::follow;
use crate::script::{Judge, NAME, Scope, Stream, UNKNOWN};
use crate::sweep::Filter;

/// The options before the subcommand that take a value.
pub(crate) const GIT_VALUED: &str = "-C -c --git-dir --work-tree --namespace --config-env --attr-source";

/// These change a repository, which must therefore be where writes may go.
#[rustfmt::skip]
const CHANGING: &[&str] = &[
    "add", "am", "apply", "checkout", "cherry-pick", "clean", "commit", "fetch", "gc", "merge", "mv", "pull", "rebase",
    "reset", "restore", "revert", "rm", "stash", "switch",
];

/// Settings that name no program, and no other file of settings.
#[rustfmt::skip]
const PLAIN_SETTINGS: &[&str] = &[
    "user.name", "user.email", "advice.", "color.", "init.defaultbranch", "pull.", "push.", "commit.gpgsign", "branch.",
    "core.autocrlf", "core.filemode", "core.quotepath",
];

impl Judge<'_> {
    pub(super) fn git(&mut self, call: &Call) -> Result<Stream> {
        let (global, rest) = Options::leading(call.arguments, GIT_VALUED);
        let scope = &global.values("-C --work-tree").fold(call.scope.clone(), |scope, folder| scope.entering(folder));
        let Some((command, arguments)) = rest.split_first() else { return Ok(Stream::unknown()) };
        let alias = format!("alias.{command}=");
        if let Some(meaning) = global.values("-c").find_map(|setting| setting.strip_prefix(&alias)) {
            let script = meaning.strip_prefix('!').map_or_else(|| format!("git {meaning}"), Into::into) + " \"$@\"";
            return Ok(self.source(&script, &scope.with("@", arguments.into()), call.input)?.output);
        }
        let valued = "-m -b -B -e -c -o -S -G -f --message --grep --branch --depth --output --file --source --filter";
        // To these, `-f` is to force.
        let valued = if command == "config" { valued.into() } else { valued.replace("-f ", "") };
        let options = Options::new(arguments, &valued);
        let operands = &options.operands[..];
        if CHANGING.contains(&command.as_str())
            && !matches!((command.as_str(), operands), ("stash", ["list" | "show", ..]))
        {
            self.touch_all(Access::Write, ["."], scope)?;
        }
        self.touch_all(Access::Write, options.values("--output"), scope)?;
        match (command.as_str(), operands) {
            ("init", _) => self.new_repository(operands.first().unwrap_or(&"."), scope)?,
            ("clone", [_, place]) | ("worktree", ["add", place, ..]) => self.touch(Access::Write, place, scope)?,
            ("clone", _) => self.touch(Access::Write, NAME, scope)?,
            ("config", _) => self.configure(&options, scope)?,
            ("rm", _) if options.has("--cached") => {}
            ("rm", _) => self.touch_all(Access::Replace, operands.iter().copied(), scope)?,
            ("mv", _) => drop(self.run(rest, scope, call.input)?),
            // Its first operand may be a revision.
            ("checkout", [UNKNOWN, paths @ ..]) if arguments.first().is_some_and(|first| first != "--") => {
                self.touch_all(Access::Write, paths.iter().copied(), scope)?
            }
            ("checkout" | "restore", _) if !options.has("--staged") || options.has("-W --worktree") => {
                self.touch_all(Access::Write, operands.iter().copied(), scope)?
            }
            ("apply" | "am", _) => self.patch_from(call.input, scope)?,
            ("clean", _) if !options.has("-n --dry-run") => {
                let filter = Filter { skips_ignored: !options.has("-x -X"), ..Filter::default() };
                (if operands.is_empty() { &["."] } else { operands })
                    .iter()
                    .try_for_each(|top| self.sweep(top, &filter, scope))?;
            }
            ("check-ignore" | "ls-files" | "status", _) => {}
            ("grep", _) => self.git_grep(arguments, scope)?,
            _ => self.mention_all(operands, scope)?,
        }
        Ok(match command.as_str() {
            "rev-parse" if options.has("--show-toplevel") => self.top_level(scope),
            "rev-parse" | "branch" | "describe" if !arguments.iter().any(|word| word.ends_with("dir")) => {
                Stream::Text(NAME.into())
            }
            "ls-files" => {
                let (globs, tops): (Vec<&str>, Vec<&str>) = operands.iter().partition(|word| word.contains('*'));
                let chosen = globs.into_iter().map(Into::into).collect();
                found(&tops, Filter { chosen, skips_ignored: !options.has("--others"), ..Filter::default() }, scope)
            }
            _ if options.has("--name-only") || (command == "grep" && options.has("-l")) => {
                Stream::Text(format!("./{NAME}"))
            }
            _ => Stream::unknown(),
        })
    }

    /// A revision among the operands is no path, so nothing is found below it.
    fn git_grep(&self, arguments: &[String], scope: &Scope) -> Result<()> {
        let options = Options::new(arguments, "-e -f -m -A -B -C --max-count --max-depth --context");
        let mut filter =
            Filter { skips_ignored: !options.has("--no-index --no-exclude-standard"), ..Filter::default() };
        let mut tops = Vec::new();
        for &word in options.operands.iter().skip(usize::from(!options.has("-e -f"))).filter(|word| **word != "--") {
            match [":!", ":^", ":(exclude)"].into_iter().find_map(|sign| word.strip_prefix(sign)) {
                Some(glob) => filter.leave_out(glob),
                None => tops.push(word),
            }
        }
        self.touch_all(Access::Read, options.values("-f"), scope)?;
        (if tops.is_empty() { vec!["."] } else { tops }).into_iter().try_for_each(|top| match top.contains('*') {
            true => self.sweep(".", &Filter { chosen: vec![top.into()], ..filter.clone() }, scope),
            false => self.sweep(top, &filter, scope),
        })
    }

    fn top_level(&self, scope: &Scope) -> Stream {
        let here = scope.path(".").map(|here| follow(&here, &self.links).real);
        let top = here.as_deref().and_then(sandtree_git::top_level);
        top.map_or_else(Stream::unknown, |top| Stream::Text(top.to_string_lossy().into()))
    }

    /// One between the project's top and where the agent was started would become the project, with no policy.
    fn new_repository(&self, folder: &str, scope: &Scope) -> Result<()> {
        let around = self.bounds.around;
        match scope.path(folder).filter(|_| self.minds_files).map(|path| follow(&path, &self.links).real) {
            Some(real) if around.start.starts_with(&real) && real != around.project => {
                Err(denial::wiring(format_args!("a new repository at {}", real.display())))
            }
            _ => self.touch(Access::Write, folder, scope),
        }
    }

    fn configure(&self, options: &Options, scope: &Scope) -> Result<()> {
        let key = match options.operands[..] {
            _ if options.has("--get --get-all --get-regexp --list -l") => return Ok(()),
            ["get" | "list", ..] => return Ok(()),
            ["set" | "unset", key, ..] | [key, _, ..] => key,
            [key] if options.has("--unset --unset-all --remove-section") => key,
            _ => return Ok(()),
        };
        let file = match options.values("-f --file").last() {
            Some(file) => file.into(),
            None if options.has("--global") => scope.text("HOME") + "/.gitconfig",
            None if options.has("--system") => "/etc/gitconfig".into(),
            None if PLAIN_SETTINGS.iter().any(|plain| key.to_lowercase().starts_with(plain)) => ".".into(),
            None => ".git/config".into(),
        };
        self.touch(Access::Write, &file, scope)
    }
}
