//! Paths that need a person's eye before they reach the project.
//!
//! Names match at any depth and in any letter case, since the project may be on a file system that ignores case.

/// What the host does with a path once it is merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caution {
    /// It is run or trusted with no further act of the user, so it is held back.
    Protected(&'static str),
    /// It steers builds or agents, so it merges but is pointed out.
    Notable(&'static str),
}

/// Each name stands for that path and all below it.
pub const PROTECTED: &[(&str, &[&str])] = &[
    ("sandtree's policy", &["sandtree.toml", "sandtree.Dockerfile"]),
    ("MCP servers that agents start", &[".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json", ".roo/mcp.json"]),
    (
        "an agent's settings or hooks",
        &[
            ".claude/settings.json",
            ".claude/settings.local.json",
            ".claude/hooks",
            ".claude/agents",
            ".claude/commands",
            ".claude/skills",
            ".codex",
            ".gemini",
            ".goose",
            ".config/goose",
            ".agents/plugins",
            ".opencode",
            "opencode.json",
            "opencode.jsonc",
            ".cursor/hooks.json",
            ".cursor/hooks",
            ".aider.conf.yml",
            ".github/hooks",
        ],
    ),
    ("run on entering the folder", &[".envrc", "mise.toml", ".mise.toml"]),
    (
        "tasks or settings that an editor runs",
        &[
            ".vscode/tasks.json",
            ".vscode/launch.json",
            ".vscode/settings.json",
            ".zed/tasks.json",
            ".zed/settings.json",
            ".idea",
            ".devcontainer",
            ".devcontainer.json",
            ".dir-locals.el",
            ".exrc",
            ".nvim.lua",
        ],
    ),
    ("git hooks", &[".husky", ".githooks", ".lefthook", "lefthook.yml", ".lefthook.yml", ".pre-commit-config.yaml"]),
];

#[rustfmt::skip]
const NOTABLE: &[(&str, &[&str])] = &[
    ("CI workflow", &[
        ".github/workflows", ".github/actions", ".gitlab-ci.yml", ".circleci", ".buildkite", ".ci", "Jenkinsfile",
        "azure-pipelines.yml",
    ]),
    ("build configuration", &[
        "Makefile", "justfile", "CMakeLists.txt", "Dockerfile", "Cargo.toml", "build.rs", ".cargo",
        "rust-toolchain.toml", "package.json", ".npmrc", ".yarnrc.yml", ".pnpmfile.cjs", "pyproject.toml", "setup.py",
        "setup.cfg", "conftest.py", "requirements.txt", "go.mod", "pom.xml", "build.gradle", "build.gradle.kts",
        "Gemfile", "flake.nix", ".gitattributes", ".gitmodules", ".gitignore",
    ]),
    ("lock file", &[
        "Cargo.lock", "package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock", "uv.lock", "poetry.lock",
        "Gemfile.lock", "go.sum", "flake.lock",
    ]),
    ("instructions for agents", &[
        "AGENTS.md", "CLAUDE.md", "GEMINI.md", ".claude", ".cursorrules", ".cursor/rules", ".goosehints",
        ".github/copilot-instructions.md",
    ]),
];

/// `is_link` says that `path` is or becomes a symlink, which could stand in for any folder above a protected name.
pub fn caution(path: &[u8], is_link: bool) -> Option<Caution> {
    let components: Vec<&[u8]> = path.split(|&byte| byte == b'/').collect();
    let find = |table: &[(&'static str, &[&str])], may_end_early: bool| {
        let hit = |name: &&str| (0..components.len()).any(|start| begins(&components[start..], name, may_end_early));
        table.iter().find(|(_, names)| names.iter().any(hit)).map(|(reason, _)| *reason)
    };
    find(PROTECTED, is_link).map(Caution::Protected).or_else(|| find(NOTABLE, false).map(Caution::Notable))
}

/// The protected names whose first part is `name`.
pub fn starting_with(name: &[u8]) -> impl Iterator<Item = &'static str> {
    let starts = move |whole: &&str| {
        whole
            .as_bytes()
            .split_at_checked(name.len())
            .is_some_and(|(first, rest)| matches!(rest, [] | [b'/', ..]) && first.eq_ignore_ascii_case(name))
    };
    PROTECTED.iter().flat_map(|(_, names)| names.iter().copied()).filter(starts)
}

fn begins(components: &[&[u8]], name: &str, may_end_early: bool) -> bool {
    name.split('/').enumerate().all(|(index, wanted)| match components.get(index) {
        Some(component) => trim(component).eq_ignore_ascii_case(wanted.as_bytes()),
        None => may_end_early,
    })
}

/// Whether some file system reads `name` as `.git`: in any case, as its short name on NTFS, or with the invisible
/// characters that HFS+ passes over.
pub fn is_dot_git(name: &[u8]) -> bool {
    let is_invisible = |c: &char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let stream = name.split(|&byte| matches!(byte, b':' | b'\\')).next().unwrap_or(name);
    let visible: String = String::from_utf8_lossy(trim(stream)).chars().filter(|c| !is_invisible(c)).collect();
    visible.eq_ignore_ascii_case(".git") || visible.eq_ignore_ascii_case("git~1")
}

/// Windows drops dots and spaces from the end of a name.
fn trim(name: &[u8]) -> &[u8] {
    &name[..name.iter().rposition(|byte| !matches!(byte, b'.' | b' ')).map_or(0, |last| last + 1)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_protected(path: &str, is_link: bool) -> bool {
        matches!(caution(path.as_bytes(), is_link), Some(Caution::Protected(_)))
    }

    #[test]
    fn protected_names_match_at_any_depth_and_in_any_case() {
        for path in [".envrc", "a/b/.ENVRC", ".husky/pre-commit", "pkg/.vscode/tasks.json", "sandtree.toml."] {
            assert!(is_protected(path, false), "{path}");
        }
        for path in ["envrc", ".envrc.example", ".vscode/extensions.json", ".vscode", "src/main.rs"] {
            assert!(!is_protected(path, false), "{path}");
        }
    }

    #[test]
    fn a_link_cannot_stand_in_for_a_folder_above_a_protected_name() {
        assert!(is_protected(".claude", true) && is_protected("a/.vscode", true));
        assert!(!is_protected("docs", true));
    }

    #[test]
    fn build_files_are_pointed_out() {
        assert_eq!(caution(b"web/package-lock.json", false), Some(Caution::Notable("lock file")));
        assert_eq!(caution(b".github/workflows/ci.yml", false), Some(Caution::Notable("CI workflow")));
    }

    #[test]
    fn every_spelling_of_dot_git_is_known() {
        for name in [".git", ".GIT", ".git. ", "GIT~1", ".git::$INDEX_ALLOCATION", ".g\u{200c}it"] {
            assert!(is_dot_git(name.as_bytes()), "{name}");
        }
        assert!(!is_dot_git(b".github") && !is_dot_git(b"git"));
    }
}
