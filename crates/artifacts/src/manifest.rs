//! `manifest.json`, which names files of the artifact folder and describes them. Each entry is read by itself.

use std::path::{Component, Path, PathBuf};

use sandtree_files::RelPath;
use sandtree_log::{Description, Refusal};
use serde_json::Value;

use crate::rules::{Check, Fault, one_line};

pub const MANIFEST: &str = "manifest.json";
pub const MAX_BYTES: u64 = 1 << 20;
const MAX_ENTRIES: usize = 1000;
const MAX_SOURCES: usize = 32;

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub path: RelPath,
    pub wishes: Wishes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wishes {
    pub description: Description,
    pub inline: bool,
}

/// `inside` is the artifact folder, as the sandbox has it.
pub fn parse(bytes: &[u8], inside: &Path) -> Vec<Result<Entry, Refusal>> {
    let broken = |reason: String| Err(Check::Manifest.fails(reason).of(MANIFEST.as_bytes()));
    let listed = match list(bytes) {
        Ok(listed) => listed,
        Err(reason) => return vec![broken(reason)],
    };
    let read = |(at, value): (usize, &Value)| {
        let named = |reason| format!("entry {}: {reason}", at + 1);
        let Some(path) = value.as_str().or_else(|| value["path"].as_str()).filter(|path| !path.is_empty()) else {
            return broken(named("it has no \"path\"".into()));
        };
        let wishes = wishes(value).map_err(|reason| Check::Manifest.fails(named(reason)));
        let entry = place(path, inside).and_then(|path| Ok(Entry { path, wishes: wishes? }));
        entry.map_err(|fault| fault.of(path.as_bytes()))
    };
    let rest = (listed.len() > MAX_ENTRIES).then(|| broken(format!("only its first {MAX_ENTRIES} entries are read")));
    listed.iter().take(MAX_ENTRIES).enumerate().map(read).chain(rest).collect()
}

fn list(bytes: &[u8]) -> Result<Vec<Value>, String> {
    let text = crate::content::text(bytes).map_err(|fault| fault.reason)?;
    let mut whole: Value = serde_json::from_str(text).map_err(|cause| format!("it is not JSON: {cause}"))?;
    let version = &whole["version"];
    if !(version.is_null() || version.as_f64().or_else(|| version.as_str()?.trim().parse().ok()) == Some(1.0)) {
        return Err(format!("its version is {:.20}, and only 1 is known", version.to_string()));
    }
    match whole.get_mut("artifacts").map(Value::take) {
        Some(Value::Array(listed)) => Ok(listed),
        _ => Err("it has no list named \"artifacts\"".into()),
    }
}

fn place(path: &str, inside: &Path) -> Result<RelPath, Fault> {
    let path = Path::new(path);
    let parts = path.strip_prefix(inside).unwrap_or(path).components().filter(|part| *part != Component::CurDir);
    let plain = RelPath::new(parts.collect::<PathBuf>().as_os_str().as_encoded_bytes());
    plain.ok_or_else(|| Check::Outside.fails("it is not inside the artifact folder"))
}

fn wishes(entry: &Value) -> Result<Wishes, String> {
    let text = |key: &str, value: &Value, length| match value {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(one_line(text, length)).filter(|text| !text.is_empty())),
        Value::Number(number) => Ok(Some(number.to_string())),
        _ => Err(format!("\"{key}\" is not text")),
    };
    let field = |key, length| text(key, &entry[key], length);
    let sources = &entry["source_files"];
    let sources = sources.as_array().map_or(std::slice::from_ref(sources), Vec::as_slice).iter().take(MAX_SOURCES);
    let source_files = sources.filter_map(|path| text("source_files", path, 256).transpose());
    let inline = match entry["inline"].to_string().trim_matches('"').to_ascii_lowercase().as_str() {
        "null" | "true" | "1" => true,
        "false" | "0" => false,
        _ => return Err("\"inline\" is neither true nor false".into()),
    };
    let (kind, title, caption) = (field("kind", 40)?, field("title", 200)?, field("caption", 1000)?);
    let description = Description { kind, title, caption, source_files: source_files.collect::<Result<_, _>>()? };
    Ok(Wishes { description, inline })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry's path, or the code of its refusal.
    fn outcomes(manifest: &str) -> Vec<String> {
        let word = |entry: Result<Entry, Refusal>| entry.map_or_else(|it| it.code, |it| it.path.to_string());
        parse(manifest.as_bytes(), Path::new("/out")).into_iter().map(word).collect()
    }

    #[test]
    fn a_bad_entry_spoils_no_other() {
        let manifest = r#"{"version": 1, "artifacts": [{"path": "/out/a.png"}, 7, {"path": "../b.png"}, "./d//c.md",
            {"path": "/outer/a.png"}, {"path": "e.md", "inline": "perhaps"}, {"path": "f.md", "title": {}}]}"#;
        let (broken, outside) = ("artifact_manifest", "artifact_outside");
        assert_eq!(outcomes(manifest), ["a.png", broken, outside, "d/c.md", outside, broken, broken]);
    }

    #[test]
    fn a_manifest_of_another_shape_is_one_refusal() {
        let deep = "[".repeat(100_000);
        for manifest in ["", "{", "[]", "3", r#"{"version": 2, "artifacts": []}"#, r#"{"artifacts": {}}"#, &deep] {
            assert_eq!(outcomes(manifest), ["artifact_manifest"], "{manifest:.40}");
        }
        assert_eq!(outcomes("\u{feff}{\"version\": \"1\",\r\n\"artifacts\": [\"a.md\"]}"), ["a.md"]);
    }

    #[test]
    fn descriptions_are_read_as_they_are_written_and_lose_their_escapes() {
        let entry =
            r#"{"title": "a\u001b[2J\nb", "kind": null, "caption": 2026, "inline": "False", "source_files": "x"}"#;
        let (title, caption) = (Some("a [2J b".into()), Some("2026".into()));
        let description = Description { kind: None, title, caption, source_files: vec!["x".into()] };
        assert_eq!(wishes(&serde_json::from_str(entry).unwrap()), Ok(Wishes { description, inline: false }));
    }
}
