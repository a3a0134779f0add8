"""The console in Chromium, in the test's project. Arguments: its address, sandtree, and Chromium."""

import json
import os
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

URL, SANDTREE, CHROMIUM = sys.argv[1:]
MARKUP = "<img src=x onerror=alert(1)><b id=planted>"

SERVER = """import time

from .store import Sessions

TIMEOUT = 30


def login(request, sessions: Sessions):
    user = request.form["user"]
    if not sessions.check(user, request.form["password"]):
        return 401, "wrong user or password"
    return 200, sessions.open(user, expires=time.time() + TIMEOUT)
"""

LIMITER = """class Limiter:
    def __init__(self, most=5):
        self.most, self.failures = most, {}

    def allows(self, user):
        return self.failures.get(user, 0) < self.most
"""

CHART = """<svg xmlns="http://www.w3.org/2000/svg" width="300" height="120"><rect y="60" width="80" height="60" \
fill="#c98a2b"/><rect x="110" y="20" width="80" height="100" fill="#c98a2b"/></svg>"""


def sandtree(*words):
    done = subprocess.run([SANDTREE, *words], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done
    return done.stdout


def sh(name, script, **variables):
    sandtree("exec", name, *(f"--env={key}={value}" for key, value in variables.items()), "-c", script)


def picture(page, name):
    if "PICTURES" in os.environ:
        page.screenshot(path=f"{os.environ['PICTURES']}/console-{name}.png")


def make_tree():
    Path("app").mkdir()
    Path("app/server.py").write_text(SERVER)
    sandtree("create", "main", "--allow-host=allowed.test", "--resolve=*.test=127.0.0.1", "--label=agent=lead")
    sandtree("fork", "main", "rate-limit", "session-timeout", "docs")
    sandtree("fork", "docs", "docs-examples")
    guard = r'/user = request/a\    if not limiter.allows(user):\n        return 429, "try again later"'
    edits = "s/Sessions):/Sessions, limiter: Limiter):/; 3i from .limiter import Limiter"
    script = 'sed -i -e "$EDITS" -e "$GUARD" app/server.py; printf %s "$TEXT" >app/limiter.py'
    sh("rate-limit", script, EDITS=edits, GUARD=guard, TEXT=LIMITER)
    sh("session-timeout", "sed -i 's/Sessions):/Sessions, timeout=TIMEOUT):/' app/server.py")
    sh("docs", "echo '# Logging in' >LOGIN.md")
    sh("docs-examples", "seq 5000 >examples.txt")


def reviews_by_keyboard(page):
    title, dialog = page.get_by_role("heading", level=1), page.get_by_role("dialog")
    expect(title).to_have_text("docs")
    for name in ["docs-examples", "rate-limit"]:
        page.keyboard.press("j")
        expect(title).to_have_text(name)
    expect(page.locator("tr.added mark")).to_have_text(", limiter: Limiter")
    expect(page.get_by_text("is also changed by session-timeout")).to_be_visible()
    picture(page, "light")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    picture(page, "dark")
    page.keyboard.press("t")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == light

    # What changes behind an open dialog has not been reviewed.
    page.keyboard.press("m")
    expect(dialog).to_contain_text("This merges 2 files into main")
    sh("rate-limit", "echo late >late")
    for key in ["Tab", "Enter"]:
        page.keyboard.press(key)
    expect(dialog).to_contain_text("That did not work")
    page.keyboard.press("Escape")
    expect(page.locator("summary", has_text="late")).to_be_visible()
    assert sandtree("diff", "main") == ""
    for key in ["m", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_text("There is nothing to merge.")).to_be_visible()
    assert "app/limiter.py" in sandtree("diff", "main", "--name-status")

    page.keyboard.press("j")
    expect(page.get_by_text("These conflict")).to_be_visible()
    page.keyboard.press("m")
    expect(dialog.get_by_role("button", name="Take the sandbox's")).to_be_visible()
    picture(page, "conflict")
    page.keyboard.press("Enter")
    expect(dialog).to_have_count(0)
    page.keyboard.press("d")
    expect(dialog).to_contain_text("unmerged work: 1 changed path")
    dialog.get_by_role("button", name="Discard its work").click()
    expect(page.get_by_role("link", name="session-timeout")).to_have_count(0)
    assert "session-timeout" not in sandtree("ls")

    expect(title).to_have_text("rate-limit")
    page.keyboard.press("k")
    expect(page.locator("details", has_text="examples.txt").locator("tr")).to_have_count(1000)
    page.get_by_role("button", name="Show more of 4001 lines").click()
    expect(page.locator("details", has_text="examples.txt").locator("tr")).to_have_count(2000)
    page.keyboard.press("k")
    expect(title).to_have_text("docs")
    page.keyboard.press("d")
    expect(dialog).to_contain_text("docs-examples has unmerged work")
    page.keyboard.press("Escape")


def takes_all_for_text(page):
    sandtree("create", "odd", "--display", "--allow-host=allowed.test", f"--label=note={MARKUP}")
    page.get_by_role("link", name="odd").click()
    script = r"""echo "$M" | tee "$M" "$SANDTREE_ARTIFACTS/$M.md"; printf 'a\342\200\256b\033]0;x\007'
        echo x >"$(printf 'new\nline\342\200\256')"; git add -A; git -c user.name=a -c user.email=a@b commit -qm "$M"
        echo "<b id=planted>" >"$SANDTREE_ARTIFACTS/$M.csv"; printf %s "$CHART" >$SANDTREE_ARTIFACTS/chart.svg
        curl -s http://denied.test/ || true"""
    sh("odd", f"{script} # {MARKUP}", M=MARKUP, CHART=CHART)
    sh("odd", "echo '<h1>A page</h1>' >/tmp/index.html; busybox httpd -p 3000 -h /tmp")
    sandtree("browser", "odd", "navigate", "localhost:3000")
    sandtree("browser", "odd", "screenshot", "--output", "../shot.png")
    expect(page.locator("summary code", has_text=MARKUP)).to_be_visible()
    expect(page.locator("td.text", has_text=MARKUP)).to_be_visible()
    expect(page.locator(".notice li", has_text=MARKUP)).to_be_visible()
    expect(page.locator(".badge", has_text="display")).to_be_visible()
    picture(page, "markup")

    page.keyboard.press("2")
    page.locator("summary", has_text="#1").click()
    expect(page.locator("pre.output")).to_contain_text(f"{MARKUP}\na<U+202E>b<U+001B>]0;x<U+0007>")
    expect(page.locator("ul.files")).to_contain_text("new<U+000A>line<U+202E>")
    expect(page.locator("table.list")).to_contain_text("denied.test")
    picture(page, "calls")
    page.locator("summary", has_text="#4").click()
    expect(page.get_by_alt_text("Its screenshot")).to_have_js_property("naturalWidth", 1024)
    page.get_by_role("button", name="Allow").first.click()
    page.get_by_role("dialog").get_by_role("button", name="Allow").click()
    expect(page.get_by_text("It may now reach denied.test")).to_be_visible()
    sandtree("exec", "odd", "--background", "-c", "echo serving; sleep 600")
    page.locator("summary", has_text="serving").click()
    expect(page.locator("pre.output").first).to_have_text("serving\n")
    picture(page, "screenshot")

    page.keyboard.press("3")
    expect(page.locator("pre.output")).to_have_text("<b id=planted>")
    expect(page.locator(".notice", has_text=MARKUP)).to_contain_text("was refused")
    expect(page.get_by_alt_text("chart.svg")).not_to_have_js_property("naturalWidth", 0)
    with page.expect_download() as download:
        page.locator("article", has_text=".csv").get_by_role("button", name="Download").click()
    assert download.value.path().read_text() == "<b id=planted>\n"
    picture(page, "artifacts")
    page.keyboard.press("4")
    expect(page.locator("tr", has_text="denied.test")).to_contain_text("allow_host")
    picture(page, "policy")
    assert page.locator("#planted, img[src=x]").count() == 0


def follows_a_batch(page):
    tasks = [{"name": "quick", "command": "echo said | tee new"}, {"name": "slow", "command": "sleep 600"}]
    Path("../tasks.json").write_text(json.dumps({"task": tasks}))
    with subprocess.Popen([SANDTREE, "batch", "../tasks.json", "--name=nightly"], stderr=subprocess.DEVNULL) as batch:
        try:
            page.get_by_role("link", name="nightly 1/2").click()
            expect(page.locator("tr", has_text="slow")).to_contain_text("running")
            picture(page, "batch")
            page.locator("tr", has_text="slow").get_by_role("button", name="Abort").click()
            page.get_by_role("dialog").get_by_role("button", name="Abort").click()
            expect(page.locator("tr", has_text="slow")).to_contain_text("aborted")
            page.locator("tr", has_text="quick").get_by_role("button", name="Output").click()
            expect(page.get_by_role("dialog")).to_contain_text("said")
        except BaseException:
            batch.terminate()
            raise


def shows_a_principal_its_jobs(page):
    token = sandtree("token", "create", "ann").strip()
    with subprocess.Popen(
        [SANDTREE, "serve", "--listen=0", "--project=.", "--json"], stdout=subprocess.PIPE
    ) as gateway:
        try:
            url, headers = json.loads(gateway.stdout.readline())["urls"][0], {"X-API-Key": token}
            job = page.request.post(f"{url}/v1/jobs", headers=headers, data={"labels": {"ticket": "7"}}).json()["id"]
            page.request.put(f"{url}/v1/jobs/{job}/sandboxes/root/file?path=new", headers=headers, data="x")
            page.goto(url)
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_role("combobox")).to_contain_text("ticket=7")
            expect(page.get_by_role("button", name="Merge into the project")).to_be_disabled()
            expect(page.locator("nav a")).to_have_count(1)
            page.get_by_role("button", name="Discard").click()
            page.get_by_role("button", name="Discard its work").click()
            expect(page.get_by_text("You have no job.")).to_be_visible()
        finally:
            gateway.kill()


expect.set_options(timeout=60_000)
make_tree()
with sync_playwright() as playwright:
    # It can reach nothing but the loopback.
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    page = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_page()
    page.set_viewport_size({"width": 1200, "height": 800})
    page.set_default_timeout(60_000)
    page.goto(URL.partition("#")[0])
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    faults = []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
    page.goto(URL)
    try:
        for part in [reviews_by_keyboard, takes_all_for_text, follows_a_batch, shows_a_principal_its_jobs]:
            part(page)
    finally:
        picture(page, "last")
        assert not faults, faults
    assert "token" not in page.url
    # Were a string ever given as markup, the page's policy would refuse it.
    plant = "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.name } }"
    assert page.evaluate(plant) == "TypeError"
print("done")
