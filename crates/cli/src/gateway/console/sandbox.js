// One sandbox: its head, and its tabs.

import { get, post, request } from "./api.js";
import { showArtifacts } from "./artifacts.js";
import { showCalls } from "./calls.js";
import { showChanges } from "./changes.js";
import { action, announce, ask, badge, counted, fill, h, problem, word } from "./dom.js";
import { showPolicy } from "./policy.js";

export const TABS = { changes: showChanges, calls: showCalls, artifacts: showArtifacts, policy: showPolicy };

const NETWORKS = { none: "no network", rules: "some hosts", host: "the host's network" };

/** It is forced only where the user has been told what is lost. A job's root goes with its job. */
async function discard({ sandbox, path, scope }) {
  const all = await get(`${scope}/sandboxes`);
  const below = (it) => [it, ...all.filter(({ parent }) => parent === it.name).flatMap(below)];
  const lost = below(all.find(({ name }) => name === sandbox.name) ?? sandbox);
  const work = ({ changes, commits, has_unmerged_work: hasWork }) => {
    const parts = [changes && counted(changes, "changed path"), commits && counted(commits, "commit")].filter(Boolean);
    return hasWork ? `has unmerged work: ${parts.join(" and ") || "artifacts"}` : "has no unmerged work";
  };
  const isForced = lost.length > 1 || lost[0].has_unmerged_work;
  const isJob = scope === `jobs/${sandbox.name}`;
  const body = [isJob && h("p", "This ends the job."), isForced && h("p", "All of this is lost for good:"), h("ul", lost.map((it) => h("li", `${it.name} ${work(it)}`)))];
  const choice = isForced ? ["force", "Discard its work", "danger"] : ["plain", "Discard", "primary"];
  if (!(await ask(`Discard ${sandbox.name}?`, body, [choice]))) return;
  await request(`${isJob ? `${scope}/cancel` : path}?force=${isForced}`, { method: isJob ? "POST" : "DELETE" });
  announce(`Discarded ${sandbox.name}`);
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
      context.hasEnded && badge("its job has ended", "warn"),
      now.suspect && badge("suspect", "warn"),
      traits,
      Object.entries(labels).map(([key, value]) => h("span.badge", value ? `${key}=${value}` : key)),
    ];
    const actions = [
      state === "live" && action("Stop", () => post(`${path}/stop`)),
      action("Discard", () => discard(context), { key: "discard" }),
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
