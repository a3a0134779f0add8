//! Edits of JSON, TOML and YAML. The input is a config, keys with dots between them, and a value in JSON.

#![no_main]

use std::path::Path;

use libfuzzer_sys::fuzz_target;
use sandtree_fuzz::texts;
use sandtree_wiring::fuzzing::Document;
use serde_json::json;

fuzz_target!(|bytes: &[u8]| {
    let Some([text, keys, value]) = texts(bytes) else { return };
    let keys = Vec::from_iter(keys.split('.').take(8).map(String::from));
    let value = serde_json::from_str(value).unwrap_or_else(|_| json!({ "command": "sandtree", "args": ["mcp"] }));
    for file in ["a.json", "a.toml", "a.yaml"].map(Path::new) {
        for edit in 0..3 {
            let Ok(mut document) = Document::new(file, text.as_bytes()) else { break };
            assert_eq!(document.bytes(), text.as_bytes());
            let outcome = match edit {
                0 => document.set(&keys, &value).inspect(|()| assert_eq!(document.get(&keys), Some(&value))),
                1 => document.push(&keys, &value),
                _ => document.remove(&keys),
            };
            if outcome.is_ok() {
                assert_eq!(Document::new(file, &document.bytes()).unwrap().value(), document.value());
            }
        }
    }
});
