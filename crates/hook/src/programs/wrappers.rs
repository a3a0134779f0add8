//! Programs that run a command or a script of their caller's.

use sandtree_error::Result;
use sandtree_policy::quoted;
use sandtree_shell::is_name;

use super::table::RUNNERS;
use super::{Call, Options};
use crate::bounds::Access;
use crate::budget;
use crate::script::{Judge, Scope, Stream, UNKNOWN};

/// Their contents come from a pipe.
fn is_input(path: &str) -> bool {
    matches!(path, "-" | "/dev/stdin" | "/dev/fd/0")
}

impl Judge<'_> {
    pub(super) fn wrapped(&mut self, call: &Call, skipped: usize) -> Result<Stream> {
        let (options, rest) = Options::leading(call.arguments, &call.valued);
        let (mut words, mut scope) = (rest.get(skipped..).unwrap_or_default(), call.scope.clone());
        if matches!(call.name, "env" | "sudo") {
            options
                .values(if call.name == "env" { "-C --chdir" } else { "-D --chdir" })
                .for_each(|folder| scope = scope.entering(folder));
            words = words.strip_prefix(&["-".to_owned()]).unwrap_or(words);
            while let Some((name, value)) =
                words.first().and_then(|word| word.split_once('=')).filter(|(name, _)| is_name(name))
            {
                scope.set(name, vec![value.into()]);
                words = &words[1..];
            }
        }
        let script = match (call.name, words) {
            ("command", _) if options.has("-v -V") => {
                return self.run(&[&["which".into()], words].concat(), &scope, call.input);
            }
            ("env", _) if options.has("-S --split-string") => {
                let rest = words.iter().map(|word| quoted(word));
                Vec::from_iter(options.values("-S --split-string").map(String::from).chain(rest)).join(" ")
            }
            ("flock", [flag, script]) if flag == "-c" => script.clone(),
            ("watch", _) if !options.has("-x --exec") => words.join(" "),
            ("sudo", []) if options.has("-s -i") => return self.run(&["sh".into()], &scope, call.input),
            ("sudo", _) if options.has("-e") => {
                return self
                    .touch_all(Access::Write, words.iter().map(String::as_str), &scope)
                    .map(|()| Stream::nothing());
            }
            _ => return self.run(words, &scope, call.input),
        };
        Ok(self.source(&script, &scope, call.input)?.output)
    }

    /// A script in a file is a program like any other, and is not followed.
    pub(super) fn shell(&mut self, call: &Call) -> Result<Stream> {
        // `+o` takes a value as `-o` does.
        let arguments = Vec::from_iter(call.arguments.iter().map(|word| match word.strip_prefix('+') {
            Some(letters) if letters.len() < 4 => format!("-{letters}"),
            _ => word.clone(),
        }));
        let (options, rest) = Options::leading(&arguments, &call.valued);
        let (script, parameters, input) = match rest.split_first() {
            _ if options.has("-n --version --help") && !options.has("-c") => return Ok(Stream::unknown()),
            Some((script, rest)) if options.has("-c") => {
                (script.clone(), rest.get(1..).unwrap_or_default(), call.input)
            }
            Some((file, _)) if file.starts_with("/dev/fd/") && !is_input(file) => (UNKNOWN.into(), rest, call.input),
            Some((file, _)) if !options.has("-s") && !is_input(file) => {
                self.touch(Access::Read, file, call.scope)?;
                return self.mention_all(rest, call.scope).map(|()| Stream::unknown());
            }
            _ => match call.input {
                Stream::Text(script) => (script.clone(), rest, &Stream::File),
                Stream::File => return Ok(Stream::unknown()),
                Stream::Found(_) => (UNKNOWN.into(), rest, call.input),
            },
        };
        let mut scope = call.scope.with("@", parameters.into());
        scope.set("0", vec![rest.get(1).filter(|_| options.has("-c")).cloned().unwrap_or_else(|| call.name.into())]);
        Ok(self.source(&script, &scope, input)?.output)
    }

    pub(super) fn xargs(&mut self, call: &Call) -> Result<Stream> {
        let valued = "-I -n -P -d -L -s -E -a --max-args --max-procs --delimiter --arg-file";
        let (options, words) = Options::leading(call.arguments, valued);
        self.touch_all(Access::Read, options.values("-a --arg-file"), call.scope)?;
        let lines = self.lines(if options.has("-a --arg-file") { &Stream::File } else { call.input })?;
        let echo = ["echo".to_owned()];
        let words = if words.is_empty() { &echo } else { words };
        if let Some(mark) = options.values("-I --replace").next().or(options.has("-i --replace").then_some("{}")) {
            return self.for_each(words, mark, &lines, call.scope);
        }
        let items = match options.has("-0 -d --null --delimiter") {
            true => lines,
            false => lines.iter().flat_map(|line| line.split_whitespace()).map(Into::into).collect(),
        };
        self.run(&[words, &items].concat(), call.scope, &Stream::File)
    }

    /// Judges `words` with each of `items` in place of `mark`.
    pub(super) fn for_each(&mut self, words: &[String], mark: &str, items: &[String], scope: &Scope) -> Result<Stream> {
        items.iter().try_fold(Stream::nothing(), |output, item| {
            let words = Vec::from_iter(words.iter().map(|word| word.replace(mark, item)));
            self.budget.spend(budget::COMMAND).and_then(|()| self.budget.spend_on(&words))?;
            Ok(output.then(self.run(&words, scope, &Stream::File)?))
        })
    }

    /// Code in another language is not followed. Only its strings are looked at, for the names of hidden files.
    pub(super) fn interpreted(&mut self, call: &Call, own: &str) -> Result<()> {
        let Call { options, scope, .. } = call;
        let piped = if let Stream::Text(text) = call.input { Some(text.as_str()) } else { None };
        let is_piped =
            !options.has(own) && !options.has("-m") && options.operands.first().is_none_or(|first| is_input(first));
        for code in options.values(own).chain(piped.filter(|_| is_piped)) {
            let strings = ['\'', '"'].map(|quote| code.split(quote).skip(1).step_by(2)).into_iter().flatten();
            let paths = strings.filter(|text| text.len() < 256 && !text.contains(char::is_whitespace));
            let paths = Vec::from_iter(paths.map(|path| path.replacen("~/", &(scope.text("HOME") + "/"), 1)));
            self.touch_all(Access::Mention, paths.iter().map(String::as_str), scope)?;
        }
        // `-i` takes the rest of its word, as in `-pi.bak`.
        let is_in_place = |word: &String| {
            word.starts_with('-') && word.trim_start_matches(['-', 'p', 'n', 'l', 'a', 'w', '0', '7']).starts_with('i')
        };
        if matches!(call.name, "perl" | "ruby") && call.arguments.iter().any(is_in_place) {
            self.touch_all(Access::Write, options.operands.iter().copied(), scope)?;
        }
        self.mention_all(&options.operands, scope)
    }

    pub(super) fn other(&mut self, call: &Call) -> Result<()> {
        let is_runner = |runner: &[&str; 2]| call.arguments.first().is_some_and(|first| *runner == [call.name, first]);
        if RUNNERS.iter().any(is_runner) {
            let (_, words) = Options::leading(&call.arguments[1..], "-p --with --python --project --group --extra");
            self.run(words, call.scope, call.input)?;
        }
        let saves_here = match call.name {
            "curl" => call.options.has("-O --remote-name") && !call.options.has("--output-dir"),
            "wget" => !call.options.has("-O -P --output-document --directory-prefix --spider"),
            "unzip" => !call.options.has("-d -l -p -t -v -Z"),
            _ => false,
        };
        self.touch_all(Access::Write, saves_here.then_some("."), call.scope)?;
        self.mention_all(call.arguments, call.scope)
    }
}
