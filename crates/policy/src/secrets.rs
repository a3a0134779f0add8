//! The files in a project that the `exclusive` profile hides where git does not track them.

use gix_glob::wildmatch::Mode;

#[rustfmt::skip]
const SECRETS: &[&str] = &[
    // Variables.
    ".env*", "*.env", ".dev.vars", "*.tfvars", "*.tfstate", "*.tfstate.backup",
    // Keys and key stores.
    "*.pem", "*.key", "*.p12", "*.pfx", "*.p8", "*.ppk", "*.jks", "*.keystore", "*.kdbx", "*.gpg",
    "id_rsa", "id_dsa", "id_ecdsa*", "id_ed25519*",
    // Logins.
    ".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials", "credentials", "credentials.json", "credentials.toml",
    "secrets.json", "secrets.toml", "secrets.yml", "secrets.yaml", "service-account*.json", "kubeconfig",
];

/// Files that only show the form of a secret.
const HARMLESS: &[&str] = &["*.example", "*.sample", "*.template", "*.dist", "*.pub"];

/// Folders that are hidden whole.
const SECRET_FOLDERS: &[&str] = &[".ssh", ".aws", ".gnupg", ".secrets"];

/// Installed packages, which are not searched: their keys are public samples and lists of authorities.
pub const PACKAGES: &[&str] = &["node_modules", "site-packages", "dist-packages"];

pub fn is_secret(name: &[u8], is_folder: bool) -> bool {
    let is_among = |patterns: &[&str]| {
        patterns.iter().any(|pattern| gix_glob::wildmatch(pattern.as_bytes().into(), name.into(), Mode::IGNORE_CASE))
    };
    if is_folder { is_among(SECRET_FOLDERS) } else { is_among(SECRETS) && !is_among(HARMLESS) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_and_virtual_environments_are_no_secrets() {
        assert!([".env", ".env.local", "TLS.KEY", "id_ed25519"].iter().all(|name| is_secret(name.as_bytes(), false)));
        assert!(![".env.example", "id_ed25519.pub", "keys.rs"].iter().any(|name| is_secret(name.as_bytes(), false)));
        assert!(!is_secret(b".env", true));
    }
}
