//! Programs that change, copy and pack files.

use std::path::Path;

use sandtree_error::Result;

use super::{Call, Options};
use crate::bounds::Access;
use crate::paths::{follow, names_in};
use crate::script::{Judge, NAME, Scope, Stream, UNKNOWN, base_name};
use crate::sweep::Filter;
use crate::tools::patched;

/// As in `host:path`.
fn is_remote(word: &str) -> bool {
    word.split('/').next().is_some_and(|first| first.contains(':'))
}

fn less<'a>(globs: impl Iterator<Item = &'a str>) -> Filter {
    Filter { left_out: globs.map(Into::into).collect(), ..Filter::default() }
}

impl Judge<'_> {
    pub(super) fn scripted(&mut self, call: &Call, own: &str) -> Result<()> {
        let Call { options, scope, .. } = call;
        let files = options.operands.iter().copied().skip(usize::from(!options.has(own)));
        let is_in_place = match call.name {
            "sed" | "yq" => options.has("-i --in-place --inplace"),
            _ => options.values("-i").any(|library| library == "inplace"),
        };
        self.touch_all(Access::Read, options.values("-f --file"), scope)?;
        self.touch_all(if is_in_place { Access::Write } else { Access::Read }, files, scope)
    }

    pub(super) fn change(&mut self, call: &Call, first: usize) -> Result<()> {
        let Call { options, scope, .. } = call;
        // A mode such as `-x` looks like an option.
        let has_mode = call.name == "chmod" && options.has("-r -w -x -X -s") || options.has("--reference");
        let is_chattr = call.name == "chattr" && options.has("-i -a");
        for &path in options.operands.iter().skip(if has_mode || is_chattr { 0 } else { first }) {
            if call.name == "mkdir" && scope.path(path).is_some_and(|path| path.is_dir()) {
                continue;
            }
            self.touch(Access::Write, path, scope)?;
            if let Some(path) = scope.path(path).filter(|_| options.has("-R --recursive")) {
                self.change_below(&follow(&path, &self.links).real, &Filter::default())?;
            }
        }
        Ok(())
    }

    pub(super) fn copy(&mut self, call: &Call) -> Result<()> {
        let Call { name, options, scope, .. } = call;
        let (mut sources, named) = (options.operands.clone(), options.values("-t --target-directory").last());
        if *name == "install" && options.has("-d --directory") {
            return self.touch_all(Access::Write, sources, scope);
        }
        let Some(target) = named.or_else(|| if sources.len() == 1 { Some(".") } else { sources.pop() }) else {
            return Ok(());
        };
        let is_into = !options.has("-T --no-target-directory")
            && (named.is_some() || sources.len() > 1 || target.ends_with('/') || self.is_folder(target, scope));
        let is_link = matches!(*name, "ln" | "cp") && options.has("-s --symbolic --symbolic-link");
        let goes_far = matches!(*name, "rsync" | "scp");
        if options.has("--delete") && !is_remote(target) {
            self.touch(Access::Replace, target, scope)?;
        }
        for source in sources {
            match *name {
                _ if goes_far && is_remote(source) => {}
                "mv" => self.touch(Access::Replace, source, scope)?,
                _ if is_link => self.touch(Access::Mention, source, scope)?,
                // Another name for a file is a way to write to it.
                "ln" => self.touch(Access::Write, source, scope)?,
                _ => self.sweep(source, &less(options.values("--exclude")), scope)?,
            }
            if goes_far && is_remote(target) {
                continue;
            }
            let is_contents = base_name(source) == "." || (*name == "rsync" && source.ends_with('/'));
            let place = match is_into && !is_contents {
                true => format!("{target}/{}", base_name(source).replace(UNKNOWN, NAME)),
                false => target.into(),
            };
            self.put(call, source, &place, is_link)?;
        }
        Ok(())
    }

    /// Judges the arrival of `source` at `place`.
    fn put(&mut self, call: &Call, source: &str, place: &str, is_link: bool) -> Result<()> {
        let scope = call.scope;
        let is_renamed = is_link || call.name == "mv";
        self.touch(if is_renamed { Access::Replace } else { Access::Write }, place, scope)?;
        let Some(path) = scope.path(place).filter(|_| self.minds_files) else { return Ok(()) };
        let folder = scope.path(source).filter(|source| source.is_dir());
        if is_link || (folder.is_some() && !path.is_dir()) {
            self.bounds.require_no_stand_in(&path, &self.links)?;
        }
        if is_link {
            self.links.push((follow(&path, &self.links).name, source.into()));
        } else if let Some(folder) = folder.filter(|_| path.is_dir()) {
            // It is laid over what is there.
            let is_left_out =
                |name: &String| call.options.values("--exclude").any(|glob| glob.trim_matches('/') == name);
            for name in names_in(&folder).filter(|name| !is_left_out(name)) {
                self.put(call, &format!("{source}/{name}"), &format!("{place}/{name}"), false)?;
            }
        }
        Ok(())
    }

    pub(super) fn read_all(&mut self, call: &Call) -> Result<()> {
        let Call { options, scope, .. } = call;
        let (archive, read) = options.operands.split_at(usize::from(call.name == "zip").min(options.operands.len()));
        let filter =
            Filter { deepest: (!options.has("-r --recursive")).then_some(1), ..less(options.values("-x --exclude")) };
        self.touch_all(Access::Write, archive.iter().copied(), scope)?;
        read.iter().try_for_each(|path| self.sweep(path, &filter, scope))
    }

    pub(super) fn tar(&mut self, call: &Call) -> Result<()> {
        // Its first word needs no dash.
        let mut arguments = call.arguments.to_vec();
        arguments.iter_mut().take(1).filter(|first| !first.starts_with('-')).for_each(|first| first.insert(0, '-'));
        let options = Options::new(&arguments, "-f -C -T -X -I --file --directory --exclude --strip-components");
        let inner = options.values("-C --directory").fold(call.scope.clone(), |scope, folder| scope.entering(folder));
        let packs = options.has("-c -r -u --create --append --update");
        self.touch_all(if packs { Access::Write } else { Access::Read }, options.values("-f --file"), call.scope)?;
        if packs {
            options.operands.iter().try_for_each(|path| self.sweep(path, &less(options.values("--exclude")), &inner))
        } else if options.has("-x --extract --get") && !options.has("-O --to-stdout") {
            self.touch_all(Access::Write, options.operands.iter().copied().chain(["."]), &inner)
        } else {
            Ok(())
        }
    }

    pub(super) fn dd(&mut self, call: &Call) -> Result<()> {
        let named = |key: &'static str| call.arguments.iter().filter_map(move |word| word.strip_prefix(key));
        self.touch_all(Access::Read, named("if="), call.scope)?;
        self.touch_all(Access::Write, named("of="), call.scope)
    }

    pub(super) fn patch(&mut self, call: &Call) -> Result<()> {
        let scope =
            call.options.values("-d --directory").fold(call.scope.clone(), |scope, folder| scope.entering(folder));
        if call.name == "patch" {
            self.touch_all(Access::Write, call.options.operands.iter().copied().take(1).chain(["."]), &scope)?;
            return self.patch_from(call.input, &scope);
        }
        let piped = if let Stream::Text(text) = call.input { Some(text) } else { None };
        let mut files = call.arguments.iter().chain(piped).flat_map(|patch| patched(patch));
        files.try_for_each(|(access, path)| self.touch(access, path, &scope))
    }

    /// The files in a unified diff, where its text is known.
    pub(super) fn patch_from(&self, input: &Stream, scope: &Scope) -> Result<()> {
        let Stream::Text(diff) = input else { return Ok(()) };
        let lines = Vec::from_iter(diff.lines());
        let headers =
            lines.windows(2).filter_map(|pair| Some([pair[0].strip_prefix("--- ")?, pair[1].strip_prefix("+++ ")?]));
        let paths = headers.flatten().filter_map(|header| header.split('\t').next());
        let paths = paths.map(|path| path.strip_prefix("a/").or(path.strip_prefix("b/")).unwrap_or(path));
        self.touch_all(Access::Write, paths.filter(|path| Path::new(path) != Path::new("/dev/null")), scope)
    }
}
