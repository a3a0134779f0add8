//! What a sandbox with a display must be like, and what it remembers of it. The [tools](crate::tools) drive it.

use std::ffi::OsStr;
use std::path::Path;

use sandtree_backends::native::Finding;
use sandtree_display::Need;
use sandtree_error::{Error, Result};
use sandtree_files::durable;
use sandtree_policy::display::system_in_reach;
use sandtree_protocol::display::Compartment;

use crate::{Name, Record, Sandbox};

/// An empty file beside the socket for delegation, by which a server inside knows to offer the tools.
pub(crate) const ANNOUNCEMENT: &str = "display";

/// In the sandbox's folder.
const LAST_SCREEN: &str = "screen.json";

/// From inside: whether the sandbox that has this `socket` for delegation has a display.
pub fn is_announced(socket: &OsStr) -> bool {
    Path::new(socket).with_file_name(ANNOUNCEMENT).exists()
}

pub(crate) fn off(name: &Name) -> Error {
    Error::new("display_off", format!("\"{name}\" has no display"), "create the sandbox with --display")
}

/// For `doctor`. Only a sandbox with a display lacks anything.
pub(crate) fn findings() -> [Finding; 2] {
    let find = |name, needs: &[Need]| match Need::find_all(needs) {
        Ok(found) => Finding::ok(name, Vec::from_iter(found.iter().map(|it| it.display().to_string())).join(", ")),
        Err(error) => Finding { status: crate::Health::Warning, ..Finding::failed(name, error) },
    };
    [find("browser", &[Need::Browser]), find("screen", &[Need::Server, Need::WindowManager])]
}

impl Record {
    /// The browser has the sandbox's own folders, so none of those may be where its programs come from.
    pub(crate) fn require_display_apart(&self) -> Result<()> {
        let Some(stated) = self.policy.stating("display").filter(|_| self.policy.has_display()) else { return Ok(()) };
        // A toolchain below `/usr/lib`, such as a JDK, has nothing that the browser loads.
        let toolchains = self.view.toolchains.iter().map(|toolchain| &toolchain.folder);
        let wide = toolchains.filter(|it| system_in_reach(it).is_some_and(|part| Path::new(part).starts_with(it)));
        let mut own = [&self.view.project, &self.view.home].into_iter().chain(wide);
        own.find_map(|folder| Some((folder, system_in_reach(folder)?))).map_or(Ok(()), |(folder, part)| {
            let why =
                format!("would let commands act as the display's user: they write to {folder}, and it runs {part}");
            Err(stated.refusal("policy_conflict", why, "use a home and a workspace outside the system's folders"))
        })
    }
}

impl Sandbox<'_> {
    pub fn screenshot_file(&self, hash: sandtree_files::Digest) -> std::path::PathBuf {
        self.log().screenshot_file(hash)
    }

    /// That of its latest use of `computer`, or else of `browser`, if it has had any.
    pub(crate) fn last_screen(&self) -> Option<Compartment> {
        // One that a power cut has emptied still says that the display was used.
        durable::load(&self.folder.join(LAST_SCREEN)).unwrap_or(Some(Compartment::Browser))
    }

    pub(crate) fn note_screen(&self, screen: Compartment) -> Result<()> {
        match self.last_screen() == Some(screen) {
            true => Ok(()),
            false => durable::save_unsynced(&self.folder.join(LAST_SCREEN), &screen),
        }
    }

    pub(crate) fn require_display_unused(&self) -> Result<()> {
        self.last_screen().map_or(Ok(()), |_| {
            let message = format!(
                "\"{}\" has used its display, and a fork takes files only: no page, login or launched program",
                self.name
            );
            Err(Error::new("display_used", message, "give the child an empty one with --fresh-display"))
        })
    }
}
