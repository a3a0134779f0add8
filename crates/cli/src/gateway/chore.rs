//! A sandbox's files, for both APIs. What the supervisor says of them is bounded here, as it may be anything.

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use sandtree_error::{Error, Result};
use sandtree_files::HostPath;
use sandtree_protocol::chores::{Change, Chore, Deed, Entry, MAX_ENTRIES, Said};
use sandtree_protocol::{Call, Leftovers, Program};
use sandtree_runtime::is_site_lost;

use super::asked::Asked;
use super::call::{self, Through};
use super::jobs::Manner;
use super::link::{Chunks, Link};

/// Two paths fit, with every byte escaped.
const MAX_LINE: usize = 64 << 10;

const MAX_LIST: usize = 64 << 20;

pub struct Hearing {
    link: Link,
    unread: Vec<u8>,
    total: usize,
    /// What [`Self::next`] has already heard.
    ahead: Option<Option<Said>>,
}

fn garbled() -> Error {
    Error::new("sandbox_lost", "the sandbox did not say what became of the file", "look at it, and try again")
}

impl Hearing {
    pub async fn start(asked: &Asked, through: Through, path: &str, deed: Deed) -> Result<Self> {
        let manner = if let Deed::Watch { .. } = deed { Manner::Lingers } else { Manner::Works };
        let is_repeatable = matches!(deed, Deed::Describe | Deed::List(_) | Deed::Get);
        let call = Call::new(Program::Chore(Chore { path: call::path(path)?, deed }), Leftovers::Keep);
        let send = async || {
            let link = asked.send(through.wish(call.clone(), false), manner).await?;
            Result::<_>::Ok(Self { link, unread: Vec::new(), total: 0, ahead: None })
        };
        let mut hearing = send().await?;
        if is_repeatable {
            // Nothing has gone to the client yet, so where the sandbox's site is lost, a new one can answer.
            match hearing.next().await {
                Err(error) if is_site_lost(&error) => return send().await,
                first => hearing.ahead = Some(first?),
            }
        }
        Ok(hearing)
    }

    /// `None` once it has ended well.
    async fn next(&mut self) -> Result<Option<Said>> {
        if let Some(said) = self.ahead.take() {
            return Ok(said);
        }
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                return match serde_json::from_slice(self.unread.drain(..=end).as_slice()).map_err(|_| garbled())? {
                    Said::Failed(error) => Err(error),
                    said => Ok(Some(said)),
                };
            }
            match self.link.output(&mut Vec::new()).await? {
                Ok(more) if self.unread.len() < MAX_LINE => {
                    self.total += more.len();
                    self.unread.extend(more);
                }
                Err(0) if self.unread.is_empty() => return Ok(None),
                _ => return Err(garbled()),
            }
        }
    }

    /// The first, while the chore goes on.
    pub async fn first(&mut self) -> Result<Entry> {
        if let Some(Said::Entry(entry)) = self.next().await? { Ok(entry) } else { Err(garbled()) }
    }

    /// Returns when the chore has ended, and is in the log.
    pub async fn all(&mut self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        while let Some(said) = self.next().await? {
            match said {
                Said::Entry(entry) if entries.len() < MAX_ENTRIES && self.total < MAX_LIST => entries.push(entry),
                _ => return Err(Error::new("too_many_entries", "the list is too long", "list fewer levels")),
            }
        }
        Ok(entries)
    }

    pub async fn only(&mut self) -> Result<Entry> {
        self.all().await?.pop().ok_or_else(garbled)
    }

    pub async fn change(&mut self) -> Result<(HostPath, Change)> {
        if let Some(Said::Change(path, change)) = self.next().await? { Ok((path, change)) } else { Err(garbled()) }
    }
}

pub async fn download(asked: &Asked, through: Through, path: &str) -> Result<Response> {
    let mut hearing = Hearing::start(asked, through, path, Deed::Get).await?;
    let (size, Hearing { mut link, unread, .. }) = (hearing.first().await?.size, hearing);
    let headers =
        [(header::CONTENT_TYPE, "application/octet-stream".into()), (header::CONTENT_LENGTH, size.to_string())];
    // The last piece waits for the call's end. A client that has all hangs up, which would kill it.
    let left = size.checked_sub(unread.len() as u64).ok_or_else(garbled)?;
    if left == 0 && link.output(&mut Vec::new()).await? != Err(0) {
        return Err(garbled());
    }
    let rest = stream::try_unfold((link, left), async |(mut link, left)| {
        if left == 0 {
            return Ok(None);
        }
        let piece = link.output(&mut Vec::new()).await?.map_err(|_| garbled())?;
        let left = left.checked_sub(piece.len() as u64).ok_or_else(garbled)?;
        if left == 0 && link.output(&mut Vec::new()).await? != Err(0) {
            return Err(garbled());
        }
        Ok(Some((piece, (link, left))))
    });
    Ok((headers, Body::from_stream(stream::iter([Ok(unread)]).chain(rest))).into_response())
}

/// The file is left as it was unless all of `chunks` arrive.
pub async fn upload(asked: &Asked, through: Through, path: &str, chunks: Chunks) -> Result<Entry> {
    let mut hearing = Hearing::start(asked, through, path, Deed::Put).await?;
    hearing.link.feed_from(chunks);
    let written = hearing.only().await;
    hearing.link.drain().await;
    written
}
