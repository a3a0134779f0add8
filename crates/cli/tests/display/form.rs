//! One form, filled by refs and by pixels, and a real X program, on each kind of backend.

use sandtree_testkit::{eventually, is_root};

use crate::apart;
use crate::scene::{Display, Place, has, middle_of, ref_of, site};

/// It has more characters that the layout lacks than the keyboard has keys to spare.
const FOREIGN: &str = "Zoë <&> ÉÑß абвгдежзиклмнопрстуфхцч 日本語 😀";

fn by_refs(display: &Display) {
    let page = display.page(&["navigate", "localhost:3000"]);
    let act =
        |action: &str, start: &str, rest: &[&str]| display.page(&[&[action, &ref_of(&page, start)], rest].concat());
    has(&act("type", "textbox \"Name\"", &["Zoë 日本"]), "value=\"Zoë 日本\" focused");
    has(&act("select", "combobox \"Size\"", &["Medium, plain"]), "value=\"Medium, plain\"");
    has(&act("click", "checkbox \"Gift\"", &[]), "] checked");
    act("type", "textbox \"Message\"", &["from the frame"]);
    has(&act("click", "button \"Pin\"", &[]), "    button \"Pinned\"");

    let terms = act("click", "link \"Terms\"", &[]);
    has(&terms, "tab 2 (2 open): http://localhost:3000/terms.html \"Terms\"");
    has(&terms, "paragraph \"No returns.\"");
    display.browser(&["click", &ref_of(&page, "button \"Send\"")]).refuses("stale_ref").says("is in tab 1");
    has(&display.page(&["close-tab"]), "tab 1: http://localhost:3000/ \"Order\"");

    has(&act("click", "button \"Send\"", &[]), "dialog: tab 1 shows the confirm \"Send the order?\"");
    display.browser(&["reload"]).refuses("dialog_open");
    has(&display.page(&["dialog", "dismiss"]), "value=\"Zoë 日本\"");
    middle_of(&display.picture("browser"), [0xff, 0xaa, 0xff]);
    act("click", "button \"Send\"", &[]);
    has(&display.page(&["dialog", "accept"]), "Ordered name=Zoë 日本 | size=m | gift=on | note=from the frame");
    display.browser(&["click", &ref_of(&page, "button \"Send\"")]).refuses("stale_ref").says("its page has gone");
    assert_eq!(display.processes("Xvfb"), []);
}

fn by_pixels(display: &Display) {
    display.page(&["navigate", "localhost:3000"]);
    has(&display.computer(&["cursor-position"]).ok().stdout(), "the browser has moved to its screen");
    let picture = display.picture("computer");
    assert_eq!((picture.width(), picture.height()), (1024, 768));
    let click = |colour| {
        let [x, y] = middle_of(&picture, colour);
        display.computer(&["click", &x, &y]).ok().stdout()
    };
    let keys = |keys: &[&str]| keys.iter().for_each(|key| drop(display.computer(&["key", key]).ok()));
    click([0xff, 0xdd, 0xdd]);
    display.computer(&["type", "wrong"]).ok();
    keys(&["ctrl+a"]);
    display.computer(&["type", FOREIGN]).ok();
    click([0xdd, 0xff, 0xdd]);
    display.picture("computer");
    keys(&["End", "Return"]);
    click([0xdd, 0xdd, 0xff]);
    click([0xff, 0xaa, 0xff]);
    display.computer(&["type", "By hand!"]).ok();
    has(&click([0xaa, 0xff, 0xff]), "tab 2 has opened");
    keys(&["ctrl+w"]);
    has(&click([0xff, 0xff, 0xaa]), "the confirm \"Send the order?\"");
    display.picture("computer");
    keys(&["Return"]);
    has(&display.page(&["wait", "--text", "Ordered"]), &format!("name={FOREIGN} | size=l | gift=on | note=By hand!"));
}

fn in_a_program(display: &Display) {
    has(&display.computer(&["launch", "LANG=C.UTF-8 xterm -bg '#ffddaa' -e 'cat >typed'"]).ok().stdout(), "is running");
    display.computer(&["type", &format!("{FOREIGN}\n")]).ok();
    middle_of(&display.picture("computer"), [0xff, 0xdd, 0xaa]);
    eventually("a line has arrived", || display.exec("test -s typed").code() == 0);
    display.exec("cat typed").prints(&format!("{FOREIGN}\n"));
    has(&display.fixture.sandtree(&["diff", display.name, "--name-status"]).ok().stdout(), "A\ttyped");
    display.computer(&["launch", "no-such-program"]).refuses("launch_failed").says("not found");
}

/// As root, xterm insists on setting its groups, which a sandbox with no image refuses.
fn in_a_program_of_roots(display: &Display) {
    has(&display.computer(&["launch", "stdbuf -oL xev -event keyboard >typed"]).ok().stdout(), "is running");
    display.computer(&["type", "é"]).ok();
    eventually("the key has arrived", || display.exec("grep -q eacute typed").code() == 0);
}

fn all_of_it(place: Place) {
    let Some(fixture) = site() else { return };
    let Some(flags) = place.flags(&fixture) else { return };
    fixture.write("secret.txt", "canary");
    let display = Display::create(&fixture, "box", &[&flags[..], &["--hide=secret.txt"]].concat());
    if place == Place::Image {
        display.exec("rm /usr/lib/chromium/chromium && echo 'touch /dev/shm/posed' >/usr/lib/chromium/chromium").ok();
    }
    by_refs(&display);
    if place != Place::Image {
        by_pixels(&display);
    }
    display.computer(&["cursor-position"]).ok();
    if place == Place::Native && is_root() {
        in_a_program_of_roots(&display)
    } else {
        in_a_program(&display)
    }
    apart::no_command_reaches_the_display(&display, place);
    apart::the_browser_has_no_more_than_the_sandbox(&display);
    fixture.sandtree(&["discard", "--force", "box"]).ok();
}

#[test]
fn natively_a_form_is_filled_by_refs_and_pixels_and_no_command_gets_in() {
    all_of_it(Place::Native);
}

#[test]
fn on_docker_a_form_is_filled_by_refs_and_pixels_and_no_command_gets_in() {
    all_of_it(Place::Docker);
}

#[test]
fn on_an_image_its_root_can_neither_replace_the_browser_nor_get_in() {
    all_of_it(Place::Image);
}
