//! Carries a script's folder and exported variables out of its shell.
//!
//! Each script gets a new shell, so no script can leave the next call a broken one. The shell writes its environment
//! to a file as it ends, also on `exit` or under `set -e`. A script that is killed, ends in `exec`, or sets its own EXIT
//! trap and then calls `exit`, leaves the state as it was.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sandtree_files::{ByteString, RelPath, Tree};
use sandtree_protocol::{CallId, ShellState, Variables};

pub const PREFIX: &str = "__sandtree";
const MAX_STATE: u64 = 1 << 20;

/// Memory-backed, so the file is in no layer.
fn folder() -> &'static str {
    crate::moved::scratch().unwrap_or("/dev/shm")
}

fn file_name(id: CallId) -> String {
    format!(".sandtree-call-{id}")
}

/// The arguments that make `shell` run `script`.
pub fn arguments(shell: &Path, script: &ByteString, id: CallId) -> Vec<ByteString> {
    let file = format!("{}/{}", folder(), file_name(id));
    let name = ByteString::from(shell.file_name().unwrap_or_default().as_bytes());
    // To start `env` takes a quarter of a short call, so bash first looks for itself whether any export has changed.
    let (first, is_same) = match &*name {
        b"bash" => (
            format!(
                "{PREFIX}_list() {{ {{ builtin export -p; builtin export -pf; }} >|{file} && \
                 {{ IFS= builtin read -r -d '' \"$1\" <{file} || :; }}; }}; {PREFIX}_list {PREFIX}_first 2>/dev/null;"
            ),
            format!("{{ {PREFIX}_list {PREFIX}_last && [ \"${PREFIX}_first\" = \"${PREFIX}_last\" ]; }} ||"),
        ),
        _ => Default::default(),
    };
    // One line, so that the shell counts the script's lines from 1. The braces keep `set -x` from showing our part.
    let wrapper = format!(
        "{PREFIX}_save() {{ set +eux; export PWD=\"${{PWD:-$(pwd)}}\"; \
         [ -n \"${PREFIX}_saved\" ] || {is_same} command -p env -0 >|{file}; {PREFIX}_saved=1; }}; {first} \
         trap '{{ {PREFIX}_save; }} 2>/dev/null' EXIT; {PREFIX}_script=$1; shift; eval \"${PREFIX}_script\"; \
         {{ {PREFIX}_status=$?; {PREFIX}_save; }} 2>/dev/null; exit ${PREFIX}_status"
    );
    vec![name.clone(), "-c".into(), wrapper.as_str().into(), name, script.clone()]
}

/// What the script of call `id` left, if it got that far and has changed any.
pub fn take_state(id: CallId) -> Option<ShellState> {
    let bytes = Tree::open(Path::new(folder())).ok()?.read(&RelPath::new(file_name(id))?, MAX_STATE);
    let _ = std::fs::remove_file(Path::new(folder()).join(file_name(id)));
    parse(&bytes.ok()?).map(crate::moved::state_outward)
}

fn parse(bytes: &[u8]) -> Option<ShellState> {
    let mut variables = Variables::new();
    for assignment in bytes.strip_suffix(b"\0")?.split(|&byte| byte == 0) {
        let (name, value) = assignment.split_at(assignment.iter().position(|&byte| byte == b'=')?);
        if !name.starts_with(PREFIX.as_bytes()) && !matches!(name, b"_" | b"SHLVL") {
            variables.insert(name.into(), value[1..].into());
        }
    }
    let cwd = variables.remove(&"PWD".into())?;
    Some(ShellState { cwd: cwd.as_path().into(), variables })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_is_taken_only_when_whole() {
        let state = parse(b"A=x=\ny\0PWD=/w\0SHLVL=2\0__sandtree_status=0\0").unwrap();
        assert_eq!(&*state.cwd, Path::new("/w"));
        assert_eq!(state.variables, Variables::from([("A".into(), "x=\ny".into())]));
        assert_eq!(parse(b"PWD=/w\0A=cut"), None);
    }
}
