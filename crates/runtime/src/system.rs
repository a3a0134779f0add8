//! Where a new sandbox's system comes from: the host, an image, or a backend's site.

use std::path::{Path, PathBuf};

use sandtree_backends::ImageRoot;
use sandtree_backends::ids::Subordinate;
use sandtree_backends::site::{Site, abilities};
use sandtree_egress::{Rules, what_a_tunnel_cannot_enforce};
use sandtree_error::{Error, Result};
use sandtree_files::{ByteString, HostPath, Progress};
use sandtree_images::{Image, Source};
use sandtree_policy::environment::{IMAGE_PATH, PORTABLE};
use sandtree_policy::{BackendKind, DOCKERFILE, Policy, Profile};
use sandtree_protocol::{Account, Variables};

use crate::Project;
use crate::images::Images;

/// apt would hand its downloads to another user, and a lone root has none.
const APT: (&str, &str) = ("/etc/apt/apt.conf.d/99sandtree", "APT::Sandbox::User \"root\";\n");

#[derive(Default)]
pub(crate) struct System {
    pub site: Option<Site>,
    pub root: Option<ImageRoot>,
    /// The cache's image, where the sandbox needs that to stay.
    pub image: Option<Image>,
    /// `None` for the host's own system.
    pub variables: Option<Variables>,
    /// Where it is not the host's.
    pub home: Option<PathBuf>,
    pub workdir: Option<PathBuf>,
    /// The folder of the image that is the workspace.
    pub source: Option<PathBuf>,
}

/// Fails unless the policy's backend can enforce all of it.
pub(crate) fn require_able(policy: &Policy) -> Result<()> {
    let backend = policy.backend()?;
    abilities::require(&backend, policy)?;
    if let Some(stated) = policy.stating("user").filter(|_| policy.image().is_none()) {
        return Err(stated.refusal("policy_conflict", "names a user of an image, and there is none", "add --image"));
    }
    if let Some(stated) = policy.stating("user").filter(|_| policy.limits().disk.is_some()) {
        let why = "makes files that the disk limit cannot measure";
        return Err(stated.refusal("limit_unenforceable", why, "do without one of the two"));
    }
    let is_tunnelled = backend.kind != BackendKind::Native && policy.has_network();
    match is_tunnelled.then(|| what_a_tunnel_cannot_enforce(&Rules::new(policy, []))).flatten() {
        Some(rule) => {
            Err(abilities::refusal(&backend, &format!("enforce {rule}"), "do without it, or use the backend native"))
        }
        None => Ok(()),
    }
}

impl System {
    /// As much as can be said without an image or an engine.
    pub fn outline(policy: &Policy) -> Result<Self> {
        require_able(policy)?;
        let backend = policy.backend()?;
        let is_apart = policy.image().is_some() || backend.kind.is_remote();
        let portable = PORTABLE.iter().filter_map(|&name| Some((name.into(), std::env::var_os(name)?.into())));
        let site = (backend.kind != BackendKind::Native).then(|| Site::new(backend));
        Ok(Self { site, variables: is_apart.then(|| portable.collect()), ..Self::default() })
    }

    fn take_settings(&mut self, pairs: &[(String, String)], workdir: Option<&str>) {
        let variables = self.variables.get_or_insert_default();
        variables.insert("PATH".into(), IMAGE_PATH.into());
        variables.extend(pairs.iter().map(|(name, value)| (name.as_str().into(), value.as_str().into())));
        self.workdir = workdir.map(PathBuf::from).filter(|folder| folder.is_absolute() && folder.parent().is_some());
    }

    /// For the native backend.
    fn make_root(&mut self, images: &Images, image: &Image, policy: &Policy) -> Result<()> {
        let read = |file: &str| images.0.read(image, Path::new(file)).map(Option::unwrap_or_default);
        let user = policy.user().or(image.user.as_deref()).filter(|user| !user.is_empty()).unwrap_or("0");
        let account = Account::find(user, &read("/etc/passwd")?, &read("/etc/group")?)?;
        let subordinate = match policy.user().map(|_| Subordinate::find()).transpose() {
            Err(_) if account.uid == 0 => None,
            found => found?,
        };
        let layers = image.layers.iter().rev().map(|layer| match subordinate {
            Some(ids) => images.owned_layer(layer, ids, &account).map(HostPath::from),
            None => Ok(images.0.layer(layer).into()),
        });
        let (layers, variables) = (layers.collect::<Result<_>>()?, self.variables.get_or_insert_default());
        let name = account.name.clone().unwrap_or_else(|| account.uid.to_string());
        let usual = if account.uid == 0 { "/root".into() } else { Path::new("/home").join(&name) };
        let set = variables.get(&"HOME".into()).filter(|_| policy.user().is_none()).map(|home| home.as_path());
        let mut homes = set.into_iter().chain(account.home.as_deref());
        let home = homes.find(|home| home.is_absolute() && home.parent().is_some()).unwrap_or(&usual);
        self.home = Some(images.0.real_path(image, home)?);
        variables.extend(["USER", "LOGNAME"].map(|variable| (variable.into(), name.as_str().into())));
        let has_apt = || Ok(images.0.kind(image, Path::new(APT.0).parent().unwrap_or(Path::new("/")))?.is_some());
        let needs_apt: Result<bool> = if subordinate.is_none() && account.uid == 0 { has_apt() } else { Ok(false) };
        let files = Vec::from_iter(needs_apt?.then(|| (Path::new(APT.0).into(), ByteString::from(APT.1))));
        let folders = self.workdir.iter().map(|folder| folder.as_path().into()).collect();
        self.root = Some(ImageRoot { id: image.id.clone(), layers, account, subordinate, folders, files });
        Ok(())
    }
}

/// Where an image is whose name is not to be looked up again.
pub(crate) enum Held {
    Cache(String),
    /// With the image's id.
    Engine(Box<Site>),
}

fn prefix_of(engine: &Site) -> &'static str {
    if engine.backend.kind == BackendKind::Docker { "docker-daemon:" } else { "podman:" }
}

fn source_in(engine: &Site, id: impl std::fmt::Display) -> Result<Source> {
    Ok(Source::parse(&format!("{}{id}", prefix_of(engine)))?.through(engine.words()))
}

impl System {
    /// Takes the image from the sandbox's own engine, where that is where it is. Gives where the cache can get it then.
    fn ask_engine(&mut self, name: &str, held: Option<&Held>, progress: &dyn Progress) -> Result<Option<Source>> {
        let Some(site) = self.site.as_mut().filter(|site| site.backend.kind.is_engine()) else { return Ok(None) };
        let name = match held {
            Some(Held::Engine(holder)) if holder.words() == site.words() => {
                holder.image.as_ref().map(ToString::to_string)
            }
            Some(_) => None,
            None => name
                .strip_prefix(prefix_of(site))
                .or(Source::parse(name)?.is_registry().then_some(name))
                .map(Into::into),
        };
        let Some(name) = name else { return Ok(None) };
        let found = site.inspect(&name).or_else(|error| {
            held.map_or(Ok(()), |_| Err(error))?;
            progress.tell(&format!("pulling {name}"));
            site.pull(&name).and_then(|()| site.inspect(&name))
        })?;
        // A copy that comes back from the cache has no volumes.
        site.image = (!found.has_volumes).then(|| found.id.as_str().into());
        let source = source_in(site, &found.id);
        self.take_settings(&found.variables, found.workdir.as_deref());
        source.map(Some)
    }
}

impl Project {
    /// Pulls or builds the image where it is not here yet, and asks the engine where there is one.
    pub(crate) fn system(&self, policy: &Policy, mut held: Option<Held>, progress: &dyn Progress) -> Result<System> {
        let mut system = System::outline(policy)?;
        if system.site.as_ref().is_some_and(|site| site.pulls_for_itself()) {
            return self.system_elsewhere(system, policy, progress);
        }
        let Some((name, stated)) = policy.image().zip(policy.stating("image")) else {
            return self.require_no_folder_of_image().map(|()| system);
        };
        self.make_state()?;
        let mut engine = system.site.as_mut().filter(|site| site.backend.kind.is_engine());
        engine.iter_mut().try_for_each(|engine| engine.study(&policy.limits()))?;
        let require_readable = |path: &Path| {
            self.with_places(|places| policy.require_readable(stated, &crate::links::follow(path).real, places))
        };
        match name.strip_prefix(DOCKERFILE).map(Path::new) {
            _ if held.is_some() => {}
            Some(file) => {
                require_readable(file)?;
                held = Some(Held::Engine(self.build(file, engine.as_deref(), progress)?.into()));
            }
            None => Source::parse(name)?.path().map_or(Ok(()), require_readable)?,
        }
        let source = system.ask_engine(name, held.as_ref(), progress)?;
        let has_image = system.site.as_ref().is_some_and(|site| site.image.is_some());
        if has_image && !self.wants_folder_of_image(system.workdir.as_deref()) {
            return Ok(system);
        }
        let images = self.images_under(policy);
        let image = match (source, held) {
            (Some(source), _) => images.get(&source, progress),
            (None, Some(Held::Cache(id))) => images.0.image(&id),
            (None, Some(Held::Engine(it))) => {
                images.get(&source_in(&it, it.image.clone().unwrap_or_default())?, progress)
            }
            (None, None) => images.get(&Source::parse(name)?, progress),
        }?;
        system.take_settings(&image.env, image.workdir.as_deref());
        if let Some(site) = &mut system.site {
            site.cached = Some(image.id.clone());
            site.image = Some(site.image.take().map_or_else(|| for_site(site, &images, &image, progress), Ok)?);
            // A container's root is read-only, so a folder that the image lacks cannot be made.
            system.workdir.take_if(|folder| matches!(images.0.kind(&image, folder), Ok(None)));
        } else {
            system.make_root(&images, &image, policy)?;
        }
        system.source = self.folder_of_image(&images, &image)?;
        Ok(System { image: Some(image), ..system })
    }

    /// On a cluster or at a service, which gets only the image's name.
    fn system_elsewhere(&self, mut system: System, policy: &Policy, progress: &dyn Progress) -> Result<System> {
        let Some(site) = &mut system.site else { return Ok(system) };
        let is_named =
            |name: &str| !name.starts_with(DOCKERFILE) && Source::parse(name).is_ok_and(|it| it.is_registry());
        if let Some(name) = policy.image().filter(|name| !is_named(name)) {
            let what = format!("run {name}, which is no image's name in a registry");
            return Err(abilities::refusal(&site.backend, &what, "push the image to a registry, and name it there"));
        }
        match site.backend.kind {
            BackendKind::Kubernetes => sandtree_cluster::pin(&mut site.backend)?,
            _ => site.require_declared(policy)?,
        }
        site.image = policy.image().map(Into::into);
        let Some(name) = policy.image().filter(|_| self.wants_folder_of_image(None)) else {
            return self.require_no_folder_of_image().map(|()| system);
        };
        self.make_state()?;
        let images = self.images_under(policy);
        let image = images.get(&Source::parse(name)?, progress)?;
        Ok(System { source: self.folder_of_image(&images, &image)?, image: Some(image), ..system })
    }

    /// The variables of a sandbox on `system`, before those of its policy.
    pub(crate) fn variables_on(&self, system: &System, policy: &Policy) -> Variables {
        let Some(mut variables) = system.variables.clone() else { return self.variables(policy) };
        let is_remote = system.site.as_ref().is_some_and(|site| site.backend.kind.is_machine());
        // With no isolation, another machine gives its own.
        if !is_remote || policy.profile() != Profile::Cooperative {
            variables.insert("HOME".into(), system.home.as_ref().unwrap_or(&self.user.host.home).as_path().into());
        }
        for name in ["USER", "LOGNAME"].into_iter().filter(|_| system.site.is_some() && !is_remote) {
            variables.extend(std::env::var_os(name).map(|value| (name.into(), value.into())));
        }
        variables
    }
}

/// Gives `site` an image of the cache, and gives what that then calls it.
fn for_site(site: &Site, images: &Images, image: &Image, progress: &dyn Progress) -> Result<ByteString> {
    let files = || images.0.flatten(image, Path::new("/"));
    if site.backend.kind == BackendKind::Apptainer {
        // It mounts these on the image's own folders, which it does not make.
        let root = files()?;
        ["dev", "proc"].iter().for_each(|name| drop(std::fs::create_dir(root.join(name))));
        return Ok(root.as_path().into());
    }
    let name = format!("localhost/sandtree:{:.32}", image.id.trim_start_matches("sha256:"));
    let import = |_: Error| {
        progress.tell(&format!("giving the image to {} as {name}", site.backend.kind.name()));
        site.import(&files()?, &name).and_then(|()| site.inspect(&name))
    };
    Ok(site.inspect(&name).or_else(import)?.id.as_str().into())
}
