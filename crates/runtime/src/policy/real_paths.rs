//! Makes rules name what is on this host: each path becomes the real one, and one that would mislead is refused.

use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path};

use sandtree_error::Result;
use sandtree_files::{HostPath, RelPath};
use sandtree_policy::network::{Login, Secret, SecretSource};
use sandtree_policy::{Rule, Source, Stated};

use crate::Project;
use crate::links::{Trail, follow};

/// Follows the links to a secret's file and to an endpoint's programs, and chooses a port where any would do.
fn as_on_this_machine(mut stated: Stated) -> Result<Stated> {
    match &mut stated.rule {
        Rule::Secret(Secret { source: SecretSource::File(file) | SecretSource::Login(Login { file, .. }), .. }) => {
            *file = follow(file).real.into();
        }
        Rule::Endpoint(endpoint) => {
            endpoint
                .programs
                .iter_mut()
                .for_each(|program| *program = follow(Path::new(program)).real.display().to_string());
        }
        Rule::Publish(publish) if stated.origin.source != Source::Ceiling => {
            *publish = crate::network::with_free_port(*publish)?
        }
        _ => {}
    }
    Ok(stated)
}

impl Project {
    pub(crate) fn with_real_paths(&self, rules: Vec<Stated>) -> Result<Vec<Stated>> {
        let mut resolved = Vec::new();
        for stated in rules {
            self.require_effect(&stated)?;
            let (path, kind): (&Path, fn(HostPath) -> Rule) = match &stated.rule {
                Rule::Read(path) => (path, Rule::Read),
                Rule::Hide(path) => (path, Rule::Hide),
                Rule::ReadOnly(path) => (path, Rule::ReadOnly),
                Rule::WriteThrough(path) => (path, Rule::WriteThrough),
                Rule::HostSocket(path) => (path, Rule::HostSocket),
                Rule::Skills(Some(path)) => (path, |path| Rule::Skills(Some(path))),
                _ => {
                    resolved.push(as_on_this_machine(stated)?);
                    continue;
                }
            };
            let trail = follow(path);
            if stated.rule.is_grant() && stated.origin.source != Source::Ceiling {
                self.require_sound(&stated, &trail)?;
            }
            let with = |real: &Path, named| Stated { rule: kind(real.into()), origin: stated.origin.clone(), named };
            // A denial holds for the link too, which could otherwise be pointed elsewhere.
            let names = trail.links.iter().filter(|(_, is_name)| *is_name && !stated.rule.is_grant());
            resolved.extend(names.map(|(link, _)| with(link, None)));
            let is_plain = !path.components().any(|part| part == Component::ParentDir);
            let named = trail
                .links
                .iter()
                .find(|(_, is_name)| *is_name || is_plain)
                .map(|(link, _)| if is_plain { path } else { link });
            resolved.push(with(&trail.real, named.map(Into::into)));
        }
        Ok(resolved)
    }

    /// Refuses the ways of writing `hide` that look right and would hide nothing.
    fn require_effect(&self, stated: &Stated) -> Result<()> {
        let (why, hint) = match &stated.rule {
            Rule::HideMatching(pattern) => match pattern.folders().find(|folder| folder.under(&self.root).is_symlink())
            {
                Some(link) => (
                    format!("goes through the link {link}"),
                    "write the pattern from the folder that it leads to".into(),
                ),
                None => return Ok(()),
            },
            Rule::Hide(path) if !path.starts_with(&self.root) => match RelPath::below(Path::new("/"), path) {
                Some(rest) if rest.under(&self.root).exists() && !path.exists() => (
                    "is a path from the root of the machine, where there is none".into(),
                    format!("for the project's, write {rest}"),
                ),
                _ => return Ok(()),
            },
            _ => return Ok(()),
        };
        Err(stated.refusal("policy_invalid", why, hint))
    }

    fn require_sound(&self, grant: &Stated, trail: &Trail) -> Result<()> {
        let in_project = |path: &Path| path.starts_with(&self.root);
        // It may have come with a clone or a merge, and is no part of the file that the user trusted.
        if let Some((link, _)) = trail.links.iter().find(|(link, _)| in_project(link) && !in_project(&trail.real)) {
            let why = format!("leaves the project through the link {}", link.display());
            return Err(grant.refusal(
                "policy_exposes",
                why,
                format!("if that is meant, name {}", trail.real.display()),
            ));
        }
        if matches!(grant.rule, Rule::HostSocket(_))
            && trail.real.metadata().is_ok_and(|found| !found.file_type().is_socket())
        {
            return Err(grant.refusal("policy_invalid", "is not a socket", "`read` shows a file or a folder"));
        }
        if matches!(grant.rule, Rule::Skills(_)) && trail.exists && !trail.real.is_dir() {
            return Err(grant.refusal("policy_invalid", "is not a folder", "name the folder that holds the skills"));
        }
        if trail.exists {
            Ok(())
        } else {
            Err(grant.refusal("policy_path_missing", "does not exist", "make it, or correct the path"))
        }
    }
}
