//! The two files. A comment that is a rule has no space after its `#`.

use std::collections::BTreeSet;

use crate::registry::Registry;
use crate::{DOCKERFILE, Proposal};

const HEAD: &str = "\
# The policy of this project's sandboxes. `sandtree policy show` prints what is in force, and
# `sandtree policy schema` every key. To use a line below, take its # away. One that grants
# something counts only after `sandtree trust`, and so again after each edit.
";

const REST: &str = r#"
# Absent inside. Git's history still shows a file that is tracked.
#hide = [".env", ".env.*", "*.pem"]

# Held back from a merge unless you add --allow-protected.
#protect = ["deploy/"]

# For each sandbox with its forks.
#memory = "8G"
#pids = 4096
"#;

fn list(about: &str, key: &str, entries: Vec<(String, String)>) -> String {
    let mut seen = BTreeSet::new();
    let new = entries.iter().filter(|(value, _)| seen.insert(value));
    let lines: String = new.map(|(value, why)| format!("#    {value}, # {why}\n")).collect();
    if lines.is_empty() { lines } else { format!("\n{about}\n#{key} = [\n{lines}#]\n") }
}

impl Proposal {
    fn entries(&self, value: impl Fn(&Registry) -> Option<String>) -> Vec<(String, String)> {
        let all = self.0.iter().flat_map(|(language, all)| all.iter().map(|registry| (language.name, registry)));
        let entry = |(language, registry): (&str, &Registry)| {
            let origin = registry.origin.as_ref().map(|origin| format!(", from {origin}")).unwrap_or_default();
            let login = if registry.has_login { "; its login is left out, see `secret`" } else { "" };
            Some((value(registry)?, format!("{language}{origin}{login}")))
        };
        all.filter_map(entry).collect()
    }

    /// As it is, it grants nothing but the image.
    pub fn policy(&self, has_dockerfile: bool) -> String {
        let hosts = self.entries(|it| (!it.is_on_this_machine()).then(|| format!("\"{}\"", it.target())));
        let about_hosts = "# Where your package managers fetch from. A sandbox can send these anything that it can read.\n\
            # A name with a private address also needs `resolve`; `sandtree policy learn` finds any that are missing.";
        let ports = self.entries(|it| it.is_on_this_machine().then(|| it.port.to_string()));
        let variables = self.entries(|it| Some(format!("\"{}={}\"", it.variable?, it.address)));
        let about_variables =
            "# Their settings in your home stay outside. Look for a token in each path before you commit this.";
        let image = match has_dockerfile {
            true => format!("\n# Built on first use, and again when that file changes.\nimage = \"dockerfile:{DOCKERFILE}\"\n"),
            false => "\n# A system in place of this machine's; `sandtree init --dockerfile` writes one.\n#image = \"debian:13\"\n".into(),
        };
        let network = match self.hosts().is_empty() {
            true => {
                "\n# A sandbox has no network but the hosts that you allow.\n#allow_host = [\"example.com\"]\n".into()
            }
            false => list(about_hosts, "allow_host", hosts) + &list("# Mirrors on this machine.", "host_port", ports),
        };
        [HEAD, &network, &list(about_variables, "env", variables), &image, REST].concat()
    }

    pub fn dockerfile(&self) -> String {
        let (image, packages) = match &self.0[..] {
            [(first, _), rest @ ..] => (first.image, Vec::from_iter(rest.iter().map(|(it, _)| it.packages)).join(" ")),
            [] => ("debian:13", "build-essential ca-certificates curl git".into()),
        };
        let (mark, packages) = if packages.is_empty() { ("#", "jq") } else { ("", &*packages) };
        format!(
            "# The system of this project's sandboxes. The project itself is mounted, and cannot be copied in here.\n\
             FROM docker.io/library/{image}\n\
             {mark}RUN apt-get update && apt-get install -y --no-install-recommends {packages} && rm -rf /var/lib/apt/lists/*\n"
        )
    }
}
