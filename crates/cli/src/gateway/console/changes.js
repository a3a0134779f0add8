// What a merge would do, and the merge. That lands only the changes that have been shown.

import { get, post, start, watch } from "./api.js";
import { action, announce, ask, badge, counted, empty, fill, h, problem, word } from "./dom.js";
import { drawFile, parse, tally } from "./patch.js";

const MAX_PATCH = 8 << 20;

/** Files start folded once this many lines are in sight. */
const LINES_IN_SIGHT = 3000;

const SETTLINGS = [
  ["ours", "Keep what is there", "plain"],
  ["theirs", "Take the sandbox's", "plain"],
  ["markers", "Write both, with markers", "primary"],
];

const paths = (all) => h("ul", all.slice(0, 100).map((it) => h("li", h("code", word(it.path)), it.reason && `: ${it.reason}`)), all.length > 100 && h("li", "…"));

const notice = (tone, title, all) => all.length && h(`div.notice.${tone}`, h("strong", title), paths(all));

function cautions(report) {
  return [
    notice("bad", "These conflict", report.conflicts),
    notice("warn", "These are protected, and held back", report.held_back),
    notice("warn", "These cannot be merged", report.left_behind),
    notice("warn", "These have moved to an ignored path, and merge as deletions", report.moved_to_ignored),
    notice("warn", "Look closely at these", report.changes.filter((it) => it.notable).map((it) => ({ ...it, reason: it.notable }))),
  ];
}

function commits({ branch, lands_on: target, reason, commits, unshown }) {
  const title = `${counted(commits.length, "commit")} of ${word(branch)} ${commits.length === 1 ? "lands" : "land"} on ${word(target)}`;
  const line = ({ id, subject }) => h("li", h("code", id.slice(0, 8)), " ", word(subject));
  const hidden = unshown.length && ["They also change these, which are not shown:", paths(unshown)];
  return h("div.notice", h("strong", title), reason && `, as ${reason}`, h("ul", commits.slice(0, 100).map(line)), hidden);
}

async function merge({ path, sandbox }, report, options, isWhole) {
  const [target, count] = [sandbox.parent ?? "the project", [...report.changes, ...report.conflicts].filter(({ kind }) => kind !== "folder").length];
  const body = [
    h("p", `This merges ${counted(count, "file")} into ${target}. `, h("code", `sandtree undo ${sandbox.parent ?? "--project"}`), " takes it back."),
    !isWhole && h("p.notice.warn", "The changes are too large to be shown whole."),
    options.allow_protected && h("p.notice.warn", "Protected paths are included. Your machine runs or trusts those unasked."),
    cautions(report),
  ];
  const choices = report.conflicts.length ? SETTLINGS : [["plain", "Merge", "primary"]];
  const chosen = await ask(`Merge ${sandbox.name} into ${target}?`, body, choices);
  if (!chosen) return;
  const { result } = await post(`${path}/merge`, { ...options, expect: report.hash, on_conflict: chosen === "plain" ? null : chosen });
  const rest = { held_back: ", but for what was held back", marked: ", with conflict markers" }[result] ?? "";
  announce(`Merged ${sandbox.name} into ${target}${rest}`);
}

function obstacleTo({ sandbox, me, hasEnded, hasProject }) {
  if (hasEnded) return "Its job has ended, so only the operator can merge it.";
  if (!sandbox.parent && !hasProject) return "It has no project to merge into.";
  return !sandbox.parent && !me.may_merge && "Only the operator merges into the project.";
}

export function showChanges(body, context) {
  const { path, signal } = context;
  const options = { ignored: false, allow_protected: false };
  const obstacle = obstacleTo(context);
  const query = (chosen) => new URLSearchParams(chosen);
  const toggle = (key, label) => {
    const change = ({ target }) => {
      options[key] = target.checked;
      dispatchEvent(new Event("changed"));
    };
    return h("label.toggle", h("input", { type: "checkbox", checked: options[key], change, "data-key": key }), label);
  };
  const look = async (chosen = { ...options }) => ({ chosen, report: await get(`${path}/diff?${query(chosen)}`, signal) });
  const draw = async ({ chosen, report }) => {
    const [patch, isWhole] = await start(`${path}/patch?readable=true&${query(chosen)}`, MAX_PATCH, signal);
    // A sandbox that is at work may have moved on, and then this patch is not of that hash.
    const isSettled = (await look(chosen)).report.hash === report.hash;
    const files = parse(patch);
    const hasWork = report.changes.length || report.conflicts.length || report.branches.length;
    const land = () => merge(context, report, chosen, isWhole);
    const wasOpen = new Map([...body.querySelectorAll("details")].map((it) => [it.firstChild.dataset.key, it.open]));
    let lines = 0;
    const card = (file) => {
      const isOpen = wasOpen.get(`file ${file.name}`) ?? (lines += Math.min(file.rows.length, 1000) + 5) < LINES_IN_SIGHT;
      return drawFile(file, isOpen, report.conflicts.some((it) => it.path === file.name) && badge("conflict", "bad"));
    };
    const fold = async () => body.querySelectorAll("details").forEach((it) => (it.open = false));
    const bar = [
      files.length && [h("strong", counted(files.length, "file")), tally(files)],
      files.length > 3 && action("Fold all", fold, { tone: "quiet" }),
      h("span.gap"),
      obstacle && h("span.about", obstacle),
      (report.ignored || chosen.ignored) && toggle("ignored", "Include ignored files"),
      (report.held_back.length || chosen.allow_protected) && toggle("allow_protected", "Include protected paths"),
      action(`Merge into ${context.sandbox.parent ?? "the project"}`, land, { tone: "primary", key: "merge", disabled: !hasWork || !isSettled || Boolean(obstacle) }),
    ];
    fill(
      body,
      h("div.bar", bar),
      cautions(report),
      report.branches.map(commits),
      files.map(card),
      !isWhole && h("p.notice.warn", "The rest is too large to show here. `sandtree diff` has all of it."),
      !hasWork && empty("There is nothing to merge."),
    );
    if (!isSettled) throw Object.assign(new Error(), { isPassing: true });
  };
  fill(body, empty("Comparing…"));
  watch(signal, look, draw, (error) => error.isPassing || fill(body, problem(error)));
}
