//! `token`.

use sandtree_error::Result;
use sandtree_runtime::Project;
use serde_json::json;

use super::settings::folder_of;
use super::store::{Principal, Quota, Store, rfc3339};
use crate::arguments::{NewToken, TokenCommand};
use crate::output::{self, report, say};

pub fn token(nowhere: &Project, command: &TokenCommand) -> Result<u8> {
    let store = Store::open(&folder_of(nowhere)?)?;
    match command {
        TokenCommand::Create(asked) => create(&store, asked).map(|()| 0),
        TokenCommand::Ls(format) => list(&store, format.json).map(|()| 0),
        TokenCommand::Revoke { name, format } => {
            store.revoke_token(name.as_str())?;
            report(
                format,
                json!({ "revoked": name }),
                format_args!("sandtree: the token of \"{name}\" no longer works"),
            )
        }
    }
}

fn create(store: &Store, asked: &NewToken) -> Result<()> {
    let &NewToken { ref name, operator, max_jobs, max_calls, max_rate, max_ttl, ref format } = asked;
    let quota = Quota { max_jobs, max_calls, max_rate, max_ttl: max_ttl.as_secs() };
    let token = store.create_token(&Principal { name: name.to_string(), operator, quota })?;
    if format.json {
        return output::json(&json!({ "name": name, "token": token }));
    }
    output::print(&format!("{token}\n")).map(|()| say("note: only its hash is stored, so it cannot be shown again"))
}

fn list(store: &Store, is_json: bool) -> Result<()> {
    let all = store.principals()?;
    if is_json {
        return output::json(&Vec::from_iter(all.iter().map(|(principal, _)| principal)));
    }
    let row = |(Principal { name, operator, quota }, created): &(Principal, i64)| {
        let ttl = humantime::format_duration(std::time::Duration::from_secs(quota.max_ttl));
        let [jobs, calls, rate] = [quota.max_jobs, quota.max_calls, quota.max_rate].map(|count| count.to_string());
        [
            name.clone(),
            if *operator { "all" } else { "own" }.into(),
            jobs,
            calls,
            rate,
            ttl.to_string(),
            rfc3339(*created),
        ]
    };
    let header = ["NAME", "SEES", "JOBS", "CALLS", "RATE", "TTL", "CREATED"].map(String::from);
    output::print(&output::table(&Vec::from_iter([header].into_iter().chain(all.iter().map(row)))))
}
