//! The host's variables that a sandbox is given. Every other variable stays outside, whatever it is called.

/// Taken once, when the sandbox is created. So are the variables that name a toolchain in [`crate::folders`].
#[rustfmt::skip]
pub const CARRIED: &[&str] = &[
    // Who the user is, and where their programs are.
    "PATH", "USER", "LOGNAME", "SHELL",
    // Language and time.
    "LANG", "LANGUAGE", "TZ", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME",
    // Preferences that programs look for.
    "EDITOR", "VISUAL", "PAGER", "CI",
    // The identity for commits.
    "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL",
    // Which of several installed toolchains is active.
    "RUSTUP_TOOLCHAIN", "PYENV_VERSION", "VIRTUAL_ENV", "CONDA_PREFIX", "GOPATH", "GOTOOLCHAIN",
];

/// Those of them that say nothing of the host's system, and so go to an image or another machine too.
pub const PORTABLE: &[&str] =
    &["TZ", "CI", "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"];

/// Where an image sets no `PATH`.
pub const IMAGE_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Taken at each call, since they describe the terminal that the call comes from.
pub const TERMINAL: &[&str] = &["TERM", "COLORTERM", "NO_COLOR"];

/// Names the artifact folder. Each start sets it.
pub const ARTIFACTS: &str = "SANDTREE_ARTIFACTS";

/// Where the host has no `PATH`.
pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
