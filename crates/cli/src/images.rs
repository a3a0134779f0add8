//! `image pull`, `image ls` and `image rm`.

use std::time::{Duration, UNIX_EPOCH};

use sandtree_error::Result;
use sandtree_files::{Progress, escape};
use sandtree_runtime::{Images, Project};
use serde_json::json;

use crate::arguments::ImageCommand;
use crate::output::{self, say, size};

pub fn images(project: &Project, command: &ImageCommand, progress: &dyn Progress) -> Result<u8> {
    let (cache, is_json, mut done) = (project.images()?, command.format().json, Vec::new());
    match command {
        ImageCommand::Ls(_) => return list(&cache, is_json).map(|()| 0),
        ImageCommand::Pull { images, .. } => {
            for name in images {
                let image = cache.pull(name, progress)?;
                say(format_args!("sandtree: {name} is {:.12}", image.id));
                done.push(json!({ "name": name, "id": image.id }));
            }
        }
        ImageCommand::Rm { images, .. } => {
            for name in images {
                let removed = cache.remove(name)?;
                say(format_args!("sandtree: removed {:.12}, which freed {}", removed.id, size(removed.bytes)));
                done.push(json!({ "name": name, "id": removed.id, "bytes": removed.bytes }));
            }
        }
    }
    is_json.then(|| output::json(&json!({ "images": done }))).transpose().map(|_| 0)
}

fn list(cache: &Images, is_json: bool) -> Result<()> {
    let (mut rows, mut all) = (vec![["ID", "SIZE", "USED", "SANDBOXES", "NAMES"].map(String::from)], Vec::new());
    for image in cache.list()? {
        let used = image.used.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let when = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(used)).to_string();
        let names = escape::text(image.names.join(" ").as_bytes());
        rows.push([format!("{:.12}", image.id), size(image.bytes), when, image.sandboxes.to_string(), names]);
        all.push(json!({
            "id": image.id, "names": image.names, "bytes": image.bytes, "used": used, "sandboxes": image.sandboxes,
        }));
    }
    if is_json { output::json(&json!({ "images": all })) } else { output::print(&output::table(&rows)) }
}
