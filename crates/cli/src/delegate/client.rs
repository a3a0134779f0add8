//! sandtree inside: turns its command line into one request, and relays the answer.
//!
//! Nothing here is a defence, since a sandbox can write to the socket itself. What is refused here cannot be expressed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Result};
use sandtree_files::{ByteString, Quiet};
use sandtree_protocol::{Call, Event, Leftovers, Program};
use sandtree_runtime::delegation::{self, refused};
use sandtree_runtime::tools::Reply;
use sandtree_runtime::{Connection, Exchange, Name};

use super::request::{self, Order, Request, VERSION, Wish};
use crate::arguments::{Arguments, Chosen, Command, Fork, Merge, PolicyCommand, Undo};
use crate::diff::Viewer;
use crate::display::{self, Use};
use crate::policy_flags::PolicyFlags;
use crate::relay::{Wiring, attend};
use crate::{artifacts, calls, hook, mcp, policy};

const ON_THE_HOST: &str = "it is for the user, on the host; inside, the commands that act on descendants work";

/// The socket, where this process is in a sandbox that delegates.
pub fn socket() -> Option<OsString> {
    std::env::var_os(delegation::VARIABLE).filter(|socket| !socket.is_empty())
}

pub fn ask(socket: &OsStr, Arguments { folder, no_project, workspace, command }: Arguments) -> Result<u8> {
    if no_project || workspace.is_some() {
        return Err(refused("--no-project or --workspace", "a sandbox has only its own project"));
    }
    let asker = Asker { socket: socket.into(), named: folder };
    let send = |wish| asker.send(wish);
    match command {
        Command::Mcp(mcp) => mcp::inside(asker, mcp),
        Command::Policy(PolicyCommand::Schema) => policy::schema(),
        Command::Hook(asked) => Ok(hook::hook(&asked)),
        Command::Completions { shell } => crate::manual::completions(shell),
        Command::Manual { destination } => crate::manual::write(&destination),
        Command::Exec(exec) if !exec.background => {
            let call = calls::of_exec(&exec)?;
            let mut connection = send(Wish::Call(values(exec.name.clone(), &call)))?;
            let status = calls::see_through(None, &mut connection, &call, &Quiet)?;
            if exec.collect.is_empty() {
                return Ok(status);
            }
            let order = Order::Collect { name: exec.name, paths: exec.collect.into_iter().map(Into::into).collect() };
            artifacts::status_with(Ok(status), see_done(send(Wish::Order { order, json: false })?)?)
        }
        Command::Shell(shell) => {
            let call = calls::call(Program::Shell, Leftovers::Keep);
            calls::see_through(None, &mut send(Wish::Call(values(shell.name, &call)))?, &call, &Quiet)
        }
        Command::Browser(asked) => display::tell(asker.use_display(Use::of_browser(&asked)?)?, &asked.output),
        Command::Computer(asked) => display::tell(asker.use_display(Use::of_computer(&asked)?)?, &asked.output),
        command => see_done(send(Wish::Order { json: command.wants_json(), order: order(command)? })?),
    }
}

/// Relays the output of an order, and gives its exit status.
fn see_done(mut connection: Connection) -> Result<u8> {
    // The input may be a script's own, as in a `while read` loop, and these commands must leave it there.
    rustix::stdio::dup2_stdin(File::open("/dev/null").doing(|| "open /dev/null")?).doing(|| "close the input")?;
    attend(&mut connection, Wiring::Through(None)).map(sandtree_protocol::Status::exit_code)
}

pub struct Asker {
    socket: OsString,
    /// The folder of `-C`.
    named: Option<PathBuf>,
}

impl Asker {
    fn send(&self, wish: Wish) -> Result<Connection> {
        let folder = self.named.as_deref().unwrap_or(Path::new("."));
        let folder = folder.canonicalize().doing(|| format!("enter {}", folder.display()))?;
        let mut connection = delegation::connect(&self.socket)?;
        connection.channel.send(&VERSION);
        connection.channel.send(&Request { folder: folder.into(), is_folder_named: self.named.is_some(), wish });
        Ok(connection)
    }

    pub fn has_display(&self) -> bool {
        sandtree_runtime::display::is_announced(&self.socket)
    }

    fn use_display(&self, asked: Use) -> Result<Reply> {
        let mut exchange = Exchange::from(self.send(Wish::Order { order: Order::Display(asked), json: false })?);
        let reply = serde_json::from_reader(std::io::BufReader::new(&mut exchange));
        let (_, complaint) = exchange.finish()?;
        reply.map_err(|_| super::invalid(complaint))
    }

    /// A connection to a new worker for `mcp`.
    pub fn tools(&self) -> Result<UnixStream> {
        let (mut channel, action) = (self.send(Wish::Tools)?.channel, || "reach sandtree outside");
        match channel.wait().doing(action)? {
            Some(Event::Accepted) => channel.as_fd().try_clone_to_owned().map(Into::into).doing(action),
            Some(Event::Failed(error)) => Err(error),
            _ => Err(Connection::lost()),
        }
    }
}

fn values(name: Option<Name>, call: &Call) -> request::Call {
    let Call { program, cwd, timeout, terminal, variables, umask, .. } = call.clone();
    request::Call { name, program, cwd, timeout, terminal, variables, umask }
}

fn order(command: Command) -> Result<Order> {
    Ok(match command {
        Command::Fork(given) => Order::Fork(fork(given)?),
        Command::Diff(diff) if diff.tool.is_some() => {
            return Err(refused("diff --tool", "it would run on the host; pipe the patch to a program instead"));
        }
        Command::Diff(diff) => Order::Diff {
            chosen: chosen(diff.chosen),
            stat: diff.stat,
            name_status: diff.name_status,
            viewer: Viewer::of_stdout(),
        },
        Command::Merge(Merge { chosen: given, check, expect, rm, settling, accept_suspect, format: _ }) => {
            let check = check.map(Into::into);
            Order::Merge(request::Merge { chosen: chosen(given), check, expect, rm, settling, accept_suspect })
        }
        Command::Ls(list) => Order::List { labels: list.label },
        Command::Stop(stop) => Order::Stop { name: stop.name },
        Command::Discard(discard) => Order::Discard { names: discard.names, force: discard.force },
        Command::Exec(exec) => Order::Background(values(exec.name.clone(), &calls::of_exec(&exec)?)),
        Command::Read(read) => Order::Read { which: read.which, follow: read.follow },
        Command::Wait(wait) => Order::Wait { which: wait.which, timeout: wait.timeout },
        Command::Kill(kill) => Order::Kill(kill.which),
        Command::Log(log) => Order::Log { name: log.name, follow: log.follow, verify: log.verify },
        Command::Undo(Undo { name: Some(name), partial, settling, .. }) => Order::Undo { name, partial, settling },
        Command::Artifacts(asked) if asked.save.is_some() => {
            return Err(refused(
                "artifacts --save",
                "merge the child to hand its artifacts up, or use --cat REF >FILE",
            ));
        }
        Command::Artifacts(asked) => Order::Artifacts { name: asked.name, cat: asked.cat },
        Command::Handle(handle) => Order::Handle { name: handle.name },
        Command::Run(_) => return Err(refused("run", "use `sandtree fork $SANDTREE_NAME CHILD`, and then exec")),
        Command::Create(_) => return Err(refused("create", "use `sandtree fork $SANDTREE_NAME CHILD`")),
        Command::Cp(_) => return Err(refused("cp", "pipe the bytes, as in: sandtree exec CHILD -- cat FILE >FILE")),
        Command::Agents(_) => return Err(refused("agents", ON_THE_HOST)),
        Command::Image(_) => return Err(refused("image", ON_THE_HOST)),
        Command::Batch(_) => return Err(refused("batch", "the tool delegate_task runs tasks side by side")),
        Command::Init(_) => return Err(refused("init", ON_THE_HOST)),
        Command::Gc(_) => return Err(refused("gc", ON_THE_HOST)),
        Command::Trust(_) => return Err(refused("trust", ON_THE_HOST)),
        Command::Undo(_) => return Err(refused("undo --project", ON_THE_HOST)),
        Command::Doctor(_) => return Err(refused("doctor", ON_THE_HOST)),
        Command::Policy(_) => return Err(refused("policy", ON_THE_HOST)),
        Command::Publish(_) => return Err(refused("publish", ON_THE_HOST)),
        Command::Wire(_) => return Err(refused("wire", ON_THE_HOST)),
        Command::Unwire(_) => return Err(refused("unwire", ON_THE_HOST)),
        Command::Serve(_) => return Err(refused("serve", ON_THE_HOST)),
        Command::Ui(_) => return Err(refused("ui", ON_THE_HOST)),
        Command::Token(_) => return Err(refused("token", ON_THE_HOST)),
        Command::Export(_) => return Err(refused("export", ON_THE_HOST)),
        Command::Shell(_)
        | Command::Mcp(_)
        | Command::Hook(_)
        | Command::Completions { .. }
        | Command::Manual { .. }
        | Command::Browser(_)
        | Command::Computer(_) => {
            return Err(refused("this call", ON_THE_HOST));
        }
    })
}

fn chosen(Chosen { name, ignored, allow_protected, paths }: Chosen) -> request::Chosen {
    request::Chosen { name, ignored, allow_protected, paths: paths.into_iter().map(Into::into).collect() }
}

fn fork(given: Fork) -> Result<request::Fork> {
    let Fork { parent, children, scope, at, partial, fresh_display, accept_suspect, format: _, tagging, policy } =
        given;
    let flags = flags_of(&policy)?;
    if tagging.owner.is_some() {
        return Err(refused("--owner", "a pid here means nothing outside; use --ttl or --idle"));
    }
    let scope = scope.into_iter().map(Into::into).collect();
    Ok(request::Fork {
        parent,
        children,
        scope,
        at,
        partial,
        fresh_display,
        accept_suspect,
        labels: tagging.label,
        flags,
    })
}

/// Each as its key and value, for the authority to admit.
pub fn flags_of(policy: &PolicyFlags) -> Result<Vec<(String, ByteString)>> {
    let wishes = policy.wishes();
    if !wishes.files.is_empty() {
        return Err(refused("--policy", "give its rules as flags"));
    }
    let flag = |(key, value): (&str, OsString)| {
        Ok((key.to_owned(), if key == "env" { with_value(&value)? } else { value.into() }))
    };
    wishes.flags.into_iter().map(flag).collect()
}

/// `NAME[=VALUE]` as `NAME=VALUE`, from this process's own variables.
fn with_value(given: &OsStr) -> Result<ByteString> {
    if given.as_bytes().contains(&b'=') {
        return Ok(given.as_bytes().into());
    }
    let (name, value) = calls::variable(given)?;
    Ok(ByteString([&name, &b"="[..], &value].concat()))
}
