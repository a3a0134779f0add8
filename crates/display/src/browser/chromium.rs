//! Starts Chromium, with all that it would do unasked turned off.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::{fs, io};

use rustix::process::{WaitOptions, geteuid, waitpid};
use sandtree_error::{Context, Result};
use sandtree_protocol::display::Order;
use sandtree_sys::process::{Namespaces, fork};
use serde_json::json;

use super::pipe::Pipe;
use crate::Need;
use crate::process::{Home, Process};

/// It reads descriptor 3 and writes 4, which only a shell can arrange without `unsafe`.
const WRAPPER: &str = r#"exec "$0" "$@" 3<&0 4<&0 </dev/null"#;

#[rustfmt::skip]
const FLAGS: &[&str] = &[
    "--remote-debugging-pipe", "--user-data-dir=profile", "--log-level=3",
    // Nothing that a person would have to answer.
    "--no-first-run", "--no-default-browser-check", "--disable-search-engine-choice-screen", "--hide-crash-restore-bubble",
    "--password-store=basic", "--deny-permission-prompts", "--disable-popup-blocking", "--disable-prompt-on-repost",
    "--disable-hang-monitor", "--test-type",
    // No request of its own.
    "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-default-apps",
    "--disable-extensions", "--disable-component-extensions-with-background-pages", "--disable-domain-reliability",
    "--disable-client-side-phishing-detection", "--disable-field-trial-config", "--disable-breakpad", "--no-pings",
    "--metrics-recording-only", "--no-proxy-server", "--disable-quic", "--allow-browser-signin=false",
    // These have no switch. Port 1 is one that it never dials.
    "--gaia-url=https://localhost:1", "--gcm-checkin-url=https://localhost:1",
    "--component-updater=url-source=https://localhost:1",
    // Pages behave the same whether or not they are in front, and no old document comes back to life.
    "--disable-background-timer-throttling", "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding", "--disable-back-forward-cache", "--disable-smooth-scrolling",
    "--disable-ipc-flooding-protection", "--allow-pre-commit-input", "--mute-audio", "--enable-unsafe-swiftshader",
];

#[rustfmt::skip]
const FEATURES_OFF: &[&str] = &[
    // They ask Google, or the local network.
    "AutofillServerCommunication", "OptimizationHints", "OptimizationGuideModelExecution", "Translate", "MediaRouter",
    "DialMediaRouteProvider", "NetworkTimeServiceQuerying", "DnsOverHttpsUpgrade", "AimEnabled", "LensOverlay",
    "PreconnectToSearch", "CertificateTransparencyComponentUpdater",
    // They would try another port than the one that was asked for, or show the last page in place of the next.
    "HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "PaintHolding",
];

/// Whether it can confine its renderers, for which it makes these namespaces.
pub fn can_have_own_sandbox() -> bool {
    let trial = || fork(Namespaces::NEWUSER | Namespaces::NEWPID | Namespaces::NEWNET, &[], || 0);
    !geteuid().is_root() && trial().is_ok_and(|child| waitpid(Some(child), WaitOptions::empty()).is_ok())
}

/// Those that no flag sets.
fn write_preferences(home: &Home) -> io::Result<()> {
    let (off, folder) = (json!({ "enabled": false }), home.0.join("profile/Default"));
    let preferences = json!({
        "alternate_error_pages": off, "safebrowsing": off, "translate": off, "printing": off, "search": { "suggest_enabled": false },
        "credentials_enable_service": false, "autofill": { "profile_enabled": false, "credit_card_enabled": false },
        "net": { "network_prediction_options": 2 }, "signin": { "allowed": false },
        "browser": { "enable_spellchecking": false }, "spellcheck": { "dictionaries": [], "dictionary": "" },
        "default_search_provider_data": { "template_url_data": {
            "short_name": "nowhere", "keyword": "nowhere", "url": "http://localhost:1/?q={searchTerms}",
        } },
    });
    if folder.exists() {
        return Ok(());
    }
    fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join("Preferences"), preferences.to_string()))
}

/// `screen` is the variables of the one to show on.
pub fn start(
    home: &Home,
    order: &Order,
    screen: Option<&[(String, String)]>,
    has_own_sandbox: bool,
) -> Result<(Process, Pipe)> {
    let (program, size) = (Need::find_all(&[Need::Browser])?, order.screen);
    let start = || {
        write_preferences(home)?;
        let ((ours, theirs), mut command) = (UnixStream::pair()?, home.command(Path::new("/bin/sh")));
        command.args(["-c", WRAPPER]).args(program).args(FLAGS).stdin(OwnedFd::from(theirs));
        command.arg(format!("--disable-features={}", FEATURES_OFF.join(",")));
        command.arg(format!("--window-size={},{}", size.width, size.height));
        command.args(order.trusted_key.iter().map(|key| format!("--ignore-certificate-errors-spki-list={key}")));
        command.args((!has_own_sandbox).then_some("--no-sandbox"));
        match screen {
            Some(variables) => {
                command.envs(variables.iter().cloned()).args(["--ozone-platform=x11", "--start-maximized"])
            }
            None => command.args(["--headless", "--hide-scrollbars"]),
        };
        io::Result::Ok((home.start(command.arg("about:blank"))?, Pipe::new(ours)?))
    };
    start().doing(|| "start the browser")
}
