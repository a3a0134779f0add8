//! Simple commands, and those among them that change the shell itself: its folder, variables and functions.

use sandtree_error::Result;
use sandtree_shell::{Assignment, Expansion, Part, Word, is_name};

use super::{Flow, Judge, NAME, Scope, Stream, UNKNOWN};
use crate::bounds::Access;
use crate::commands;
use crate::programs::Options;

const DECLARERS: &[&str] = &["export", "local", "declare", "typeset", "readonly"];

impl Judge<'_> {
    pub(super) fn simple(
        &mut self,
        assignments: &[Assignment],
        words: &[Word],
        scope: &Scope,
        input: &Stream,
    ) -> Result<Flow> {
        let mut assigned = scope.clone();
        for Assignment { name, is_partial, value } in assignments {
            let mut values = self.values(value, &assigned)?;
            if *is_partial {
                let earlier = assigned.get(name).unwrap_or_default();
                let is_array = matches!(value.last(), Some(Part::Expansion { what: Expansion::Array(_), .. }));
                values = if is_array { [earlier, values].concat() } else { vec![earlier.concat() + &values.concat()] };
            }
            assigned.set(name, values);
        }
        if let Some([Part::Bare(first)]) = words.first().map(|word| &word[..])
            && DECLARERS.contains(&&**first)
        {
            return self.declare(&words[1..], assigned);
        }
        let fields = self.fields(words, scope)?;
        if fields.is_empty() {
            // `$(<FILE)` prints the file.
            let output = if assignments.is_empty() { Stream::unknown() } else { Stream::nothing() };
            return Ok(Flow::either(vec![assigned], output));
        }
        let mut flow = self.in_shell(&fields, &assigned, input)?;
        // Variables before a command are for it alone.
        for after in flow.ok.iter_mut().chain(&mut flow.failed) {
            for Assignment { name, .. } in assignments {
                let usual = if name == "IFS" { " \t\n" } else { UNKNOWN };
                after.set(name, scope.get(name).unwrap_or_else(|| vec![usual.into()]));
            }
        }
        Ok(flow)
    }

    /// The operands are assignments, so they are not split.
    fn declare(&mut self, words: &[Word], mut scope: Scope) -> Result<Flow> {
        for word in words {
            let mut values = self.values(word, &scope)?;
            let first = match word.first() {
                Some(Part::Bare(first)) if word.len() > 1 && first.ends_with('=') && values.len() != 1 => first.clone(),
                _ => values.drain(..values.len().min(1)).collect(),
            };
            match first.split_once('=') {
                Some((name, value)) if is_name(name) => {
                    scope.set(name, if values.is_empty() { vec![self.with_home(value, &scope)] } else { values });
                }
                Some((name, _)) => scope.set(name.split(['+', '[']).next().unwrap_or(name), vec![UNKNOWN.into()]),
                None => {}
            }
        }
        Ok(Flow::either(vec![scope], Stream::nothing()))
    }

    fn in_shell(&mut self, words: &[String], scope: &Scope, input: &Stream) -> Result<Flow> {
        let Some((name, arguments)) = words.split_first() else {
            return Ok(Flow::either(vec![scope.clone()], Stream::nothing()));
        };
        commands::require_unlisted(words, self.bounds.around.policy.denied_commands())?;
        let operands = Options::new(arguments, "").operands;
        let scope = match name.as_str() {
            // It is out of the table meanwhile, so one that calls itself is followed once.
            _ if let Some(body) = self.functions.remove(name) => {
                self.run(words, scope, input)?;
                let flow = self.deeper(|judge| judge.command(&body, &scope.with("@", arguments.into()), input))?;
                self.functions.insert(name.clone(), body);
                let (output, own) = (flow.output.clone(), scope.get("@").unwrap_or_else(|| vec![UNKNOWN.into()]));
                let after = flow.scopes().iter().map(|after| after.with("@", own.clone())).collect();
                return Ok(Flow::either(after, output));
            }
            "cd" | "pushd" | "popd" => return self.change_folder(name, operands.first().copied(), scope),
            "eval" => return self.source(&arguments.join(" "), scope, input),
            "builtin" | "command" if arguments.first().is_some_and(|first| !first.starts_with('-')) => {
                return self.deeper(|judge| judge.in_shell(arguments, scope, input));
            }
            "read" | "mapfile" | "readarray" => return self.read(name, arguments, scope, input),
            "exit" => return Ok(Flow::either(Vec::new(), Stream::nothing())),
            "trap" if operands.len() > 1 && operands[0] != "-" => {
                self.text(operands[0], scope).map(|()| scope.clone())?
            }
            "set" if arguments.first().is_some_and(|first| first == "--" || !first.starts_with(['-', '+'])) => {
                scope.with("@", arguments[usize::from(arguments[0] == "--")..].into())
            }
            "shift" => {
                let count = operands.first().map_or(Some(1), |count| count.parse().ok());
                let rest = scope.get("@").zip(count).map(|(all, count)| all.into_iter().skip(count).collect());
                scope.with("@", rest.unwrap_or_else(|| vec![UNKNOWN.into()]))
            }
            "unset" => operands.iter().fold(scope.clone(), |scope, name| scope.with(name, Vec::new())),
            "shopt" if operands.contains(&"dotglob") => scope.with("GLOBIGNORE", vec![NAME.into()]),
            "printf" if arguments.len() > 1 && arguments[0] == "-v" => scope.with(&arguments[1], vec![UNKNOWN.into()]),
            _ => return Ok(Flow::either(vec![scope.clone()], self.run(words, scope, input)?)),
        };
        Ok(Flow::either(vec![scope], Stream::nothing()))
    }

    /// After a `cd` to a folder that may be missing, the script may go on in either.
    fn change_folder(&mut self, name: &str, operand: Option<&str>, scope: &Scope) -> Result<Flow> {
        let (mut stack, mut from) = (scope.get("DIRSTACK").unwrap_or_default(), scope.clone());
        let folder = match (name, operand) {
            ("popd", _) => stack.pop().unwrap_or_else(|| UNKNOWN.into()),
            (_, Some("-")) => scope.text("OLDPWD"),
            (_, Some(folder)) => folder.into(),
            ("pushd", None) => UNKNOWN.into(),
            (_, None) => scope.text("HOME"),
        };
        if name != "cd" {
            stack.extend((name == "pushd").then(|| scope.cwd.clone()));
            from.set("DIRSTACK", stack);
        }
        self.touch(Access::Mention, &folder, scope)?;
        let failed = if self.is_folder(&folder, scope) { Vec::new() } else { vec![scope.clone()] };
        Ok(Flow { ok: vec![from.entering(&folder)], failed, output: Stream::nothing() })
    }

    /// There is one scope for each line that may be read.
    fn read(&mut self, name: &str, arguments: &[String], scope: &Scope, input: &Stream) -> Result<Flow> {
        let options =
            Options::new(arguments, if name == "read" { "-a -d -i -n -N -p -t -u" } else { "-d -n -O -s -u" });
        let lines = if options.has("-u") { vec![UNKNOWN.into()] } else { self.lines(input)? };
        let mut names = options.operands.clone();
        names.extend(options.values("-a").chain((options.operands.is_empty()).then_some("REPLY")));
        let bind =
            |values: Vec<String>| names.iter().fold(scope.clone(), |scope, name| scope.with(name, values.clone()));
        let scopes = match (name, names.len()) {
            ("read", 1) if !lines.is_empty() => lines.into_iter().map(|line| bind(vec![line])).collect(),
            ("read", _) => vec![bind(vec![UNKNOWN.into()])],
            _ => vec![bind(lines)],
        };
        Ok(Flow::either(scopes, Stream::nothing()))
    }
}
