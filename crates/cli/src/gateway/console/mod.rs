//! The console's files. They hold nothing of any sandbox, and get all of that from the API with the user's token.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use axum::http::{HeaderValue, header};

use super::asked::typed;
use super::route::{Access, Route};

/// No script but these files, and with Trusted Types no way to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
                      trusted-types 'none'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// How long a browser has to read the page that leads it to the console.
const PATIENCE: Duration = Duration::from_secs(60);

const FILES: &[(&str, &str, &str)] = &[
    ("", "text/html; charset=utf-8", include_str!("index.html")),
    ("console/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("console/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("console/api.js", SCRIPT, include_str!("api.js")),
    ("console/artifacts.js", SCRIPT, include_str!("artifacts.js")),
    ("console/batch.js", SCRIPT, include_str!("batch.js")),
    ("console/calls.js", SCRIPT, include_str!("calls.js")),
    ("console/changes.js", SCRIPT, include_str!("changes.js")),
    ("console/dom.js", SCRIPT, include_str!("dom.js")),
    ("console/main.js", SCRIPT, include_str!("main.js")),
    ("console/patch.js", SCRIPT, include_str!("patch.js")),
    ("console/policy.js", SCRIPT, include_str!("policy.js")),
    ("console/sandbox.js", SCRIPT, include_str!("sandbox.js")),
    ("console/tree.js", SCRIPT, include_str!("tree.js")),
];

pub fn routes() -> impl Iterator<Item = Route> {
    FILES.iter().map(|&(path, media_type, text)| {
        let serve = move |_| async move {
            let mut response = typed(media_type, text)?;
            response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
            Ok(response)
        };
        Route::new(&format!("GET /{path}"), "console", "", serve).open_to(Access::Anybody)
    })
}

/// Any user can read a program's arguments, so the browser is given a private file that leads on to `url`.
pub fn open(folder: &Path, url: &str) {
    let (folder, page) = (folder.to_owned(), format!("<meta http-equiv=\"refresh\" content=\"0;url={url}\">\n"));
    // Where it fails, the address has been printed.
    std::thread::spawn(move || {
        let mut file = tempfile::Builder::new().prefix("open-").suffix(".html").tempfile_in(folder)?;
        file.write_all(page.as_bytes())?;
        let program = std::env::var_os("BROWSER").filter(|name| !name.is_empty()).unwrap_or("xdg-open".into());
        let mut command = Command::new(program);
        let mut opener =
            command.arg(file.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        std::thread::sleep(PATIENCE);
        drop(file);
        opener.wait()
    });
}
