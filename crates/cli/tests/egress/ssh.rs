//! `--ssh-agent`, with OpenSSH's own client, agent and server.

use sandtree_testkit::{Fixture, fixture};
use serde_json::Value;

use crate::servers::RESOLVE;
use crate::sshd::{Sshd, User};

const ED25519: &str = "-t ed25519";
const LOGIN: &str = "Accepted publickey";

fn trust(fixture: &Fixture, servers: &[&Sshd]) {
    let lines: String = servers.iter().map(|server| server.known.as_str()).collect();
    fixture.write(fixture.home.join(".ssh/known_hosts"), lines);
}

#[test]
fn git_clones_and_pushes_over_ssh_and_another_port_is_closed() {
    let fixture = fixture!();
    let Some(user) = User::start(&fixture) else { return };
    let (server, beside) = (Sshd::start(&user, "git", ED25519), Sshd::start(&user, "beside", ED25519));
    trust(&fixture, &[&server, &beside]);
    user.host("ssh-keygen -qH -f ~/.ssh/known_hosts; git init -q --bare ../git/repo.git").ok();
    let flags = ["--ssh-agent", &server.target];
    let script = format!(
        "git clone -q ssh://git@{}/~/repo.git; cd repo
        git commit -q --allow-empty -m 'from inside'; git push -q origin HEAD
        grep -o '^.[a-z]*.test[^ ]*' /etc/ssh/ssh_known_hosts; ! env | grep -i _proxy=",
        server.target
    );
    user.inside(&flags, &script).ok().prints(&format!("{}\n", server.known.split(' ').next().unwrap()));
    fixture.host("git -C ../git/repo.git log --format=%s").ok().prints("from inside\n");
    assert_eq!(server.logged(LOGIN), 2);

    user.inside(&flags, &format!("ssh {} true", beside.login.replace("beside.test", "git.test"))).exits(255);
    assert_eq!(beside.logged(""), 0);
}

#[test]
fn a_host_that_is_only_allowed_gets_no_signature() {
    let fixture = fixture!();
    let Some(user) = User::start(&fixture) else { return };
    let (server, other) = (Sshd::start(&user, "git", ED25519), Sshd::start(&user, "other", ED25519));
    trust(&fixture, &[&server, &other]);
    fixture.write("known", &other.known);
    let script = format!("ssh -o UserKnownHostsFile=known {} echo in", other.login);
    let refused = user.inside(&["--ssh-agent", &server.target, "--allow-host", &other.target], &script);
    refused.exits(255).says("agent refused operation").says("Permission denied").says("not one that known_hosts has");
    assert_eq!(other.logged(LOGIN), 0);
    user.inside(&["--ssh-agent", &other.target], &script).ok().prints("in\n");
}

#[test]
fn the_agent_only_lists_keys_and_signs_logins_and_the_key_stays_outside() {
    let fixture = fixture!().with_files(&[("note", "to be signed\n")]);
    let Some(user) = User::start(&fixture) else { return };
    let server = Sshd::start(&user, "git", ED25519);
    trust(&fixture, &[&server]);
    let inside = |script: &str| user.inside(&["--ssh-agent", &server.target], script);
    let keys = user.host("ssh-add -L").ok().stdout();
    inside("ssh-add -L").ok().prints(&keys);

    let search =
        format!("grep -rlsD skip 'PRIVATE[ ]KEY' {} ~ /run /etc/ssh /proc/[0-9]*/environ", fixture.root.display());
    inside(&format!("{search} || true")).ok().prints("");
    user.host("grep -q 'PRIVATE[ ]KEY' ~/.ssh/id_ed25519").ok();

    let sign = "ssh-add -L >public; ssh-keygen -Y sign -n git -f public note";
    let add = "ssh-keygen -qN '' -t ed25519 -f new; ssh-add new";
    inside(sign).exits(255).says("agent refused operation");
    inside(add).fails().says("agent refused operation");
    inside("ssh-add -D").fails().says("Failed to remove");
    user.host("ssh-add -L").ok().prints(&keys);
    user.host(&format!("{sign}; {add}; ssh-add -D")).ok();
}

#[test]
fn a_forwarded_agent_signs_nothing() {
    let fixture = fixture!();
    let Some(user) = User::start(&fixture) else { return };
    let server = Sshd::start(&user, "git", ED25519);
    trust(&fixture, &[&server]);
    // From the server to itself, so that only the forwarding differs from the login that leads there.
    let direct = "-F none -o HostName=127.0.0.1 -o IdentityFile=none -o StrictHostKeyChecking=no";
    let ssh = format!("ssh {direct} -o UserKnownHostsFile=/dev/null {}", server.login);
    let outcome = user.inside(&["--ssh-agent", &server.target], &format!("ssh -A {} {ssh} true", server.login));
    outcome.exits(255).says("agent refused operation");
    assert_eq!(server.logged(LOGIN), 1);
    user.host(&format!("{ssh} -A {ssh} true")).ok();
}

#[test]
fn each_kind_of_host_key_proves_its_host() {
    let fixture = fixture!();
    let Some(user) = User::start(&fixture) else { return };
    let kinds =
        [("p256", "-t ecdsa -b 256"), ("p384", "-t ecdsa -b 384"), ("rsa", "-t rsa -b 2048"), ("cert", ED25519)];
    let servers = kinds.map(|(name, kind)| Sshd::start(&user, name, kind));
    trust(&fixture, &servers.each_ref());
    let certify =
        "cd ../cert; ssh-keygen -qh -s ../p256/key -I host key.pub; echo HostCertificate $PWD/key-cert.pub >>config";
    user.host(certify).ok();
    let logins = [
        (0, "ecdsa-sha2-nistp256"),
        (1, "ecdsa-sha2-nistp384"),
        (2, "rsa-sha2-256"),
        (2, "rsa-sha2-512"),
        (3, "ssh-ed25519-cert-v01@openssh.com"),
    ];
    let script =
        logins.map(|(at, algorithm)| format!("ssh -o HostKeyAlgorithms={algorithm} {} true", servers[at].login));
    let flags: Vec<&str> = servers.iter().flat_map(|server| ["--ssh-agent", &server.target]).collect();
    user.inside(&flags, &script.join("\n")).ok();
    assert_eq!(servers.each_ref().map(|server| server.logged(LOGIN)), [1, 1, 2, 1]);
}

#[test]
fn a_key_that_the_user_has_limited_keeps_its_limit() {
    let fixture = fixture!();
    let Some(user) = User::start(&fixture) else { return };
    let (server, other) = (Sshd::start(&user, "git", ED25519), Sshd::start(&user, "other", ED25519));
    trust(&fixture, &[&server, &other]);
    user.host("echo limit $(cat ../git/key.pub) >../limit; ssh-add -H ../limit -h limit ~/.ssh/id_ed25519").ok();
    let script = format!("ssh {} echo in; ssh {} echo in", server.login, other.login);
    let outcome = user.inside(&["--ssh-agent", &server.target, "--ssh-agent", &other.target], &script);
    outcome.exits(255).prints("in\n").says("Permission denied");
}

#[test]
fn signatures_and_refusals_are_logged_and_a_fork_signs_too() {
    let fixture = fixture!();
    let Some(user) = User::start(&fixture) else { return };
    let server = Sshd::start(&user, "git", ED25519);
    trust(&fixture, &[&server]);
    let (resolve, target, login) = (RESOLVE[1], &server.target, &server.login);
    user.host(&format!("$SANDTREE create a --resolve '{resolve}' --ssh-agent {target}; $SANDTREE fork a b")).ok();
    user.host(&format!("$SANDTREE run --name b -- sh -c 'ssh {login} true && ! ssh-add -D'")).ok();
    let log = fixture.sandtree(&["log", "b", "--json"]).ok().stdout();
    let events = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let signatures: Vec<Value> = events.filter(|event| event["kind"] == "signature").collect();
    assert_eq!([&signatures[0]["verdict"], &signatures[0]["host"]], ["allowed", "git.test"], "{log}");
    assert_eq!([&signatures[1]["verdict"], &signatures[1]["reason"]], ["denied", "signature_refused"], "{log}");
}

#[test]
fn a_host_with_no_known_key_is_refused_before_anything_runs() {
    let fixture = fixture!();
    let Some(user) = User::start(&fixture) else { return };
    user.inside(&["--ssh-agent", "git.test"], "echo ran").refuses("ssh_host_unknown").says("`ssh git.test`").prints("");
}
