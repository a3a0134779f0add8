//! Principals and jobs, in SQLite.
//!
//! What has been written survives the death of the process. A power cut can take the last jobs with it, whose sandboxes
//! then belong to nobody and are reaped; it takes no change of a token.

mod jobs;
mod tokens;

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use jobs::{Job, Keep, Outcome, Reason, Spec, State};
use rusqlite::types::Type;
use rusqlite::{Connection, Row, TransactionBehavior};
use sandtree_error::{Error, Result};
use serde::de::DeserializeOwned;
pub use tokens::{Principal, Quota, access_to, hash_of};

const FORMAT: u32 = 1;

const TABLES: &str = "
    CREATE TABLE tokens (
        name TEXT PRIMARY KEY, hash TEXT NOT NULL UNIQUE, principal TEXT NOT NULL, created INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE jobs (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, owner TEXT NOT NULL, job TEXT NOT NULL,
        holds INTEGER NOT NULL, due INTEGER, ended INTEGER, key TEXT, access TEXT, UNIQUE (owner, key)
    ) STRICT;
    CREATE INDEX holding ON jobs (owner) WHERE holds;
    CREATE INDEX coming ON jobs (due) WHERE due IS NOT NULL;
    CREATE INDEX owned ON jobs (owner, number);
    CREATE TABLE events (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE, seq INTEGER NOT NULL, event TEXT NOT NULL,
        PRIMARY KEY (job, seq)
    ) STRICT, WITHOUT ROWID;
";

pub struct Store(Mutex<Connection>);

/// In milliseconds since 1970, as all times here are.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as i64)
}

pub fn rfc3339(time: i64) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(time.max(0) as u64)).to_string()
}

fn failed(cause: rusqlite::Error) -> Error {
    let hint = "check the disk, and gateway/gateway.db in the state folder";
    Error::new("gateway_store", format!("cannot use the gateway's database: {cause}"), hint)
}

/// For a column that holds JSON.
fn parsed<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?)
        .map_err(|cause| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, cause.into()))
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        Self::prepare(Connection::open(folder.join("gateway.db")).map_err(failed)?)
    }

    pub fn in_memory() -> Result<Self> {
        Self::prepare(Connection::open_in_memory().map_err(failed)?)
    }

    fn prepare(mut connection: Connection) -> Result<Self> {
        let mut prepare = || {
            connection.set_transaction_behavior(TransactionBehavior::Immediate);
            connection
                .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")?;
            let change = connection.transaction()?;
            let format: u32 = change.pragma_query_value(None, "user_version", |row| row.get(0))?;
            if format == 0 {
                change.execute_batch(TABLES).and_then(|()| change.pragma_update(None, "user_version", FORMAT))?;
            }
            change.commit().map(|()| format)
        };
        if prepare().map_err(failed)? > FORMAT {
            let message = "a newer sandtree wrote the gateway's database";
            return Err(Error::new("format_newer", message, "use that version, or a later one"));
        }
        Ok(Self(connection.into()))
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&mut super::locked(&self.0)).map_err(failed)
    }
}
