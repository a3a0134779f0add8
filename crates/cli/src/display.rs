//! `browser` and `computer`: the tools of those names, as commands.

use std::io::{IsTerminal, PipeReader, stdout};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandtree_error::{Context, Error, Result};
use sandtree_runtime::tools::{Block, Client, Reply};
use sandtree_runtime::{Name, Sandbox};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::arguments::{Browser, Computer, Output};
use crate::output::{self, say};

/// One use of a tool.
#[derive(Serialize, Deserialize)]
pub struct Use {
    pub name: Name,
    tool: String,
    /// As JSON.
    arguments: String,
}

/// A command is cancelled by being killed, which the keeper sees.
struct Terminal(PipeReader);

impl Client for Terminal {
    fn cancellation(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    fn progress(&self, _: &dyn Fn() -> String) -> Option<std::time::Instant> {
        None
    }
}

impl Use {
    pub fn of_browser(asked: &Browser) -> Result<Self> {
        let arguments = serde_json::json!(asked);
        if asked.output.output.is_some() && arguments["action"] != "screenshot" {
            return Err(Error::new("usage", "only screenshot takes --output", "download takes --path"));
        }
        Self::new(&asked.name, "browser", &arguments, &asked.output)
    }

    pub fn of_computer(asked: &Computer) -> Result<Self> {
        let mut arguments = serde_json::json!(asked);
        arguments["screenshot"] = asked.output.output.is_some().into();
        Self::new(&asked.name, "computer", &arguments, &asked.output)
    }

    fn new(name: &Name, tool: &str, arguments: &Value, output: &Output) -> Result<Self> {
        if output.output.as_deref() == Some(Path::new("-")) && (output.json || stdout().is_terminal()) {
            return Err(Error::new(
                "usage",
                "a picture cannot go to a terminal, or among JSON",
                "give --output a file",
            ));
        }
        Ok(Self { name: name.clone(), tool: tool.into(), arguments: arguments.to_string() })
    }

    pub fn carry_out(&self, sandbox: &Sandbox) -> Result<Reply> {
        let (reader, _writer) = std::io::pipe().doing(|| "make a pipe")?;
        let arguments = serde_json::from_str(&self.arguments).map_err(crate::delegate::invalid)?;
        sandbox.use_display(&self.tool, arguments, &Terminal(reader))
    }
}

pub fn on_host(project: &sandtree_runtime::Project, asked: &Use, output: &Output) -> Result<u8> {
    let sandbox = project.sandbox(&asked.name)?;
    let mut reply = asked.carry_out(&sandbox)?;
    let hash = reply.data.get("screenshot").and_then(|hash| Deserialize::deserialize(hash).ok());
    let stored = hash.map(|hash| sandbox.screenshot_file(hash).display().to_string());
    reply.data.extend(stored.map(|file| ("file".into(), file.into())));
    tell(reply, output)
}

pub fn tell(Reply { blocks, mut data, is_error }: Reply, Output { output, json }: &Output) -> Result<u8> {
    if is_error {
        let denied = data.get("denied").and_then(|denied| Vec::<Error>::deserialize(denied).ok());
        denied.iter().flatten().for_each(say);
        return Err(Error::deserialize(&data["error"]).unwrap_or_else(crate::delegate::invalid));
    }
    let (mut text, is_piped) = (String::new(), output.as_deref() == Some(Path::new("-")));
    for block in blocks {
        match (block, output) {
            (Block::Text(words), _) => text += &(words + "\n"),
            (Block::Image { base64, .. }, Some(file)) => {
                let png = BASE64_STANDARD.decode(base64).map_err(crate::delegate::invalid)?;
                match is_piped {
                    true => output::print_bytes(&png)?,
                    false => std::fs::write(file, png).doing(|| format!("write {}", file.display()))?,
                }
                data.insert("file".into(), file.display().to_string().into());
            }
            (Block::Image { .. }, None) => {}
        }
    }
    if data.contains_key("screenshot") && !is_piped {
        let file =
            data.get("file").and_then(Value::as_str).unwrap_or("it is in the log; --output FILE also writes it here");
        text += &format!("screenshot: {file}\n");
    }
    match (json, is_piped) {
        (true, _) => output::json(&data)?,
        (_, true) => say(text.trim_end()),
        _ => output::print_escaped(&text)?,
    }
    Ok(0)
}
