//! `find`, and the programs that search contents.

use std::rc::Rc;

use sandtree_error::Result;

use super::Call;
use crate::bounds::Access;
use crate::script::{Judge, Scope, Stream};
use crate::sweep::Filter;

/// The endings of ripgrep's commonest types, where they are not the type's own name.
#[rustfmt::skip]
const TYPES: &[(&str, &str)] = &[
    ("rust", "rs"), ("python", "py"), ("ruby", "rb"), ("markdown", "md"), ("yaml", "{yaml,yml}"),
    ("sh", "{sh,bash,env}"), ("config", "{cfg,conf,config,ini}"),
];

pub(crate) fn glob_of_type(name: &str) -> String {
    let ending = TYPES.iter().find(|(known, _)| *known == name).map_or(name, |(_, ending)| ending);
    if name == "all" { "*".into() } else { format!("*.{ending}") }
}

pub(super) fn found(tops: &[&str], filter: Filter, scope: &Scope) -> Stream {
    let tops = if tops.is_empty() { vec![".".into()] } else { tops.iter().map(|&top| top.into()).collect() };
    Stream::Found(Rc::new((tops, filter, scope.cwd.as_str().into())))
}

/// Only tests of names, kind, depth and emptiness are taken into account, so this takes more than `find` would.
fn filter_of(tests: &[String]) -> Filter {
    let has = |words: &[&str]| tests.iter().any(|test| words.contains(&test.as_str()));
    let takes_only_empty = has(&["-empty"]) && !has(&["!", "-not", "-o", "-or", ","]);
    let mut filter = Filter { takes_only_empty, ..Filter::default() };
    for (at, pair) in tests.windows(2).enumerate() {
        let is_negated = at > 0 && matches!(tests[at - 1].as_str(), "!" | "-not");
        let mut ahead = tests[at..].iter().take_while(|word| !matches!(word.as_str(), "-print" | "-exec" | "-delete"));
        let is_pruned = ahead.any(|word| word == "-prune");
        match pair[0].as_str() {
            "-name" | "-iname" | "-path" | "-ipath" if is_negated || is_pruned => filter.left_out.push(pair[1].clone()),
            "-name" | "-path" => filter.chosen.push(pair[1].clone()),
            "-iname" | "-ipath" => filter.chosen.extend([pair[1].clone(), pair[1].to_lowercase()]),
            "-type" => filter.takes_only_folders = pair[1] == "d" && !is_negated && !is_pruned,
            "-maxdepth" => filter.deepest = pair[1].parse().ok(),
            _ => {}
        }
    }
    filter
}

/// What a `grep` in a pipe lets through. Of patterns, only an ending such as `\.py$` or `\.(js|ts)$` is understood.
fn sifted(Call { options, input, .. }: &Call) -> Stream {
    let (Stream::Found(found), [pattern]) = (input, &options.operands[..]) else { return (*input).clone() };
    let (tops, filter, cwd) = &**found;
    let ending = pattern.strip_prefix("\\.").and_then(|rest| rest.strip_suffix('$')).unwrap_or_default();
    let endings = ending.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let endings = endings.map_or_else(|| vec![ending], |several| several.split('|').collect());
    let is_plain = |ending: &&str| !ending.is_empty() && ending.chars().all(|one| one.is_ascii_alphanumeric());
    if !endings.iter().all(is_plain) || options.has("-v -i -A -B -C --invert-match --ignore-case") {
        return (*input).clone();
    }
    let chosen = endings.iter().map(|ending| format!("*.{ending}")).collect();
    Stream::Found(Rc::new((tops.clone(), Filter { chosen, ..filter.clone() }, cwd.clone())))
}

impl Judge<'_> {
    pub(super) fn find(&mut self, call: &Call) -> Result<Stream> {
        let skipped = call.arguments.iter().take_while(|word| matches!(word.as_str(), "-H" | "-L" | "-P")).count();
        let arguments = &call.arguments[skipped..];
        let (tops, tests) =
            arguments.split_at(arguments.iter().take_while(|word| !word.starts_with(['-', '(', '!'])).count());
        let tops = Vec::from_iter(tops.iter().map(String::as_str));
        self.touch_all(Access::Mention, tops.iter().copied(), call.scope)?;
        let first_action = tests.iter().position(|word| word.starts_with("-exec") || word.starts_with("-ok"));
        let paths = found(&tops, filter_of(&tests[..first_action.unwrap_or(tests.len())]), call.scope);
        let (mut rest, mut output) = (tests, paths.clone());
        while let Some((word, after)) = rest.split_first() {
            rest = after;
            match word.as_str() {
                "-delete" => {
                    self.touch_all(Access::Replace, self.lines(&paths)?.iter().map(String::as_str), call.scope)?
                }
                "-fprint" | "-fprint0" | "-fprintf" | "-fls" => {
                    self.touch_all(Access::Write, after.first().map(String::as_str), call.scope)?;
                }
                "-exec" | "-execdir" | "-ok" | "-okdir" => {
                    let words;
                    (words, rest) =
                        after.split_at(after.iter().take_while(|word| *word != ";" && *word != "+").count());
                    output = self.for_each(words, "{}", &self.lines(&paths)?, call.scope)?;
                }
                _ => {}
            }
        }
        Ok(output)
    }

    pub(super) fn grep(&mut self, call: &Call) -> Result<Stream> {
        let Call { name, options, scope, .. } = call;
        let is_plain = name.ends_with("grep");
        let has_pattern = !options.has("-e -f --regexp --file --files");
        let paths = options.operands.get(usize::from(has_pattern)..).unwrap_or_default();
        let recurses = !is_plain
            || *name == "rgrep"
            || options.has("-r -R --recursive --dereference-recursive")
            || options.values("-d --directories").any(|action| action == "recurse");
        self.touch_all(Access::Read, options.values("-f --file"), scope)?;
        let is_filter = paths.is_empty() && (!recurses || (!is_plain && *call.input != Stream::File));
        if is_filter {
            return Ok(if options.has("-o -c -n") { Stream::unknown() } else { sifted(call) });
        }
        let mut filter = Filter {
            skips_ignored: !is_plain && !options.has("-u --no-ignore --no-ignore-vcs --unrestricted"),
            skips_dots: !is_plain && !options.has("-. --hidden") && options.count("-u --unrestricted") < 2,
            deepest: if recurses {
                options.values("--max-depth").last().and_then(|depth| depth.parse().ok())
            } else {
                Some(0)
            },
            ..Filter::default()
        };
        options.values("--include -g --glob --iglob").for_each(|glob| filter.choose(glob));
        options.values("-t --type").for_each(|kind| filter.choose(&glob_of_type(kind)));
        options.values("--exclude --exclude-dir").for_each(|glob| filter.leave_out(glob));
        if !options.has("--files") {
            let tops = if paths.is_empty() { &["."] } else { paths };
            tops.iter().try_for_each(|top| self.sweep(top, &filter, scope))?;
        }
        // Which files match is not known, and few of those that a rule names ever would.
        let lists = options.has("-l -L --files-with-matches --files-without-match");
        let filter = if lists { Filter { deepest: Some(0), ..filter } } else { filter };
        Ok(if lists || options.has("--files") { found(paths, filter, scope) } else { Stream::unknown() })
    }
}
