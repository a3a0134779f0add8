//! npm and pnpm.

use sandtree_testkit::{Fixture, fixture};
use serde_json::json;

use crate::registry::Registry;
use crate::{assert_works, is_wanted};

/// Publishes packages that each export their own name, and points the project at them.
fn publish(fixture: &Fixture, names: &[&str]) {
    let registry = Registry::start(fixture);
    let (folder, url) = (&registry.folder, registry.url());
    for name in names {
        let mut manifest = json!({ "name": name, "version": "1.0.0" });
        fixture.write(folder.join("package/package.json"), manifest.to_string());
        fixture.write(folder.join("package/index.js"), format!("module.exports = '{name}'"));
        let hash = "crypto.createHash('sha512').update(fs.readFileSync(0)).digest('base64')";
        let hash =
            fixture.host(&format!("cd ../registry; tar czf {name}.tgz package && node -p \"{hash}\" <{name}.tgz")).ok();
        manifest["dist"] =
            json!({ "tarball": format!("{url}/{name}.tgz"), "integrity": format!("sha512-{}", hash.stdout().trim()) });
        let index = json!({
            "name": name,
            "dist-tags": { "latest": "1.0.0" },
            "versions": { "1.0.0": manifest },
            "time": { "1.0.0": "2020-01-01T00:00:00.000Z" },
        });
        fixture.write(folder.join(name), index.to_string());
    }
    fixture.write(".npmrc", format!("registry={url}\naudit=false\nfund=false\nupdate-notifier=false\n"));
    fixture.write(".gitignore", "node_modules\n");
}

#[test]
fn npm_installs_from_a_warm_cache_and_the_tests_pass() {
    if !is_wanted(&["node", "npm", "tar"]) {
        return;
    }
    let fixture = fixture!().with_files(&[
        ("package.json", r#"{ "scripts": { "test": "node --test" }, "dependencies": { "first": "1.0.0" } }"#),
        ("a.test.js", "require('node:test')('is installed', () => require('assert').equal(require('first'), 'first'))"),
    ]);
    publish(&fixture, &["first"]);
    fixture.host("npm install && rm -r node_modules").ok();
    let fixture = fixture.committed();
    let outcome = assert_works(&fixture, || fixture.run("a", "npm ci && npm test"), "");
    assert!(outcome.stdout().contains("pass 1"), "{outcome}");
}

#[test]
fn pnpm_adds_to_a_monorepo_with_no_new_store_and_no_reinstall() {
    if !is_wanted(&["node", "pnpm", "tar"]) {
        return;
    }
    let fixture = fixture!().with_files(&[
        ("package.json", r#"{ "private": true }"#),
        ("pnpm-workspace.yaml", "packages: ['packages/*']\nupdateNotifier: false\n"),
        ("packages/app/package.json", r#"{ "name": "app", "dependencies": { "first": "1.0.0" } }"#),
    ]);
    publish(&fixture, &["first", "second"]);
    let warm = "mkdir ../other; cp .npmrc ../other; cd ../other; echo {} >package.json; echo 'updateNotifier: false' >pnpm-workspace.yaml
        pnpm add second";
    fixture.host(warm).ok();
    fixture.host("pnpm install && touch node_modules/.pnpm/first@1.0.0/node_modules/first/installed-on-host").ok();
    let fixture = fixture.committed();
    let script =
        "set -e; cd packages/app; pnpm add --offline second >&2; node -p 'require(\"first\") + require(\"second\")'
        test -e node_modules/first/installed-on-host; find ../.. -name '*pnpm-store*'";
    let diff = "M\tpackages/app/package.json\nM\tpnpm-lock.yaml\n";
    assert_works(&fixture, || fixture.run("a", script), diff).prints("firstsecond\n");
}
