//! An MCP server on its pipes. A call's time is from writing the request to having read its answer.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use crate::Result;
use crate::command::Command;

pub struct Server {
    process: Child,
    answers: BufReader<ChildStdout>,
    last_id: u64,
}

/// A tool, its arguments as JSON, and a text that its answer must have.
pub type Call<'a> = (&'a str, String, &'a str);

impl Server {
    pub fn start(server: &Command) -> Result<Self> {
        let mut command = server.prepared();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = server.account.act(|| Ok(command.spawn()?))?;
        let answers = BufReader::new(process.stdout.take().ok_or("the server has no output")?);
        let mut server = Self { process, answers, last_id: 0 };
        let hello = r#"{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}"#;
        server.ask("initialize", hello)?;
        server.send(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#.into()).map(|()| server)
    }

    fn send(&mut self, message: String) -> Result<()> {
        Ok(self.process.stdin.as_mut().ok_or("the server has no input")?.write_all((message + "\n").as_bytes())?)
    }

    fn ask(&mut self, method: &str, parameters: &str) -> Result<(String, Duration)> {
        self.last_id += 1;
        let request = format!(r#"{{"jsonrpc":"2.0","id":{},"method":"{method}","params":{parameters}}}"#, self.last_id);
        let (mut answer, start) = (String::new(), Instant::now());
        self.send(request)?;
        while !answer.contains(r#""id":"#) {
            answer.clear();
            self.answers.read_line(&mut answer)?.checked_sub(1).ok_or("the server has ended")?;
        }
        Ok((answer, start.elapsed()))
    }

    pub fn call(&mut self, (tool, arguments, expected): &Call) -> Result<(String, Duration)> {
        let (answer, time) = self.ask("tools/call", &format!(r#"{{"name":"{tool}","arguments":{arguments}}}"#))?;
        let is_right = !answer.contains(r#""isError":true"#) && answer.contains(expected);
        if is_right { Ok((answer, time)) } else { Err(format!("{tool} answered {answer:.300}").into()) }
    }

    pub fn time(&mut self, call: &Call) -> Result<Duration> {
        self.call(call).map(|(_, time)| time)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let _ = self.process.wait();
    }
}
