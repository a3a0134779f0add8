//! What stands between the commands, the display and the rest.

use sandtree_testkit::{fixture, is_root};

use crate::network::Scene;
use crate::scene::{Display, Place, has, ref_of, site};

/// Tries each way, and prints those that are open. It is given the programs' screen, with a copy of its cookie.
const WAYS: &str = r#"
cat /proc/[0-9]*/comm 2>/dev/null | grep -q 'Xvfb\|chrom\|matchbox\|xterm' && echo process
ls /tmp/.X11-unix | grep -q X && echo socket
find /dev/shm /tmp /proc/[0-9]*/root/dev/shm -name cookie -o -name Preferences 2>/dev/null | grep -q . && echo cookie
for number in 700 701; do
    for host in "" unix localhost; do DISPLAY=$host:$number XAUTHORITY=stolen xdpyinfo >/dev/null 2>&1 && echo screen; done
done | sort -u
"#;

/// For when both screens are up.
pub fn no_command_reaches_the_display(display: &Display, place: Place) {
    display.fixture.sandtree(&["exec", display.name, "--", "sh", "-c", "printf %s \"$0\" >ways", WAYS]).ok();
    display.computer(&["launch", "cp $XAUTHORITY stolen; sh ways >open; find /dev/shm -name Preferences >>open"]).ok();
    // The control: a launched program finds its own screen in each way, and nothing of the browser's.
    display.exec("cat open").ok().prints("process\nsocket\ncookie\nscreen\n");
    display.exec("sh ways").prints("");
    // Only the site's server listens, so there is no debugging port and no X over TCP.
    display.exec("cat /proc/net/tcp /proc/net/tcp6 | awk '$4 == \"0A\" { print $2 }' | sed 's/.*://'").prints("0BB8\n");
    // The names that a client of X tries first are taken, and nobody listens there.
    let names = "awk '$8 ~ /^@.tmp..X11-unix/ { print $4 }' /proc/net/unix";
    display.exec(names).ok().prints("00000000\n00000000\n");
    let browsers = display.processes("--remote-debugging-pipe");
    assert!(!browsers.is_empty());
    let has_own_sandbox = display.processes("--no-sandbox").is_empty();
    assert_eq!(has_own_sandbox, !is_root() && place != Place::Docker);
    if place != Place::Docker {
        display.exec("kill -KILL -1; busybox httpd -p 3000");
        display.exec("busybox unshare -U true").fails();
    }
    has(&display.page(&["navigate", "./terms.html"]), "No returns.");
    assert!(display.processes("--remote-debugging-pipe").contains(&browsers[0]));
}

/// `secret.txt` is hidden.
pub fn the_browser_has_no_more_than_the_sandbox(display: &Display) {
    let links = "ln -s secret.txt link; ln -s /dev/shm own; echo '<iframe src=own/></iframe>' >frame.html; echo plain >/tmp/a.txt";
    display.exec(links).ok();
    has(&display.page(&["navigate", "/tmp/a.txt"]), "plain");
    for (path, why) in
        [("./secret.txt", "NOT_FOUND"), ("./link", "NOT_FOUND"), ("/proc/self/environ", "DENIED"), ("./own", "DENIED")]
    {
        display.browser(&["navigate", path]).refuses("navigation_failed").says(why);
    }
    assert!(!display.page(&["navigate", "./frame.html"]).contains(".display-"));
    display.browser(&["navigate", "chrome://version"]).exits(2);
    display.browser(&["navigate", "http://elsewhere.test"]).refuses("navigation_failed");
    let attach = ref_of(&display.page(&["navigate", "./widgets.html"]), "button \"Attach\"");
    has(&display.page(&["upload", &attach, "/tmp/a.txt"]), "a.txt: plain");
    display.browser(&["upload", &attach, "link"]).refuses("not_found");
    display.browser(&["upload", &attach, "/proc/self/cmdline"]).refuses("permission_denied");
}

#[test]
fn the_browser_reaches_only_allowed_hosts_and_asks_for_nothing_by_itself() {
    let Some(fixture) = site() else { return };
    let Some(scene) = Scene::new(&fixture) else { return };
    scene.create(POLICY);
    let display = Display { fixture: &fixture, name: "s" };
    scene.exec("s", "busybox httpd -p 3000").ok();
    display.page(&["navigate", "localhost:3000"]);
    display.computer(&["wait", "4s"]).ok();
    assert_eq!(scene.crossings("s"), [""; 0]);
    for url in ["http://plain.test:{http}/page", "https://api.test:{https}/page"] {
        display.page(&["navigate", &scene.fill(url)]);
    }
    assert_eq!(scene.requests().iter().filter(|request| request.contains("/page")).count(), 2);
    let denied = display.browser(&["navigate", &scene.fill("http://other.test:{http}/denied")]);
    denied.refuses("navigation_failed").says("lookup of other.test: no rule allows it");
    assert!(!scene.requests().concat().contains("denied"));
}

const POLICY: &str = "display = true\nallow_host = 'plain.test:{http}'\nendpoint = 'api.test:{https}=read-only'\n";

#[test]
fn two_forks_serve_on_one_port_and_each_browser_sees_its_own() {
    let Some(fixture) = site() else { return };
    let parent = Display::create(&fixture, "box", &["--start-url=localhost:3000/terms.html", "--screen=800x600"]);
    fixture.sandtree(&["fork", "box", "one"]).ok();
    let page = parent.page(&["snapshot"]);
    fixture.sandtree(&["fork", "box", "two"]).refuses("display_used").says("--fresh-display");
    fixture.sandtree(&["fork", "box", "two", "--fresh-display"]).ok();
    fixture.sandtree(&["fork", "box", "blind", "--display=false"]).ok();
    let forks = ["one", "two"].map(|name| Display { fixture: &fixture, name }.serving());
    forks.iter().for_each(|fork| drop(fork.exec("echo \"<p>I am $SANDTREE_NAME\" >terms.html").ok()));
    forks.iter().for_each(|fork| has(&fork.page(&["snapshot"]), &format!("paragraph \"I am {}\"", fork.name)));
    has(&parent.page(&["hover", &ref_of(&page, "paragraph")]), "No returns.");
    assert_eq!(forks[0].picture("browser").width(), 800);
    fixture.sandtree(&["browser", "blind", "snapshot"]).refuses("display_off");
    fixture.sandtree(&["fork", "blind", "wider", "--display"]).refuses("policy_wider");
}

#[test]
fn a_display_that_commands_could_act_as_is_refused() {
    let fixture = fixture!().committed();
    let create = |flags: &[&str]| fixture.sandtree(&[&["create", "box", "--display"], flags].concat());
    for flag in ["--profile=cooperative", "--write-through=/usr/lib", "--write-through=/usr"] {
        create(&[flag]).refuses("policy_conflict").says("act as the display's user");
    }
    let home = sandtree_testkit::images::TestImage::of(&[sandtree_testkit::images::Entry::folder("etc")]);
    home.env(&["HOME=/etc"]).write_oci_archive(&fixture.root.join("home.tar"));
    create(&["--image=../home.tar"]).refuses("policy_conflict").says("act as the display's user");
    create(&["--backend=ssh://localhost"]).refuses("backend_cannot");
    create(&["--backend=docker", "--image=a", "--memory=1G"]).refuses("backend_cannot");
    create(&["--screen=10x10"]).exits(2);
    fixture.write("sandtree.toml", "launch = 'xterm'");
    create(&[]).refuses("policy_untrusted");
}

#[test]
fn what_is_missing_is_named_and_the_browser_needs_no_x_server() {
    let Some(fixture) = site() else { return };
    let display = Display::create(&fixture, "box", &["--hide=/usr/bin/Xvfb"]);
    display.computer(&["screenshot"]).refuses("display_missing").says("apt-get install xvfb ");
    has(&display.page(&["navigate", "localhost:3000"]), "Order");
    let script = "mount --bind /dev/null /usr/bin/Xvfb && $SANDTREE doctor";
    let report = fixture.host(&format!("unshare --map-root-user --mount sh -c '{script}'")).stdout();
    has(&report, "warning  screen            the display lacks xvfb\n  fix: on Debian: apt-get install xvfb ");
    has(&report, "ok       browser");
}
