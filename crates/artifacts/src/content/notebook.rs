//! Refuses a notebook whose stored outputs or text would run when it is shown. Its code cells run only when told to.
//!
//! Each cell is judged as it is read and then dropped, so that no shape of file takes many times its size in memory.

use std::fmt;

use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{active, html, not, svg};
use crate::rules::{Check, Fault};

#[derive(Deserialize)]
struct Notebook {
    cells: Vec<Judged<Cell>>,
    #[serde(rename = "nbformat")]
    _version: u32,
}

#[derive(Deserialize)]
struct Cell {
    cell_type: String,
    #[serde(default)]
    source: Lines,
    #[serde(default)]
    outputs: Vec<Judged<Output>>,
}

#[derive(Deserialize)]
struct Output {
    #[serde(default)]
    data: Data,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Data {
    #[serde(rename = "application/javascript", alias = "text/javascript")]
    script: Option<IgnoredAny>,
    #[serde(rename = "text/html")]
    html: Lines,
    #[serde(rename = "text/markdown")]
    markdown: Lines,
    #[serde(rename = "image/svg+xml")]
    drawing: Lines,
}

trait Part {
    fn is_active(&self) -> bool;
}

impl Part for Cell {
    fn is_active(&self) -> bool {
        self.outputs.iter().any(|output| output.0)
            || (self.cell_type == "markdown" && html::in_markdown(&self.source.0).is_some())
    }
}

impl Part for Output {
    fn is_active(&self) -> bool {
        let Data { script, html, markdown, drawing } = &self.data;
        script.is_some()
            || [html, drawing].iter().any(|markup| html::in_html(&markup.0.to_ascii_lowercase()).is_some())
            || html::in_markdown(&markdown.0).is_some()
            || svg::check(&drawing.0).is_err_and(|fault| fault.check == Check::Active)
    }
}

/// Whether a `T` was active.
struct Judged<T>(bool, std::marker::PhantomData<T>);

impl<'de, T: Part + Deserialize<'de>> Deserialize<'de> for Judged<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(|part| Self(part.is_active(), std::marker::PhantomData))
    }
}

/// Text that is stored whole, or as a list of lines.
#[derive(Default)]
struct Lines(String);

impl<'de> Deserialize<'de> for Lines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Lines {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text or a list of lines")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut lines: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| lines.next_element::<String>().transpose()).collect::<Result<_, _>>().map(Self)
    }
}

pub fn check(text: &str) -> Result<(), Fault> {
    let notebook: Notebook = serde_json::from_str(text).map_err(|cause| not("a notebook", cause))?;
    match notebook.cells.iter().position(|cell| cell.0) {
        Some(at) => Err(active(format_args!("a script or a fetch in the text or output of cell {}", at + 1))),
        None => Ok(()),
    }
}
