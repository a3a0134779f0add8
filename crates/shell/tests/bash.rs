//! The parser against bash itself.
#![allow(clippy::expect_used, reason = "a test fails where bash is missing")]

use std::process::Command;

use sandtree_shell::{Form, Part, parse};

fn bash(arguments: &[&str]) -> std::process::Output {
    Command::new("bash").args(["-O", "extglob"]).args(arguments).env("LC_ALL", "C.UTF-8").output().expect("bash")
}

#[rustfmt::skip]
const SCRIPTS: &[&str] = &[
    "git commit -m \"$(cat <<'EOF'\nDon't (really) :) \"x `y\n\nEOF\n)\" && echo ok",
    "x=$(cat <<EOF\na ( b\nEOF)", "x=$(case a in a) echo b;; esac); echo $x", "echo \"$(echo \")\")\" $(echo a # it's\n)",
    "python3 - <<'EOF' 2>&1 | tail -3\nprint(1)\nEOF", "cat <<A <<-B; rm x\na\nA\n\tb\n\tB", "cat <<EOF\nEOFX\n  EOF\nit's\nEOF",
    "( (echo a) )", "((echo a); echo b)", "((i = (1 + 2) * 3))", "echo $((1<<2)) $[a[1]+2] $( (echo a) ) $((echo a) | b)",
    "select x in a b; do echo $x; done", "for f in *; { echo; }", "for f do :; done", "for ((i=0;i<3;i++)) do a; done",
    "echo a{b,c} ${x:-$(rm y)} ${#a[@]} ${x/\\}/'}'} `echo \\`a\\``", "exec {fd}>file 3<&- <>f >|g &>>h", "time ! a |& b",
    "a=(1 # one\n 2) b[$i]+=x; declare -a b=(x y)", "[[ $a =~ ^(a|#b)$ && ( -f x || a < b ) ]]", "cat < <(ls) >(wc) a<(b)",
    "f() ( a ); function g { b; }; function h() { c; } >x", "coproc a b; coproc n { c; }", "ls !(a) @(b|c(d))", "a &\nb & c",
    "if a; then b; elif c\nthen d; else e; fi >x", "until a; do b; done | c", "case a in (a|b) c;& d) ;;& *) e\nesac", "{ (a) }",
    "sed s/a$/b/ $ \"$\" a#b", "a &&\n\n# c\n b |\n c", "echo if then } {", "> x", "",
    "a &&", "a | | b", "; a", "a;;", "(a", "a)", "{ a }", "if a; fi", "while a; do; done", "echo 'a", "echo \"a", "echo `a",
    "echo $(a", "echo ${a", "a >", "a > ;", "f() a", "case a in a b", "done", "a | fi", "()", "echo a (b)", "a & ; b",
];

#[test]
fn it_takes_and_refuses_what_bash_does() {
    for script in SCRIPTS {
        assert_eq!(
            parse(script).is_ok(),
            bash(&["-n", "-c", script]).status.success(),
            "{script}: {:?}",
            parse(script)
        );
    }
}

#[test]
fn words_are_spelt_as_bash_spells_them() {
    let words = concat!(
        r#"r\m a\ b "a"'b'c "" "\a\"\$\\" '\' $'\x41\101\u00e9\n\'\q' $"x" a$ é#x $'a\0b' "it's" a"#,
        "\\\nb \"c\\\nd\" 2 >&1 # no"
    );
    let command = format!("printf '<%s>' {words}");
    let script = parse(&command).unwrap();
    let Form::Simple { words, .. } = &script[0].links[0].1.commands[0].form else { panic!("{script:?}") };
    let text = |part: &Part| match part {
        Part::Bare(text) | Part::Quoted(text) => text.clone(),
        other => panic!("{other:?}"),
    };
    let ours: String =
        words[2..].iter().map(|word| format!("<{}>", String::from_iter(word.iter().map(text)))).collect();
    assert_eq!(ours, String::from_utf8(bash(&["-c", &command]).stdout).unwrap());
}

#[test]
fn no_piece_of_a_script_and_no_nesting_makes_it_panic() {
    for script in SCRIPTS {
        for (at, _) in script.char_indices() {
            drop((parse(&script[..at]), parse(&script[at..])));
        }
    }
    for opener in ["( ", "$(", "${a:-", "\"${a:-", "{ ", "<(", "a=(", "@(\"$(", "f() ", "$[", "coproc ", "cat <<a\n$("]
    {
        assert!(parse(&opener.repeat(5000)).is_err(), "{opener}");
    }
}

#[test]
fn brackets_that_open_no_sum_take_no_exponential_time() {
    let documents = String::from_iter((0..30).map(|number| format!("$((cat <<a{number}\n")));
    let closed = |depth| format!("echo {}a{}", "$((b ".repeat(depth), ") )".repeat(depth));
    for script in ["$(( ".repeat(40), documents, closed(20), format!("echo \"${{a:-'{}'}}\"", closed(15))] {
        assert!(parse(&script).is_err(), "{script}");
    }
    assert!(parse(&closed(5)).is_ok());
}

#[test]
fn a_long_word_of_equals_signs_takes_no_quadratic_time() {
    assert!(parse(&format!("a[{}", "=".repeat(1 << 20))).is_ok());
}
