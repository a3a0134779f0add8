//! The tool `browser` beside Playwright MCP: the same Chromium, window and pages, each over its server's pipes.

use std::fs;
use std::time::{Duration, Instant};

use crate::Result;
use crate::bench::Bench;
use crate::command::Command;
use crate::peers::from_npm;
use crate::projects::Project;
use crate::report::{Median, Report};
use crate::sandbox::{NAME, Sandbox};
use crate::server::Server;

const CHROMIUM: &str = "/usr/lib/chromium/chromium";
const PEER: &str = "Playwright MCP";
const CLICKS: usize = 3;

/// Each with its number of rows.
const PAGES: [(&str, usize); 2] = [("a form", 0), ("a table of 200 rows", 200)];

/// One start of a server: the times until its first snapshot from its own start and from the call, each click, and the size.
struct Visit {
    cold: [Duration; 2],
    clicks: Vec<Duration>,
    bytes: usize,
}

fn page(rows: usize) -> String {
    let row = |at| format!("<tr><td>{at}<td><a href=/item/{at}>Item {at}</a><td>In stock<td><button>Add {at}</button>");
    format!(
        "<!doctype html><title>Shop</title><nav><a href=/>Home</a> <a href=/help>Help</a></nav><h1>Shop</h1>\
         <button onclick=\"out.textContent = 'clicked ' + ++this.value\">Count</button><p id=out>none\
         <form><label>Name <input></label> <select aria-label=Size><option>Small<option>Large</select>\
         <label><input type=checkbox> Gift</label></form><table>{}</table>",
        String::from_iter((0..rows).map(row))
    )
}

fn ref_of_button(snapshot: &str) -> Result<&str> {
    let rest = snapshot.split_once("Count").and_then(|(_, rest)| rest.split_once('[')?.1.split_once(']'));
    Ok(rest.ok_or("the snapshot has no button")?.0.trim_start_matches("ref="))
}

/// Of the text that a model gets.
fn size(answer: &str) -> Result<usize> {
    let answer: serde_json::Value = serde_json::from_str(answer)?;
    Ok(answer["result"]["content"][0]["text"].as_str().ok_or("the answer has no text")?.len())
}

fn ours(server: &Command, url: &str) -> Result<Visit> {
    let (start, mut server) = (Instant::now(), Server::start(server)?);
    let call = |arguments: String| ("browser", format!(r#"{{{arguments},"max_bytes":1000000}}"#), "Count");
    let (snapshot, time) = server.call(&call(format!(r#""action":"navigate","url":"{url}""#)))?;
    let (cold, click) =
        ([start.elapsed(), time], call(format!(r#""action":"click","ref":"{}""#, ref_of_button(&snapshot)?)));
    let clicks = (1..=CLICKS).map(|count| server.time(&(click.0, click.1.clone(), &format!("clicked {count}"))));
    Ok(Visit { cold, clicks: clicks.collect::<Result<_>>()?, bytes: size(&snapshot)? })
}

/// Its actions write their snapshots to files. Reading those is not counted.
fn theirs(server: &Command, url: &str) -> Result<Visit> {
    let (start, mut server) = (Instant::now(), Server::start(server)?);
    let time = server.time(&("browser_navigate", format!(r#"{{"url":"{url}"}}"#), "Snapshot"))?;
    let cold = [start.elapsed(), time];
    let (snapshot, _) = server.call(&("browser_snapshot", "{}".into(), "Count"))?;
    let click = ("browser_click", format!(r#"{{"target":"{}"}}"#, ref_of_button(&snapshot)?), "Snapshot");
    let clicks = (0..CLICKS).map(|_| server.time(&click)).collect::<Result<_>>()?;
    server.time(&("browser_snapshot", "{}".into(), &format!("clicked {CLICKS}")))?;
    Ok(Visit { cold, clicks, bytes: size(&snapshot)? })
}

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let peer = match from_npm(bench, "playwright-mcp") {
        Ok(peer) if fs::exists(CHROMIUM)? => Command { folder: bench.home(), ..peer },
        found => {
            report
                .not_measured(PEER, &found.err().map_or("Debian's chromium is missing".into(), |why| why.to_string()));
            return Ok(());
        }
    };
    let peer =
        peer.args(["--headless", "--isolated", "--viewport-size=1024x768", "--sandbox", "--executable-path", CHROMIUM]);
    let pages = bench.folder.join("pages");
    fs::create_dir_all(&pages)?;
    let _sandbox = Sandbox::live_with(bench, Project::Small, &["--display", &format!("--read={}", pages.display())])?;
    let servers = [
        bench.sandtree(Project::Small).args(["mcp", "--name", NAME]),
        peer.clone().args(["--allow-unrestricted-file-access"]),
        peer.args(["--allow-unrestricted-file-access", "--timeout-settle=50"]),
    ];
    for (what, rows) in PAGES {
        let file = pages.join(format!("{rows}.html"));
        fs::write(&file, page(rows))?;
        let (url, mut visits) = (format!("file://{}", file.display()), [const { Vec::new() }; 3]);
        // The first round only fills the page cache. The end of our server stops the sandbox.
        for round in 0..=bench.share(20) {
            for (at, server) in servers.iter().enumerate().filter(|(at, _)| *at < 2 || round == 1 || round == 2) {
                bench.settle()?;
                let visit = if at == 0 { ours(server, &url) } else { theirs(server, &url) }?;
                visits[at].extend((round > 0).then_some(visit));
            }
        }
        let median = |at: usize, times: &dyn Fn(&Visit) -> Vec<Duration>| {
            Median::of(visits[at].iter().flat_map(times).collect())
        };
        for (kind, from, target) in [(0, "from starting the server", Some(0.7)), (1, "with the server up", None)] {
            let [own, other] = [0, 1].map(|at| median(at, &|visit| vec![visit.cold[kind]]));
            report.compare(&format!("First snapshot of {what}, {from}"), own, (PEER, other), target);
        }
        let [own, other, hasty] = [0, 1, 2].map(|at| median(at, &|visit| visit.clicks.clone()));
        report.compare(&format!("A click with its snapshot, {what}"), own, (PEER, other), Some(0.7));
        report.compare("The same", own, ("with its wait cut to our 50 ms", hasty), None);
        let [own, other] = [0, 1].map(|at| visits[at].first().map_or(0, |visit| visit.bytes));
        report.bytes(&format!("The snapshot of {what}"), own, (PEER, other));
    }
    Ok(())
}
