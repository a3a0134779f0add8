//! Where a policy comes from: files, flags, trust and the ceiling; what is refused; and `policy show`.

use sandtree_testkit::{Fixture, fixture, follows_project};

use crate::grants::under;
use crate::host::{can_mount, listed, with_mounts};

const CONFIG: &str = "../home/.config/sandtree/config.toml";

#[test]
fn a_missing_file_a_misspelt_key_and_an_unknown_profile_run_nothing() {
    let fixture =
        fixture!().with_files(&[("key", "\nhdie = [\".env\"]\n"), ("profile", "#\n#\nprofile = \"exclusiv\"")]);
    under(&fixture, "--policy absent.toml", "echo ran").refuses("policy_missing").says("absent.toml").prints("");
    under(&fixture, "--policy key", "echo ran")
        .refuses("policy_invalid")
        .says("/key, line 2")
        .says("nearest is `hide`")
        .prints("");
    under(&fixture, "--policy profile", "echo ran")
        .refuses("policy_invalid")
        .says("line 3")
        .says("nearest is `exclusive`");
    fixture.host("ln -s nowhere sandtree.toml").ok();
    fixture.inside("echo ran").refuses("policy_missing").prints("");
    fixture.host("rm sandtree.toml; mkfifo sandtree.toml").ok();
    fixture.inside("echo ran").exits(125).says("not a regular file").prints("");
    assert_eq!(listed(&fixture), [""; 0]);
}

#[test]
fn a_file_saved_on_windows_is_enforced_like_a_clean_one() {
    let fixture = fixture!().with_files(&[("secret", "canary"), ("../home/data/file", "data")]);
    let text = "\u{feff}# note\r\n Hide = [ \" secret \" ]\r\nREAD = '~/data/'\r\n";
    for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        fixture.write("p.toml", bytes);
        under(&fixture, "--policy p.toml", "cat secret ~/data/file").fails().prints("data");
    }
}

#[test]
fn a_project_file_that_grants_is_an_error_until_it_is_trusted_as_it_is() {
    let fixture =
        fixture!().with_files(&[("sandtree.toml", "hide = ['secret']\n"), ("secret", ""), ("../data/file", "data")]);
    fixture.inside("ls").ok().prints("sandtree.toml\n");
    for grant in [
        "read = '../data'",
        "write_through = '../data'",
        "env = 'A'",
        "nested = true",
        "in_place = true",
        "profile = 'cooperative'",
    ] {
        fixture.write("sandtree.toml", format!("\n{grant}"));
        fixture
            .inside("echo ran")
            .refuses("policy_untrusted")
            .says("sandtree.toml, line 2")
            .says("sandtree trust")
            .prints("");
    }
    fixture.write("sandtree.toml", "read = '../data'");
    assert!(fixture.sandtree(&["trust"]).ok().stdout().contains(&format!("read = {}/data\n", fixture.root.display())));
    fixture.inside("cat ../data/file").ok().prints("data");
    fixture.host("cp -r . ../clone; $SANDTREE -C ../clone run -- true").refuses("policy_untrusted");
    fixture.write("sandtree.toml", "read = '../data' ");
    fixture.inside("true").refuses("policy_untrusted");
    fixture.host("$SANDTREE trust && $SANDTREE run -- true && $SANDTREE trust --revoke").ok();
    fixture.inside("true").refuses("policy_untrusted");
}

#[test]
fn a_link_in_the_project_cannot_turn_a_trusted_grant_elsewhere() {
    let fixture =
        fixture!().with_files(&[("sandtree.toml", "read = 'data'"), ("data/x", ""), ("../home/.ssh/key", "canary")]);
    fixture.host("$SANDTREE trust; rm -r data; ln -s ~/.ssh data").ok();
    fixture.inside("cat data/key").refuses("policy_exposes").prints("");
    fixture.write("sandtree.toml", "read = '~/link'");
    fixture.host("mkdir ~/data; ln -s data ~/link; $SANDTREE trust && $SANDTREE run -- true; ln -sfn .ssh ~/link").ok();
    fixture.inside("cat ~/link/key").refuses("policy_untrusted").prints("");
}

#[test]
fn what_cannot_be_enforced_is_refused_by_name() {
    let fixture =
        fixture!().with_files(&[("../out/secret", ""), ("../home/.cargo/credentials", ""), ("../home/.config/x", "")]);
    fixture.inside("true").ok();
    let cases = [
        ("--read ../state", "policy_exposes"),
        ("--read ~", "policy_exposes"),
        ("--read ~/.config", "policy_exposes"),
        ("--read /", "policy_exposes"),
        ("--read /proc/1", "policy_exposes"),
        ("--write-through /etc", "policy_exposes"),
        ("--write-through /tmp", "policy_exposes"),
        ("--read ../absent", "policy_path_missing"),
        ("--read ~/.cargo/credentials", "policy_conflict"),
        ("--write-through ../out --hide ../out/secret", "policy_conflict"),
        ("--in-place --hide .env", "policy_conflict"),
        ("--in-place --frozen", "policy_conflict"),
        ("--in-place --profile exclusive", "policy_conflict"),
        ("--profile cooperative --hide ~/.ssh", "policy_conflict"),
        ("--read-only ../out", "policy_conflict"),
        ("--hide ..", "policy_conflict"),
        ("--env A=1 --env A=2", "policy_conflict"),
    ];
    for (flags, code) in cases {
        under(&fixture, flags, "echo ran").refuses(code).prints("");
    }
}

#[test]
fn flags_cannot_change_a_sandbox_that_exists() {
    let fixture = fixture!().with_files(&[("secret", "canary")]);
    fixture
        .host("for i in 1 2; do $SANDTREE run --name a --hide other --profile confined --env N=$i -- printenv N; done")
        .ok()
        .prints("1\n2\n");
    fixture
        .sandtree(&["run", "--name", "a", "--hide", "secret", "--", "cat", "secret"])
        .refuses("policy_fixed")
        .prints("");
}

fn shown(fixture: &Fixture, flags: &[&str], part: &str) -> Vec<String> {
    let json = fixture.sandtree(&[&["policy", "show", "--json"], flags].concat()).ok().json();
    let line =
        |rule: &serde_json::Value| format!("{} {} {} {}", rule["key"], rule["value"], rule["source"], rule["line"]);
    let root = fixture.root.to_str().unwrap();
    json[part].as_array().unwrap().iter().map(|rule| line(rule).replace('"', "").replace(root, "")).collect()
}

#[test]
fn policy_show_gives_each_rule_with_its_origin() {
    let files = [
        (CONFIG, "profile = 'exclusive'\nread = ['~/a', '~/b']"),
        ("sandtree.toml", "profile = 'confined'\nhide = '~/b'"),
    ];
    let fixture = fixture!().with_files(&files).with_files(&[("../home/a/x", ""), ("../home/b/x", ""), (".env", "")]);
    let rules = ["profile exclusive user 1", "read /home/a user 2", "hide /home/b project 2", "frozen true flag null"];
    assert_eq!(shown(&fixture, &["--frozen"], "rules"), rules);
    assert_eq!(shown(&fixture, &[], "overruled"), ["profile confined project 1", "read /home/b user 2"]);
    let text = fixture.sandtree(&["policy", "show"]).ok().stdout();
    assert!(text.contains("config.toml, line 2\n") && text.contains("/project/.env"), "{text}");
    fixture.host("$SANDTREE create a --frozen; rm sandtree.toml").ok();
    assert_eq!(shown(&fixture, &["a"], "rules"), rules);
    fixture.run("a", "ls -A ~/a ~/b .env").fails().prints(&format!("{}/a:\nx\n", fixture.home.display()));
}

#[test]
fn nothing_passes_the_administrators_ceiling() {
    let ceiling = "read = ['~/open']\nwrite_through = []\nenv = ['OK']\nagent = []\nnested = false\nshared = false\nhide = 'secret'\nmemory = '1G'";
    let fixture = fixture!().with_files(&[
        ("../etc/sandtree/policy.toml", ceiling),
        ("../home/open/x", "x"),
        ("../home/shut/x", ""),
        ("secret", ""),
    ]);
    if !can_mount(&fixture) || !follows_project() {
        return;
    }
    let with_ceiling = |script: &str| with_mounts(&fixture, "mount --bind ../etc /etc", script);
    for flags in [
        "--read ~/shut",
        "--write-through ~/open",
        "--skills ~/shut",
        "--shared",
        "--in-place",
        "--env NO=1",
        "--agent claude",
        "--nested",
        "--memory 2G",
        "--profile cooperative",
    ] {
        with_ceiling(&format!("$SANDTREE run {flags} -- echo ran"))
            .refuses("policy_above_ceiling")
            .says("/etc/sandtree/policy.toml, line")
            .prints("");
    }
    fixture.write("../etc/sandtree/policy.toml", ceiling.replace("memory = '1G'", ""));
    with_ceiling("$SANDTREE run --read ~/open/x --env OK=1 -- sh -c 'ls; cat ~/open/x; echo $OK'").ok().prints("x1\n");
    with_ceiling("$SANDTREE create a; $SANDTREE exec --env NO=1 -- echo ran")
        .refuses("policy_above_ceiling")
        .prints("");
    with_ceiling("ln -s ../shut ~/open/link; $SANDTREE run --read ~/open/link -- true").refuses("policy_above_ceiling");
    with_ceiling("$SANDTREE run --skills ~/open -- cat /skills/x").ok().prints("x");
    fixture.write("../etc/sandtree/policy.toml", "skills = '~/shut'");
    with_ceiling("$SANDTREE run --skills ~/open -- true").refuses("policy_above_ceiling");
    with_ceiling("$SANDTREE run --skills ~/shut -- ls /skills").ok().prints("x\n");
}

#[test]
fn skills_with_a_mount_below_them_follow_no_link_on_the_host() {
    let fixture = fixture!().with_files(&[("../skills/s", "s"), ("../skills/m/x", ""), ("../private/key", "key")]);
    if !can_mount(&fixture) {
        return;
    }
    fixture.host("ln -s \"$PWD/../private\" ../skills/out; ln -s s ../skills/in; cat ../skills/out/key").ok();
    let run = "$SANDTREE run --rm --skills ../skills -- sh -c 'cat /skills/in /skills/m/y /skills/out/key'";
    with_mounts(&fixture, "mount -t tmpfs none ../skills/m; echo y >../skills/m/y", run).fails().prints("sy\n");
}

/// After a deliberate change, run this with `SANDTREE_TEST_UPDATE` set.
#[test]
fn the_schema_in_the_docs_is_the_one_that_the_binary_prints() {
    let schema = fixture!().sandtree(&["-C", "/", "policy", "schema"]).ok();
    if std::env::var_os("SANDTREE_TEST_UPDATE").is_some() {
        return std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/policy.schema.json"), schema.stdout())
            .unwrap();
    }
    schema.prints(include_str!("../../../../docs/policy.schema.json"));
}
