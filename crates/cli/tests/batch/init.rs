//! `init`. The image that its Dockerfile gives is tested with the backends.

use sandtree_testkit::fixture;
use serde_json::json;

const MARKERS: &[(&str, &str)] = &[
    ("Cargo.toml", ""),
    ("web/package.json", "{}"),
    ("pyproject.toml", ""),
    ("go.mod", ""),
    ("pom.xml", ""),
    ("Gemfile", ""),
];

#[test]
fn it_proposes_the_hosts_of_the_users_own_package_managers_and_grants_nothing() {
    let fixture = fixture!().with_files(MARKERS).committed();
    let settings = [
        (
            ".cargo/config.toml",
            "[source.crates-io]\nreplace-with = 'm'\n[source.m]\nregistry = 'sparse+https://crates.test/i/'",
        ),
        (
            ".npmrc",
            "\u{feff}; registry=https://old.test\r\nregistry = http://127.0.0.1:4873/\r\n@me:registry=https://scope.test/@me/\r\n//scope.test/:_authToken=canary",
        ),
        (
            ".config/pip/pip.conf",
            "[global]\nindex-url = https://me:can/ary@pip.test:8443/simple?t=canary\nextra-index-url =\n    https://more.test/s\nproxy = http://proxy.test",
        ),
        (
            ".m2/settings.xml",
            "<!-- <mirror><url>https://old.test</url></mirror> --><mirror><url>https://maven.test/r</url></mirror>",
        ),
        (".yarnrc.yml", "npmScopes:\n  me:\n    npmRegistryServer: \"https://scope.test\"\n"),
        (".bundle/config", "---\nBUNDLE_MIRROR__HTTPS://RUBYGEMS__ORG/: \"https://gems.test\"\n"),
        (".gemrc", "---\n:sources:\n- https://gems.test/\n"),
    ];
    settings.iter().for_each(|(file, text)| fixture.write(fixture.home.join(file), text));
    let report = fixture.host("GOPROXY='https://go.test,direct,https://bad\"host' $SANDTREE init --json").ok().json();
    assert_eq!(report["languages"], json!(["Rust", "JavaScript", "Python", "Go", "Java", "Ruby"]));
    let hosts = Vec::from_iter(report["hosts"].as_array().unwrap().iter().map(|host| host.as_str().unwrap())).join(" ");
    assert_eq!(
        hosts,
        "crates.test:443 127.0.0.1:4873 scope.test:443 pip.test:8443 more.test:443 go.test:443 maven.test:443 gems.test:443"
    );
    let written = fixture.read("sandtree.toml");
    assert!(
        !written.contains("ary") && !written.contains("YARN") && written.contains("MIRROR__ALL=https://gems"),
        "{written}"
    );
    assert_eq!(fixture.sandtree(&["policy", "show", "--json"]).ok().json()["rules"], json!([]));
    fixture.sandtree(&["init"]).refuses("file_exists");

    fixture.host("sed -i -E '/^#(image|memory|pids)/d; s/^#([a-z]|]|    )/\\1/' sandtree.toml; $SANDTREE trust").ok();
    let shown = fixture.sandtree(&["policy", "show"]).ok().stdout();
    assert!(["pip.test:8443", "host_port = 4873", "hide"].iter().all(|rule| shown.contains(rule)), "{shown}");
    fixture.inside("echo $PIP_INDEX_URL").ok().prints("https://pip.test:8443/simple\n");
}

#[test]
fn with_no_settings_it_proposes_the_usual_hosts_and_it_overwrites_no_file() {
    let fixture = fixture!().with_files(&[("Cargo.toml", ""), ("sandtree.Dockerfile", "mine")]).committed();
    assert!(fixture.sandtree(&["init", "--print", "--dockerfile"]).ok().stdout().contains("\nFROM "));
    assert!(!fixture.exists("sandtree.toml"));
    let report = fixture.host("CARGO_HOME= $SANDTREE init --dockerfile --json").ok().json();
    assert_eq!(report["hosts"], json!(["index.crates.io:443", "static.crates.io:443"]));
    assert_eq!(fixture.read("sandtree.Dockerfile"), "mine");
    fixture.inside("true").refuses("policy_untrusted");
}
