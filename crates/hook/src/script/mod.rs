//! Follows a script as a shell would, along every branch, with each command judged instead of run.

mod builtins;
mod expand;
mod fields;
mod scope;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use sandtree_error::{Error, Result};
use sandtree_shell::{Chain, Command, Form, Joint, Pipeline, Redirect, Script};

pub(crate) use self::fields::alternatives;
use self::scope::distinct;
pub(crate) use self::scope::{Flow, NAME, Scope, Stream, UNKNOWN, base_name, shown};
use crate::bounds::{Access, Bounds};
use crate::budget::{self, Budget};
use crate::denial;
use crate::paths::follow;
use crate::sweep::Filter;

/// Of functions, wrappers and scripts in scripts.
const DEEPEST: usize = 24;

pub(crate) struct Judge<'a> {
    pub bounds: &'a Bounds<'a>,
    /// Where the kernel sees to the files, only the policy's list of commands is left.
    pub minds_files: bool,
    functions: BTreeMap<String, Rc<Command>>,
    depth: usize,
    pub budget: Budget,
    /// What the script makes on its way.
    pub links: Vec<(PathBuf, PathBuf)>,
    written: RefCell<Vec<PathBuf>>,
}

impl<'a> Judge<'a> {
    pub fn new(bounds: &'a Bounds) -> Self {
        let (functions, budget, links, written) = Default::default();
        Self { bounds, minds_files: true, functions, depth: 0, budget, links, written }
    }

    /// `None` where the policy denies no command.
    pub fn for_commands_only(self) -> Option<Self> {
        self.bounds.around.policy.denied_commands().next().map(|_| Self { minds_files: false, ..self })
    }

    pub fn text(&mut self, text: &str, scope: &Scope) -> Result<()> {
        self.source(text, scope, &Stream::File).map(drop)
    }

    pub fn words(&mut self, words: &[String], scope: &Scope) -> Result<()> {
        self.run(words, scope, &Stream::File).map(drop)
    }

    pub fn source(&mut self, text: &str, scope: &Scope, input: &Stream) -> Result<Flow> {
        let script = sandtree_shell::parse(text).map_err(|fault| {
            Error::new(
                "command_invalid",
                shown(&format!("cannot parse the command: {fault}")),
                "write it as bash takes it",
            )
        })?;
        self.deeper(|judge| judge.script(&script, vec![scope.clone()], input))
    }

    pub fn deeper<T>(&mut self, act: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= DEEPEST {
            return Err(denial::unclear("what a command that is nested so deeply does"));
        }
        self.depth += 1;
        let outcome = act(self);
        self.depth -= 1;
        outcome
    }

    /// `what` completes "cannot tell ...". The cooperative profile goes on to what can be told.
    pub fn doubt(&self, what: impl std::fmt::Display) -> Result<()> {
        if self.bounds.is_cooperative() { Ok(()) } else { Err(denial::unclear(what)) }
    }

    pub fn touch(&self, access: Access, word: &str, scope: &Scope) -> Result<()> {
        let writes = matches!(access, Access::Write | Access::Replace);
        match scope.path(word) {
            _ if !self.minds_files || word.is_empty() => Ok(()),
            None if writes => self.doubt(format_args!("where the write to `{word}` in {} goes", scope.cwd)),
            None => Ok(()),
            Some(path) => {
                self.bounds.check(access, &path, &self.links)?;
                if access == Access::Replace {
                    self.change_below(&follow(&path, &self.links).name, &Filter::default())?;
                }
                self.written.borrow_mut().extend(writes.then_some(path));
                Ok(())
            }
        }
    }

    /// `top` is real.
    pub fn change_below(&self, top: &std::path::Path, filter: &Filter) -> Result<()> {
        if !self.minds_files || !top.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            return Ok(());
        }
        let found = [self.bounds.first_hidden(top, filter)?, self.bounds.first_guarded(top, filter)?];
        found.iter().flatten().try_for_each(|path| self.bounds.check(Access::Replace, path, &self.links))
    }

    /// A read of all that `filter` takes at or below `word`.
    pub fn sweep(&self, word: &str, filter: &Filter, scope: &Scope) -> Result<()> {
        self.touch(Access::Read, word, scope)?;
        let Some(path) = scope.path(word).filter(|_| self.minds_files) else { return Ok(()) };
        let found = self.bounds.first_hidden(&follow(&path, &self.links).real, filter)?;
        found.map_or(Ok(()), |path| Err(denial::hidden(&path)))
    }

    /// Whether it is one now, or the script has had it made.
    pub fn is_folder(&self, word: &str, scope: &Scope) -> bool {
        let was_made = |path: &PathBuf| self.written.borrow().iter().any(|written| written.starts_with(path));
        scope.path(word).is_some_and(|path| {
            follow(&path, &self.links).real.metadata().map_or_else(|_| was_made(&path), |found| found.is_dir())
        })
    }

    fn script(&mut self, script: &Script, scopes: Vec<Scope>, input: &Stream) -> Result<Flow> {
        let (mut flow, mut last) = (Flow::either(scopes.clone(), Stream::nothing()), scopes);
        for chain in script {
            let output = flow.output.clone();
            // What comes after `exit` is judged all the same.
            last = Some(flow.scopes()).filter(|scopes| !scopes.is_empty()).unwrap_or(last);
            flow = self.chain(chain, &last, input)?;
            flow.output = output.then(flow.output);
        }
        Ok(flow)
    }

    fn chain(&mut self, chain: &Chain, scopes: &[Scope], input: &Stream) -> Result<Flow> {
        let mut flow = Flow { ok: scopes.into(), failed: Vec::new(), output: Stream::nothing() };
        for (joint, pipeline) in &chain.links {
            let taken = distinct(std::mem::take(if *joint == Joint::And { &mut flow.ok } else { &mut flow.failed }));
            if taken.is_empty() {
                self.pipeline(pipeline, scopes.into(), input)?;
                continue;
            }
            let next = self.pipeline(pipeline, taken, input)?;
            flow.ok.extend(next.ok);
            flow.failed.extend(next.failed);
            // After `||`, a command stands in for one whose output is known only where that is sure to succeed.
            if *joint == Joint::And {
                flow.output = flow.output.then(next.output);
            }
        }
        Ok(if chain.is_background { Flow::either(scopes.into(), flow.output) } else { flow })
    }

    fn pipeline(&mut self, pipeline: &Pipeline, scopes: Vec<Scope>, input: &Stream) -> Result<Flow> {
        let mut flow = Flow::either(Vec::new(), Stream::nothing());
        for scope in scopes {
            let mut last = Flow::either(Vec::new(), input.clone());
            for command in &pipeline.commands {
                last = self.command(command, &scope, &last.output)?;
            }
            if pipeline.commands.len() > 1 {
                last = Flow::either(vec![scope], last.output);
            }
            let (ok, failed) = if pipeline.is_negated { (last.failed, last.ok) } else { (last.ok, last.failed) };
            flow.ok.extend(ok);
            flow.failed.extend(failed);
            // Each is only one of the outputs that there may be, which is no worse than all of them.
            flow.output = if flow.output == last.output { last.output } else { flow.output.then(last.output) };
        }
        Ok(flow)
    }

    fn command(&mut self, command: &Command, scope: &Scope, input: &Stream) -> Result<Flow> {
        self.budget.spend(budget::COMMAND + if let Stream::Text(text) = input { text.len() } else { 0 })?;
        let (mut input, mut prints) = (input.clone(), true);
        for (descriptor, redirect) in &command.redirects {
            let given = self.redirect(redirect, scope)?;
            input = given.filter(|_| *descriptor == 0).unwrap_or(input);
            prints &= *descriptor != 1;
        }
        let flow = self.form(&command.form, scope, &input)?;
        Ok(if prints { flow } else { Flow { output: Stream::nothing(), ..flow } })
    }

    /// Gives what can be read from it.
    fn redirect(&mut self, redirect: &Redirect, scope: &Scope) -> Result<Option<Stream>> {
        let (access, word) = match redirect {
            Redirect::Text(text) => {
                return text.get().map(|text| self.joined(text, scope).map(Stream::Text)).transpose();
            }
            Redirect::Read(word) => match self.piped(word, scope)? {
                Some(output) => return Ok(Some(output)),
                None => (Access::Read, word),
            },
            Redirect::Write(word) | Redirect::Duplicate(word) => (Access::Write, word),
        };
        let is_descriptor = |path: &String| {
            matches!(redirect, Redirect::Duplicate(_)) && path.chars().all(|one| one.is_ascii_digit() || one == '-')
        };
        let paths = self.fields(std::slice::from_ref(word), scope)?;
        paths.iter().filter(|path| !is_descriptor(path)).try_for_each(|path| self.touch(access, path, scope))?;
        Ok(Some(Stream::File))
    }

    fn form(&mut self, form: &Form, scope: &Scope, input: &Stream) -> Result<Flow> {
        let (mut scopes, mut output) = (vec![scope.clone()], Stream::nothing());
        let mut follow = |judge: &mut Self, body: &Script, scopes: Vec<Scope>| {
            let flow = judge.script(body, if scopes.is_empty() { vec![scope.clone()] } else { scopes }, input)?;
            output = output.clone().then(flow.output.clone());
            Ok::<_, Error>(flow)
        };
        match form {
            Form::Simple { assignments, words } => return self.simple(assignments, words, scope, input),
            Form::Group(body) => return self.script(body, scopes, input),
            Form::Subshell(body) => drop(follow(self, body, scopes.clone())?),
            Form::If { branches, otherwise } => {
                let mut after = Vec::new();
                for (condition, body) in branches {
                    let tested = self.script(condition, scopes, input)?;
                    after.extend(follow(self, body, tested.ok)?.scopes());
                    scopes = if tested.failed.is_empty() { vec![scope.clone()] } else { tested.failed };
                }
                scopes = [after, follow(self, otherwise, scopes)?.scopes()].concat();
            }
            // A second round meets what the first has changed.
            Form::While { condition, body } => {
                for _ in 0..2 {
                    let tested = self.script(condition, distinct(scopes.clone()), input)?.scopes();
                    scopes.extend(follow(self, body, tested)?.scopes());
                }
            }
            Form::For { name, words, body } => {
                let values = words.as_ref().map(|words| self.fields(words, scope)).transpose()?;
                let values = values.or_else(|| scope.get("@")).filter(|values| !values.is_empty());
                for value in values.unwrap_or_else(|| vec![NAME.into()]) {
                    let bound = scopes.iter().map(|scope| scope.with(name, vec![value.clone()])).collect();
                    scopes =
                        Some(follow(self, body, bound)?.scopes()).filter(|left| !left.is_empty()).unwrap_or(scopes);
                }
            }
            Form::Case { words, bodies } => {
                words.iter().try_for_each(|word| self.joined(word, scope).map(drop))?;
                for body in bodies {
                    scopes.extend(follow(self, body, Vec::new())?.scopes());
                }
            }
            Form::Function { name, body } => drop(self.functions.insert(name.clone(), body.clone())),
            Form::Test(words) => words.iter().try_for_each(|word| self.joined(word, scope).map(drop))?,
        }
        Ok(Flow::either(distinct(scopes), output))
    }
}
