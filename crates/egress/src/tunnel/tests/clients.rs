//! What programs inside, and clients of published ports, see of a tunnel whose doorman is honest.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use super::rig::*;
use crate::relay::reset_on_close;
use crate::tls::provider;
use crate::tls::trust::as_pem;
use crate::tunnel::{RESOLVER, STAND_INS};
use crate::{Report, TUNNELLED_AGENT};

const ONE_HOST: &str = "allow_host = ['a.test:80']";

fn echo(mut client: TcpStream) {
    let _ = std::io::copy(&mut client.try_clone().unwrap(), &mut client);
}

fn ping(client: &mut TcpStream) -> std::io::Result<()> {
    client.write_all(b"\0")?;
    client.read_exact(&mut [0])
}

#[test]
fn only_an_allowed_name_and_port_are_reached() {
    isolated(|| {
        [80, 81].into_iter().for_each(|port| serve(port, echo_at_end));
        let (mut egress, sandbox) = started("allow_host = ['a.test:80', 'b.test:81']");
        assert!(STAND_INS.contains(&sandbox.look_up("a.test").unwrap()));
        assert_eq!(exchange(sandbox.dial("a.test", 80).unwrap(), b"\0a").unwrap(), b"\0a");
        assert_eq!(exchange(sandbox.dial("b.test", 81).unwrap(), b"\0b").unwrap(), b"\0b");
        assert_eq!(egress.denials(), "");
        assert_eq!(sandbox.dial("a.test", 81).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        assert_eq!(sandbox.look_up("c.test"), None);
        assert!(egress.denials().contains("c.test"));
        let fronted = exchange(sandbox.dial("a.test", 80).unwrap(), b"GET / HTTP/1.1\r\nHost: c.test\r\n\r\n");
        assert!(fronted.unwrap().starts_with(b"HTTP/1.1 403"));
    });
}

#[test]
fn names_are_also_looked_up_over_tcp() {
    isolated(|| {
        let ((_egress, sandbox), asked) = (started(ONE_HOST), query("a.test"));
        let framed = [&(asked.len() as u16).to_be_bytes(), &asked[..]].concat();
        let answer = exchange(sandbox.connect(RESOLVER, 53).unwrap(), &framed).unwrap();
        assert_eq!(address_in(&answer[2..]).unwrap(), sandbox.look_up("a.test").unwrap());
    });
}

#[test]
fn a_half_close_passes_each_way_after_more_than_a_window() {
    isolated(|| {
        let (heard, told) = mpsc::channel();
        serve(80, echo_at_end);
        serve(81, move |client| heard.send(exchange(client, b"bye").unwrap()).unwrap());
        let (_egress, sandbox) = started("allow_host = ['a.test:80', 'a.test:81']");
        let bytes = Vec::from_iter((0..3_000_000u32).map(|number| (number % 251) as u8));
        assert!(exchange(sandbox.dial("a.test", 80).unwrap(), &bytes).unwrap() == bytes);

        let (mut client, mut said) = (sandbox.dial("a.test", 81).unwrap(), String::new());
        client.read_to_string(&mut said).unwrap();
        exchange(client, &bytes).unwrap();
        assert!(said == "bye" && told.recv().unwrap() == bytes);
    });
}

#[test]
fn a_reset_is_not_passed_off_as_an_end() {
    isolated(|| {
        let (heard, told) = mpsc::channel();
        serve(80, |mut client| client.read_exact(&mut [0]).map(|()| reset_on_close(client)).unwrap());
        serve(81, move |mut client| {
            ping(&mut client).unwrap();
            client.write_all(b"\0").unwrap();
            heard.send(client.read(&mut [0]).map_err(|cause| cause.kind())).unwrap();
        });
        let (_egress, sandbox) = started("allow_host = ['a.test:80', 'a.test:81']");
        assert_eq!(ping(&mut sandbox.dial("a.test", 80).unwrap()).unwrap_err().kind(), ErrorKind::ConnectionReset);

        let mut client = sandbox.dial("a.test", 81).unwrap();
        ping(&mut client).and_then(|()| client.read_exact(&mut [0])).unwrap();
        reset_on_close(client);
        assert_eq!(told.recv().unwrap(), Err(ErrorKind::ConnectionReset));
    });
}

#[test]
fn slow_readers_stall_their_own_servers_and_nobody_else() {
    isolated(|| {
        let (stalled, told) = mpsc::channel();
        serve(80, echo_at_end);
        serve(81, move |mut client| {
            client.read_exact(&mut [0]).unwrap();
            client.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
            let sent: usize = std::iter::from_fn(|| client.write(&[0; 1 << 16]).ok()).sum();
            stalled.send(sent).unwrap();
        });
        let (_egress, sandbox) = started("allow_host = ['a.test:80', 'a.test:81', 'b.test:80']");
        let slow = [(); 3].map(|()| sandbox.dial("a.test", 81).unwrap());
        slow.iter().for_each(|mut client| client.write_all(b"\0").unwrap());
        let sent: usize = told.iter().take(slow.len()).sum();
        assert_eq!(exchange(sandbox.dial("b.test", 80).unwrap(), &[0; 1 << 20]).unwrap().len(), 1 << 20);
        let read = slow.map(|mut client| std::io::copy(&mut client, &mut std::io::sink()).unwrap());
        assert_eq!(read.iter().sum::<u64>(), sent as u64);
    });
}

#[test]
fn a_burst_of_clients_that_give_up_does_not_end_the_tunnel() {
    isolated(|| {
        serve(80, echo);
        let (_egress, sandbox) = started(ONE_HOST);
        let address = sandbox.look_up("a.test").unwrap();
        sandbox.run(move || (0..500).for_each(|_| reset_on_close(TcpStream::connect((address, 80)).unwrap())));
        assert_eq!(exchange(sandbox.dial("a.test", 80).unwrap(), b"\0").unwrap(), b"\0");
    });
}

#[test]
fn new_rules_open_ports_of_known_names_and_cut_what_they_deny() {
    isolated(|| {
        [80, 81].into_iter().for_each(|port| serve(port, echo));
        let (mut egress, sandbox) = started(ONE_HOST);
        let address = sandbox.look_up("a.test").unwrap();
        let mut first = sandbox.connect(address, 80).unwrap();
        assert_eq!(sandbox.connect(address, 81).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        egress.apply("allow_host = ['a.test:80', 'a.test:81']").unwrap();
        let mut second = sandbox.connect(address, 81).unwrap();
        ping(&mut first).and_then(|()| ping(&mut second)).unwrap();

        egress.apply("allow_host = ['a.test:80', 'a.test:81']\ndeny_host = ['a.test:80']").unwrap();
        assert_eq!(first.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(sandbox.connect(address, 80).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        ping(&mut second).unwrap();
    });
}

/// Gives the head of each request that comes over TLS, and the certificate to trust for it.
fn serve_tls(name: &str) -> (mpsc::Receiver<String>, CertificateDer<'static>) {
    let (made, (heard, told)) = (rcgen::generate_simple_self_signed([name.into()]).unwrap(), mpsc::channel());
    let (certificate, key) = (made.cert.der().clone(), PrivatePkcs8KeyDer::from(made.signing_key.serialize_der()));
    let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
    let config = config.with_no_client_auth().with_single_cert(vec![certificate.clone()], key.into());
    let config = Arc::new(config.unwrap());
    serve(443, move |client| {
        let mut client = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), client);
        let lines = BufReader::new(&mut client).lines().map(Result::unwrap);
        heard.send(lines.take_while(|line| !line.is_empty()).collect()).unwrap();
        client.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    });
    (told, certificate)
}

#[test]
fn a_secret_is_put_in_on_the_near_side() {
    isolated(|| {
        let (folder, (told, certificate)) = (tempfile::tempdir().unwrap(), serve_tls("a.test"));
        fs::write(folder.path().join("trusted.pem"), as_pem(&[certificate])).unwrap();
        let rules = rules("[[secret]]\nname = 'KEY'\nhost = 'a.test'\ncommand = 'echo the-real-value'");
        let placeholder = rules.reach.secrets().next().unwrap().placeholder();
        let ((mut egress, far), sandbox) = (Egress::start(rules, folder.path(), None), Sandbox::new(0));
        let Report::Prepared(files) = egress.hear().unwrap() else { unreachable!() };
        sandbox.post_doorman(far);
        egress.await_rules().unwrap();

        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&files.authorities.unwrap().0).flatten());
        let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
        let session = ClientConnection::new(config, "a.test".try_into().unwrap()).unwrap();
        let (mut client, mut status) = (StreamOwned::new(session, sandbox.dial("a.test", 443).unwrap()), [0; 12]);
        write!(client, "GET / HTTP/1.1\r\nHost: a.test\r\nAuthorization: Bearer {placeholder}\r\n\r\n").unwrap();
        client.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 204");
        assert!(told.recv().unwrap().contains("Bearer the-real-value"));
    });
}

#[test]
fn a_published_port_leads_inside_until_it_is_removed() {
    isolated(|| {
        let (mut egress, sandbox) = started("publish = ['8080:3000']");
        let visit = || TcpStream::connect("127.0.0.1:8080");
        let unserved = visit().and_then(|mut client| client.read(&mut [0]));
        assert_eq!(unserved.unwrap_err().kind(), ErrorKind::ConnectionReset);
        sandbox.run(|| serve(3000, echo_at_end));
        assert_eq!(exchange(visit().unwrap(), b"hello").unwrap(), b"hello");
        egress.apply("").unwrap();
        assert_eq!(visit().unwrap_err().kind(), ErrorKind::ConnectionRefused);
    });
}

#[test]
fn a_host_port_is_reached_and_its_neighbour_is_not() {
    isolated(|| {
        [5432, 5433].into_iter().for_each(|port| serve(port, echo_at_end));
        let (_egress, sandbox) = started("host_port = [5432]");
        assert_eq!(exchange(sandbox.connect(Ipv4Addr::LOCALHOST, 5432).unwrap(), b"hello").unwrap(), b"hello");
        assert_eq!(sandbox.connect(Ipv4Addr::LOCALHOST, 5433).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    });
}

#[test]
fn a_host_socket_and_the_filtered_agent_are_reached() {
    isolated(|| {
        // The sandbox has another `/tmp`.
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let (socket, key) = (folder.path().join("db"), [&b"\0\0\0\x0bssh-ed25519\0\0\0\x20"[..], &[7; 32]].concat());
        fs::create_dir(folder.path().join(".ssh")).unwrap();
        fs::write(folder.path().join(".ssh/known_hosts"), format!("a.test ssh-ed25519 {}", STANDARD.encode(key)))
            .unwrap();
        let listener = UnixListener::bind(&socket).unwrap();
        thread::spawn(move || echo_at_end(listener.accept().unwrap().0));
        let (mut egress, far) = Egress::start(rules("ssh_agent = ['a.test']"), folder.path(), Some(&socket));
        let sandbox = Sandbox::new(0);
        sandbox.post_doorman(far);
        egress.await_rules().unwrap();
        let ask = |path: &Path, bytes: &[u8]| {
            let (path, mut answer) = (path.to_owned(), Vec::new());
            let mut client = sandbox.run(|| UnixStream::connect(path)).unwrap();
            client.write_all(bytes).and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
            client.read_to_end(&mut answer).map(|_| answer).unwrap()
        };
        assert_eq!(ask(&socket, b"hello"), b"hello");
        // A request to remove all keys, and a failure.
        assert_eq!(ask(Path::new(TUNNELLED_AGENT), &[0, 0, 0, 1, 19]), [0, 0, 0, 1, 5]);
        assert_eq!(egress.denials().lines().count(), 1);
    });
}

#[test]
fn a_doorman_that_may_not_bind_low_ports_fails_the_start() {
    isolated(|| {
        let (mut egress, far) = Egress::start(rules(ONE_HOST), Path::new("/nowhere"), None);
        let doorman = Sandbox::new(1024).post_doorman(far);
        let error = egress.await_rules().unwrap_err();
        assert!(error.message.contains(":53") && error.hint.contains("ip_unprivileged_port_start"), "{error}");
        assert_eq!(doorman.join().unwrap(), Ok(()));
    });
}

#[test]
fn a_port_that_a_server_inside_has_taken_is_reported() {
    isolated(|| {
        serve(80, echo_at_end);
        let (mut egress, sandbox) = started(ONE_HOST);
        let server = sandbox.run(|| TcpListener::bind("0.0.0.0:80")).unwrap();
        sandbox.look_up("a.test").unwrap();
        assert!(egress.denials().contains("its port cannot be opened in the sandbox"));
        drop(server);
        assert_eq!(exchange(sandbox.dial("a.test", 80).unwrap(), b"\0").unwrap(), b"\0");
    });
}

#[test]
fn the_doorman_ends_with_its_stream_and_resets_its_clients() {
    isolated(|| {
        serve(80, echo);
        let ((mut egress, far), sandbox) =
            (Egress::start(rules(ONE_HOST), Path::new("/nowhere"), None), Sandbox::new(0));
        let (link, doorman) = (far.try_clone().unwrap(), sandbox.post_doorman(far));
        egress.await_rules().unwrap();
        let mut client = sandbox.dial("a.test", 80).unwrap();
        ping(&mut client).unwrap();
        link.shutdown(Shutdown::Both).unwrap();
        assert_eq!(doorman.join().unwrap(), Ok(()));
        assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(egress.await_rules().unwrap_err().code, "network_lost");
    });
}
