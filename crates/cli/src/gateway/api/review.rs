//! Diff, merge and undo.

use axum::http::StatusCode;
use axum::response::Response;
use sandtree_error::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Object, command};
use crate::arguments::Settling;
use crate::delegate::request::{Chosen, Merge, Order};
use crate::diff::Viewer;
use crate::gateway::asked::{Asked, ok, usage};
use crate::gateway::errand::{Printed, Wish};
use crate::gateway::route::Route;
use crate::gateway::{call, failure, link};

/// With these results, nothing has been written.
const REFUSALS: &[(&str, &str, &str)] = &[
    ("conflict", "some files conflict", "the report lists them; on_conflict says how to settle them"),
    ("check_failed", "the check has failed", "the report has the end of its output"),
    ("changed_during_check", "the files changed while they were checked", "merge again"),
];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Comparing {
    /// Only these.
    path: Vec<String>,
    /// Include the files that git's rules ignore.
    ignored: bool,
    /// Include protected paths.
    allow_protected: bool,
    /// For a patch: escape control characters and leave binary files out, so that it can be read but not applied.
    readable: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum OnConflict {
    Markers,
    Ours,
    Theirs,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Merging {
    /// Only these.
    paths: Vec<String>,
    ignored: bool,
    /// Into a project, only for the operator.
    allow_protected: bool,
    /// A script that must pass on the merged result, in a throw-away sandbox.
    check: Option<String>,
    /// The diff's `hash`, which must still hold.
    expect: Option<String>,
    /// Drop the sandbox afterwards, unless it still has unmerged work.
    rm: bool,
    on_conflict: Option<OnConflict>,
    accept_suspect: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Undoing {
    /// In a sandbox: go on without the files whose contents were not kept.
    partial: bool,
    on_conflict: Option<OnConflict>,
}

pub fn routes() -> Vec<Route> {
    vec![
        Route::new("GET /diff", "diff", "What a merge would do", diff).query::<Comparing>().gives::<Object>(),
        Route::new("GET /patch", "patch", "The same as a patch", patch).query::<Comparing>().gives_other("text/plain"),
        Route::new("POST /merge", "merge", "Bring its work into its parent", merge)
            .takes::<Merging>()
            .gives::<Object>(),
        Route::new("POST /undo", "undo", "Take back its last call or merge", undo).takes::<Undoing>().gives::<Object>(),
    ]
}

pub fn routes_of_project() -> [Route; 1] {
    let about = "Take back the last merge into the project";
    [Route::new("POST /undo", "undo_merge", about, undo_in_project).takes::<Undoing>().gives::<Object>()]
}

fn chosen(asked: &Asked, paths: &[String], ignored: bool, allow_protected: bool) -> Result<Chosen> {
    let paths = paths.iter().map(|path| call::path(path)).collect::<Result<_>>()?;
    Ok(Chosen { name: Some(asked.sandbox()?), ignored, allow_protected, paths })
}

fn settling(how: Option<OnConflict>) -> Settling {
    let [markers, ours, theirs] = [OnConflict::Markers, OnConflict::Ours, OnConflict::Theirs].map(|it| how == Some(it));
    Settling { markers, ours, theirs }
}

fn comparison(asked: &Asked) -> Result<Order> {
    let (Comparing { ignored, allow_protected, readable, .. }, paths) = asked.query_and("path")?;
    let chosen = chosen(asked, &paths, ignored, allow_protected)?;
    Ok(Order::Diff { chosen, stat: false, name_status: false, viewer: Viewer::plain(readable) })
}

async fn diff(asked: Asked) -> Result<Response> {
    asked.look(comparison(&asked)?).await
}

async fn patch(asked: Asked) -> Result<Response> {
    asked.stream(Printed::Order { order: comparison(&asked)?, json: false }, "text/plain").await
}

/// What lands in a project is on the host.
fn require_right_to_land(asked: &Asked, chosen: &Chosen) -> Result<()> {
    let is_root = asked.job().is_ok_and(|job| chosen.name.as_ref() == Some(&job.id));
    let refusal =
        |message| Err(Error::new("merge_not_allowed", message, "end the job; the operator reviews what it kept"));
    match is_root && !asked.caller()?.principal.operator {
        true if !asked.gateway.settings.allows_merge => refusal("this gateway lets no principal merge into a project"),
        true if chosen.allow_protected => refusal("only the operator merges protected paths into a project"),
        _ => Ok(()),
    }
}

async fn merge(asked: Asked) -> Result<Response> {
    let Merging { paths, ignored, allow_protected, check, expect, rm, on_conflict, accept_suspect } =
        asked.json().await?;
    let chosen = chosen(&asked, &paths, ignored, allow_protected)?;
    require_right_to_land(&asked, &chosen)?;
    rm.then(|| super::tree::require_droppable(&asked, &asked.sandbox()?)).transpose()?;
    if check.as_ref().is_some_and(|script| script.trim().is_empty()) {
        return Err(usage("the check is empty"));
    }
    let (has_check, check) = (check.is_some(), check.as_deref().map(call::word).transpose()?);
    let expect = expect.map(TryInto::try_into).transpose().map_err(|_| usage("a hash has 64 hexadecimal digits"))?;
    let order = Order::Merge(Merge { chosen, check, expect, rm, settling: settling(on_conflict), accept_suspect });
    land(asked, order.into(), has_check).await
}

async fn undo(asked: Asked) -> Result<Response> {
    let Undoing { partial, on_conflict } = asked.json().await?;
    let order = Order::Undo { name: asked.sandbox()?, partial, settling: settling(on_conflict) };
    land(asked, order.into(), false).await
}

async fn undo_in_project(asked: Asked) -> Result<Response> {
    let Undoing { on_conflict, .. } = asked.json().await?;
    let flag = on_conflict.map(|how| ["--markers", "--ours", "--theirs"][how as usize]);
    land(asked, command(["undo", "--project"].into_iter().chain(flag)).into(), false).await
}

async fn land(asked: Asked, wish: Wish, has_check: bool) -> Result<Response> {
    let gathered = asked.see_through(wish).await?;
    let mut report: Value = serde_json::from_slice(&gathered.bytes).map_err(|_| link::lost())?;
    if has_check {
        report["check_output"] = gathered.words.into();
    }
    let Some(&(code, message, hint)) = REFUSALS.iter().find(|(code, ..)| report["result"] == *code) else {
        return ok(&report);
    };
    let error = Error::new(code, format!("{message}, so nothing was written"), hint);
    Ok(failure::json(StatusCode::CONFLICT, &json!({ "error": error, "report": report })))
}
