// A sandbox's log, newest first: each call with its output, files, connections and screenshot.

import { lines, picture, post } from "./api.js";
import { action, announce, ask, badge, counted, duration, empty, fill, h, printed, problem, table, word } from "./dom.js";

const AT_ONCE = 200;
const MAX_OUTPUT = 200_000;

const STORIES = {
  changes: (it) => `Files changed while ${it.calls.length ? `call ${it.calls.join(", ")} had processes` : "no call ran"}`,
  merge: (it) => `${it.child} was merged into it`,
  merged: (it) => `It was merged into ${it.into ?? "the project"}`,
  undo: (it) => `${it.child ? `The merge of ${it.child}` : `Call ${it.call}`} was undone`,
  fork: (it) => `It was forked: ${it.children.join(", ")}`,
  forked: (it) => `It was forked from ${it.parent}`,
  refused: (it) => `The tool ${it.tool} refused: ${it.message}`,
  request: (it) => `A request to ${it.model} was recorded`,
  handle: (it) => `Its handle was given to ${it.by}`,
  artifact: (it) => `The artifact ${it.name} was stored`,
  artifact_refused: (it) => `${word(it.path)} is no artifact: ${it.reason}`,
  shared: (it) => `${counted(it.changes.length, "path")} changed in /shared`,
  network: (it) => `${it.kind} ${destination(it)}: ${it.verdict}`,
};

const destination = ({ host, address, port }) => `${host ?? address ?? ""}${port ? `:${port}` : ""}`;

function ending({ result, status, signal }) {
  const words = { exited: `exit ${status}`, signalled: `signal ${signal}` }[result] ?? result ?? "running";
  return badge(words, !result ? "warn" : status === 0 ? "good" : "bad");
}

function output(path, { call, kind, result }, signal) {
  const [text, decoder] = [h("pre.output", { tabindex: 0, "aria-label": "Output" }), new TextDecoder()];
  const read = async () => {
    let all = "";
    for await (const pieces of lines(`${path}/calls/${call}/output?follow=${kind === "background"}`, signal)) {
      const bytes = (base64) => Uint8Array.from(atob(base64), (it) => it.charCodeAt(0));
      all += pieces.map((it) => it.text ?? decoder.decode(bytes(it.base64 ?? ""), { stream: true })).join("");
      all = all.length > MAX_OUTPUT ? `[…]${all.slice(-MAX_OUTPUT)}` : all;
      fill(text, printed(all)).scrollTop = text.scrollHeight;
    }
    if (!all) text.replaceWith(h("p.about", result ? "No output is kept." : "Its output comes when it has ended."));
  };
  read().catch((error) => signal.aborted || text.replaceWith(problem(error)));
  return text;
}

function details({ event, files, others, crossings }, { path, signal }) {
  const file = (it) => h("li", badge(it.change, { created: "good", deleted: "bad" }[it.change]), " ", h("code", word(it.path)), it.ambiguous && [" ", badge("or another call", "warn")]);
  const crossing = (it) => [badge(it.verdict, it.verdict === "denied" ? "bad" : "plain"), it.kind, h("code", [it.method, destination(it), it.path].filter(Boolean).join(" ")), it.message];
  return [
    event.command && h("pre.command", event.command.map((it) => (Array.isArray(it) ? word(it) : it)).join(" ")),
    event.result === "failed" && problem(event),
    event.limits?.map((code) => problem({ message: `It hit ${code}` })),
    event.screenshot ? picture(`${path}/screenshots/${event.screenshot}`, "Its screenshot", signal) : event.command && event.kind !== "file" && output(path, event, signal),
    files.length && [h("h3", counted(files.length, "changed path")), h("ul.files", files.slice(0, 300).map(file), files.length > 300 && h("li", "…"))],
    others && h("p.about", `It changed ${counted(others, "path")} in .git, or that git ignores.`),
    crossings.length && [h("h3", "Connections while it ran"), table(["Verdict", "Kind", "To", ""], crossings.slice(-300).map(crossing))],
    event.command && (!event.result || event.left_running.length) && h("p", action("Kill its processes", () => post(`${path}/calls/${event.call}/kill`))),
  ];
}

function card(entry, context) {
  const { event, files, crossings } = entry;
  const [inside, isCall] = [h("div.inside"), Boolean(event.command)];
  const title = [
    isCall ? [h("span.about", `#${event.call}`), h("code.name", event.command.map(word).join(" ").replaceAll("<U+000A>", " ⏎ "))] : h("span.name.about", STORIES[event.event]?.(event) ?? event.event),
    h("span.gap"),
    event.screenshot && badge("screenshot"),
    crossings.some((it) => it.verdict === "denied") && badge("denied", "bad"),
    files.length && badge(counted(files.length, "path")),
    isCall && ending(event),
    h("span.about.time", { title: event.time }, event.milliseconds == null ? new Date(event.time).toLocaleTimeString() : duration(event.milliseconds / 1000)),
  ];
  // A browser has few connections, so one that follows output is held only while it is in sight.
  const toggle = () => {
    entry.reading?.abort();
    [entry.reading, entry.isOpen] = [new AbortController(), element.open];
    fill(inside, element.open && details(entry, { ...context, signal: AbortSignal.any([context.signal, entry.reading.signal]) }));
  };
  const summary = h("summary", { "data-key": `event ${entry.seq}` }, title);
  const element = isCall || files.length ? h("details.card", { open: entry.isOpen, toggle }, summary, inside) : h("div.line", title);
  return element;
}

function denials(denied, path) {
  const allow = (host) => async () => {
    const warning = h("p", "It can then send that host whatever it can read. The sandbox chose this name.");
    if (!(await ask(`Let it reach ${host}?`, warning, [["allow", "Allow", "primary"]]))) return;
    await post(`${path}/policy/allow`, { hosts: [host] });
    denied.delete(host);
    announce(`It may now reach ${host}`);
  };
  const row = ([host, count]) => h("li", h("code", host), h("span.about", counted(count, "time")), action("Allow", allow(host), { key: `allow ${host}` }));
  return denied.size && h("div.notice.warn", h("strong", "It was kept from these hosts"), h("ul.denials", [...denied].slice(-20).map(row)));
}

export async function showCalls(body, context) {
  const { path, signal } = context;
  const [entries, calls, denied] = [[], new Map(), new Map()];
  let [running, most, seq] = [[], AT_ONCE, 0];
  const hearNetwork = (event) => {
    const host = destination(event);
    if (event.reason === "host_not_allowed" && event.host) denied.set(host, (denied.get(host) ?? 0) + (event.count ?? 1));
    if (event.verdict === "allowed") [host, event.host].forEach((it) => denied.delete(it));
    running.forEach((entry) => Object.assign(entry, { card: null }).crossings.push(event));
    return running.length;
  };
  const hear = (event) => {
    seq = event.seq;
    if (event.event === "network" && hearNetwork(event)) return;
    const entry = (event.command && calls.get(event.call)) || { seq, files: [], others: 0, crossings: [] };
    if (!entry.event) entries.push(entry);
    entry.reading?.abort();
    const own = event.files.filter((it) => !it.ignored && !word(it.path).split("/").includes(".git"));
    Object.assign(entry, { event, files: entry.files.concat(own), card: null }).others += event.files.length - own.length;
    if (event.command) calls.set(event.call, entry);
    running = [...running.filter((it) => it !== entry), ...(event.event === "start" ? [entry] : [])];
  };
  const draw = () => {
    const earlier = () => draw((most += AT_ONCE));
    const cards = entries.slice(-most).reverse().map((entry) => (entry.card ??= card(entry, context)));
    fill(body, denials(denied, path), cards, entries.length > most && h("button", { click: earlier }, "Show earlier ones"), !entries.length && empty("It has had no call."));
  };
  addEventListener("changed", draw, { signal });
  while (!signal.aborted) {
    try {
      for await (const events of lines(`${path}/events?follow=true&after=${seq}`, signal)) draw(events.forEach(hear));
    } catch (error) {
      if (error.code) return body.prepend(problem(error));
    }
    await new Promise((wake) => setTimeout(wake, 2000));
  }
}
