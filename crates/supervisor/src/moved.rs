//! For a sandbox whose keeper does not know where things are: one with no mounts of its own, or on another machine.
//!
//! The paths in calls and in answers are translated. Those in a command's own words are not.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use sandtree_files::ByteString;
use sandtree_protocol::chores::Deed;
use sandtree_protocol::{Call, Program, ShellState, Variables};

static MOVED: OnceLock<Moved> = OnceLock::new();

#[derive(Default)]
pub struct Moved {
    /// Each as the keeper has it, and as it is here.
    pub folders: Vec<(PathBuf, PathBuf)>,
    /// A folder that only the user can read, with a name that needs no quotes.
    pub scratch: Option<String>,
    /// This machine's, for each that a call lacks.
    pub variables: Variables,
}

impl Moved {
    /// Holds for the supervisor that this process is about to become.
    pub fn put_in_force(self) {
        let _ = MOVED.set(self);
    }
}

pub fn scratch() -> Option<&'static str> {
    MOVED.get()?.scratch.as_deref()
}

fn translate<'a>(path: &Path, mut pairs: impl Iterator<Item = (&'a PathBuf, &'a PathBuf)>) -> PathBuf {
    // By bytes, so that a last `/` or `/.` stays.
    let bytes = ByteString::from(path);
    let moved = pairs.find_map(|(from, to)| {
        let rest = bytes.strip_prefix(from.as_os_str().as_encoded_bytes()).filter(|_| path.starts_with(from))?;
        Some(ByteString([to.as_os_str().as_encoded_bytes(), rest].concat()))
    });
    moved.as_ref().unwrap_or(&bytes).as_path().into()
}

fn folders() -> impl Iterator<Item = &'static (PathBuf, PathBuf)> {
    MOVED.get().into_iter().flat_map(|moved| &moved.folders)
}

fn here(path: &Path) -> PathBuf {
    translate(path, folders().map(|(there, here)| (there, here)))
}

pub fn outward(path: &Path) -> PathBuf {
    translate(path, folders().map(|(there, here)| (here, there)))
}

/// A value may be a list of folders, as `PATH` is.
fn translate_values(variables: &mut Variables, translate: fn(&Path) -> PathBuf) {
    for value in variables.values_mut() {
        let part = |bytes: &[u8]| ByteString::from(translate(ByteString::from(bytes).as_path()).as_path()).0;
        value.0 = Vec::from_iter(value.split(|&byte| byte == b':').map(part)).join(&b':');
    }
}

pub fn inward(call: &mut Call) {
    let Some(moved) = MOVED.get() else { return };
    moved.variables.iter().for_each(|(name, value)| _ = call.variables.entry(name.clone()).or_insert(value.clone()));
    call.cwd = call.cwd.as_deref().map(|cwd| here(cwd).into());
    translate_values(&mut call.variables, here);
    match &mut call.program {
        Program::Pack(path) | Program::Unpack { destination: path, .. } => {
            *path = here(path.as_path()).as_path().into()
        }
        Program::File(task) => task.path = here(&task.path).into(),
        Program::Chore(chore) => {
            chore.path = here(&chore.path).into();
            if let Deed::MoveTo(to) = &mut chore.deed {
                *to = here(to).into();
            }
        }
        Program::Collect(wanted) => {
            (wanted.path, wanted.workspace) = (here(&wanted.path).into(), here(&wanted.workspace).into());
        }
        Program::Argv(_) | Program::Script(_) | Program::Shell | Program::Probe(_) | Program::Display(_) => {}
    }
}

pub fn state_outward(mut state: ShellState) -> ShellState {
    if let Some(moved) = MOVED.get() {
        state.variables.retain(|name, value| moved.variables.get(name) != Some(value));
        state.cwd = outward(&state.cwd).into();
        translate_values(&mut state.variables, outward);
    }
    state
}
