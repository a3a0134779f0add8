//! A project, with real backends named in its user's config.

use std::fs;
use std::io::Write;

use sandtree_testkit::images::TestImage;
use sandtree_testkit::registry::Registry;
use sandtree_testkit::{Fixture, Outcome, Run, fixture, has_programs};

use crate::cluster::scene::{Namespace, WHOLE_PROC};
use crate::link::Link;
use crate::podman::{Podman, engines};
use crate::sshd::{Sshd, User};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Native,
    Image,
    Docker,
    Gvisor,
    Podman,
    Apptainer,
    Ssh,
    Command,
    Worktree,
    Local,
    SharedPod,
    RestrictedPod,
    Hosted,
}

pub struct Scene<'a> {
    pub fixture: &'a Fixture,
    pub kind: Kind,
    /// Those that put a sandbox on this backend.
    pub flags: Vec<String>,
    /// What leads to sshd, or to Docker's daemon.
    pub link: Link,
    /// The engine's own command line.
    pub engine: Vec<String>,
    pub namespace: Option<Namespace>,
    _podman: Option<Podman<'a>>,
    _sshd: Option<Sshd>,
    _registry: Option<Registry>,
}

pub fn project() -> Fixture {
    fixture!()
        .with_files(&[("kept", "1\n2\n3\n4\n5\n"), ("gone", "x\n"), ("src/lib", "lib\n"), (".gitignore", "out/\n")])
        .committed()
}

pub fn configure(fixture: &Fixture, text: &str) {
    let file = fixture.home.join(".config/sandtree/config.toml");
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::File::options().create(true).append(true).open(file).unwrap().write_all(text.as_bytes()).unwrap();
}

impl Kind {
    pub fn has_image(self) -> bool {
        matches!(self, Self::Image | Self::Docker | Self::Gvisor | Self::Podman | Self::Apptainer) || self.is_pod()
    }

    pub fn is_pod(self) -> bool {
        matches!(self, Self::SharedPod | Self::RestrictedPod)
    }

    pub fn confines(self) -> bool {
        !matches!(self, Self::Worktree | Self::Local)
    }

    /// As `doctor` names it.
    pub fn backend(self) -> String {
        match self {
            Self::Image => "native".into(),
            Self::Gvisor => "docker".into(),
            Self::SharedPod | Self::RestrictedPod => "kubernetes".into(),
            _ => format!("{self:?}").to_lowercase(),
        }
    }
}

impl<'a> Scene<'a> {
    /// `image` is pushed to a registry, where the backend takes one. With `None` the test is left out and must return.
    pub fn new(fixture: &'a Fixture, kind: Kind, image: impl FnOnce() -> Option<TestImage>) -> Option<Self> {
        let (name, link, root) = (format!("my-{kind:?}").to_lowercase(), Link::default(), fixture.root.display());
        let (mut engine, mut podman, mut sshd, mut namespace) = (Vec::new(), None, None, None);
        let settings = match kind {
            Kind::Docker | Kind::Gvisor => {
                let (daemon, relay) = (engines()?, fixture.root.join(format!("{name}.sock")));
                link.to_socket(&relay, daemon.strip_prefix("unix://").unwrap());
                engine = vec!["docker".into(), "--host".into(), daemon];
                let runtime = if kind == Kind::Gvisor { "runtime = 'runsc'" } else { "" };
                format!("host = 'unix://{}'\n{runtime}", relay.display())
            }
            Kind::Podman => {
                engine = vec![podman.insert(Podman::start(fixture)?).program.clone()];
                format!("command = {engine:?}")
            }
            Kind::Apptainer => has_programs(&["apptainer"]).then(String::new)?,
            Kind::Ssh => {
                let server = sshd.insert(Sshd::start(&User::start(fixture)?, "far", "-t ed25519"));
                let port = link.to_port(server.target.rsplit(':').next().unwrap().parse().unwrap());
                let options = format!("'-oUserKnownHostsFile={root}/known', '-oStrictHostKeyChecking=accept-new'");
                format!(
                    "host = 'ssh://git@127.0.0.1:{port}'\ncommand = ['ssh', '-Fnone', '-i{root}/home/.ssh/id_ed25519', {options}]"
                )
            }
            Kind::Command => {
                fixture.write(fixture.root.join("far/.profile"), "");
                format!("command = ['env', '-i', 'HOME={root}/far', 'PATH=/usr/local/bin:/usr/bin:/bin']")
            }
            Kind::SharedPod => namespace.insert(Namespace::new(fixture, "shared", "privileged")?).settings(WHOLE_PROC),
            Kind::RestrictedPod => {
                namespace.insert(Namespace::new(fixture, "fenced", "restricted")?).settings("warm = 2")
            }
            Kind::Hosted => crate::hosted::settings(fixture)?,
            Kind::Native | Kind::Image | Kind::Worktree | Kind::Local => String::new(),
        };
        configure(fixture, &format!("[backends.{name}]\nkind = '{}'\n{settings}\n", kind.backend()));
        let mut flags = vec![format!("--backend={name}")];
        flags.extend((!kind.confines()).then(|| "--profile=cooperative".into()));
        let registry = if kind.has_image() && !kind.is_pod() { Some(Registry::start()?) } else { None };
        let reference = match (&registry, &namespace) {
            (Some(registry), _) => registry.push("tests/root:1", &image()?),
            (_, Some(namespace)) => namespace.image.clone(),
            _ => "none".into(),
        };
        flags.push(format!("--image={reference}"));
        Some(Self { fixture, kind, flags, link, engine, namespace, _podman: podman, _sshd: sshd, _registry: registry })
    }

    /// Runs sandtree with the backend's flags between `before` and `after`.
    pub fn sandtree(&self, before: &[&str], after: &[&str]) -> Outcome {
        self.fixture.command(&self.fixture.binary).args(before).args(&self.flags).args(after).outcome()
    }

    pub fn create(&self, name: &str, flags: &[&str]) -> Outcome {
        self.sandtree(&["create", name], flags)
    }

    pub fn ask_engine(&self, words: &[&str]) -> String {
        self.fixture.command(&self.engine[0]).args(&self.engine[1..]).args(words).outcome().ok().stdout()
    }

    /// What the engine knows the containers of the sandbox `name` by, as a filter.
    pub fn label(&self, name: &str) -> String {
        let record = fs::read(self.fixture.sandbox_folder(name).join("record.json")).unwrap();
        let record: serde_json::Value = serde_json::from_slice(&record).unwrap();
        format!("--filter=label=sandtree.sandbox={}", record["id"].as_str().unwrap())
    }

    pub fn containers(&self, label: &str) -> Vec<String> {
        self.ask_engine(&["ps", "--all", "--quiet", label]).lines().map(Into::into).collect()
    }
}

impl Drop for Scene<'_> {
    fn drop(&mut self) {
        // Its sandboxes must end before their engine does.
        let listed = self.fixture.sandtree(&["ls", "--json"]).stdout();
        let listed: serde_json::Value = serde_json::from_str(&listed).unwrap_or_default();
        for sandbox in listed.as_array().into_iter().flatten() {
            self.fixture.sandtree(&["discard", "--force", sandbox["name"].as_str().unwrap()]);
        }
    }
}
