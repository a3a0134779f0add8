// The frame: signing in, the address, the theme and the keys. The address is `#SCOPE/NAME/KIND/NAME/TAB`.

import { get, token, watch } from "./api.js";
import { showBatch } from "./batch.js";
import { ask, empty, fill, h, problem, table } from "./dom.js";
import { showSandbox, TABS } from "./sandbox.js";
import { drawTree } from "./tree.js";

const [nav, main, scopes, offline] = ["nav", "main", "#scope", "#offline"].map((it) => document.querySelector(it));

const KEYS = [
  ["j, k", "The next sandbox, or the one before"],
  ["1 to 4", "Changes, calls, artifacts, policy"],
  ["n, p", "The next file or call, or the one before"],
  ["m, d", "Merge or discard, after asking"],
  ["t", "Light or dark"],
];

let [list, view, shown, me, jobs] = [new AbortController(), new AbortController(), {}, null, []];

function place() {
  const [kindOfScope, scope, kind, name, tab] = location.hash.slice(1).split("/").map((part) => part.replace(/[^\w.-]/g, ""));
  return { scope: scope && `${kindOfScope}/${scope}`, kind, name, tab: tab in TABS ? tab : "changes" };
}

function draw() {
  const { scope, kind, name, tab } = place();
  const { sandboxes, batches } = shown;
  if (!sandboxes) return;
  const chosen = (kind === "batches" ? batches : sandboxes).find((it) => it.name === name);
  // After a discard, the next one in the side bar.
  const listed = [...nav.querySelectorAll("a")].map((link) => link.dataset.key.split(" ")[1]);
  const at = listed.indexOf(name);
  const near = at < 0 ? [] : [...listed.slice(at), ...listed.slice(0, at).reverse()].flatMap((next) => sandboxes.filter((it) => it.name === next));
  const first = near[0] ?? sandboxes.find((it) => it.has_unmerged_work && it.changes) ?? sandboxes[0];
  if (!chosen && first) return location.replace(`#${scope}/sandboxes/${first.name}/${tab}`);
  drawTree(nav, shown, place());
  document.title = chosen ? `${name} · sandtree` : "sandtree";
  if (shown.address === location.hash && chosen) return shown.update?.(chosen);
  view.abort();
  [view, shown.address] = [new AbortController(), chosen && location.hash];
  const job = jobs.find(({ id }) => scope === `jobs/${id}`);
  const about = { hasEnded: job && job.state !== "running", hasProject: (job?.project ?? scope.split("/")[1]) !== "none" };
  const context = { ...about, me, scope, tab, path: `${scope}/${kind}/${name}`, signal: view.signal };
  if (chosen) shown.update = (kind === "batches" ? showBatch : showSandbox)(main, chosen, context);
  else if (job) fill(main, empty("This job has had no call yet."));
  else fill(main, empty("There is no sandbox yet. One appears here as soon as it is made, as by `sandtree run -- COMMAND`."));
}

function navigate() {
  const { scope } = place();
  if (![...scopes.options].some((option) => option.value === scope)) {
    if (scopes.options.length) location.replace(`#${scopes.options[0].value}`);
    return;
  }
  if (scope === shown.scope) return draw();
  list.abort();
  [list, shown, scopes.value] = [new AbortController(), { scope }, scope];
  const look = async () => ({
    sandboxes: await get(`${scope}/sandboxes`),
    batches: scope.startsWith("projects/") ? (await get(`${scope}/batches`)).batches : [],
  });
  const take = (seen) => {
    fill(offline);
    Object.assign(shown, seen);
    draw();
  };
  watch(list.signal, look, take, (error) => fill(offline, error.code ? error.message : "The gateway does not answer"));
}

function signIn(error) {
  const field = h("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*\\w+\\s*" });
  const submit = (event) => {
    event.preventDefault();
    token.set(field.value.trim());
    begin();
  };
  const hint = "Open the address that `sandtree ui` has printed, or give a token from `sandtree token create`.";
  const parts = [h("h1", "Sign in"), h("p", hint), token.get() && problem({ message: error.message })];
  fill(main, h("form.sign-in", { submit }, parts, h("label", "Token", field), h("button.primary", "Sign in")));
  field.focus();
}

async function begin() {
  if (location.hash.startsWith("#token=")) {
    token.set(location.hash.slice("#token=".length));
    history.replaceState(null, "", location.pathname);
  }
  me = await get("whoami").catch(signIn);
  if (!me) return;
  // Sandboxes with no project come last.
  const projects = me.projects.toSorted((one, other) => (one === "none") - (other === "none"));
  const look = async () => (me.operator ? [] : (await get("jobs?limit=1000")).jobs.filter((job) => job.outcome !== "removed"));
  const describe = ({ id, labels, state, created }) => {
    const words = Object.entries(labels).map((pair) => pair.join("=")).join(" ").slice(0, 40) || id;
    return [`jobs/${id}`, `${words} · ${new Date(created).toLocaleTimeString()} · ${state}`];
  };
  const offer = (seen) => {
    jobs = seen.toSorted((one, other) => other.started - one.started);
    const all = me.operator ? projects.map((it) => [`projects/${it}`, it === "none" ? "No project" : it]) : jobs.map(describe);
    fill(scopes, all.map(([scope, title]) => h("option", { value: scope, selected: scope === place().scope }, title)));
    shown.address = null;
    scopes.hidden = !all.length;
    if (all.length) return navigate();
    [list, view].forEach((it) => it.abort());
    fill(nav);
    fill(main, empty("You have no job."));
  };
  watch(new AbortController().signal, look, offer, (error) => fill(offline, error.message));
}

function switchTheme() {
  const root = document.documentElement;
  const isDark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  localStorage.setItem("theme", (root.dataset.theme = isDark ? "light" : "dark"));
}

function step(all, current, by) {
  const at = all.findIndex(current);
  return all[at < 0 ? 0 : Math.max(0, at + by)];
}

function press({ key, target, ctrlKey, metaKey, altKey }) {
  if (ctrlKey || metaKey || altKey || target.closest("input:not([type=checkbox]), select, dialog")) return;
  const link = (by) => step([...nav.querySelectorAll("a")], (it) => it.ariaCurrent, by)?.click();
  const part = (by) => {
    const next = step([...main.querySelectorAll("details.card > summary")], (it) => it === document.activeElement, by);
    next?.focus({ preventScroll: true });
    next?.parentElement.scrollIntoView();
  };
  const button = (name) => () => main.querySelector(`[data-key="${name}"]`)?.click();
  const tabs = Object.fromEntries(Object.keys(TABS).map((tab, at) => [at + 1, button(`tab ${tab}`)]));
  const moves = { j: () => link(1), k: () => link(-1), n: () => part(1), p: () => part(-1) };
  ({ ...tabs, ...moves, m: button("merge"), d: button("discard"), t: switchTheme, "?": showKeys })[key]?.();
}

function showKeys() {
  ask("Keys", table(["Key", "Does"], KEYS.map(([keys, does]) => [h("kbd", keys), does])));
}

if (localStorage.getItem("theme")) document.documentElement.dataset.theme = localStorage.getItem("theme");
document.getElementById("theme").addEventListener("click", switchTheme);
document.getElementById("keys").addEventListener("click", showKeys);
scopes.addEventListener("change", () => (location.hash = scopes.value));
addEventListener("keydown", press);
addEventListener("hashchange", () => (location.hash.startsWith("#token=") ? location.reload() : navigate()));
begin();
