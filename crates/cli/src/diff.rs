//! `diff`: a patch or a list on standard output, and on standard error all else that a merge would do.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Progress, RelPath, Tree, escape, random_hex, remove_tree};
use sandtree_layers::Entry;
use sandtree_merge::Plan;
use sandtree_merge::patch::{self, Audience, Style};
use sandtree_runtime::{Project, Report, Sandbox, counted};
use sandtree_sys::signals::Signals;
use serde::{Deserialize, Serialize};

use crate::arguments::Diff;
use crate::output::{self, say};
use crate::summary;

/// The longest bar of `--stat`.
const BAR: usize = 40;

/// Where the output ends up, which for a request from a sandbox is not this process's own.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Viewer {
    is_terminal: bool,
    has_colour: bool,
}

impl Viewer {
    /// Text for a person has its control characters escaped, and leaves binary files out.
    pub fn plain(is_person: bool) -> Self {
        Self { is_terminal: is_person, has_colour: false }
    }

    pub fn of_stdout() -> Self {
        Self { is_terminal: io::stdout().is_terminal(), has_colour: output::has_colour(&io::stdout()) }
    }
}

pub fn diff(project: &Project, diff: &Diff, progress: &dyn Progress) -> Result<u8> {
    diff_for(Viewer::of_stdout(), project, diff, progress)
}

pub fn diff_for(viewer: Viewer, project: &Project, diff: &Diff, progress: &dyn Progress) -> Result<u8> {
    let sandbox = project.pick(diff.chosen.name.as_ref(), progress)?;
    sandbox.require_own_workspace()?;
    let review = sandbox.review(&diff.chosen.selection(), None, progress)?;
    let (plan, report) = (&review.plan, &review.report);
    output::clear_meter();
    if diff.format.json {
        return output::json(report).map(|()| 0);
    }
    match &diff.tool {
        Some(tool) => run_tool(tool, plan)?,
        None if diff.name_status => Screen::show(viewer, |screen| name_status(screen, report))?,
        None if diff.stat => Screen::show(viewer, |screen| stat(screen, plan))?,
        None => Screen::show(viewer, |screen| write_patch(screen, &sandbox, plan))?,
    }
    summary::cautions(report);
    summary::ignored(report);
    if sandbox.is_suspect()? {
        say("note: the machine went down before these files were on the disk, so some may be cut short");
    }
    Ok(0)
}

/// Standard output, or a pager where that is a terminal.
struct Screen {
    out: BufWriter<Box<dyn Write>>,
    audience: Audience,
    has_colour: bool,
    failure: io::Result<()>,
}

impl Screen {
    fn show(viewer: Viewer, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let audience = if viewer.is_terminal { Audience::Person } else { Audience::Program };
        // By our own output, so that nothing a sandbox says can start a program on the host.
        let mut pager = io::stdout().is_terminal().then(start_pager).flatten();
        // Ctrl-C is the pager's while it has the terminal.
        let _deaf = pager.as_ref().map(|_| Signals::new(&[Signal::INT]));
        let out: Box<dyn Write> = match pager.as_mut().and_then(|pager| pager.stdin.take()) {
            Some(input) => Box::new(input),
            None => Box::new(io::stdout().lock()),
        };
        let mut screen = Self { out: BufWriter::new(out), audience, has_colour: viewer.has_colour, failure: Ok(()) };
        let written = write(&mut screen);
        let Self { mut out, failure, .. } = screen;
        let flushed = failure.and_then(|()| out.flush());
        drop(out);
        pager.map(|mut pager| pager.wait()).transpose().doing(|| "wait for the pager")?;
        written.and(output::finish_writing(flushed))
    }

    fn paint(&self, style: Style, text: &str) -> String {
        let code = match style {
            Style::Header => "1",
            Style::Position => "36",
            Style::Removed => "31",
            Style::Added => "32",
            Style::Context => return text.into(),
        };
        if self.has_colour && !text.is_empty() { format!("\x1b[{code}m{text}\x1b[m") } else { text.into() }
    }

    fn line(&mut self, bytes: &[u8]) {
        if self.failure.is_ok() {
            self.failure = self.out.write_all(bytes).and_then(|()| self.out.write_all(b"\n"));
        }
    }
}

fn start_pager() -> Option<Child> {
    let has_less = || {
        std::env::split_paths(&std::env::var_os("PATH")?)
            .any(|folder| folder.join("less").is_file())
            .then(|| "less".into())
    };
    let pager = ["SANDTREE_PAGER", "PAGER"].into_iter().find_map(std::env::var_os).or_else(has_less)?;
    let options = std::env::var_os("LESS").unwrap_or_else(|| "FRX".into());
    let start =
        || Command::new("/bin/sh").arg("-c").arg(&pager).env("LESS", options).stdin(Stdio::piped()).spawn().ok();
    (!pager.is_empty() && pager != "cat").then(start)?
}

fn write_patch(screen: &mut Screen, sandbox: &Sandbox, plan: &Plan) -> Result<()> {
    let format = sandbox.object_format()?;
    for (path, old, new) in plan.shown() {
        let audience = screen.audience;
        let mut sink = |style, line: &[u8]| match audience {
            Audience::Program => screen.line(line),
            Audience::Person => screen.line(screen.paint(style, &escape::text(line)).as_bytes()),
        };
        if patch::write(path, (old, new), audience, format, &mut sink)? {
            say(format_args!(
                "note: {path} has control characters, so its patch is in binary form; on a terminal it shows as text"
            ));
        }
        if audience == Audience::Program && patch::is_too_large(old, new) {
            say(format_args!("note: {path} is too large for a patch, so `git apply` needs --exclude for it"));
        }
        if screen.failure.is_err() {
            break;
        }
    }
    Ok(())
}

fn name_status(screen: &mut Screen, report: &Report) -> Result<()> {
    let changes =
        report.listed_changes().map(|change| (&change.path, summary::letter(change.status), summary::path_of(change)));
    let mut lines: Vec<_> = changes
        .chain(report.conflicts.iter().map(|conflict| (&conflict.path, 'U', conflict.path.to_string())))
        .collect();
    lines.sort();
    lines.iter().for_each(|(_, letter, path)| screen.line(format!("{letter}\t{path}").as_bytes()));
    Ok(())
}

fn stat(screen: &mut Screen, plan: &Plan) -> Result<()> {
    let count = |(path, old, new): (&RelPath, _, _)| Ok((path.to_string(), patch::count_lines(path, old, new)?));
    let files = plan.shown().map(count).collect::<Result<Vec<_>>>()?;
    let counts = || files.iter().filter_map(|(_, lines)| *lines);
    let most = counts().map(|(added, removed)| added + removed).max().unwrap_or(0);
    let width = files.iter().map(|(path, _)| path.chars().count()).max().unwrap_or(0).min(60);
    let digits = most.to_string().len().max(3);
    for (path, lines) in &files {
        let bar =
            |style, sign: &str, lines: usize| screen.paint(style, &sign.repeat((lines * BAR).div_ceil(most.max(BAR))));
        let size = lines.map_or_else(
            || "Bin".into(),
            |(added, removed)| {
                format!(
                    "{:>digits$} {}{}",
                    added + removed,
                    bar(Style::Added, "+", added),
                    bar(Style::Removed, "-", removed)
                )
            },
        );
        screen.line(format!(" {path:width$} | {size}").trim_end().as_bytes());
    }
    if !files.is_empty() {
        let (added, removed) = counts().fold((0, 0), |sum, lines| (sum.0 + lines.0, sum.1 + lines.1));
        let total = format!(
            " {} changed, {}(+), {}(-)",
            counted(files.len(), "file"),
            counted(added, "insertion"),
            counted(removed, "deletion")
        );
        screen.line(total.as_bytes());
    }
    Ok(())
}

fn run_tool(tool: &OsStr, plan: &Plan) -> Result<()> {
    let folder = std::env::temp_dir().join(format!("sandtree-diff-{}", random_hex(16)));
    fs::DirBuilder::new().mode(0o700).create(&folder).doing(|| format!("make {}", folder.display()))?;
    let run = || {
        lay_out(&folder, plan)?;
        let mut script = tool.to_owned();
        script.push(" \"$@\"");
        let mut command = Command::new("/bin/sh");
        let mut tool = command
            .arg("-c")
            .arg(script)
            .arg("sh")
            .args(["before", "after"].map(|side| folder.join(side)))
            .spawn()
            .doing(|| "start the tool")?;
        // The folders must go even where the user interrupts the tool.
        let _deaf = Signals::new(&[Signal::INT]);
        tool.wait().doing(|| "wait for the tool")
    };
    let status = run();
    remove_tree(&folder).doing(|| format!("remove {}", folder.display()))?;
    // Diff tools report a difference through their status, so only the shell's own two count as failure.
    match status?.code() {
        Some(126 | 127) => Err(Error::new(
            "tool_failed",
            format!("cannot run {}", tool.display()),
            "name a program that compares two folders",
        )),
        _ => Ok(()),
    }
}

/// Links become files that hold their target, and nothing is executable: the tool runs on the host.
fn lay_out(folder: &Path, plan: &Plan) -> Result<()> {
    let tree = Tree::open(folder).doing(|| format!("open {}", folder.display()))?;
    let sides = ["before", "after"].map(|side| RelPath::root().join(side));
    sides
        .iter()
        .try_for_each(|side| tree.create_folder(side, 0o700))
        .doing(|| format!("write in {}", folder.display()))?;
    for (path, old, new) in plan.shown() {
        for (side, version) in sides.iter().zip([old, new]).filter(|(_, version)| version.entry.is_leaf()) {
            let (copy, action) = (side.join(path.as_bytes()), || format!("write a copy of {path}"));
            let mut file = tree
                .create_folders(&copy.parent(), 0o700)
                .and_then(|()| tree.create_file(&copy, 0o400))
                .doing(action)?;
            match &version.entry {
                Entry::Symlink { target } => file.write_all(target).doing(action)?,
                _ => version.write_to(path, &file)?,
            }
        }
    }
    Ok(())
}
