//! Logins for a registry, from where Docker and Podman keep them. No error or file here ever holds a secret.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use oci_client::secrets::RegistryAuth;
use sandtree_error::{Error, Result};
use serde::Deserialize;

use crate::reference::{DOCKER_HUB, Reference, canonical_host};
use crate::store::read;

/// What Docker files a login to its hub under.
const HUB_SERVER: &str = "https://index.docker.io/v1/";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    auths: Option<BTreeMap<String, Login>>,
    creds_store: Option<String>,
    cred_helpers: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
    registrytoken: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    username: String,
    secret: String,
}

/// The login of the first file that has one.
pub fn find(reference: &Reference) -> Result<RegistryAuth> {
    for path in files() {
        let Some(bytes) = read(&path)?.filter(|bytes| !bytes.trim_ascii().is_empty()) else { continue };
        // The parser's own message may quote a value.
        let config: Config = serde_json::from_slice(&bytes)
            .map_err(|why| unusable(&path, &format!("line {} is malformed", why.line())))?;
        if let Some(login) = config.login(reference).map_err(|why| unusable(&path, &why))? {
            return Ok(login);
        }
    }
    Ok(RegistryAuth::Anonymous)
}

fn files() -> impl Iterator<Item = PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = |name| variable("HOME").map(|home| home.join(name));
    let podman = |folder: Option<PathBuf>| folder.map(|folder| folder.join("containers/auth.json"));
    let files = [
        variable("REGISTRY_AUTH_FILE"),
        variable("DOCKER_CONFIG").or_else(|| in_home(".docker")).map(|folder| folder.join("config.json")),
        podman(variable("XDG_RUNTIME_DIR")),
        podman(variable("XDG_CONFIG_HOME").or_else(|| in_home(".config"))),
    ];
    // After `su`, a variable may still name another user's folder.
    files.into_iter().flatten().filter(|path| path.exists())
}

impl Config {
    fn login(&self, reference: &Reference) -> Result<Option<RegistryAuth>, String> {
        let helper = closest(self.cred_helpers.as_ref(), reference).or(self.creds_store.as_ref());
        if let Some(helper) = helper.filter(|helper| !helper.is_empty())
            && let Some(login) = ask(helper, &reference.host)?
        {
            return Ok(Some(login));
        }
        closest(self.auths.as_ref(), reference).map_or(Ok(None), Login::decode)
    }
}

impl Login {
    fn decode(&self) -> Result<Option<RegistryAuth>, String> {
        if !self.registrytoken.is_empty() {
            return Ok(Some(RegistryAuth::Bearer(self.registrytoken.clone())));
        }
        let pair = STANDARD_NO_PAD.decode(self.auth.trim_end_matches('=')).ok();
        let pair = pair.and_then(|pair| String::from_utf8(pair).ok()).ok_or("an \"auth\" is not base64")?;
        let (user, password) = pair.split_once(':').unwrap_or((&self.username, &self.password));
        let secret = if self.identitytoken.is_empty() { password } else { &self.identitytoken };
        Ok((!secret.is_empty()).then(|| RegistryAuth::Basic(user.into(), secret.into())))
    }
}

/// Docker's keys are hosts or URLs. Podman's may name a part of a registry, and the longest wins.
fn closest<'a, T>(entries: Option<&'a BTreeMap<String, T>>, reference: &Reference) -> Option<&'a T> {
    let fitting = entries?.iter().filter_map(|(key, value)| {
        let url = key.split_once("://").map(|(_, rest)| rest);
        let (host, part) = url.unwrap_or(key).split_once('/').unwrap_or((url.unwrap_or(key), ""));
        let part = if url.is_some() { "" } else { part };
        let fits = canonical_host(host) == reference.host && Path::new(&reference.repository).starts_with(part);
        fits.then_some((part.len(), value))
    });
    fitting.max_by_key(|(length, _)| *length).map(|(_, value)| value)
}

fn ask(helper: &str, host: &str) -> Result<Option<RegistryAuth>, String> {
    let program = format!("docker-credential-{helper}");
    if helper.contains('/') {
        return Err(format!("{program} is not the name of a program"));
    }
    let mut command = Command::new(&program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|why| format!("cannot run {program}: {why}"))?;
    if let Some(mut input) = child.stdin.take() {
        // A helper that does not read the question still says how it went.
        let _ = input.write_all(if host == DOCKER_HUB { HUB_SERVER } else { host }.as_bytes());
    }
    let output = child.wait_with_output().map_err(|why| format!("cannot run {program}: {why}"))?;
    if !output.status.success() {
        let has_none = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).contains("not found");
        return if has_none { Ok(None) } else { Err(format!("{program} get failed ({})", output.status)) };
    }
    let answer: Answer = serde_json::from_slice(&output.stdout).map_err(|_| format!("{program} gave no login"))?;
    Ok((!answer.secret.is_empty()).then_some(RegistryAuth::Basic(answer.username, answer.secret)))
}

fn unusable(path: &Path, why: &str) -> Error {
    let message = format!("cannot use the logins in {}: {why}", path.display());
    Error::new("image_login", message, "correct that file, or set DOCKER_CONFIG to a folder with another config.json")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry_and_part() {
        let keys = [HUB_SERVER, "a.example", "a.example/team"].map(|key| (key.to_owned(), key));
        let keys = BTreeMap::from(keys);
        let chosen = |name| closest(Some(&keys), &Reference::parse(name).unwrap()).copied();
        assert_eq!(chosen("debian"), Some(HUB_SERVER));
        assert_eq!(chosen("a.example/team/x"), Some("a.example/team"));
        assert_eq!(chosen("a.example/teams/x"), Some("a.example"));
        assert_eq!(chosen("a.example:444/x"), None);
        assert_eq!(chosen("a.example.example/x"), None);
    }
}
