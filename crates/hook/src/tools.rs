//! What the agents' own tools do, by their names and arguments.

use sandtree_error::Result;
use sandtree_wiring::Agent;
use serde_json::Value;

use crate::bounds::{Access, Bounds};
use crate::denial::{self, bad_input};
use crate::programs::glob_of_type;
use crate::script::{Judge, Scope};
use crate::sweep::Filter;
use crate::{Request, Surroundings};

/// Who may change the project.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writers {
    Open,
    /// Only the MCP server's tools, in a sandbox.
    OrchestratorOnly,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tool {
    Shell,
    Write,
    Patch,
    Read,
    ReadMany,
    Search,
    /// It makes a branch and a checkout on the host.
    Worktree,
    /// One of the MCP server's.
    Ours,
    Other,
}

#[rustfmt::skip]
const TOOLS: &[(Tool, &[&str])] = &[
    (Tool::Shell, &[
        "bash", "shell", "powershell", "monitor", "run_shell_command", "exec_command", "shell_command", "local_shell",
    ]),
    (Tool::Write, &["write", "edit", "multiedit", "notebookedit", "write_file", "replace", "text_editor"]),
    (Tool::Patch, &["apply_patch", "patch"]),
    (Tool::Read, &["read", "notebookread", "read_file", "read_image", "view_image"]),
    (Tool::ReadMany, &["read_many_files"]),
    (Tool::Search, &["grep", "grep_search", "search_file_content"]),
    (Tool::Worktree, &["enterworktree"]),
];

const OURS: &[&str] = &["mcp__sandtree__", "mcp_sandtree_", "sandtree__", "sandtree_"];
const FILE: &[&str] = &["file_path", "filePath", "path", "notebook_path", "absolute_path", "source"];
const FOLDER: &[&str] = &["dir_path", "directory", "workdir", "path"];
const GLOBS: &[&str] = &["glob", "include", "include_pattern", "paths"];

/// The files that a patch in Codex's format names.
pub(crate) fn patched(patch: &str) -> impl Iterator<Item = (Access, &str)> {
    let headers = [
        ("*** Add File:", Access::Write),
        ("*** Update File:", Access::Write),
        ("*** Move to:", Access::Write),
        ("*** Delete File:", Access::Replace),
    ];
    let named = move |line| {
        headers.into_iter().find_map(|(header, access)| Some((access, str::trim(line).strip_prefix(header)?.trim())))
    };
    patch.lines().filter_map(named)
}

impl Request {
    fn kind(&self) -> Tool {
        let name = self.tool.to_lowercase();
        let name = name.strip_prefix("developer__").unwrap_or(&name);
        match TOOLS.iter().find(|(_, names)| names.contains(&name)) {
            Some((Tool::Write, _)) if self.input["command"] == "view" => Tool::Read,
            // It can also listen to a socket.
            Some(_) if name == "monitor" && self.input["command"].is_null() => Tool::Other,
            Some((tool, _)) => *tool,
            None if OURS.iter().any(|start| name.starts_with(start)) => Tool::Ours,
            None => Tool::Other,
        }
    }

    /// The text under each of `keys`, also in lists.
    fn texts(&self, keys: &[&str]) -> Vec<&str> {
        let values = keys.iter().map(|&key| &self.input[key]);
        let members = values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), |list| list));
        members.filter_map(Value::as_str).filter(|text| !text.is_empty()).collect()
    }

    fn required(&self, keys: &[&str]) -> Result<Vec<&str>> {
        let texts = Some(self.texts(keys)).filter(|texts| !texts.is_empty());
        texts.ok_or_else(|| bad_input(format_args!("{} has no {}", self.tool, keys[0])))
    }

    /// Whether it may name a file or a command. Other tools work wherever the agent is, and whatever the policy.
    pub fn needs_policy(&self) -> bool {
        self.kind() != Tool::Other || !self.texts(&[FILE, FOLDER, &["file_paths", "paths"]].concat()).is_empty()
    }

    pub fn judge(&self, surroundings: &Surroundings, writers: Writers) -> Result<()> {
        let (bounds, tool) = (Bounds::new(surroundings, self.agent), self.kind());
        let mut judge = Judge::new(&bounds);
        let mut scope = Scope::at(&self.cwd);
        if tool == Tool::Shell {
            self.texts(FOLDER).iter().take(1).for_each(|folder| scope = scope.entering(folder));
        }
        match tool {
            Tool::Shell | Tool::Worktree if writers == Writers::OrchestratorOnly => {
                Err(denial::orchestrator_only(&self.tool))
            }
            Tool::Shell => match &self.required(&["command", "cmd"])?[..] {
                words if self.input["command"].is_array() => {
                    judge.words(&Vec::from_iter(words.iter().map(|&word| word.into())), &scope)
                }
                scripts => scripts.iter().try_for_each(|script| judge.text(script, &scope)),
            },
            Tool::Write | Tool::Patch => self.changed(tool)?.into_iter().try_for_each(|(access, path)| {
                let paths = self.readings(path, surroundings);
                paths.iter().try_for_each(|path| judge.touch(access, path, &scope))?;
                let is_note = |path: &String| scope.path(path).is_some_and(|path| bounds.is_note(&path));
                match writers == Writers::Open || paths.iter().all(is_note) {
                    true => Ok(()),
                    false => Err(denial::orchestrator_only(&self.tool)),
                }
            }),
            Tool::Read | Tool::Worktree | Tool::Other => {
                let (access, paths) = match tool {
                    Tool::Read => (Access::Read, self.required(FILE)?),
                    _ => (Access::Mention, self.texts(&[FILE, FOLDER, &["file_paths", "paths"]].concat())),
                };
                let paths = paths.into_iter().flat_map(|path| self.readings(path, surroundings));
                Vec::from_iter(paths).iter().try_for_each(|path| judge.touch(access, path, &scope))
            }
            Tool::Search | Tool::ReadMany => self.search(tool, &judge, &scope, surroundings),
            Tool::Ours => self.in_sandbox(judge, &scope),
        }
    }

    fn changed(&self, tool: Tool) -> Result<Vec<(Access, &str)>> {
        if tool == Tool::Write {
            return Ok(self.required(FILE)?.into_iter().map(|path| (Access::Write, path)).collect());
        }
        let patches = self.input.as_str().into_iter().chain(self.texts(&["command", "input", "patch", "patchText"]));
        let files = Some(Vec::from_iter(patches.flat_map(patched))).filter(|files| !files.is_empty());
        files.ok_or_else(|| bad_input("the patch names no file"))
    }

    /// Each way in which the agent may take `path`. Some work out `..` by the letter, and some leave it to the kernel.
    fn readings(&self, path: &str, surroundings: &Surroundings) -> Vec<String> {
        let path = match path.trim().strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => format!("{}{rest}", surroundings.home.display()),
            None => path.into(),
        };
        let mut readings = vec![path.clone()];
        if path.contains("..") || path.trim() != path {
            readings.push(crate::paths::by_the_letter(&self.cwd.join(path.trim())).to_string_lossy().into());
        }
        // Gemini CLI takes `@FILE` for FILE.
        readings.extend(path.strip_prefix('@').filter(|_| self.agent == Agent::Gemini).map(Into::into));
        readings
    }

    fn search(&self, tool: Tool, judge: &Judge, scope: &Scope, surroundings: &Surroundings) -> Result<()> {
        let heeds_git =
            self.input["no_ignore"] != true && self.input["file_filtering_options"]["respect_git_ignore"] != false;
        let mut filter = Filter { skips_ignored: heeds_git, ..Filter::default() };
        self.texts(&["exclude"]).iter().for_each(|glob| filter.leave_out(glob));
        self.texts(&["type"]).iter().for_each(|kind| filter.choose(&glob_of_type(kind)));
        let mut tops = self.texts(FOLDER);
        for glob in self.texts(GLOBS) {
            if tool == Tool::ReadMany && !glob.contains(['*', '?', '{']) {
                tops.push(glob);
            } else {
                // Claude Code takes several with spaces between, or with commas where there are no braces.
                let globs =
                    glob.split_whitespace().flat_map(|word| word.split(|one| one == ',' && !word.contains('{')));
                globs.for_each(|glob| filter.choose(glob));
            }
        }
        let mut searches = Vec::from_iter(tops.iter().map(|&top| (top, filter.clone())));
        if tool == Tool::ReadMany {
            searches.iter_mut().for_each(|(_, filter)| filter.chosen.clear());
        }
        if tops.is_empty() || (tool == Tool::ReadMany && !filter.chosen.is_empty()) {
            searches.push((".", filter));
        }
        searches.iter().try_for_each(|(top, filter)| {
            self.readings(top, surroundings).iter().try_for_each(|top| judge.sweep(top, filter, scope))
        })
    }

    /// The sandbox sees to the files. The list of denied commands is the hook's alone, so it holds there too.
    fn in_sandbox(&self, judge: Judge, scope: &Scope) -> Result<()> {
        let Some(mut judge) = judge.for_commands_only() else { return Ok(()) };
        // The server also takes a list in a string.
        let tasks = self.input["tasks"].as_str().and_then(|text| serde_json::from_str(text).ok());
        let tasks: &Value = tasks.as_ref().unwrap_or(&self.input["tasks"]);
        let holders = [&self.input, tasks].into_iter().chain(tasks.as_array().into_iter().flatten());
        let mut scripts =
            holders.flat_map(|holder| ["command", "cmd", "check"].map(|key| holder[key].as_str())).flatten();
        scripts.try_for_each(|script| judge.text(script, scope))
    }
}
