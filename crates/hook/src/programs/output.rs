//! What the programs print that scripts use to make paths and commands.

use sandtree_shell::unescape;

use super::Call;
use super::table::SETTERS;
use crate::paths::{follow, names_in};
use crate::script::{Judge, NAME, Stream, UNKNOWN, base_name};

/// Only `%s` is worked out.
fn formatted(arguments: &[String]) -> Option<String> {
    let (format, values) = arguments.split_first()?;
    let format = unescape(format);
    let pieces = Vec::from_iter(format.split("%s"));
    if pieces.iter().any(|piece| piece.contains('%')) {
        return None;
    }
    let round = |values: &[String]| {
        let values = values.iter().map(String::as_str).chain(std::iter::repeat(""));
        String::from_iter(pieces.iter().zip(values).flat_map(|(piece, value)| [*piece, value]))
    };
    Some(if values.is_empty() || pieces.len() == 1 {
        round(&[])
    } else {
        values.chunks(pieces.len() - 1).map(round).collect()
    })
}

fn folder_of(path: &str) -> String {
    match path.trim_end_matches('/').rsplit_once('/') {
        _ if path.starts_with(UNKNOWN) => UNKNOWN,
        Some((folder, _)) if !folder.is_empty() => folder,
        _ if path.starts_with('/') => "/",
        _ => ".",
    }
    .into()
}

impl Judge<'_> {
    pub(super) fn output(&self, Call { name, arguments, options, scope, input, .. }: &Call) -> Stream {
        let first = options.operands.first().copied();
        let line = match (*name, first) {
            ("cat" | "head" | "tail" | "sort" | "uniq", None) | ("tee", _) if !options.has("-c") => {
                return (*input).clone();
            }
            ("printf", _) => return formatted(arguments).map_or_else(Stream::unknown, Stream::Text),
            ("echo", _) => {
                let words =
                    arguments.iter().skip_while(|word| matches!(word.as_str(), "-n" | "-e" | "-E" | "-ne" | "-en"));
                let text = Vec::from_iter(words.cloned()).join(" ");
                Some(if options.has("-e") { unescape(&text) } else { text })
            }
            ("pwd", _) => Some(scope.cwd.clone()),
            ("dirname", Some(path)) => Some(folder_of(path)),
            ("basename", Some(path)) => {
                let name = base_name(path).replace(UNKNOWN, NAME);
                Some(options.operands.get(1).and_then(|ending| name.strip_suffix(ending)).unwrap_or(&name).into())
            }
            ("realpath" | "readlink", Some(path)) => {
                scope.path(path).map(|path| follow(&path, &self.links).real.to_string_lossy().into())
            }
            ("mktemp", _) => {
                let usual = || scope.get("TMPDIR").map_or_else(|| "/tmp".into(), |folder| folder.concat());
                let own = first.filter(|_| !options.has("-t --tmpdir")).map(folder_of);
                let folder = options.values("-p --tmpdir").last().map(Into::into).or(own).unwrap_or_else(usual);
                Some(format!("{folder}/{NAME}"))
            }
            ("ls", _) if !options.has("-l -R") => {
                let listed = |word: &&str| match scope.path(word).filter(|path| path.is_dir() && !options.has("-d")) {
                    Some(folder) => {
                        names_in(&folder).filter(|name| !name.starts_with('.') || options.has("-a -A")).collect()
                    }
                    None => vec![word.to_string()],
                };
                let words = if first.is_none() { &["."][..] } else { &options.operands };
                Some(Vec::from_iter(words.iter().flat_map(listed)).join("\n"))
            }
            ("which", Some(program)) => Some(format!("/{NAME}/{program}")),
            ("date" | "seq" | "whoami" | "uname" | "hostname" | "id" | "nproc" | "uuidgen" | "wc", _) => {
                Some(NAME.into())
            }
            _ if SETTERS.contains(&[name, first.unwrap_or_default()]) => Some(format!("PATH={UNKNOWN}")),
            _ => None,
        };
        line.map_or_else(Stream::unknown, |line| Stream::Text(line + "\n"))
    }
}
