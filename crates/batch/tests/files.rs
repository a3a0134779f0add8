//! Task files as people save them, and as they get them wrong.

use std::path::Path;

use sandtree_batch::{Reader, Task, TaskFile, Work};
use sandtree_error::{Error, Result};
use sandtree_policy::Anchors;

const TOML: &str = r#"[[task]]
name = "build"
command = "make\nmake é"
memory = "512M"

[[task]]
name = "fix"
goal = "Fix it"
after = ["build"]
timeout = "90s"
env = { CI = "1" }
"#;

const FIRST: &str = r#"{"name": "build", "command": "make\nmake é", "memory": "512M"}"#;
const SECOND: &str = r#"{"name": "fix", "goal": "Fix it", "after": ["build"], "timeout": 90, "env": {"CI": 1}}"#;

fn read(bytes: &[u8]) -> Result<TaskFile> {
    let anchors = Anchors { home: Path::new("/home/me"), project: Path::new("/w"), base: Path::new("/w/ci") };
    let judge_name = |name: &str| if name.contains(' ') { Err(Error::new("name", "", "no spaces")) } else { Ok(()) };
    Reader { file: Path::new("t"), anchors, judge_name: &judge_name }.read(bytes)
}

fn tasks(bytes: &[u8]) -> Vec<Task> {
    let file = read(bytes).unwrap_or_else(|error| panic!("{error} in {}", String::from_utf8_lossy(bytes)));
    file.tasks.into_iter().map(|task| Task { line: None, ..task }).collect()
}

#[test]
fn every_format_however_it_is_saved_reads_like_the_clean_one() {
    let clean = tasks(TOML.as_bytes());
    assert_eq!((&clean[0].work, &clean[1].after[..]), (&Work::Script("make\nmake é".into()), &[0][..]));
    let texts = [
        TOML.into(),
        TOML.replace("[[task]]", "[[ Tasks ]] # one").replace("name =", "\tName=").replace(r#"["build"]"#, "' build '"),
        TOML.replace("\"make\\nmake é\"", "'''\nmake\nmake é\n'''")
            .replace("memory = \"512M", "limits.memory = \"512 MiB"),
        TOML.replace("[[task]]\nname = \"build\"", "[tasks.build]").replace("[[task]]\nname = \"fix\"", "[tasks.fix]"),
        format!("[{FIRST}, {SECOND}]"),
        format!("// mine\n{{\n  \"tasks\": [\n    {FIRST},\n    {SECOND},\n  ],\n  \"setup\": null\n}}\n"),
        format!("{FIRST}\n{SECOND}"),
        format!("# mine\n\n{FIRST},\n\n  {SECOND} \n\n").replace("\"goal\"", "\"command\": null, \"goal\""),
    ];
    for text in texts {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [text.as_bytes(), text.replace('\n', "\r").as_bytes(), windows.as_bytes(), &utf16] {
            assert_eq!(tasks(bytes), clean, "{text}");
        }
    }
    assert_eq!(tasks(FIRST.as_bytes()), clean[..1]);
}

#[test]
fn settings_stand_above_the_tasks_and_a_path_starts_at_the_file() {
    let text = format!("setup = 'npm ci'\nparallel = 3\nmax-containers = 2\nimage = './root.tar'\n{TOML}");
    let settings = read(text.as_bytes()).unwrap().settings;
    assert_eq!((settings.setup.as_deref(), settings.parallel), (Some("npm ci"), Some(3)));
    let policy = [("image".into(), "/w/ci/root.tar".into()), ("max_containers".into(), "2".into())];
    assert_eq!(settings.policy, policy);
}

#[test]
fn what_is_not_understood_is_named_with_its_line() {
    let task = |more: &str| format!("{TOML}[[task]]\ncommand = 'x'\n{more}");
    let cases = [
        (task("aftr = 'fix'"), 14, "unknown key `aftr` in a task; the nearest is `after`"),
        (task("name = 'fix'"), 14, "the name \"fix\" is taken, on line 7"),
        (task("name = 'a b'"), 14, "no spaces"),
        (task("after = [\n'fix',\n'fox']"), 16, "no task is named \"fox\""),
        (task("after = 'me'\nname = 'me'"), 14, "a cycle: me after me"),
        (TOML.replace("memory = \"512M\"", "after = 'fix'"), 4, "a cycle: build after fix after build"),
        (task("goal = 'y'"), 12, "either a `command`, or a `goal`"),
        (task("memory = 'lots'"), 14, "memory"),
        (task("timeout = 'soon'"), 14, "timeout: \"soon\""),
        (task("check = ' '"), 14, "`check` is empty"),
        (task("env = ['TOKEN']"), 14, "has no value"),
        (task("setup = 'x'"), 14, "above the first task"),
        (task("name = fix"), 14, "not TOML"),
        (format!("{FIRST}\n\n{}", &SECOND[..30]), 3, "not JSON"),
        (format!("[\n{FIRST}\n{SECOND}]"), 2, "not JSON"),
        (format!("{FIRST}\n{FIRST}"), 2, "taken, on line 1"),
        (format!("{FIRST}\n{{\"command\": \"a\", \"Command\": \"b\"}}"), 2, "given twice"),
        ("# nothing\n".into(), 1, "there is no task"),
    ];
    for (text, line, words) in cases {
        let Error { code, message, .. } = read(text.as_bytes()).unwrap_err();
        assert!(message.starts_with(&format!("t, line {line}: ")) && message.contains(words), "{message}\n{text}");
        assert_eq!(code, "tasks_invalid");
    }
}

#[test]
fn no_damage_to_a_file_causes_a_panic() {
    let mut random = fastrand::Rng::with_seed(9);
    let texts = [TOML.into(), format!("[{FIRST},\n{SECOND}]"), format!("{FIRST}\n{SECOND}")];
    for text in texts.iter().cycle().take(3000) {
        let mut bytes = text.clone().into_bytes();
        let at = random.usize(..bytes.len());
        bytes.splice(at..bytes.len().min(at + random.usize(..9)), random.choice(*b"[]{}\",=\n#\0\\'"));
        assert!(read(&bytes).map_or_else(|error| error.message.contains(", line "), |file| !file.tasks.is_empty()));
    }
}
