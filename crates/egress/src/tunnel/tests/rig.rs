//! Both ends of a tunnel, joined by a socket pair. The "host" and the "sandbox" are two network namespaces that have a
//! loopback only, so no test can reach anything but its own servers.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, OpCode, Query};
use hickory_proto::rr::{Name, RData, RecordType};
use rustix::mount::{MountFlags, mount};
use rustix::net::{AddressFamily, SendFlags, SocketType};
use rustix::thread::{CapabilitySet, CapabilitySets};
use sandtree_error::Result;
use sandtree_policy::{Anchors, Places, Policy, Source, Trust};
use sandtree_protocol::Channel;
use sandtree_sys::process::{Namespaces, unshare};

use crate::tunnel::RESOLVER;
use crate::{Order, Outside, Report, Rules, Sockets, Start, Surroundings, serve_doorman};

pub const PATIENCE: Option<Duration> = Some(Duration::from_secs(8));

const MARK: &str = "SANDTREE_TUNNEL_TEST";

/// Runs the calling test again in namespaces of its own, and there runs `test`.
pub fn isolated(test: fn()) {
    if std::env::var_os(MARK).is_some() {
        raise_loopback();
        return test();
    }
    let apart = ["60", "unshare", "--map-root-user", "--net"];
    if !Command::new("timeout").args(apart).arg("true").output().is_ok_and(|tried| tried.status.success()) {
        return sandtree_testkit::leave_out("it needs unshare, and the right to make a user namespace");
    }
    let mut command = Command::new("timeout");
    command.args(apart).arg(std::env::current_exe().unwrap());
    let output = command.args(["--exact", thread::current().name().unwrap()]).env(MARK, "1").output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

fn raise_loopback() {
    let kind_and_flags = [libc::RTM_NEWLINK, libc::NLM_F_REQUEST as u16].map(u16::to_ne_bytes);
    let up = libc::IFF_UP as u32;
    // A header, and then the family, the interface's index, its flags and those of them to change.
    let mut words = [32, 0, 0, 0, 0, 1, up, up].map(u32::to_ne_bytes);
    words[1].copy_from_slice(kind_and_flags.as_flattened());
    let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None).unwrap();
    rustix::net::send(socket, words.as_flattened(), SendFlags::empty()).unwrap();
}

pub fn policy(text: &str) -> Policy {
    let (home, project, elsewhere) =
        (Path::new("/home/user"), Path::new("/home/user/project"), Path::new("/elsewhere"));
    let stated = sandtree_policy::parse(
        &project.join("p.toml"),
        text.as_bytes(),
        Source::File,
        &Anchors { home, project, base: project },
    );
    let places = Places { project, home, private: [elsewhere; 2], ceiling: elsewhere };
    Policy::combine(stated.unwrap(), Trust::Given, &places).unwrap()
}

/// Each name below `test` leads to the host's loopback.
pub fn rules(text: &str) -> Rules {
    Rules::new(&policy(&format!("resolve = [\"*.test=127.0.0.1\"]\n{text}")), [])
}

pub fn serve(port: u16, take: impl Fn(TcpStream) + Send + Clone + 'static) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
    thread::spawn(move || {
        for client in listener.incoming() {
            let take = take.clone();
            thread::spawn(move || take(client.unwrap()));
        }
    });
}

/// Says nothing until its client has closed its half.
pub fn echo_at_end(mut client: impl Read + Write) {
    let mut all = Vec::new();
    let _ = client.read_to_end(&mut all).and_then(|_| client.write_all(&all));
}

/// Sends `bytes`, closes its half, and reads the answer.
pub fn exchange(mut stream: TcpStream, bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut answer = Vec::new();
    stream.set_read_timeout(PATIENCE)?;
    stream.write_all(bytes)?;
    stream.shutdown(Shutdown::Write)?;
    stream.read_to_end(&mut answer).map(|_| answer)
}

pub fn query(name: &str) -> Vec<u8> {
    let mut message = Message::new(1, MessageType::Query, OpCode::Query);
    message.add_query(Query::query(Name::from_ascii(name).unwrap(), RecordType::A));
    message.to_vec().unwrap()
}

pub fn address_in(answer: &[u8]) -> Option<Ipv4Addr> {
    let answers = Message::from_vec(answer).unwrap().answers;
    answers.iter().find_map(|record| if let RData::A(address) = &record.data { Some(address.0) } else { None })
}

/// The egress process, as its keeper has it.
pub struct Egress(Channel);

impl Egress {
    /// Gives the far end of its tunnel too. The user's trust store, ssh agent and home are in `folder`.
    pub fn start(rules: Rules, folder: &Path, host_socket: Option<&Path>) -> (Self, UnixStream) {
        let ((keeper, theirs), (near, far)) = (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
        let listener = |name| UnixListener::bind(folder.join(name)).unwrap();
        let host = Vec::from_iter(host_socket.map(|path| (listener("socket-0"), path.into())));
        let sockets = Sockets { host, agent: (!rules.ssh_hosts.is_empty()).then(|| listener("agent")) };
        let variables = [("SSL_CERT_FILE", "trusted.pem"), ("SSH_AUTH_SOCK", "users-agent")];
        let variables = variables.map(|(name, file)| (name.into(), folder.join(file).as_path().into()));
        let (surroundings, home) = (Surroundings(variables.into()), folder.to_owned());
        thread::spawn(move || {
            let start = Start {
                prepares: rules.reach.inspects_any(),
                rules,
                announced: near.as_fd(),
                sockets,
                outside: &|| Outside::new(surroundings.clone()),
                home: &home,
                log: Box::new(|| None),
                has_hosts_resolver: false,
                is_tunnelled: true,
            };
            crate::process::serve_after(|| Ok(()), Channel::new(theirs), start);
        });
        (Self(Channel::new(keeper)), far)
    }

    pub fn hear(&mut self) -> Result<Report> {
        match self.0.wait().unwrap().unwrap() {
            Report::Failed(error) => Err(error),
            report => Ok(report),
        }
    }

    pub fn apply(&mut self, text: &str) -> Result<()> {
        self.0.send(&Order::Apply(Box::new(rules(text))));
        self.await_rules()
    }

    pub fn await_rules(&mut self) -> Result<()> {
        self.hear().map(|report| assert!(matches!(report, Report::Applied(_))))
    }

    /// One a line.
    pub fn denials(&mut self) -> String {
        self.0.send(&Order::Sync(Duration::from_secs(60)));
        let Report::Synced(denied) = self.hear().unwrap() else { unreachable!() };
        denied.into_iter().map(|denied| denied.what + "\n").collect()
    }
}

/// A thread with no capabilities, and with its own network and `/tmp`.
pub struct Sandbox(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Sandbox {
    pub fn new(first_free_port: u16) -> Self {
        let (jobs, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        thread::spawn(move || {
            unshare(Namespaces::NEWNET | Namespaces::NEWNS).unwrap();
            mount("tmpfs", "/tmp", "tmpfs", MountFlags::empty(), None).unwrap();
            raise_loopback();
            std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", first_free_port.to_string()).unwrap();
            let none = CapabilitySet::empty();
            rustix::thread::set_capabilities(
                None,
                CapabilitySets { effective: none, permitted: none, inheritable: none },
            )
            .unwrap();
            queue.into_iter().for_each(|job| job());
        });
        Self(jobs)
    }

    pub fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let (done, outcome) = mpsc::channel();
        self.0.send(Box::new(move || done.send(job()).unwrap())).unwrap();
        outcome.recv().unwrap()
    }

    pub fn post_doorman(&self, stream: UnixStream) -> JoinHandle<Result<()>> {
        self.run(|| thread::spawn(|| serve_doorman(stream)))
    }

    pub fn look_up(&self, name: &str) -> Option<Ipv4Addr> {
        let (socket, mut answer) = (self.run(|| UdpSocket::bind("0.0.0.0:0").unwrap()), [0; 512]);
        socket.set_read_timeout(PATIENCE).unwrap();
        socket.send_to(&query(name), (RESOLVER, 53)).unwrap();
        let length = socket.recv(&mut answer).unwrap();
        address_in(&answer[..length])
    }

    pub fn connect(&self, address: Ipv4Addr, port: u16) -> io::Result<TcpStream> {
        let stream = self.run(move || TcpStream::connect(SocketAddr::from((address, port))))?;
        stream.set_read_timeout(PATIENCE).map(|()| stream)
    }

    pub fn dial(&self, name: &str, port: u16) -> io::Result<TcpStream> {
        self.connect(self.look_up(name).unwrap(), port)
    }
}

/// Returns once the egress process has said that the network is up.
pub fn started(text: &str) -> (Egress, Sandbox) {
    let ((mut egress, far), sandbox) = (Egress::start(rules(text), Path::new("/nowhere"), None), Sandbox::new(0));
    sandbox.post_doorman(far);
    egress.await_rules().unwrap();
    (egress, sandbox)
}
