//! What a program would read, write and run, as far as its arguments tell.

mod files;
mod git;
mod options;
mod output;
mod search;
mod table;
mod wrappers;

use sandtree_error::Result;

pub(crate) use self::git::GIT_VALUED;
pub(crate) use self::options::Options;
pub(crate) use self::search::glob_of_type;
use self::table::{Program, Role};
use crate::bounds::Access;
use crate::commands;
use crate::script::{Judge, NAME, Scope, Stream, UNKNOWN, base_name};

/// One run of a program.
pub(crate) struct Call<'a> {
    name: &'a str,
    arguments: &'a [String],
    /// Those of its options that take a value.
    valued: String,
    options: Options<'a>,
    scope: &'a Scope,
    input: &'a Stream,
}

/// Longer text is prose, or code.
const LONGEST_PATH: usize = 1024;

impl Judge<'_> {
    /// Gives what it would print.
    pub fn run(&mut self, words: &[String], scope: &Scope, input: &Stream) -> Result<Stream> {
        let Some((path, arguments)) = words.split_first() else { return Ok(Stream::nothing()) };
        let name = base_name(path);
        if name.contains(UNKNOWN) {
            self.doubt(format_args!("which command `{:.80}` is", words.join(" ")))?;
        }
        commands::require_unlisted(words, self.bounds.around.policy.denied_commands())?;
        if self.minds_files {
            commands::require_no_rewiring(words)?;
        }
        if path.contains('/') {
            self.touch(Access::Mention, path, scope)?;
        }
        let program = Program::named(name);
        let own = if let Role::Scripted(own) | Role::Interprets(own) = program.role { own } else { "" };
        let valued = [program.valued, program.outputs, own].join(" ");
        let call = Call { name, arguments, options: Options::new(arguments, &valued), valued, scope, input };
        let leading = matches!(program.role, Role::Wraps(_)).then(|| Options::leading(arguments, &call.valued).0);
        let outputs = leading.as_ref().unwrap_or(&call.options).values(program.outputs);
        self.touch_all(Access::Write, outputs, scope)?;
        self.deeper(|judge| judge.act(program.role, &call))
    }

    fn act(&mut self, role: Role, call: &Call) -> Result<Stream> {
        let operands = call.options.operands.iter().copied();
        match (call.name, role) {
            ("find", _) => return self.find(call),
            ("xargs", _) => return self.xargs(call),
            (_, Role::Wraps(skipped)) => return self.wrapped(call, skipped),
            ("source" | ".", _) | (_, Role::Shell) => return self.shell(call),
            (_, Role::Greps) => return self.grep(call),
            ("git", _) => return self.git(call),
            ("su" | "script", _) => {
                Options::new(call.arguments, "-c --command")
                    .values("-c --command")
                    .try_for_each(|text| self.text(text, call.scope))?;
            }
            ("tar" | "bsdtar", _) => self.tar(call)?,
            ("crontab", _) if !call.options.has("-l") => self.touch(Access::Write, "/var/spool/cron", call.scope)?,
            ("dd", _) => self.dd(call)?,
            ("apply_patch" | "applypatch" | "patch", _) => self.patch(call)?,
            (_, Role::Names) => {}
            (_, Role::Reads) => self.touch_all(Access::Read, operands, call.scope)?,
            (_, Role::Converts) => {
                operands
                    .zip([Access::Read, Access::Write])
                    .try_for_each(|(path, access)| self.touch_all(access, [path], call.scope))?;
            }
            (_, Role::Scripted(own)) => self.scripted(call, own)?,
            (_, Role::Changes(first)) => self.change(call, first)?,
            (_, Role::Removes) => self.touch_all(Access::Replace, operands, call.scope)?,
            (_, Role::Packs) if call.options.has("-c -t -l --stdout") => {
                self.touch_all(Access::Read, operands, call.scope)?
            }
            (_, Role::Packs) => self.touch_all(Access::Write, operands, call.scope)?,
            (_, Role::Copies) => self.copy(call)?,
            (_, Role::Sweeps) => self.read_all(call)?,
            (_, Role::Interprets(own)) => self.interpreted(call, own)?,
            (_, Role::Other) => self.other(call)?,
        }
        Ok(self.output(call))
    }

    fn touch_all<'w>(&self, access: Access, words: impl IntoIterator<Item = &'w str>, scope: &Scope) -> Result<()> {
        words.into_iter().filter(|word| *word != "-").try_for_each(|word| self.touch(access, word, scope))
    }

    /// A path may follow a sign, as in `--config=PATH`, `@PATH`, `HEAD:PATH` and `file://PATH`.
    fn mention_all(&self, words: &[impl AsRef<str>], scope: &Scope) -> Result<()> {
        for word in words.iter().map(AsRef::as_ref).filter(|word| word.len() < LONGEST_PATH && !word.contains('\n')) {
            let tails = word.match_indices(['=', '@', ':']).take(4).map(|(at, _)| &word[at + 1..]);
            let whole =
                if word.starts_with('-') { word.get(2..).filter(|_| !word.starts_with("--")) } else { Some(word) };
            self.touch_all(Access::Mention, whole.into_iter().chain(tails).filter(|path| *path != NAME), scope)?;
        }
        Ok(())
    }
}
