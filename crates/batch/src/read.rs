//! Reads a task file. Its spelling is forgiven and its meaning is not: what is not understood is an error with a line.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::Duration;

use sandtree_error::{Error, Result};
use sandtree_policy::{Anchors, Rule, Stated, Time, nearest, text_of};

use crate::formats::{self, Flaw, Node, Value};
use crate::{Settings, Task, TaskFile, Work, ancestry};

const LIMITS: &[&str] = &["memory", "cpus", "pids", "disk"];
const OF_BOTH: &[&str] = &["agent", "check", "timeout", "image", "env", "limits"];
const OF_TASK: &[&str] = &["name", "command", "goal", "after", "cwd", "workspace"];
const OF_POOL: &[&str] = &["container_capacity", "max_containers"];
const OF_FILE: &[&str] = &["tasks", "task", "setup", "parallel", "retries"];

pub struct Reader<'a> {
    pub file: &'a Path,
    /// Where the path of an image starts.
    pub anchors: Anchors<'a>,
    /// Says what is wrong with a task's name.
    pub judge_name: &'a dyn Fn(&str) -> Result<()>,
}

pub fn invalid(file: &Path, line: usize, cause: &str) -> Error {
    let hint = "nothing was started; `sandtree batch --help` shows a task file";
    Error::new("tasks_invalid", format!("{}, line {line}: {cause}", file.display()), hint)
}

/// A table whose keys are all known.
struct Fields(BTreeMap<&'static str, Node>);

fn text(key: &str, node: Node) -> Result<String, Flaw> {
    match node.value {
        Value::Text(text) if text.trim().is_empty() => Err((node.line, format!("`{key}` is empty"))),
        Value::Text(text) if text.contains('\0') => Err((node.line, format!("`{key}` has a zero byte"))),
        Value::Text(text) | Value::Bare(text) => Ok(text.trim().into()),
        _ => Err((node.line, format!("`{key}` takes text"))),
    }
}

/// Text that is passed on as it is, and may be empty.
fn exact(key: &str, node: Node) -> Result<String, Flaw> {
    match node.value {
        Value::Text(text) if !text.contains('\0') => Ok(text),
        _ => text(key, node),
    }
}

/// A list of one needs no brackets.
fn items(node: Option<Node>) -> Vec<Node> {
    match node {
        Some(Node { value: Value::List(items), .. }) => items,
        other => other.into_iter().collect(),
    }
}

fn plain(key: &str) -> String {
    key.trim().to_lowercase().replace('-', "_")
}

impl Fields {
    fn new(what: &str, node: Node, known: &[&[&'static str]]) -> Result<Self, Flaw> {
        let Value::Table(entries) = node.value else { return Err((node.line, format!("{what} is a table of keys"))) };
        let (mut fields, known) = (BTreeMap::new(), known.concat());
        for (key, line, node) in entries.into_iter().filter(|(key, ..)| key != "$schema") {
            let own = plain(&key);
            let &name = known.iter().find(|name| **name == own).ok_or_else(|| match OF_FILE.contains(&&*own) {
                true => (line, format!("`{key}` is for the whole file, and stands above the first task")),
                false => {
                    let nearest = nearest(&format!("{own:.40}"), known.iter().copied());
                    (line, format!("unknown key `{key:.40}` in {what}; the nearest is `{nearest}`"))
                }
            })?;
            if !matches!(node.value, Value::Nothing) && fields.insert(name, node).is_some() {
                return Err((line, format!("`{name}` is given twice")));
            }
        }
        Ok(Self(fields))
    }

    fn text(&mut self, key: &str) -> Result<Option<String>, Flaw> {
        self.parsed(key, |text| Ok(text.into()))
    }

    fn parsed<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, Flaw> {
        let read = |node: Node| {
            let (line, text) = (node.line, text(key, node)?);
            parse(&text).map_err(|why| (line, format!("{key}: {text:?} {why}")))
        };
        self.0.remove(key).map(read).transpose()
    }

    fn timeout(&mut self) -> Result<Option<Duration>, Flaw> {
        self.parsed("timeout", |text| text.to_lowercase().parse::<Time>().map(Into::into))
    }

    fn count(&mut self, key: &str, least: usize) -> Result<Option<usize>, Flaw> {
        let why = format!("is not a whole number from {least} to 1000");
        self.parsed(key, |text| text.parse().ok().filter(|count| (least..=1000).contains(count)).ok_or(why.clone()))
    }

    fn work(&mut self, line: usize) -> Result<Work, Flaw> {
        match (self.0.remove("command"), self.text("goal")?) {
            (Some(Node { value: Value::List(words), .. }), None) if !words.is_empty() => {
                words.into_iter().map(|word| exact("command", word)).collect::<Result<_, _>>().map(Work::Argv)
            }
            (Some(_), None) if self.0.contains_key("agent") => Err((line, "`agent` goes with a `goal`".into())),
            (Some(script), None) => text("command", script).map(Work::Script),
            (None, Some(goal)) => Ok(Work::Goal(goal)),
            _ => Err((line, "a task has either a `command`, or a `goal` for an agent".into())),
        }
    }
}

impl Reader<'_> {
    pub fn read(&self, bytes: &[u8]) -> Result<TaskFile> {
        let text = text_of(self.file, bytes).map_err(|error| Error::new("tasks_invalid", error.message, error.hint))?;
        formats::parse(&text).and_then(|top| self.file(top)).map_err(|(line, cause)| invalid(self.file, line, &cause))
    }

    fn file(&self, top: Node) -> Result<TaskFile, Flaw> {
        let has = |keys: [&str; 2]| matches!(&top.value, Value::Table(all) if all.iter().any(|it| keys.contains(&&*plain(&it.0))));
        if !matches!(top.value, Value::Table(_)) || (has(["command", "goal"]) && !has(["tasks", "task"])) {
            return Ok(TaskFile { tasks: self.tasks(items(Some(top)))?, ..TaskFile::default() });
        }
        let mut fields = Fields::new("the file", top, &[OF_FILE, OF_BOTH, LIMITS, OF_POOL])?;
        let mut nodes = Vec::from_iter(["task", "tasks"].into_iter().flat_map(|key| items(fields.0.remove(key))));
        nodes = nodes.into_iter().flat_map(by_name).collect();
        nodes.sort_by_key(|node| node.line);
        let settings = Settings {
            setup: fields.text("setup")?,
            check: fields.text("check")?,
            agent: fields.text("agent")?.map(|name| name.to_lowercase()),
            parallel: fields.count("parallel", 1)?,
            retries: fields.count("retries", 0)?,
            timeout: fields.timeout()?,
            policy: self.policy(fields)?,
        };
        Ok(TaskFile { tasks: self.tasks(nodes)?, settings })
    }

    fn tasks(&self, nodes: Vec<Node>) -> Result<Vec<Task>, Flaw> {
        let (mut tasks, mut named, mut places) = (Vec::<Task>::new(), Vec::new(), HashMap::new());
        for node in nodes {
            let (line, mut fields) = (node.line, Fields::new("a task", node, &[OF_TASK, OF_BOTH, LIMITS])?);
            let name_line = fields.0.get("name").map_or(line, |name| name.line);
            named.push(items(fields.0.remove("after")));
            let task = self.task(line, fields)?;
            if let Some(name) = &task.name
                && let Some((_, first)) = places.insert(name.clone(), (tasks.len(), name_line))
            {
                return Err((name_line, format!("the name \"{name}\" is taken, on line {first}")));
            }
            tasks.push(task);
        }
        let mut lines = HashMap::new();
        for (at, node) in named.into_iter().enumerate().flat_map(|(at, all)| all.into_iter().map(move |it| (at, it))) {
            let (line, name) = (node.line, text("after", node)?);
            let &(earlier, _) = places.get(&name).ok_or((line, format!("after: no task is named {name:?}")))?;
            tasks[at].after.extend(lines.insert((at, earlier), line).is_none().then_some(earlier));
        }
        match ancestry(0..tasks.len(), |task| &tasks[task].after) {
            Ok(_) if tasks.is_empty() => Err((1, "there is no task".into())),
            Ok(_) => Ok(tasks),
            Err(cycle) => {
                let names = Vec::from_iter(cycle.iter().filter_map(|&task| tasks[task].name.as_deref()));
                Err((lines[&(cycle[0], cycle[1])], format!("these tasks form a cycle: {}", names.join(" after "))))
            }
        }
    }

    fn task(&self, line: usize, mut fields: Fields) -> Result<Task, Flaw> {
        let judged = |name: &str| match (self.judge_name)(name) {
            Ok(()) => Ok(name.to_owned()),
            Err(error) => Err(format!("cannot name a sandbox; {}", error.hint)),
        };
        Ok(Task {
            name: fields.parsed("name", judged)?,
            line: Some(line),
            work: fields.work(line)?,
            after: Vec::new(),
            agent: fields.text("agent")?.map(|name| name.to_lowercase()),
            check: fields.text("check")?,
            timeout: fields.timeout()?,
            cwd: fields.text("cwd")?,
            workspace: fields.text("workspace")?,
            policy: self.policy(fields)?,
        })
    }

    /// The keys that are left, which a policy reads.
    fn policy(&self, mut fields: Fields) -> Result<Vec<(String, String)>, Flaw> {
        let mut given = Vec::new();
        for node in items(fields.0.remove("env")) {
            let Value::Table(entries) = node.value else {
                given.push(("env", node.line, exact("env", node)?));
                continue;
            };
            for (name, line, value) in entries {
                given.push(("env", line, format!("{}={}", name.trim(), exact("env", value)?)));
            }
        }
        let limits = fields.0.remove("limits").map(|node| Fields::new("`limits`", node, &[LIMITS])).transpose()?;
        for (key, node) in fields.0.into_iter().chain(limits.into_iter().flat_map(|limits| limits.0)) {
            given.push((key, node.line, text(key, node)?));
        }
        given.sort();
        let read = |(key, line, value): (&str, usize, String)| {
            let stated = Stated::from_flag(key, value.as_ref(), &self.anchors);
            match stated.map_err(|error| (line, error.message.trim_start_matches('-').to_owned()))?.rule {
                Rule::Env(name, None) => {
                    Err((line, format!("env: {name} has no value; only --env passes one of yours")))
                }
                Rule::Env(..) => Ok((key.into(), value)),
                rule => Ok((key.into(), rule.value())),
            }
        };
        given.into_iter().map(read).collect()
    }
}

/// `[tasks.NAME]` is a task of that name.
fn by_name(node: Node) -> Vec<Node> {
    let is_task = |(key, _, node): &(String, _, Node)| {
        matches!(node.value, Value::Table(_)) && !matches!(&**key, "env" | "limits")
    };
    let named = |(name, line, mut node): (String, usize, Node)| {
        if let Value::Table(entries) = &mut node.value {
            entries.insert(0, ("name".into(), line, Node { line, value: Value::Text(name) }));
        }
        Node { line, ..node }
    };
    match node.value {
        Value::Table(entries) if entries.iter().any(is_task) => entries.into_iter().map(named).collect(),
        _ => vec![node],
    }
}
