//! `init`.

use std::fs::File;
use std::io::Write;

use sandtree_error::{Context, Error, Result};
use sandtree_init::{DOCKERFILE, Proposal, Surroundings};
use sandtree_runtime::Project;
use serde_json::json;

use crate::arguments::Init;
use crate::output::{self, say};

pub fn init(project: &Project, asked: &Init) -> Result<u8> {
    if !project.has_folder() {
        return Err(Error::new("usage", "init writes into a project", "leave out --no-project and --workspace"));
    }
    let (home, variable) = (std::env::home_dir().unwrap_or_default(), |name: &str| std::env::var(name).ok());
    let proposal = Proposal::new(&Surroundings { project: project.root(), home: &home, variable: &variable });
    let mut files = vec![(project.policy_file(), proposal.policy(asked.dockerfile))];
    files.extend(asked.dockerfile.then(|| (project.root().join(DOCKERFILE), proposal.dockerfile())));
    if asked.print {
        return output::print(&Vec::from_iter(files.iter().map(|(_, text)| &**text)).join("\n")).map(|()| 0);
    }
    let (kept, new): (Vec<_>, Vec<_>) = files.into_iter().partition(|(file, _)| file.symlink_metadata().is_ok());
    if let Some((file, _)) = kept.first().filter(|_| new.is_empty()) {
        let hint = "it is left as it is; `sandtree init --print` shows what would be written";
        return Err(Error::new("file_exists", format!("there is already a {}", file.display()), hint));
    }
    for (file, text) in &new {
        File::create_new(file)
            .and_then(|mut it| it.write_all(text.as_bytes()))
            .doing(|| format!("write {}", file.display()))?;
        say(format_args!("sandtree: wrote {}", file.display()));
    }
    let (languages, hosts) = (proposal.languages(), proposal.hosts());
    if kept.iter().any(|(file, _)| *file == project.policy_file()) {
        say(format_args!("next: add image = \"dockerfile:{DOCKERFILE}\" to sandtree.toml, then sandtree trust"));
    } else if !hosts.is_empty() {
        say(format_args!("sandtree: for {} it proposes {}", languages.join(", "), hosts.join(", ")));
        say("next: take the # from the lines that you want, then sandtree trust");
    } else if asked.dockerfile {
        say("next: sandtree trust");
    }
    let written = Vec::from_iter(new.iter().map(|(file, _)| file.to_string_lossy()));
    let report = json!({ "written": written, "languages": languages, "hosts": hosts });
    asked.format.json.then(|| output::json(&report)).transpose().map(|_| 0)
}
