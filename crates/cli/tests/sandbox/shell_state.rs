//! The folder and variables that scripts carry from call to call.

use sandtree_testkit::{Run, fixture};

use crate::host::with_sandbox;

const SHOW: &str = "echo \"${PWD##*/},$A,$B\"";

#[test]
fn folder_and_exported_variables_last_also_past_a_stop() {
    let fixture = with_sandbox(fixture!());
    fixture.exec("a", "mkdir d; cd d; export A='one\n=two'; B=unexported").ok();
    fixture.exec("a", SHOW).prints("d,one\n=two,\n");
    fixture.sandtree(&["stop", "a"]).ok();
    fixture.sandtree(&["exec", "a", "--", "sh", "-c", SHOW]).prints("d,one\n=two,\n");
    fixture.exec("a", "unset A; cd - >/dev/null").ok();
    fixture.exec("a", SHOW).prints("project,,\n");
}

#[test]
fn a_change_to_an_exported_function_alone_is_carried() {
    if !sandtree_testkit::has_programs(&["bash"]) {
        return;
    }
    let fixture = with_sandbox(fixture!());
    for word in ["one", "two"] {
        fixture.exec("a", &format!("f() {{ echo {word}; }}; export -f f")).ok();
        fixture.exec("a", "read() { exit 9; }; f").ok().prints(&format!("{word}\n"));
    }
    fixture.exec("a", "unset -f f").ok();
    fixture.exec("a", "f").exits(127);
}

#[test]
fn cwd_and_env_hold_for_one_call_only() {
    let fixture = with_sandbox(fixture!().with_files(&[("d/file", "")]));
    fixture.sandtree(&["exec", "a", "--cwd", "d", "--env", "A=1", "-c", SHOW]).prints("d,1,\n");
    fixture.sandtree(&["exec", "a", "--cwd", "d/../d", "-c", SHOW]).prints("d,,\n");
    fixture.exec("a", SHOW).prints("project,,\n");
}

#[test]
fn run_starts_where_the_user_is() {
    let fixture = fixture!().with_files(&[("d/file", "")]).committed();
    fixture.host("cd d && $SANDTREE run -- ls").ok().prints("file\n");
    fixture.sandtree(&["-C", "d", "run", "--", "ls"]).ok().prints("file\n");
}

#[test]
fn odd_scripts_end_as_in_the_shell_and_the_next_call_works() {
    let fixture = with_sandbox(fixture!());
    let shell = if std::path::Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let scripts = [
        "cat <<END\ntext\nEND",
        "echo a # comment",
        "echo 'unclosed",
        "set -e; false; echo not reached",
        "exit 3",
        "",
        "echo $# \"$@\"",
        "echo a \\",
        "trap 'echo bye' EXIT; echo hi",
        "exec echo replaced",
        "exec >/dev/null 2>&1; false",
        "set -u; set -o noclobber; IFS=x; echo strict",
    ];
    for script in scripts {
        let expected = fixture.command(shell).args(["-c", script]).outcome();
        fixture.exec("a", script).exits(expected.code()).prints(&expected.stdout());
        fixture.exec("a", SHOW).ok().prints("project,,\n");
    }
}

#[test]
fn state_is_carried_out_of_a_script_that_fails() {
    let fixture = with_sandbox(fixture!());
    fixture.exec("a", "export A=1; unset PWD; exit 3").exits(3);
    fixture.exec("a", "set -e; export B=2 PATH=; false").exits(1);
    fixture.exec("a", SHOW).prints("project,1,2\n");
}

#[test]
fn a_folder_that_has_gone_gives_one_notice_and_runs_nothing() {
    let fixture = with_sandbox(fixture!());
    fixture.exec("a", "mkdir d; cd d; rmdir ../d").ok();
    fixture.exec("a", "echo ran").refuses("cwd_missing").says("the next call starts in").prints("");
    fixture.exec("a", SHOW).ok().prints("project,,\n");
}

#[test]
fn a_variable_too_large_to_pass_on_does_not_break_later_calls() {
    let fixture = with_sandbox(fixture!());
    fixture.exec("a", "export A=$(seq 100000)").ok();
    fixture.exec("a", "echo works").ok().prints("works\n");
}
