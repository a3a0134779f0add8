//! Images of a local Docker or Podman, through the engine's own program and so with the user's own settings for it.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use sandtree_error::{Context, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Docker,
    Podman,
}

impl Engine {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Docker => "docker-daemon:",
            Self::Podman => "podman:",
        }
    }

    fn program(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }

    pub fn id(self, name: &str) -> Result<String> {
        self.run(name, &["image", "inspect", "--format", "{{.Id}}", name], Stdio::piped())
    }

    /// Saves by `id`, since `name` may have moved on, or stand for several tags.
    pub fn save(self, name: &str, id: &str, to: &Path) -> Result<()> {
        let file = File::create(to).doing(|| format!("create {}", to.display()))?;
        self.run(name, &["save", id], file.into()).map(drop)
    }

    fn run(self, name: &str, arguments: &[&str], output: Stdio) -> Result<String> {
        let program = self.program();
        let failed = |why: &str, hint: String| {
            Error::new("image_engine", format!("cannot get {name} from {program}: {}", why.trim()), hint)
        };
        let output = Command::new(program).args(arguments).stdin(Stdio::null()).stdout(output).output();
        let output = output.map_err(|why| failed(&why.to_string(), format!("install {program}, or put it on PATH")))?;
        if !output.status.success() {
            let why = format!("{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status);
            return Err(failed(&why, format!("check that it runs and has the image: {program} image ls")));
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }
}
