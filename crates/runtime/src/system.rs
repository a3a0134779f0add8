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
use sandtree_policy::{BackendKind, Policy, Profile};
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

impl Project {
    /// Pulls the image where it is not here yet, and asks the engine where there is one.
    pub(crate) fn system(&self, policy: &Policy, progress: &dyn Progress) -> Result<System> {
        let mut system = System::outline(policy)?;
        let Some((name, stated)) = policy.image().zip(policy.stating("image")) else {
            return self.require_no_folder_of_image().map(|()| system);
        };
        self.make_state()?;
        let (images, mut source) = (self.images_under(policy), Source::parse(name)?);
        if let Some(path) = source.path() {
            let real = crate::policy::follow(path).real;
            self.with_places(|places| policy.require_readable(stated, &real, places))?;
        }
        if let Some(mut site) = system.site.take_if(|site| site.backend.kind.is_engine()) {
            site.study(&policy.limits())?;
            let own = if site.backend.kind == BackendKind::Docker { "docker-daemon:" } else { "podman:" };
            if let Some(name) = name.strip_prefix(own).or(source.is_registry().then_some(name)) {
                let found = site.inspect(name).or_else(|_| {
                    progress.tell(&format!("pulling {name}"));
                    site.pull(name).and_then(|()| site.inspect(name))
                })?;
                system.take_settings(&found.variables, found.workdir.as_deref());
                site.image = Some(found.id.as_str().into());
                source = Source::parse(&format!("{own}{}", found.id))?.through(site.words());
            }
            let is_whole = site.image.is_some() && !self.wants_folder_of_image(system.workdir.as_deref());
            system.site = Some(site);
            if is_whole {
                return Ok(system);
            }
        }
        let image = images.get(&source, progress)?;
        system.take_settings(&image.env, image.workdir.as_deref());
        match &mut system.site {
            None => system.make_root(&images, &image, policy)?,
            Some(site) if site.image.is_none() => site.image = Some(for_site(site, &images, &image, progress)?),
            Some(_) => {}
        }
        system.source = self.folder_of_image(&images, &image)?;
        Ok(System { image: Some(image), ..system })
    }

    /// The variables of a sandbox on `system`, before those of its policy.
    pub(crate) fn variables_on(&self, system: &System, policy: &Policy) -> Variables {
        let Some(mut variables) = system.variables.clone() else { return self.variables(policy) };
        let is_remote = system.site.as_ref().is_some_and(|site| site.backend.kind.is_remote());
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
