//! What the operator has chosen. It is the ceiling for every request.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Error, Result};
use sandtree_runtime::{Name, Project, Wishes};

use super::errand::Place;
use crate::arguments::Serve;
use crate::output::say;

/// Stands for the sandboxes that have no project.
pub const NO_PROJECT: &str = "none";

/// E2B's SDKs ask for this one unless they are told otherwise.
pub const USUAL_TEMPLATE: &str = "base";

/// A fork never has these, and neither does a job.
const FOR_ONE_SANDBOX: &[&str] = &["in_place", "write_through", "publish"];

#[derive(Default)]
pub struct Settings {
    /// The gateway's own, in the state folder.
    pub folder: PathBuf,
    pub projects: BTreeMap<String, Offer>,
    /// The image for each name.
    pub templates: BTreeMap<String, String>,
    pub ceiling: Wishes,
    pub allows_merge: bool,
    pub hosts: Vec<String>,
    pub max_upload: u64,
    /// The process that it ends with.
    pub owner: Option<i32>,
    /// Whether its list of jobs is the stored one, so that a job's sandbox which that lacks is an orphan.
    pub is_shared: bool,
    pub has_jobs: bool,
}

pub struct Offer {
    pub place: Place,
    pub has_display: bool,
}

pub fn folder_of(project: &Project) -> Result<PathBuf> {
    let folder = project.state_folder()?.join("gateway");
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    made.doing(|| format!("make {}", folder.display())).map(|()| folder)
}

fn usage(message: String, hint: &str) -> Error {
    Error::new("usage", message, hint)
}

fn name_of(project: &Project) -> String {
    let name = project.root().file_name().unwrap_or_default().to_string_lossy();
    let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric() && !"._-".contains(letter), "-");
    Some(name).filter(|name| name.parse::<Name>().is_ok() && name != NO_PROJECT).unwrap_or("project".into())
}

/// A handler works in its project, and a path that was typed starts where it was typed.
fn from_here(key: &str, value: OsString, here: &Path) -> OsString {
    let is_path = match key {
        "read" | "host_socket" => true,
        "skills" | "image" => here.join(&value).exists(),
        _ => false,
    };
    if is_path && !Path::new(&value).starts_with("~") { here.join(value).into() } else { value }
}

impl Settings {
    pub fn of_serve(nowhere: &Project, asked: &Serve) -> Result<Self> {
        let (here, Wishes { files, flags, .. }) = (nowhere.here_on_host(), asked.policy.wishes());
        if let Some((key, _)) = flags.iter().find(|(key, _)| FOR_ONE_SANDBOX.contains(key)) {
            let message = format!("--{} is for one sandbox, and a gateway makes many", key.replace('_', "-"));
            return Err(usage(message, "leave it out; merge takes a job's work to its project"));
        }
        let files = files.iter().map(|file| here.join(file)).collect();
        let flags = flags.into_iter().map(|(key, value)| (key, from_here(key, value, here))).collect();
        let mut settings = Self {
            folder: folder_of(nowhere)?,
            ceiling: Wishes { files, flags, ..Wishes::default() },
            allows_merge: asked.allow_merge,
            hosts: asked.host.iter().map(|host| host.to_lowercase()).collect(),
            max_upload: asked.max_upload,
            owner: asked.owner,
            is_shared: asked.owner.is_none(),
            has_jobs: true,
            ..Self::default()
        };
        for given in &asked.project {
            let (name, folder) = given.split_once('=').filter(|(name, _)| !name.contains('/')).unzip();
            let project = Project::find(&here.join(folder.unwrap_or(given)))?;
            let name = name.map_or_else(|| name_of(&project), Into::into);
            if name.parse::<Name>()?.as_str() == NO_PROJECT || settings.projects.contains_key(&name) {
                return Err(usage(format!("the name \"{name}\" is taken"), "write --project NAME=DIR"));
            }
            settings.offer(name, &project)?;
        }
        // Rules that name a project's files may fit no other workspace, which is then not offered.
        settings
            .offer(NO_PROJECT.into(), nowhere)
            .or_else(|it| if asked.project.is_empty() { Err(it) } else { Ok(()) })?;
        for given in &asked.template {
            let pair = given.split_once('=').filter(|(name, image)| name.parse::<Name>().is_ok() && !image.is_empty());
            let (name, image) =
                pair.ok_or_else(|| usage(format!("--template {given} is not NAME=IMAGE"), "as in py=python:3.13"))?;
            let image = from_here("image", image.into(), here).to_string_lossy().into_owned();
            settings.templates.insert(name.into(), image);
        }
        Ok(settings)
    }

    pub fn of_ui(project: &Project) -> Result<Self> {
        let offer = Offer { place: Place::of(project), has_display: false };
        let projects = [(if project.has_folder() { name_of(project) } else { NO_PROJECT.into() }, offer)].into();
        Ok(Self { folder: folder_of(project)?, projects, max_upload: 1 << 30, ..Self::default() })
    }

    /// A mistake in the policy is told now, where a person is looking.
    fn offer(&mut self, name: String, project: &Project) -> Result<()> {
        let policy = project.policy(&self.ceiling)?;
        project.require_limits(&policy)?;
        if policy.rules().iter().any(|stated| FOR_ONE_SANDBOX.contains(&stated.rule.key())) {
            say(format_args!("note: jobs of \"{name}\", as forks do, write through to no path and publish no port"));
        }
        self.projects.insert(name, Offer { place: Place::of(project), has_display: policy.has_display() });
        Ok(())
    }

    pub fn project(&self, name: &str) -> Result<&Offer> {
        self.projects.get(name).ok_or_else(|| {
            let message = format!("this gateway serves no project named \"{name:.80}\"");
            Error::new("project_not_found", message, "GET /v1/whoami lists them")
        })
    }

    /// `None` for the usual one, unless the operator has given that an image.
    pub fn image(&self, template: &str) -> Result<Option<String>> {
        let image = self.templates.get(template).cloned();
        if image.is_some() || template == USUAL_TEMPLATE {
            return Ok(image);
        }
        let message = format!("this gateway has no template named \"{template:.80}\"");
        Err(Error::new("template_not_found", message, "the operator adds one with --template NAME=IMAGE"))
    }
}
