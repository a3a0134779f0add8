//! A relay on loopback whose connections a test can cut.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustix::fd::{AsFd, OwnedFd};

#[derive(Clone, Default)]
pub struct Link {
    sockets: Arc<Mutex<Vec<OwnedFd>>>,
    is_down: Arc<Mutex<bool>>,
}

impl Link {
    /// Gives the port that leads to `port`.
    pub fn to_port(&self, port: u16) -> u16 {
        let (listener, link) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.clone());
        let own = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
                [&client, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
                link.join(client.into(), server.into());
            }
        });
        own
    }

    pub fn to_socket(&self, from: &Path, to: &str) {
        let (listener, link, to) = (UnixListener::bind(from).unwrap(), self.clone(), to.to_owned());
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|client| link.join(client.into(), UnixStream::connect(&to).unwrap().into()));
        });
    }

    fn join(&self, one: OwnedFd, other: OwnedFd) {
        if *self.is_down.lock().unwrap() {
            return;
        }
        for (from, to) in [(&one, &other), (&other, &one)] {
            let [mut from, mut to] = [from, to].map(|socket| UnixStream::from(socket.try_clone().unwrap()));
            std::thread::spawn(move || {
                let _ = io::copy(&mut io::BufReader::new(&mut from), &mut to);
                let _ = to.shutdown(Shutdown::Write);
            });
        }
        self.sockets.lock().unwrap().extend([one, other]);
    }

    /// Breaks every connection, and takes no more until [`Self::mend`].
    pub fn cut(&self) {
        *self.is_down.lock().unwrap() = true;
        let sockets = std::mem::take(&mut *self.sockets.lock().unwrap());
        sockets.iter().for_each(|socket| _ = rustix::net::shutdown(socket.as_fd(), rustix::net::Shutdown::Both));
    }

    pub fn mend(&self) {
        *self.is_down.lock().unwrap() = false;
    }
}
