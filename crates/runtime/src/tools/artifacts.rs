//! `artifacts`. Only the operator saves them to the host.

use sandtree_error::{Error, Result};
use sandtree_protocol::files::MAX_IMAGE;
use serde_json::json;

use super::arguments::Arguments;
use super::caller::Caller;
use super::reply::PAGE;
use super::schema::{HANDLE, Kind, SANDBOX, optional};
use super::{Effect, Reply, Tool};
use crate::Sandbox;
use crate::artifacts::{Artifact, Harvest, Refusal};

pub(super) const ARTIFACTS: Tool = Tool {
    name: "artifacts",
    title: "List or show artifacts",
    about: "List the charts, tables and reports that were written to $SANDTREE_ARTIFACTS, and those that were refused; \
            or show one. They may be png, jpg, webp, svg, csv, json, md, ipynb or pdf. In a Markdown report, refer to \
            one as artifact://PATH. A manifest.json there can give titles: {\"artifacts\": [{\"path\", \"title\"}]}.",
    effect: Effect::Reads,
    parameters: &[
        optional("name", Kind::Text, "The one to show, by its name or reference").or(&[
            "reference",
            "path",
            "artifact",
        ]),
        optional("offset", Kind::Count, "How many to skip in the list, or how many bytes of a text"),
        HANDLE,
        SANDBOX,
    ],
    run: artifacts,
};

fn describe(artifact: &Artifact) -> (String, serde_json::Value) {
    let Artifact { reference, mime, size, inline, description, .. } = artifact;
    let mut data = json!({ "reference": reference, "mime": mime, "size": size, "inline": inline });
    let mut line = format!("{reference}  {mime}  {size}");
    for (key, text) in [("title", &description.title), ("caption", &description.caption)] {
        text.iter().for_each(|text| (line, data[key]) = (format!("{line}  {text}"), json!(text)));
    }
    (line, data)
}

fn artifacts(caller: &Caller, arguments: &Arguments) -> Result<Reply> {
    let (_claim, sandbox) = caller.claimed(arguments)?;
    sandbox.harvest()?;
    let (all, mut reply) = (sandbox.artifacts()?, Reply::default());
    let skip = arguments.count("offset").unwrap_or_default() as usize;
    if let Some(name) = arguments.text("name") {
        let message = format!("\"{}\" has no artifact {name:.200}", sandbox.name);
        let missing =
            || Error::new("artifact_not_found", message, "leave name out to list them, and the refused files");
        return show(&sandbox, all.find(name).ok_or_else(missing)?, skip);
    }
    let Harvest { stored, refused } = all;
    (stored.len() <= skip).then(|| reply.say("[no artifacts]"));
    reply.set("artifacts", [(); 0]);
    reply.list("artifacts", "artifacts", stored.iter().skip(skip).map(describe));
    tell_refused(&refused, "refused", &mut reply);
    Ok(reply)
}

pub(super) fn tell_refused(refused: &[Refusal], key: &str, reply: &mut Reply) {
    let describe = |Refusal { path, code, reason }: &Refusal| {
        (format!("{path}: {reason}"), json!({ "path": path.to_string(), "code": code, "reason": reason }))
    };
    reply.list(key, "refused as artifacts", refused.iter().map(describe));
}

fn show(sandbox: &Sandbox, artifact: &Artifact, skip: usize) -> Result<Reply> {
    let (mut reply, (line, data)) = (Reply::default(), describe(artifact));
    reply.say(line);
    reply.set("artifact", data);
    match artifact.inline.then(|| sandbox.artifact_image(artifact)).transpose()?.flatten() {
        Some((media_type, image)) if image.len() as u64 <= MAX_IMAGE => reply.show(media_type, &image),
        Some(_) => reply.note("it is too large to show"),
        None if artifact.mime.starts_with("text/") || artifact.mime.ends_with("json") => {
            let bytes = sandbox.artifact_bytes(artifact)?;
            let (start, limit) = (skip.min(bytes.len()), skip.saturating_add(PAGE));
            let end = (limit..bytes.len()).find(|&at| bytes[at] & 0xc0 != 0x80).unwrap_or(bytes.len());
            let text = String::from_utf8_lossy(&bytes[start..end]);
            reply.say(&text);
            reply.set("content", text);
            if end < bytes.len() {
                reply.say(format_args!("[go on with offset {end}]"));
                reply.flag("truncated", true);
                reply.set("next_offset", end);
            }
        }
        None => reply.note("it is stored for the operator, and is not shown inline"),
    }
    Ok(reply)
}
