//! Images of a local Docker or Podman, through the engine's own program and so with the user's own settings for it.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use sandtree_error::{Context, Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Engine {
    pub prefix: &'static str,
    /// Its program, with the first arguments.
    pub words: Vec<String>,
}

impl Engine {
    pub fn all() -> [Self; 2] {
        [("docker-daemon:", "docker"), ("podman:", "podman")]
            .map(|(prefix, it)| Self { prefix, words: vec![it.into()] })
    }

    pub fn id(&self, name: &str) -> Result<String> {
        self.run(name, &["image", "inspect", "--format", "{{.Id}}", name], Stdio::piped())
    }

    /// Saves by `id`, since `name` may have moved on, or stand for several tags.
    pub fn save(&self, name: &str, id: &str, to: &Path) -> Result<()> {
        let file = File::create(to).doing(|| format!("create {}", to.display()))?;
        self.run(name, &["save", id], file.into()).map(drop)
    }

    fn run(&self, name: &str, arguments: &[&str], output: Stdio) -> Result<String> {
        let program = self.words.first().map_or("", String::as_str);
        let failed = |why: &str, hint: String| {
            Error::new("image_engine", format!("cannot get {name} from {program}: {}", why.trim()), hint)
        };
        let output = Command::new(program)
            .args(self.words.iter().skip(1))
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(output)
            .output();
        let output = output.map_err(|why| failed(&why.to_string(), format!("install {program}, or put it on PATH")))?;
        if !output.status.success() {
            let why = format!("{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status);
            return Err(failed(&why, format!("check that it runs and has the image: {program} image ls")));
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }
}
