//! `policy import`.

use sandtree_error::Result;
use sandtree_policy::Format;
use sandtree_runtime::Project;
use serde_json::json;

use crate::arguments::Import;
use crate::output::{self, say};
use crate::summary;

/// The draft is printed, and no sandbox takes it as it is.
const INCOMPLETE: u8 = 1;

pub fn import(project: &Project, import: &Import) -> Result<u8> {
    let (imported, text) = project.import(&import.file)?;
    let (reported, refused) = (&imported.reported, &imported.refused);
    if import.format.json {
        output::json(&json!({ "format": imported.format, "policy": text, "reported": reported, "refused": refused }))?;
    } else {
        output::print_escaped(&text)?;
    }
    if imported.format == Format::Sandtree {
        say("note: the file is empty, or is already a policy of sandtree's");
    }
    summary::notes(&imported.sentences(reported));
    imported.sentences(refused).iter().for_each(|sentence| say(format_args!("refused: {sentence}")));
    if refused.is_empty() {
        return Ok(0);
    }
    say("sandtree: this is a draft; decide on each entry of its `refused` list, and then remove that");
    Ok(INCOMPLETE)
}
