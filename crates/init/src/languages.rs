//! What tells each language, and where its package managers say that they fetch from.

use crate::Surroundings;
use crate::registry::Registry;
use crate::settings::Setting::{self, Line, Toml, Variable, Xml};

pub struct Language {
    pub name: &'static str,
    pub markers: &'static [&'static str],
    /// An image that has it and git, and Debian's packages for it.
    pub image: &'static str,
    pub packages: &'static str,
    usual: &'static [&'static str],
    /// For each manager: the variable that gives it a registry, and the settings that replace the usual one, strongest first.
    managers: &'static [(Option<&'static str>, &'static [Setting])],
    /// Settings that add to it.
    extras: &'static [Setting],
}

const CARGO_SOURCES: &[&str] = &["source", "*", "registry"];
const CARGO_REGISTRIES: &[&str] = &["registries", "*", "index"];

#[rustfmt::skip]
pub const LANGUAGES: &[Language] = &[
    Language {
        name: "Rust", markers: &["Cargo.toml"], image: "rust:1", packages: "cargo",
        usual: &["https://index.crates.io", "https://static.crates.io"],
        // Cargo's settings are in the sandbox, without their tokens.
        managers: &[(None, &[
            Toml(".cargo/config.toml", CARGO_SOURCES), Toml("$CARGO_HOME/config.toml", CARGO_SOURCES),
            Toml("~/.cargo/config.toml", CARGO_SOURCES), Toml("~/.cargo/config", CARGO_SOURCES),
        ])],
        extras: &[
            Toml(".cargo/config.toml", CARGO_REGISTRIES), Toml("$CARGO_HOME/config.toml", CARGO_REGISTRIES),
            Toml("~/.cargo/config.toml", CARGO_REGISTRIES),
        ],
    },
    Language {
        name: "JavaScript", markers: &["package.json"], image: "node:22", packages: "nodejs npm",
        usual: &["https://registry.npmjs.org"],
        managers: &[
            (Some("npm_config_registry"), &[
                Variable("npm_config_registry"), Variable("NPM_CONFIG_REGISTRY"), Line(".npmrc", "registry"),
                Line("$NPM_CONFIG_USERCONFIG", "registry"), Line("~/.npmrc", "registry"),
                Line("~/.config/pnpm/rc", "registry"), Line("/etc/npmrc", "registry"),
                Line("/usr/local/etc/npmrc", "registry"),
            ]),
            (Some("YARN_NPM_REGISTRY_SERVER"), &[
                Variable("YARN_NPM_REGISTRY_SERVER"), Line(".yarnrc.yml", "^npmregistryserver"),
                Line("~/.yarnrc.yml", "^npmregistryserver"),
            ]),
            (Some("YARN_REGISTRY"), &[Variable("YARN_REGISTRY"), Line(".yarnrc", "registry"), Line("~/.yarnrc", "registry")]),
        ],
        extras: &[
            Line(".npmrc", "*:registry"), Line("~/.npmrc", "*:registry"), Line(".yarnrc.yml", "npmregistryserver"),
            Line("~/.yarnrc.yml", "npmregistryserver"),
        ],
    },
    Language {
        name: "Python", markers: &["pyproject.toml", "requirements.txt", "setup.py", "Pipfile"], image: "python:3.13",
        packages: "python3 python3-pip python3-venv",
        usual: &["https://pypi.org", "https://files.pythonhosted.org"],
        managers: &[
            (Some("PIP_INDEX_URL"), &[
                Variable("PIP_INDEX_URL"), Line("$PIP_CONFIG_FILE", "index-url"),
                Line("$XDG_CONFIG_HOME/pip/pip.conf", "index-url"), Line("~/.config/pip/pip.conf", "index-url"),
                Line("~/.pip/pip.conf", "index-url"), Line("/etc/pip.conf", "index-url"),
            ]),
            (Some("UV_DEFAULT_INDEX"), &[
                Variable("UV_DEFAULT_INDEX"), Variable("UV_INDEX_URL"), Toml("uv.toml", &["index-url"]),
                Toml("~/.config/uv/uv.toml", &["index-url"]),
            ]),
        ],
        extras: &[
            Variable("PIP_EXTRA_INDEX_URL"), Line("~/.config/pip/pip.conf", "extra-index-url"),
            Line("~/.pip/pip.conf", "extra-index-url"), Line("/etc/pip.conf", "extra-index-url"),
            Line("requirements.txt", "*index-url"), Line("requirements.txt", "-i"),
            Variable("UV_INDEX"), Toml("uv.toml", &["index", "url"]),
            Toml("~/.config/uv/uv.toml", &["index", "url"]), Toml("pyproject.toml", &["tool", "uv", "index", "url"]),
            Toml("pyproject.toml", &["tool", "poetry", "source", "url"]), Toml("Pipfile", &["source", "url"]),
        ],
    },
    Language {
        name: "Go", markers: &["go.mod"], image: "golang:1", packages: "golang-go",
        usual: &["https://proxy.golang.org", "https://sum.golang.org"],
        managers: &[(Some("GOPROXY"), &[Variable("GOPROXY"), Line("$GOENV", "goproxy"), Line("~/.config/go/env", "goproxy")])],
        extras: &[],
    },
    Language {
        name: "Java", markers: &["pom.xml", "build.gradle", "build.gradle.kts"], image: "maven:3", packages: "maven",
        usual: &["https://repo.maven.apache.org", "https://plugins.gradle.org"],
        managers: &[(None, &[Xml("~/.m2/settings.xml", "mirror")])],
        extras: &[
            Xml("~/.m2/settings.xml", "repository"), Xml("pom.xml", "repository"), Line("build.gradle", "maven"),
            Line("build.gradle", "url"), Line("build.gradle.kts", "maven"), Line("build.gradle.kts", "url"),
        ],
    },
    Language {
        name: "Ruby", markers: &["Gemfile"], image: "ruby:3", packages: "ruby bundler",
        usual: &["https://rubygems.org", "https://index.rubygems.org"],
        managers: &[
            (Some("BUNDLE_MIRROR__ALL"), &[
                Variable("BUNDLE_MIRROR__ALL"), Line("~/.bundle/config", "bundle-mirror--all"),
                Line("~/.bundle/config", "*://rubygems--org/"),
            ]),
            (None, &[Line("~/.gemrc", "sources")]),
        ],
        extras: &[Line("Gemfile", "source")],
    },
];

impl Language {
    pub fn registries(&self, surroundings: &Surroundings) -> Vec<Registry> {
        let mut found = Vec::new();
        for (variable, settings) in self.managers {
            let mut own =
                settings.iter().map(|it| it.read(surroundings)).find(|own| !own.is_empty()).unwrap_or_default();
            own.iter_mut().take(1).for_each(|first| first.variable = *variable);
            found.extend(own);
        }
        // Where the usual one is named, its other hosts are needed too.
        let usual = Vec::from_iter(self.usual.iter().filter_map(|address| Registry::parse(address, None)));
        let is_usual = |it: &Registry| usual.iter().any(|usual| usual.host == it.host);
        let wants_usual = found.is_empty() || found.iter().any(is_usual);
        found.retain(|it| !is_usual(it));
        found.extend(usual.into_iter().filter(|_| wants_usual));
        found.extend(self.extras.iter().flat_map(|setting| setting.read(surroundings)));
        found
    }
}
