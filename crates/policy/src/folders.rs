//! The host's folders that a confined sandbox sees.

/// Read-only, where the host has them.
#[rustfmt::skip]
pub const SYSTEM: &[&str] = &[
    "/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32",
    // Package stores that hold the system itself on some distributions.
    "/nix/store", "/gnu/store", "/run/current-system", "/home/linuxbrew/.linuxbrew",
    // Runtimes size their thread pools from this.
    "/sys/devices/system/cpu",
];

/// Private and writable, beside the home folder.
pub const TEMPORARY: &[&str] = &["/tmp", "/var/tmp"];

/// The routes: where a sandbox has the folder of its whole tree, and the one that `skills` names.
pub const SHARED: &str = "/shared";
pub const SKILLS: &str = "/skills";

/// What a program in a `bin` folder on `PATH` needs from the folder above it. The rest of that folder stays out,
/// since tools keep their logins there.
pub const BESIDE_BIN: &[&str] = &["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];

/// Folders in home whose changes are not work worth keeping a sandbox for, beside the toolchains.
pub const CACHES: &[&str] = &[".cache"];

/// A folder of programs or of cached packages, which a sandbox gets copy-on-write.
pub struct Toolchain {
    /// Its usual place in the home folder, if it has one.
    pub folder: &'static str,
    /// The variable that moves it elsewhere.
    pub variable: Option<&'static str>,
    /// Files in it that hold logins. They do not exist inside.
    pub credentials: &'static [&'static str],
    /// TOML files in it that builds need, and that may also hold a `token` key. They exist inside without it.
    pub settings: &'static [&'static str],
}

const fn folder(folder: &'static str) -> Toolchain {
    Toolchain { folder, variable: None, credentials: &[], settings: &[] }
}

impl Toolchain {
    const fn or(self, variable: &'static str) -> Self {
        Self { variable: Some(variable), ..self }
    }

    const fn less(self, credentials: &'static [&'static str]) -> Self {
        Self { credentials, ..self }
    }

    const fn scrubbing(self, settings: &'static [&'static str]) -> Self {
        Self { settings, ..self }
    }
}

/// pnpm's store, which it only uses from another mount when it is told to.
pub const PNPM_STORE: &str = ".local/share/pnpm/store";

pub const TOOLCHAINS: &[Toolchain] = &[
    folder(".local/bin"),
    folder(".local/lib"),
    // Rust
    folder(".cargo").or("CARGO_HOME").less(&["credentials", "credentials.toml"]).scrubbing(&["config", "config.toml"]),
    folder(".rustup").or("RUSTUP_HOME"),
    // Python
    folder(".pyenv").or("PYENV_ROOT"),
    folder(".cache/pip").or("PIP_CACHE_DIR"),
    folder(".cache/uv").or("UV_CACHE_DIR"),
    folder(".cache/pypoetry"),
    folder(".local/share/uv").less(&["credentials"]),
    folder(".local/share/pipx"),
    folder(".local/pipx"),
    folder("miniconda3").less(&[".condarc"]),
    folder("miniforge3").less(&[".condarc"]),
    folder("anaconda3").less(&[".condarc"]),
    // JavaScript
    folder(".nvm").or("NVM_DIR").less(&[".npmrc"]),
    folder(".npm").or("npm_config_cache").less(&["_logs"]),
    folder(".volta").or("VOLTA_HOME"),
    folder(".bun").or("BUN_INSTALL"),
    folder(".deno"),
    folder(".cache/deno").or("DENO_DIR"),
    folder(".cache/node"),
    folder(".cache/node-gyp"),
    folder(".cache/pnpm"),
    folder(".cache/yarn"),
    folder(".cache/ms-playwright"),
    folder(".local/share/pnpm").or("PNPM_HOME"),
    folder(".local/share/fnm"),
    folder(".yarn/berry/cache"),
    // Go
    folder("go/pkg/mod").or("GOMODCACHE"),
    folder(".cache/go-build").or("GOCACHE"),
    folder("").or("GOROOT"),
    // The JVM
    folder(".m2/repository"),
    folder(".m2/wrapper"),
    folder(".gradle/caches"),
    folder(".gradle/wrapper"),
    folder(".sdkman").or("SDKMAN_DIR"),
    folder("").or("JAVA_HOME"),
    // Ruby, .NET, C
    folder(".rbenv").or("RBENV_ROOT"),
    folder(".gem").less(&["credentials"]),
    folder(".local/share/gem").less(&["credentials"]),
    folder(".nuget/packages"),
    folder(".cache/ccache"),
    // Version managers for many languages
    folder(".asdf").or("ASDF_DATA_DIR"),
    folder(".local/share/mise"),
];
