//! Registries that want a login or a token.

use std::fs;

use sandtree_testkit::images::{Entry, TestImage};
use sandtree_testkit::registry::{AUTH, PASSWORD, Registry, USER};
use serde_json::{Value, json};

use crate::bench::{Bench, home, install, isolated};
use crate::front::{Act, Front};

fn configure(name: &str, config: &Value) {
    fs::create_dir_all(home().join(name).parent().unwrap()).unwrap();
    fs::write(home().join(name), config.to_string()).unwrap();
}

#[test]
fn logins_come_from_the_files_and_helpers_of_docker_and_podman() {
    isolated(&["docker-registry"], || {
        let (bench, registry) = (Bench::new(), Registry::start_with_login().unwrap());
        let (name, host) = (registry.push("x:1", &TestImage::of(&[Entry::file("a", "")])), &*registry.host);
        let with = |config: Value| {
            configure(".docker/config.json", &config);
            bench.pull(&name).map_or_else(|error| error.code, |_| "pulled".into())
        };
        let answer = json!({ "Username": USER, "Secret": PASSWORD });
        install("docker-credential-full", &format!("[ \"$1 $(cat)\" = 'get {host}' ] && echo '{answer}'"));
        install("docker-credential-empty", "echo credentials not found in native keychain; exit 1");

        assert_eq!(with(json!({})), "registry_denied");
        assert_eq!(with(json!({ "auths": { host: { "auth": AUTH } } })), "pulled");
        assert_eq!(with(json!({ "auths": { host: { "username": USER, "password": "wrong" } } })), "registry_denied");
        assert_eq!(with(json!({ "auths": { "other.example": { "auth": AUTH } } })), "registry_denied");
        assert_eq!(with(json!({ "credsStore": "full", "auths": { host: {} } })), "pulled");
        assert_eq!(with(json!({ "credsStore": "empty" })), "registry_denied");
        assert_eq!(with(json!({ "credsStore": "empty", "credHelpers": { host: "full" } })), "pulled");
        assert_eq!(with(json!({ "credsStore": "not-installed" })), "image_login");
        assert_eq!(with(json!({ "auths": 1 })), "image_login");
        configure(".config/containers/auth.json", &json!({ "auths": { format!("{host}/x"): { "auth": AUTH } } }));
        assert_eq!(with(json!({})), "pulled");
    });
}

#[test]
fn a_token_is_fetched_with_the_login_and_renewed_when_it_runs_out() {
    isolated(&["docker-registry"], || {
        let (bench, registry) = (Bench::new(), Registry::start().unwrap());
        let built = TestImage::of(&[Entry::file("a", "")]);
        registry.push("x:1", &built);
        let (layer, mut token) = (built.layers[0].digest(), "first");
        let front = Front::new(&registry, move |head| {
            if head.contains(&layer) {
                token = "second";
            }
            if head.starts_with("GET /token") && head.contains(AUTH) {
                return Act::Answer(200, String::new(), json!({ "token": token }).to_string());
            }
            if head.contains(&format!("Bearer {token}")) {
                return Act::Pass;
            }
            let host = head.lines().find_map(|line| line.strip_prefix("host: ")).unwrap();
            Act::Answer(401, format!("WWW-Authenticate: Bearer realm=\"http://{host}/token\"\r\n"), String::new())
        });
        let name = format!("{}/x:1", front.host);
        assert_eq!(bench.pull(&name).unwrap_err().code, "registry_denied");
        configure(".docker/config.json", &json!({ "auths": { &front.host: { "auth": AUTH } } }));
        assert_eq!(bench.pull(&name).unwrap().id, built.id());
        assert_eq!(front.count("Bearer second"), 1);
    });
}
