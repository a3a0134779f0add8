//! Carries a socket over the WebSocket of an `exec`, on which each message starts with the number of its stream.

use std::io;

use futures_util::{SinkExt, StreamExt};
use kube::client::Connection;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;

const PIECE: usize = 128 << 10;

/// How much of the end of standard error is kept.
const MAX_COMPLAINT: usize = 2048;

/// Returns when either side ends, with what was said on standard error.
pub async fn carry(connection: Connection, socket: UnixStream) -> Vec<u8> {
    let ((mut to_pod, mut from_pod), (reader, mut writer)) = (connection.into_stream().split(), socket.into_split());
    let mut complaint = Vec::new();
    let up = async {
        loop {
            reader.readable().await?;
            let mut piece = Vec::with_capacity(PIECE);
            piece.push(STDIN);
            match reader.try_read_buf(&mut piece) {
                Ok(0) => return to_pod.close().await.map_err(io::Error::other),
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                read => read.and(to_pod.send(piece.into()).await.map_err(io::Error::other))?,
            }
        }
    };
    let down = async {
        while let Some(Ok(message)) = from_pod.next().await {
            match message.is_binary().then(|| message.into_data()).as_deref() {
                Some([STDOUT, bytes @ ..]) => writer.write_all(bytes).await?,
                Some([STDERR, bytes @ ..]) => {
                    complaint.extend(bytes);
                    complaint.drain(..complaint.len().saturating_sub(MAX_COMPLAINT));
                }
                _ => {}
            }
        }
        io::Result::Ok(())
    };
    // Neither direction waits for the other, or a full buffer on each would stop both.
    let _ = tokio::select! { ended = up => ended, ended = down => ended };
    complaint
}
