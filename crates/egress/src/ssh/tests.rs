//! The filter between a scripted client and a mock agent. The CLI's tests have the real ssh, agent and server.

use std::cell::{Cell, RefCell};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::signature::{Ed25519KeyPair, KeyPair};
use sandtree_policy::network::Ports;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;

use super::wire::{EXTENSION, REQUEST_IDENTITIES, SIGN_REQUEST};
use super::*;

const ID: &[u8] = &[7; 32];
const USERS_KEY: &[u8] = b"the user's key";

fn strings(parts: &[&[u8]]) -> Vec<u8> {
    parts.iter().flat_map(|part| [&u32::try_from(part.len()).unwrap().to_be_bytes(), *part].concat()).collect()
}

fn target(text: &str) -> Target {
    Target::parse(text, Ports::One(22)).unwrap()
}

struct Server(Ed25519KeyPair);

impl Server {
    fn new(seed: u8) -> Self {
        Self(Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap())
    }

    fn key(&self) -> Vec<u8> {
        strings(&[b"ssh-ed25519", self.0.public_key().as_ref()])
    }

    fn line(&self, hosts: &str) -> String {
        format!("{hosts} ssh-ed25519 {}\n", STANDARD.encode(self.key()))
    }

    fn bind_as(&self, key: &[u8], id: &[u8], is_forwarding: u8) -> Vec<u8> {
        let signature = strings(&[b"ssh-ed25519", self.0.sign(id).as_ref()]);
        [vec![EXTENSION], strings(&[b"session-bind@openssh.com", key, id, &signature]), vec![is_forwarding]].concat()
    }

    fn bind(&self) -> Vec<u8> {
        self.bind_as(&self.key(), ID, 0)
    }
}

fn login(id: &[u8], host_key: Option<&[u8]>) -> Vec<u8> {
    let method: &[u8] = if host_key.is_some() { b"publickey-hostbound-v00@openssh.com" } else { b"publickey" };
    let (who, how) = (strings(&[b"git", b"ssh-connection", method]), strings(&[b"ssh-ed25519", USERS_KEY]));
    [strings(&[id]), vec![50], who, vec![1], how, strings(host_key.as_slice())].concat()
}

fn sign(data: &[u8]) -> Vec<u8> {
    [vec![SIGN_REQUEST], strings(&[USERS_KEY, data]), vec![0; 4]].concat()
}

/// The first byte of each answer and of each request that reached the agent, and the reports.
#[derive(Debug, Default)]
struct Seen {
    answers: Vec<u8>,
    reached: Vec<u8>,
    reports: Vec<String>,
}

/// Signs anything, and hangs up on an extension.
async fn mock_agent(listener: UnixListener, seen: &RefCell<Seen>) {
    while let Ok((mut stream, _)) = listener.accept().await {
        while let Ok(Incoming::Message(request)) = wire::receive(&mut stream).await {
            seen.borrow_mut().reached.push(request[0]);
            if request[0] == EXTENSION {
                break;
            }
            wire::send(&mut stream, &[request[0] + 1]).await.unwrap();
        }
    }
}

/// Sends `requests` on one connection. Server 1 is `git.test`, which stays allowed for `signatures` signatures.
async fn talk(requests: &[Vec<u8>], signatures: usize) -> Seen {
    let folder = tempfile::tempdir().unwrap();
    let (socket, seen, left) = (folder.path().join("agent"), RefCell::new(Seen::default()), Cell::new(signatures));
    let known = KnownHosts::among(&[target("git.test")], &Server::new(1).line("git.test")).unwrap();
    let (mut near, far) = UnixStream::pair().unwrap();
    let client = async {
        for request in requests {
            wire::send(&mut near, request).await.unwrap();
            let Ok(Incoming::Message(answer)) = wire::receive(&mut near).await else { panic!("no answer") };
            seen.borrow_mut().answers.push(answer[0]);
        }
        near.shutdown().await.unwrap();
    };
    let report = |outcome: Result<&Target, &str>| {
        left.set(left.get() - usize::from(outcome.is_ok()));
        seen.borrow_mut().reports.push(outcome.map_or_else(Into::into, ToString::to_string));
    };
    let listener = UnixListener::bind(&socket).unwrap();
    tokio::select! {
        () = mock_agent(listener, &seen) => panic!("the agent has ended"),
        served = async { tokio::join!(serve(far, &socket, &known, |_| left.get() > 0, report), client).0 } => {
            served.unwrap();
        }
    }
    seen.into_inner()
}

#[tokio::test]
async fn logins_to_a_known_host_are_signed_while_it_is_allowed() {
    let server = Server::new(1);
    let (plain, bound) = (sign(&login(ID, None)), sign(&login(ID, Some(&server.key()))));
    let seen = talk(&[server.bind(), vec![REQUEST_IDENTITIES], plain.clone(), bound, plain], 2).await;
    assert_eq!(seen.answers, [SUCCESS, 12, SIGN_RESPONSE, SIGN_RESPONSE, FAILURE]);
    assert_eq!(seen.reached, [EXTENSION, REQUEST_IDENTITIES, SIGN_REQUEST, SIGN_REQUEST]);
    assert_eq!(seen.reports, ["git.test:22", "git.test:22", "the host is no longer allowed"]);
}

#[tokio::test]
async fn nothing_is_signed_without_proof_of_a_known_host() {
    let (server, other) = (Server::new(1), Server::new(2));
    let cases = [
        (vec![], "did not prove"),
        (vec![other.bind()], "not one that known_hosts has"),
        (vec![other.bind_as(&server.key(), ID, 0)], "signature is wrong"),
        (vec![server.bind_as(&server.key(), &[7; 65], 0)], "signature is wrong"),
        (vec![server.bind_as(&server.key(), ID, 1)], "forwarded"),
        (vec![server.bind_as(&server.key(), ID, 1), server.bind()], "one session"),
        (vec![other.bind(), server.bind()], "one session"),
    ];
    for (binds, why) in cases {
        let seen = talk(&[binds, vec![sign(&login(ID, None))]].concat(), 1).await;
        assert!(seen.reached.is_empty() && seen.answers.ends_with(&[FAILURE]), "{why}: {seen:?}");
        assert!(seen.reports.last().unwrap().contains(why), "{why}: {seen:?}");
    }
}

#[tokio::test]
async fn a_proved_session_gets_nothing_but_its_own_login() {
    let good = login(ID, None);
    let changed = |from: &[u8], to: &[u8]| {
        let at = good.windows(from.len()).position(|window| window == from).unwrap();
        sign(&[&good[..at], to, &good[at + from.len()..]].concat())
    };
    let mut requests = vec![
        Server::new(1).bind(),
        sign(&login(&[8; 32], None)),
        sign(&login(ID, Some(&Server::new(2).key()))),
        sign(&[&good[..], &[0]].concat()),
        sign(&[b"SSHSIG".to_vec(), strings(&[b"git", b"", b"sha512", &[0; 64]])].concat()),
        [sign(&good), vec![0]].concat(),
        changed(&[50], &[51]),
        changed(b"connection", b"connectiom"),
        changed(b"publickey", b"hostbased"),
        changed(b"publickey\x01", b"publickey\x00"),
        changed(b"user's", b"other "),
        [vec![EXTENSION], strings(&[b"query"])].concat(),
        vec![REQUEST_IDENTITIES, 0],
    ];
    requests.extend((0..sign(&good).len()).map(|length| sign(&good)[..length].to_vec()));
    requests.extend((0..=u8::MAX).filter(|kind| *kind != REQUEST_IDENTITIES).map(|kind| vec![kind]));
    let seen = talk(&requests, 1).await;
    assert!(seen.answers[1..].iter().all(|answer| *answer == FAILURE), "{seen:?}");
    assert_eq!((seen.reached, seen.reports.len()), (vec![EXTENSION], requests.len() - 1));
}

#[test]
fn no_damaged_bind_is_taken_for_a_known_host() {
    let known = KnownHosts::among(&[target("git.test")], &Server::new(1).line("git.test")).unwrap();
    let is_taken = |bind: &[u8]| matches!(Filter::new(&known).judge(bind, |_| true), Ok(Step::Bind { is_known: true }));
    let good = Server::new(1).bind();
    assert!(is_taken(&good));
    for at in 0..good.len() {
        let mut bind = good.clone();
        bind[at] ^= 1 << (at % 8);
        assert!(!is_taken(&bind) && !is_taken(&good[..at]), "{at}");
    }
}

#[tokio::test]
async fn a_missing_agent_and_a_request_that_is_too_long_are_reported() {
    let (folder, reports) = (tempfile::tempdir().unwrap(), RefCell::new(Vec::new()));
    let (mut near, far) = UnixStream::pair().unwrap();
    wire::send(&mut near, &[REQUEST_IDENTITIES]).await.unwrap();
    near.write_u32(u32::try_from(wire::LONGEST).unwrap() + 1).await.unwrap();
    let report = |outcome: Result<&Target, &str>| reports.borrow_mut().push(outcome.unwrap_err().to_owned());
    serve(far, &folder.path().join("none"), &KnownHosts::among(&[], "").unwrap(), |_| true, report).await.unwrap();
    assert_eq!(reports.into_inner(), [UNREACHABLE, "a request to the agent is too long"]);
}

#[test]
fn a_host_is_found_under_each_way_to_write_it() {
    let cases = [
        ("git.test", "other.test,GIT.test", Some("git.test")),
        ("git.test", "*.te?t", Some("git.test")),
        ("git.test", "*.test,!git.*", None),
        ("git.test", "[git.test]:2222", None),
        ("git.test", "#git.test,git.test", None),
        ("git.test", "@unknown git.test", None),
        ("git.test", "git.test.example", None),
        ("git.test:2222", "[git.test]:2222", Some("[git.test]:2222")),
        ("git.test:2222", "git.test", Some("[git.test]:2222")),
        ("git.test:2222", "[git.test]:2223", None),
        ("[2001:db8::1]", "2001:db8::1", Some("2001:db8::1")),
        ("192.0.2.1:2222", "[192.0.2.1]:2222", Some("[192.0.2.1]:2222")),
    ];
    let (server, other) = (Server::new(1), Server::new(2));
    for (host, written, shown) in cases {
        let text = format!("\nbroken\n{}  {}", other.line("elsewhere.example"), server.line(written));
        let found = KnownHosts::among(&[target(host)], &text).ok().map(|known| known.text());
        assert_eq!(found, shown.map(|name| server.line(name)), "{host} in {written}");
    }
    let both = other.line("git.test") + &server.line("[git.test]:2222");
    assert_eq!(KnownHosts::among(&[target("git.test:2222")], &both).unwrap().text(), server.line("[git.test]:2222"));
}

#[test]
fn a_host_with_no_usable_key_is_an_error_that_says_why() {
    let server = Server::new(1);
    let cases = [
        (String::new(), "run `ssh -p 2222 git.test` once"),
        (server.line("git.test") + &server.line("@revoked *"), "is revoked"),
        (server.line("@cert-authority *.test"), "@cert-authority, which is not supported"),
        (format!("git.test ssh-dss {}", STANDARD.encode(strings(&[b"ssh-dss"]))), "as Ed25519, ECDSA"),
    ];
    for (text, words) in cases {
        let error = KnownHosts::among(&[target("git.test:2222")], &text).unwrap_err().to_string();
        assert!(error.starts_with("error[ssh_host_unknown]") && error.contains(words), "{error}");
    }
}
