//! `artifacts`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::client::Client;
use crate::{fields, project};

const CHART: &str =
    r#"<svg xmlns="http://www.w3.org/2000/svg" width="8" height="8"><rect width="8" height="8" fill="red"/></svg>"#;

#[test]
fn a_calls_artifacts_are_told_listed_shown_and_handed_up() {
    let fixture = project();
    let mut client = Client::start(&fixture, &["--name", "main"]);
    let child = client.fork("", "child");
    let manifest = json!({ "artifacts": [{ "path": "chart.svg", "title": "Sales" }, "fake.png"] }).to_string();
    let files = [
        ("chart.svg", CHART),
        ("fake.png", "text"),
        ("report.md", "![](artifact://chart.svg)"),
        ("manifest.json", &manifest),
    ];
    let written = files.map(|(name, content)| {
        client.ok(
            "write_file",
            json!({ "path": format!("$SANDTREE_ARTIFACTS/{name}"), "content": content, "handle": child }),
        )
    });
    assert_eq!(written[0]["artifacts"], json!(["artifact://chart.svg"]));
    assert_eq!(written[1]["refused_artifacts"][0]["path"], "fake.png");
    let listed = client.ok("artifacts", json!({ "sandbox": "child" })).says("Sales");
    assert_eq!(fields(&listed["artifacts"], &["reference"]), ["artifact://chart.svg", "artifact://report.md"]);
    assert_eq!(fields(&listed["refused"], &["path", "code"]), ["fake.png artifact_type"]);
    let shown = client.ok("artifacts", json!({ "name": "artifact://chart.svg", "handle": child }));
    assert!(shown.0["content"][1]["mimeType"] == "image/png" && !shown.has("<svg"));
    let png = BASE64_STANDARD.decode(shown.0["content"][1]["data"].as_str().unwrap()).unwrap();
    let pixel = resvg::tiny_skia::Pixmap::decode_png(&png).unwrap().pixel(9, 9).unwrap();
    assert_eq!([pixel.red(), pixel.green()], [255, 0]);
    client.ok("artifacts", json!({})).says("[no artifacts]");
    let merged = client.ok("merge", json!({ "sandbox": "child", "discard": true })).says("got 2 artifacts");
    assert!(merged["removed"] == false && merged["refused_artifacts"][0]["path"] == "fake.png", "{merged:?}");
    client.refused("discard", json!({ "sandbox": "child" }), "artifacts_refused");
    let script =
        "cd $SANDTREE_ARTIFACTS; rm fake.png; echo a,b >t.csv; echo '{\"artifacts\": [\"t.csv\"]}' >manifest.json";
    assert_eq!(
        client.ok("execute", json!({ "command": script, "handle": child }))["artifacts"],
        json!(["artifact://t.csv"])
    );
    assert_eq!(client.ok("merge", json!({ "sandbox": "child", "discard": true }))["removed"], true);
    client.ok("artifacts", json!({ "name": "child/report.md" })).says("![](artifact://chart.svg)");
    assert!(client.close().contains("sandtree artifacts main --save DIR"));
}
