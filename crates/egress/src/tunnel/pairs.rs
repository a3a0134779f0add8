//! Makes a TCP connection whose two ends are both ours, so that the gate has a real socket for a tunnelled client.
//!
//! Half-closes and resets then reach the gate as they do from a native one. Whoever else connects is hung up on unread.

use std::io;
use std::net::Ipv4Addr;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Mutex;

use crate::state::{PATIENCE, in_time};

pub struct Pairs(Mutex<TcpListener>);

impl Pairs {
    pub fn new() -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        socket.listen(1024).map(|listener| Self(Mutex::new(listener)))
    }

    pub async fn pair(&self) -> io::Result<(TcpStream, TcpStream)> {
        let listener = self.0.lock().await;
        // Strangers may have filled the queue since the last time.
        for _ in 0..=1024 {
            if rustix::net::accept(&*listener).is_err() {
                break;
            }
        }
        in_time(PATIENCE, async {
            let ours = TcpStream::connect(listener.local_addr()?).await?;
            ours.set_nodelay(true)?;
            loop {
                let (theirs, from) = listener.accept().await?;
                if from == ours.local_addr()? {
                    return Ok((ours, theirs));
                }
            }
        })
        .await
    }
}
