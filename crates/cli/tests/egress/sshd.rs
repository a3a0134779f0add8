//! A real ssh agent with one key, and real ssh servers on loopback that let that key in as `git`.

use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;

use rustix::net::Shutdown;
use sandtree_testkit::{Fixture, Outcome, Run, eventually, fixture_path, has_programs, leave_out};

use crate::servers::RESOLVE;

const SSHD: &str = "/usr/sbin/sshd";

/// Gives the server an account of its own in a user namespace, where it is not root. So it needs nothing in `/run`,
/// and works alike for root and for a user with no shell or home.
const AS_GIT: &str = "mount --bind passwd /etc/passwd && exec unshare --map-user=1000 --map-group=1000 \"$@\"";

/// The user: a key in `~/.ssh/id_ed25519`, and an agent that holds it.
pub struct User<'a> {
    fixture: &'a Fixture,
    socket: PathBuf,
    agent: Child,
}

impl<'a> User<'a> {
    /// With `None` the test is left out and must return.
    #[track_caller]
    pub fn start(fixture: &'a Fixture) -> Option<Self> {
        if !std::fs::exists(SSHD).unwrap() {
            leave_out("it needs sshd");
            return None;
        }
        if !has_programs(&["ssh", "ssh-add", "ssh-agent", "ssh-keygen", "unshare", "mount"]) {
            return None;
        }
        let socket = fixture.root.join("agent");
        let agent = fixture.command("ssh-agent").arg("-Da").arg(&socket).stdout(Stdio::null()).spawn().unwrap();
        let user = Self { fixture, socket, agent };
        eventually("the agent listens", || UnixStream::connect(&user.socket).is_ok());
        user.host("mkdir -p ~/.ssh; ssh-keygen -qN '' -t ed25519 -f ~/.ssh/id_ed25519; ssh-add ~/.ssh/id_ed25519").ok();
        Some(user)
    }

    /// Runs a script on the host, with the agent. It stops at the first failure.
    pub fn host(&self, script: &str) -> Outcome {
        let mut command = self.fixture.command("sh");
        command.args(["-ec", script]).env("SSH_AUTH_SOCK", &self.socket).env("SANDTREE", &self.fixture.binary).outcome()
    }

    /// Runs a script in a sandbox with these flags, which is then dropped.
    pub fn inside(&self, flags: &[&str], script: &str) -> Outcome {
        let mut command = self.fixture.command(&self.fixture.binary);
        command.args(["run", "--rm"]).args(RESOLVE).args(flags).args(["--", "sh", "-ec", script]);
        command.env("SSH_AUTH_SOCK", &self.socket).outcome()
    }
}

impl Drop for User<'_> {
    fn drop(&mut self) {
        let _ = self.agent.kill();
        let _ = self.agent.wait();
    }
}

pub struct Sshd {
    /// As `NAME.test:PORT`.
    pub target: String,
    /// The arguments with which ssh logs in to it.
    pub login: String,
    /// Its line for `known_hosts`.
    pub known: String,
    /// The home of `git`, which has the host's `key` and the server's `config`.
    pub folder: PathBuf,
    listener: TcpListener,
    acceptor: Option<JoinHandle<Vec<Child>>>,
}

impl Sshd {
    /// `kind` holds the flags with which ssh-keygen makes its host key.
    pub fn start(user: &User, name: &str, kind: &str) -> Self {
        let (fixture, listener) = (user.fixture, TcpListener::bind("127.0.0.1:0").unwrap());
        let (folder, port) = (fixture.root.join(name), listener.local_addr().unwrap().port());
        let (home, path) = (folder.display(), std::env::join_paths(fixture_path()).unwrap());
        let config = format!(
            "HostKey {home}/key\nAuthorizedKeysFile {home}/authorized\nAuthenticationMethods publickey\n\
             StrictModes no\nKexAlgorithms curve25519-sha256\nLogLevel VERBOSE\nSetEnv PATH={}\n",
            path.display()
        );
        fixture.write(folder.join("config"), config);
        fixture.write(folder.join("passwd"), format!("git:x:1000:1000::{home}:/bin/sh\n"));
        fixture.write(folder.join("log"), "");
        let key =
            user.host(&format!("cd {home}; ssh-add -L >authorized; ssh-keygen -qN '' {kind} -f key; cat key.pub"));

        // One process for each connection, as under inetd, so that no other test can take the port first.
        let mut command = fixture.command("unshare");
        command.args(["-Urm", "sh", "-c", AS_GIT, "sh", SSHD, "-i", "-f", "config", "-E"]).arg(folder.join("log"));
        command.current_dir(&folder);
        let incoming = listener.try_clone().unwrap();
        let serve =
            move || incoming.incoming().map_while(Result::ok).map(|client| serve(&mut command, client)).collect();
        Self {
            target: format!("{name}.test:{port}"),
            login: format!("-o BatchMode=yes -p {port} git@{name}.test"),
            known: format!("[{name}.test]:{port} {}", key.ok().stdout()),
            folder,
            listener,
            acceptor: Some(std::thread::spawn(serve)),
        }
    }

    /// How many lines of its log hold `words`.
    pub fn logged(&self, words: &str) -> usize {
        std::fs::read_to_string(self.folder.join("log")).unwrap().lines().filter(|line| line.contains(words)).count()
    }
}

fn serve(command: &mut Command, client: TcpStream) -> Child {
    client.set_nodelay(true).unwrap();
    let child = command.stdin(OwnedFd::from(client.try_clone().unwrap())).stdout(OwnedFd::from(client)).spawn();
    // The command would keep the connection open.
    command.stdin(Stdio::null()).stdout(Stdio::null());
    child.unwrap()
}

impl Drop for Sshd {
    fn drop(&mut self) {
        // This makes `accept` fail.
        let _ = rustix::net::shutdown(&self.listener, Shutdown::Both);
        for mut session in self.acceptor.take().and_then(|thread| thread.join().ok()).unwrap_or_default() {
            // One that ends by itself removes the socket of a forwarded agent.
            if !std::thread::panicking() {
                eventually("the server's sessions have ended", || session.try_wait().unwrap().is_some());
            }
            let _ = session.kill();
            let _ = session.wait();
        }
    }
}
