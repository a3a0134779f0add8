//! The checks of a file's contents: that they are what its extension says, and that a viewer would run nothing.
//!
//! Each takes time and memory in proportion to the file, and decodes no picture.

mod html;
mod image;
mod notebook;
mod pdf;
mod svg;

use sandtree_error::Result;
use serde::de::IgnoredAny;

use crate::rules::{Check, Fault};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Png,
    Jpeg,
    Webp,
    Svg,
    Csv,
    Json,
    Markdown,
    Notebook,
    Pdf,
}

const EXTENSIONS: &[(&str, Format)] = &[
    ("png", Format::Png),
    ("jpg", Format::Jpeg),
    ("jpeg", Format::Jpeg),
    ("webp", Format::Webp),
    ("svg", Format::Svg),
    ("csv", Format::Csv),
    ("json", Format::Json),
    ("md", Format::Markdown),
    ("ipynb", Format::Notebook),
    ("pdf", Format::Pdf),
];

/// The type of a collected file that passes no format's checks.
const BYTES: &str = "application/octet-stream";

/// What a spreadsheet would fetch or start, in a cell that it takes for a formula.
const REACHING_FORMULAS: &[&str] = &["hyperlink(", "webservice(", "importxml(", "importdata(", "image(", "dde("];

pub fn unknown_extension() -> Fault {
    let known: Vec<&str> = EXTENSIONS.iter().map(|(extension, _)| *extension).collect();
    Check::Extension.fails(format!("its extension is none of {}", known.join(", ")))
}

impl Format {
    pub fn named(name: &str) -> Option<Self> {
        let (_, extension) = name.rsplit_once('.')?;
        EXTENSIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(extension)).map(|(_, format)| *format)
    }

    pub fn of_mime(mime: &str) -> Option<Self> {
        EXTENSIONS.iter().map(|(_, format)| *format).find(|format| format.mime() == mime)
    }

    pub fn mime(self) -> &'static str {
        match self {
            Self::Png => "image/png",
            Self::Jpeg => "image/jpeg",
            Self::Webp => "image/webp",
            Self::Svg => "image/svg+xml",
            Self::Csv => "text/csv",
            Self::Json => "application/json",
            Self::Markdown => "text/markdown",
            Self::Notebook => "application/x-ipynb+json",
            Self::Pdf => "application/pdf",
        }
    }

    pub fn is_image(self) -> bool {
        matches!(self, Self::Png | Self::Jpeg | Self::Webp | Self::Svg)
    }

    pub fn check(self, bytes: &[u8]) -> Result<(), Fault> {
        match self {
            Self::Png | Self::Jpeg | Self::Webp => image::check(self, bytes),
            Self::Svg => svg::check(text(bytes)?),
            Self::Csv => table(bytes),
            Self::Json => {
                serde_json::from_str::<IgnoredAny>(text(bytes)?).map(drop).map_err(|cause| not("JSON", cause))
            }
            Self::Markdown => html::in_markdown(text(bytes)?).map_or(Ok(()), |what| Err(active(what))),
            Self::Notebook => notebook::check(text(bytes)?),
            Self::Pdf => pdf::check(bytes),
        }
    }
}

/// The type of a file that needs no extension, and whether there is a picture of it.
pub fn identify(name: &str, bytes: &[u8]) -> (&'static str, bool) {
    let mut formats = [Format::Png, Format::Jpeg, Format::Webp].into_iter().chain(Format::named(name));
    formats
        .find(|format| format.check(bytes).is_ok())
        .map_or((BYTES, false), |format| (format.mime(), format.is_image()))
}

/// What may be shown for a stored file of this type: itself, or a PNG of a drawing. The process must have one thread.
pub fn picture(mime: &str, read: impl FnOnce() -> Result<Vec<u8>>) -> Result<Option<(&'static str, Vec<u8>)>> {
    Ok(match Format::of_mime(mime).filter(|format| format.is_image()) {
        Some(Format::Svg) => Some((Format::Png.mime(), crate::raster::rasterise(&read()?)?)),
        Some(format) => Some((format.mime(), read()?)),
        None => None,
    })
}

fn not(format: &str, why: impl std::fmt::Display) -> Fault {
    Check::Type.fails(format!("it is not {format}: {why}"))
}

fn active(what: impl std::fmt::Display) -> Fault {
    Check::Active.fails(format!("it has active content: {what}"))
}

/// Without the byte order mark.
pub fn text(bytes: &[u8]) -> Result<&str, Fault> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    Ok(text.ok_or_else(|| Check::Type.fails("it is not text in UTF-8"))?.trim_start_matches('\u{feff}'))
}

/// Tables come in any encoding that extends ASCII, and with any of the usual separators.
fn table(bytes: &[u8]) -> Result<(), Fault> {
    if bytes.contains(&0) {
        return Err(not("a table of text", "it has a NUL byte, as UTF-16 does; write it in UTF-8"));
    }
    let reaches_out = |cell: &[u8]| {
        let is_formula = matches!(cell.iter().find(|byte| !b"\" ".contains(byte)), Some(b'=' | b'+' | b'-' | b'@'));
        is_formula && cell.iter().any(|byte| b"(!".contains(byte)) && {
            let cell = String::from_utf8_lossy(cell).to_ascii_lowercase();
            let is_command = cell.split_once("|'").is_some_and(|(_, rest)| rest.contains("'!"));
            is_command || REACHING_FORMULAS.iter().any(|name| cell.contains(name))
        }
    };
    let mut cells = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).split(|byte| b",;\t\r\n".contains(byte));
    if cells.any(reaches_out) { Err(active("a formula that starts a program or opens a URL")) } else { Ok(()) }
}

#[cfg(test)]
mod tests;
