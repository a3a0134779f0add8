//! uv, and pip in a virtual environment.

use sandtree_testkit::{Fixture, fixture};

use crate::registry::Registry;
use crate::{assert_works, is_wanted};

const TEST: &str = "import unittest, answer
class Test(unittest.TestCase):
    def test(self):
        self.assertEqual(answer.VALUE, 42)
";

/// A project that needs the package `answer`, and the address of an index that has it.
fn project() -> (Fixture, String) {
    let fixture = fixture!().with_files(&[
        ("test_answer.py", TEST),
        (".gitignore", ".venv\n__pycache__\n"),
        ("../wheel/answer.py", "VALUE = 42\n"),
        ("../wheel/answer-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n"),
        ("../wheel/answer-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        (
            "../wheel/answer-1.0.dist-info/RECORD",
            "answer.py,,\nanswer-1.0.dist-info/METADATA,,\nanswer-1.0.dist-info/WHEEL,,\nanswer-1.0.dist-info/RECORD,,\n",
        ),
    ]);
    let registry = Registry::start(&fixture);
    fixture.host(&format!("cd ../wheel; python3 -m zipfile -c ../registry/{WHEEL} *")).ok();
    fixture
        .write(registry.folder.join("answer/index.html"), format!("<!DOCTYPE html><a href=\"/{WHEEL}\">{WHEEL}</a>"));
    (fixture, registry.url())
}

const WHEEL: &str = "answer-1.0-py3-none-any.whl";

#[test]
fn uv_installs_from_a_warm_cache_and_the_tests_pass() {
    if !is_wanted(&["python3", "uv"]) {
        return;
    }
    let (fixture, url) = project();
    let manifest = format!(
        "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = ['answer']\n\
         [tool.uv]\npython-downloads = 'never'\n[[tool.uv.index]]\nurl = '{url}'\ndefault = true\n"
    );
    fixture.write("pyproject.toml", manifest);
    fixture.host("uv sync && rm -r .venv").ok();
    let fixture = fixture.committed();
    assert_works(&fixture, || fixture.run("a", "uv run python -m unittest"), "").says("Ran 1 test");
}

/// pip asks an index again each time, so it is a package's own address that its cache can serve alone.
#[test]
fn pip_installs_into_a_new_environment_from_a_warm_cache_and_the_tests_pass() {
    if !is_wanted(&["python3"]) {
        return;
    }
    let (fixture, url) = project();
    let install = format!(
        "python3 -m venv .venv && .venv/bin/pip install --no-index --disable-pip-version-check --trusted-host 127.0.0.1 {url}/{WHEEL}"
    );
    fixture.host(&format!("{install} && rm -r .venv")).ok();
    let fixture = fixture.committed();
    let script = format!("{install} && .venv/bin/python -m unittest");
    assert_works(&fixture, || fixture.run("a", &script), "").says("Ran 1 test");
}
