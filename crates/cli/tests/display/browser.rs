//! The browser's other actions, and its faults.

use rustix::process::{Signal, kill_process};
use sandtree_testkit::eventually;

use crate::scene::{Display, has, ref_of, site};

#[test]
fn each_action_does_what_a_person_would_and_waits_for_what_follows() {
    let Some(fixture) = site() else { return };
    let bytes = Vec::from_iter((0..3_000_000).map(|at: u32| (at % 251) as u8));
    fixture.write("data.bin", &bytes);
    let display = Display::create(&fixture, "box", &[]);
    let page = display.page(&["navigate", "localhost:3000/widgets.html"]);
    has(&page, "paragraph \"nothing yet\"");
    let run =
        |action: &str, start: &str, rest: &[&str]| display.browser(&[&[action, &ref_of(&page, start)], rest].concat());
    let steps: &[(&str, &str, &[&str], &str)] = &[
        ("click", "button \"Shadowed\"", &[], "paragraph \"shadow\""),
        ("click", "button \"Inside\"", &[], "paragraph \"framed\""),
        ("hover", "text \"Point here\"", &[], "text \"A tip\""),
        // The tip closes as the pointer leaves, which moves this button.
        ("click", "button \"Buttons\"", &["--clicks=2"], "paragraph \"double\""),
        ("click", "button \"Buttons\"", &["--button=right"], "paragraph \"context\""),
        ("click", "button \"Buttons\"", &["--hold=shift"], "paragraph \"shifted\""),
        ("click", "button \"Fetch\"", &[], "paragraph \"fetched\""),
        ("click", "checkbox \"Drawn\"", &[], "] checked"),
        ("type", "textbox \"Story\"", &["one\n\"two\" [e1]"], r#"value="one\n\"two\" [e1]""#),
        ("type", "date \"Day\"", &["2026-01-02"], "value=\"2026-01-02\""),
        ("type", "textbox \"Password\"", &["abc"], "value=\"•••\""),
        ("click", "button \"Far\"", &[], "paragraph \"far\""),
        ("click", "button \"Break\"", &[], "problems:\n  console error: bad 7\n  Uncaught TypeError"),
        ("download", "link \"Save\"", &["--path=saved/data"], "saved 3000000 bytes to saved/data"),
        ("type", "spinbutton", &["abc"], "holds something else than was typed"),
        ("click", "button \"Ask\"", &[], "the prompt \"Who?\""),
    ];
    steps.iter().for_each(|(action, start, rest, result)| has(&run(action, start, rest).ok().stdout(), result));
    has(&display.page(&["dialog", "accept", "Ada"]), "answer: Ada");
    run("click", "button \"Ask\"", &[]).ok();
    has(&display.page(&["dialog", "accept"]), "answer: Nobody");
    let (_, after_numbers) = page.split_once("text \"15\"").unwrap();
    has(&display.page(&["click", &ref_of(after_numbers, "generic")]), "paragraph \"icon\"");
    run("click", "button \"Connect\"", &[]).ok();
    eventually("the socket has failed", || display.page(&["console"]).contains("ws://localhost:3999"));
    display.page(&["download", "--url=localhost:3000/data.bin"]);
    display.exec("cmp data.bin /tmp/downloads/data.bin").ok();
    display.browser(&["download", "--url=localhost:3000/none"]).refuses("download_failed").says("404");
    display.browser(&["press", "x", "--ref", &ref_of(&page, "paragraph")]).refuses("element_unusable");
    has(&display.page(&["console"]), "GET http://localhost:3000/missing failed: 404");
    display.exec("cmp data.bin saved/data").ok();
    has(&display.page(&["press", "ctrl+k", "--ref", &ref_of(&page, "textbox \"Story\"")]), "paragraph \"chord\"");
    run("click", "button \"Later\"", &[]).ok();
    has(&display.page(&["wait", "--text", "much later"]), "paragraph \"much later\"");
    display.browser(&["wait", "--text-gone", "much later", "--timeout=0.2s"]).refuses("timed_out");
    display.page(&["scroll", "up", "9000"]);
    display.page(&["scroll", "down", "250"]);
    display.page(&["wait", "--text", "scrolled to 250"]);
    assert!(display.browser(&["screenshot", "--full-page", "--json"]).ok().json()["screenshot"].is_string());

    run("click", "button \"Off\"", &[]).refuses("element_unusable").says("disabled");
    run("click", "button \"Under\"", &[]).refuses("element_unusable").says("covered by <b#lid>");
    run("type", "button \"Far\"", &["x"]).refuses("element_unusable");
    run("type", "date \"Day\"", &["soon"]).refuses("element_unusable");
    run("click", "button \"Vanish\"", &[]).ok();
    run("click", "button \"Vanish\"", &[]).refuses("stale_ref");
    display.browser(&["click", "e99999"]).refuses("stale_ref");
    assert_eq!(display.events().last().unwrap()["code"], "stale_ref");
    display.browser(&["click", "Save"]).exits(2);

    let first = display.browser(&["snapshot", "--max-bytes=100", "--json"]).ok().json();
    let rest = display.browser(&["snapshot", "--offset", &first["next_offset"].to_string(), "--json"]).ok().json();
    let whole = [&first, &rest].map(|part| part["snapshot"].as_str().unwrap()).concat();
    assert_eq!(display.browser(&["snapshot", "--json"]).ok().json()["snapshot"], whole);
    history_and_tabs(&display, &ref_of(&page, "link \"Shirt\""));
}

#[test]
fn a_frame_is_clicked_only_where_the_page_around_it_does_not_cover_it() {
    let Some(fixture) = site() else { return };
    let frames =
        "<p style='height: 2000px'></p><iframe src=note.html></iframe><iframe src=//127.0.0.1:3000/note.html></iframe>";
    fixture.write("open.html", frames);
    fixture.write("covered.html", format!("{frames}<div style='position: fixed; inset: 0'></div>"));
    let display = Display::create(&fixture, "box", &[]);
    for (url, is_covered) in [("localhost:3000/open.html", false), ("localhost:3000/covered.html", true)] {
        let page = display.page(&["navigate", url]);
        let buttons = Vec::from_iter(page.lines().filter(|it| it.contains("\"Pin\"")).map(|it| ref_of(it, "button")));
        assert_eq!(buttons.len(), 2);
        for button in &buttons {
            match (display.browser(&["click", button]), is_covered) {
                (refused, true) => drop(refused.refuses("element_unusable").says("covered")),
                (done, false) => has(&done.ok().stdout(), &format!("\"Pinned\" [{button}]")),
            }
        }
    }
}

fn history_and_tabs(display: &Display, link: &str) {
    has(&display.page(&["click", link]), "No returns.");
    has(&display.page(&["back"]), "button \"Vanish\"");
    has(&display.page(&["forward"]), "No returns.");
    display.browser(&["forward"]).refuses("navigation_failed");
    display.exec("echo '<p>Changed' >terms.html").ok();
    has(&display.page(&["reload"]), "Changed");
    display.page(&["new-tab", "localhost:3000"]);
    has(&display.page(&["select-tab", "1"]), "Changed");
    has(&display.page(&["tabs"]), "tab 1 (current): http://localhost:3000/terms.html");
    display.browser(&["select-tab", "9"]).refuses("tab_not_found");
    display.page(&["close-tab", "2"]);
    has(&display.page(&["close-tab"]), "tab 3: about:blank");
}

/// Gives the button that hangs the page.
#[track_caller]
fn open(display: &Display) -> String {
    ref_of(&display.page(&["navigate", "localhost:3000/widgets.html"]), "button \"Spin\"")
}

#[test]
fn a_browser_that_crashes_or_hangs_gives_an_error_and_starts_again() {
    let Some(fixture) = site() else { return };
    let display = Display::create(&fixture, "box", &[]);
    let spin = open(&display);
    display.browser(&["navigate", "localhost:3000/cgi-bin/slow?60", "--timeout=1s"]).refuses("timed_out");
    display.browser(&["navigate", "localhost:3001"]).refuses("navigation_failed").says("start its server");
    display.browser(&["click", &open(&display), "--timeout=1s"]).refuses("browser_hung");
    assert_ne!(open(&display), spin);
    display.browser(&["click", &spin]).refuses("stale_ref");

    let kill = |words| {
        display.processes(words).into_iter().for_each(|process| _ = kill_process(process, Signal::KILL));
        eventually("it has gone", || display.processes(words).is_empty());
    };
    kill("--remote-debugging-pipe");
    display.browser(&["snapshot"]).refuses("browser_crashed");
    open(&display);
    display.computer(&["screenshot"]).ok();
    kill("Xvfb");
    display.browser(&["snapshot"]).refuses("browser_crashed");
    open(&display);
    fixture.sandtree(&["stop", "box"]).ok();
    has(&display.page(&["navigate", "./terms.html"]), "No returns.");
}
