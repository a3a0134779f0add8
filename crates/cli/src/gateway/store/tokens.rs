//! Tokens. Each has 160 random bits, so its hash needs neither salt nor slowness.

use rusqlite::{Connection, OptionalExtension, params};
use rustix::rand::{GetRandomFlags, getrandom};
use sandtree_error::{Context, Error, Result};
use sandtree_files::Digest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Store, now, parsed};

const PREFIX: &str = "st_";

/// Some of E2B's clients take no key that starts otherwise.
const PREFIX_OF_E2B: &str = "e2b_";

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Principal {
    pub name: String,
    pub operator: bool,
    #[serde(flatten)]
    pub quota: Quota,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Quota {
    pub max_jobs: u32,
    pub max_calls: u32,
    /// Requests a second.
    pub max_rate: u32,
    /// In seconds.
    pub max_ttl: u64,
}

impl Principal {
    /// The user. No token can have this name.
    pub fn operator() -> Self {
        let quota = Quota { max_jobs: u32::MAX, max_calls: u32::MAX, max_rate: u32::MAX, max_ttl: u32::MAX.into() };
        Self { name: "@operator".into(), operator: true, quota }
    }
}

fn secret_in(token: &str) -> &str {
    token.strip_prefix(PREFIX).or(token.strip_prefix(PREFIX_OF_E2B)).unwrap_or(token)
}

pub fn hash_of(token: &str) -> String {
    Digest::of(secret_in(token).as_bytes()).to_string()
}

/// One job's access token. It is the same each time, and nothing that is stored gives it.
pub fn access_to(job: &str, token: &str) -> String {
    Digest::of(format!("access to {job} by {}", secret_in(token)).as_bytes()).to_string()
}

/// Gives how many rows changed, once that is on the disk.
fn durably(
    connection: &mut Connection,
    work: impl Fn(&Connection) -> rusqlite::Result<usize>,
) -> rusqlite::Result<usize> {
    connection.pragma_update(None, "synchronous", "FULL")?;
    let change = connection.transaction()?;
    let count = work(&change)?;
    change.commit().map(|()| count)
}

impl Store {
    pub fn create_token(&self, principal: &Principal) -> Result<String> {
        let (mut random, name) = ([0; 20], &principal.name);
        getrandom(&mut random, GetRandomFlags::empty()).doing(|| "get random bytes")?;
        let token = PREFIX.to_owned() + &String::from_iter(random.map(|byte| format!("{byte:02x}")));
        let values = params![name, hash_of(&token), json!(principal).to_string(), now()];
        let insert = |it: &Connection| it.execute("INSERT OR IGNORE INTO tokens VALUES (?, ?, ?, ?)", values);
        if self.with(|connection| durably(connection, insert))? == 0 {
            let hint = format!("to replace it, first: sandtree token revoke {name}");
            return Err(Error::new("token_exists", format!("\"{name}\" has a token"), hint));
        }
        Ok(token)
    }

    pub fn revoke_token(&self, name: &str) -> Result<()> {
        let revoke = |connection: &Connection| {
            connection.execute("UPDATE jobs SET access = NULL WHERE owner = ?", [name])?;
            connection.execute("DELETE FROM tokens WHERE name = ?", [name])
        };
        if self.with(|connection| durably(connection, revoke))? == 0 {
            return Err(Error::new(
                "token_not_found",
                format!("\"{name}\" has no token"),
                "`sandtree token ls` lists them",
            ));
        }
        Ok(())
    }

    /// Each with when it got its token.
    pub fn principals(&self) -> Result<Vec<(Principal, i64)>> {
        self.with(|connection| {
            let mut query = connection.prepare("SELECT principal, created FROM tokens ORDER BY name")?;
            query.query_map([], |row| Ok((parsed(row, 0)?, row.get(1)?)))?.collect()
        })
    }

    pub fn holder(&self, hash: &str) -> Result<Option<Principal>> {
        self.with(|connection| {
            let mut query = connection.prepare_cached("SELECT principal FROM tokens WHERE hash = ?")?;
            query.query_row([hash], |row| parsed(row, 0)).optional()
        })
    }

    /// Lets whoever has `access` act in one job as its owner, until the owner's token is revoked.
    pub fn grant_access(&self, job: &str, access: &str) -> Result<()> {
        self.with(|it| it.execute("UPDATE jobs SET access = ? WHERE id = ?", [&hash_of(access), job])).map(drop)
    }

    /// The owner, with their token's hash.
    pub fn holder_of_access(&self, job: &str, access: &str) -> Result<Option<(Principal, String)>> {
        const QUERY: &str = "SELECT principal, hash FROM jobs JOIN tokens ON name = owner WHERE id = ? AND access = ?";
        self.with(|connection| {
            let mut query = connection.prepare_cached(QUERY)?;
            query.query_row([job, &hash_of(access)], |row| Ok((parsed(row, 0)?, row.get(1)?))).optional()
        })
    }
}
