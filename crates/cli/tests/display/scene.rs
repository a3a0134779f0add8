//! A project with a small site, and sandboxes that serve it.

use std::os::unix::fs::PermissionsExt;
use std::sync::OnceLock;

use resvg::tiny_skia::Pixmap;
use sandtree_testkit::{Fixture, Outcome, Process, fixture, has_programs, leave_out};
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Native,
    Image,
    Docker,
}

/// One sandbox.
pub struct Display<'a> {
    pub fixture: &'a Fixture,
    pub name: &'a str,
}

/// With `None` the test is left out and must return.
pub fn site() -> Option<Fixture> {
    has_programs(&["chromium", "Xvfb", "matchbox-window-manager", "xterm", "xdpyinfo", "busybox"]).then_some(())?;
    let fixture = fixture!().with_files(&[
        ("index.html", include_str!("site/index.html")),
        ("note.html", include_str!("site/note.html")),
        ("terms.html", include_str!("site/terms.html")),
        ("done.html", include_str!("site/done.html")),
        ("widgets.html", include_str!("site/widgets.html")),
        ("cgi-bin/slow", include_str!("site/slow")),
    ]);
    std::fs::set_permissions(fixture.project.join("cgi-bin/slow"), PermissionsExt::from_mode(0o755)).unwrap();
    Some(fixture.committed())
}

impl Place {
    /// The engine gets the image once.
    pub fn flags(self, fixture: &Fixture) -> Option<Vec<&'static str>> {
        static IMPORTED: OnceLock<()> = OnceLock::new();
        if self == Self::Native {
            return Some(Vec::new());
        }
        let Ok(daemon) = std::env::var("SANDTREE_TEST_DOCKER") else {
            leave_out("it needs the engine and subordinate ids that scripts/with-engines sets up");
            return None;
        };
        IMPORTED.get_or_init(|| {
            fixture.write("../image.sh", include_str!("image.sh"));
            fixture
                .host(&format!("sh ../image.sh ../root | docker -H {daemon} import - display:test && rm -r ../root"))
                .ok();
        });
        let config = format!("[backends.engine]\nkind = 'docker'\nhost = '{daemon}'\n");
        fixture.write(fixture.home.join(".config/sandtree/config.toml"), config);
        if self == Self::Image {
            fixture.host(&format!("docker -H {daemon} save -o ../display.tar display:test")).ok();
            return Some(vec!["--image=../display.tar", "--user=root"]);
        }
        Some(vec!["--backend=engine", "--image=display:test"])
    }
}

impl<'a> Display<'a> {
    /// It serves the project on port 3000.
    pub fn create(fixture: &'a Fixture, name: &'a str, flags: &[&str]) -> Self {
        fixture.sandtree(&[&["create", name, "--display"], flags].concat()).ok();
        Self { fixture, name }.serving()
    }

    pub fn serving(self) -> Self {
        self.exec("busybox httpd -p 3000").ok();
        self
    }

    pub fn exec(&self, script: &str) -> Outcome {
        self.fixture.exec(self.name, script)
    }

    pub fn browser(&self, words: &[&str]) -> Outcome {
        self.fixture.sandtree(&[&["browser", self.name], words].concat())
    }

    pub fn computer(&self, words: &[&str]) -> Outcome {
        self.fixture.sandtree(&[&["computer", self.name], words].concat())
    }

    /// What an action of the browser answers.
    #[track_caller]
    pub fn page(&self, words: &[&str]) -> String {
        self.browser(words).ok().stdout()
    }

    /// With `SANDTREE_TEST_PICTURES`, that folder gets each, to be looked at.
    #[track_caller]
    pub fn picture(&self, tool: &str) -> Pixmap {
        let png = self.fixture.sandtree(&[tool, self.name, "screenshot", "-o", "-"]).ok().output.stdout;
        if let Some(folder) = std::env::var_os("SANDTREE_TEST_PICTURES") {
            let test = std::thread::current().name().unwrap().replace(':', "-");
            std::fs::write(std::path::Path::new(&folder).join(format!("{test}-{}.png", self.events().len())), &png)
                .unwrap();
        }
        Pixmap::decode_png(&png).unwrap()
    }

    pub fn events(&self) -> Vec<Value> {
        self.fixture.events(self.name)
    }

    /// The host's ids of the processes in its network namespace whose commands have `words`.
    pub fn processes(&self, words: &str) -> Vec<rustix::process::Pid> {
        let network = self.exec("readlink /proc/self/ns/net").ok().stdout();
        let is_it = |it: &Process| it.link("ns/net").as_os_str() == network.trim() && it.command().contains(words);
        Process::all().filter(is_it).map(|process| process.0).collect()
    }
}

/// The ref on the line of `page` that starts with `start`.
#[track_caller]
pub fn ref_of(page: &str, start: &str) -> String {
    let line = page.lines().find(|line| line.trim_start().starts_with(start));
    let line = line.unwrap_or_else(|| panic!("no {start} in\n{page}"));
    format!("e{}", line.split_once(" [e").unwrap().1.split_once(']').unwrap().0)
}

#[track_caller]
pub fn has(page: &str, words: &str) {
    assert!(page.contains(words), "no {words:?} in\n{page}");
}

/// The middle of all that has this colour, as `x` and `y`.
#[track_caller]
pub fn middle_of(picture: &Pixmap, colour: [u8; 3]) -> [String; 2] {
    let is_it = |(_, pixel): &(usize, &resvg::tiny_skia::PremultipliedColorU8)| {
        [pixel.red(), pixel.green(), pixel.blue()] == colour
    };
    let (found, width) =
        (Vec::from_iter(picture.pixels().iter().enumerate().filter(is_it).map(|it| it.0)), picture.width() as usize);
    assert!(found.len() > 1000, "the picture has only {} pixels of {colour:?}", found.len());
    [|at, width| at % width, |at, width| at / width].map(|side: fn(usize, usize) -> usize| {
        (found.iter().map(|&at| side(at, width)).sum::<usize>() / found.len()).to_string()
    })
}
