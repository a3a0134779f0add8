// One sandbox: its head, and its tabs.

import { get, post, request } from "./api.js";
import { showArtifacts } from "./artifacts.js";
import { showCalls } from "./calls.js";
import { showChanges } from "./changes.js";
import { action, announce, ask, badge, counted, fill, h, problem, word } from "./dom.js";
import { showPolicy } from "./policy.js";

export const TABS = { changes: showChanges, calls: showCalls, artifacts: showArtifacts, policy: showPolicy };

const NETWORKS = { none: "no network", rules: "some hosts", host: "the host's network" };

/** It is forced only where the user has been told what is lost. */
async function discard({ name, changes, commits, has_unmerged_work: hasWork }, path) {
  const work = [changes && counted(changes, "changed file"), commits && counted(commits, "commit")].filter(Boolean).join(" and ");
  const loss = `It has unmerged work${work && `: ${work}`}. That is lost for good, with its forks and its unsaved artifacts.`;
  const choice = hasWork ? ["force", "Discard its work", "danger"] : ["plain", "Discard", "primary"];
  const chosen = await ask(`Discard ${name}?`, h("p", hasWork ? loss : "It has no unmerged work."), [choice]);
  if (!chosen) return;
  await request(`${path}?force=${chosen === "force"}`, { method: "DELETE" });
  announce(`Discarded ${name}`);
}

/** Gives a function that takes a newer `sandbox`. */
export function showSandbox(main, sandbox, context) {
  const { path, tab, signal } = context;
  const [head, traits, body] = [h("div.head"), h("span.traits"), h("section")];
  const link = (name) => h("a", { href: `#${path}/${name}`, "aria-current": name === tab && "page", "data-key": `tab ${name}` }, name);
  const draw = (now) => {
    const { name, parent, state, command, labels, overlaps, error } = (context.sandbox = now);
    const marks = [
      badge(now.expired ? "expired" : state, { live: "good", damaged: "bad" }[state]),
      now.suspect && badge("suspect", "warn"),
      traits,
      Object.entries(labels).map(([key, value]) => h("span.badge", value ? `${key}=${value}` : key)),
    ];
    const actions = [
      state === "live" && action("Stop", () => post(`${path}/stop`)),
      action("Discard", () => discard(now, path), { key: "discard" }),
    ];
    const overlap = (it) => h("p.notice.warn", h("code", word(it.path)), ` is also changed by ${it.with.join(", ")}`);
    fill(
      head,
      h("div.bar", h("h1", name), marks, h("span.gap"), actions),
      h("p.about", parent ? `A fork of ${parent}` : "A root", `, made ${new Date(now.created * 1000).toLocaleString()}`, command && [" for ", h("code", command)]),
      error && problem(error),
      overlaps.slice(0, 3).map(overlap),
      overlaps.length > 3 && h("p.about", `Siblings have also changed ${counted(overlaps.length - 3, "other file")}.`),
    );
  };
  const describe = (policy) => fill(traits, badge(policy.profile), badge(NETWORKS[policy.network]), policy.display && badge("display"));
  draw(sandbox);
  get(`${path}/policy`, signal).then(describe, () => {});
  fill(main, head, h("div.tabs", Object.keys(TABS).map(link)), body);
  TABS[tab](body, context);
  return draw;
}
