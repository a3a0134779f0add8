//! The programs that a display needs, and where they are looked for. No `PATH` counts: a sandbox can write to its folders.

use std::path::{Path, PathBuf};

use rustix::fs::Access;
use sandtree_error::{Error, Result};

pub(crate) const FOLDERS: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Browser,
    Server,
    WindowManager,
}

impl Need {
    /// Distributions wrap the browser in a script that adds extensions and Google's keys, so its own file comes first.
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Browser => &[
                "/usr/lib/chromium/chromium",
                "/usr/lib64/chromium-browser/chromium-browser",
                "/opt/google/chrome/chrome",
                "chromium",
                "chromium-browser",
            ],
            Self::Server => &["Xvfb"],
            Self::WindowManager => &["matchbox-window-manager", "openbox", "jwm"],
        }
    }

    /// As Debian has it.
    fn package(self) -> &'static str {
        match self {
            Self::Browser => "chromium",
            Self::Server => "xvfb",
            Self::WindowManager => "matchbox-window-manager",
        }
    }

    fn find(self) -> Option<PathBuf> {
        let mut places = self.names().iter().flat_map(|name| FOLDERS.map(|folder| Path::new(folder).join(name)));
        // Ubuntu's is a few lines that start a snap, which no sandbox has.
        let is_snap = |path: &Path| {
            let script = path.metadata().is_ok_and(|file| file.len() < 1 << 16).then(|| std::fs::read_to_string(path));
            script.and_then(|text| text.ok()).is_some_and(|text| text.contains("/snap/bin/"))
        };
        places.find(|path| rustix::fs::access(path, Access::EXEC_OK).is_ok() && path.is_file() && !is_snap(path))
    }

    pub fn find_all(needs: &[Self]) -> Result<Vec<PathBuf>> {
        needs.iter().map(|need| need.find()).collect::<Option<_>>().ok_or_else(|| {
            let missing = Vec::from_iter(needs.iter().filter(|need| need.find().is_none()).map(|need| need.package()));
            let hint = format!(
                "on Debian: apt-get install {} fonts-dejavu-core; with --image, build them into the image",
                missing.join(" ")
            );
            Error::new("display_missing", format!("the display lacks {}", missing.join(" and ")), hint)
        })
    }
}
