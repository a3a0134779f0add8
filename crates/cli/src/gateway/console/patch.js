// Reads a patch, and draws each file of it.

import { badge, counted, fill, h } from "./dom.js";

/** More lines than this are drawn only when they are asked for. */
const LINES_AT_ONCE = 1000;

/** Each file has `name`, `notes` and `rows`; a row has `kind`, `text`, and the numbers `before` and `after`. */
export function parse(patch) {
  const files = [];
  let [file, before, after] = [null, 0, 0];
  for (const line of patch.split("\n")) {
    const position = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (line.startsWith("diff --git ")) {
      // Both halves have the same name.
      const names = line.slice("diff --git ".length);
      files.push((file = { name: names.slice((names.length + 1) / 2).replace("b/", ""), notes: [], rows: [] }));
    } else if (position) {
      [before, after] = [Number(position[1]), Number(position[2])];
      file.rows.push({ kind: "position", text: line });
    } else if (file && !file.rows.length) {
      if (line && !/^(---|\+\+\+) /.test(line)) file.notes.push(line);
    } else if (line) {
      const kind = { "+": "added", "-": "removed", " ": "same" }[line[0]] ?? "position";
      const [hasBefore, hasAfter] = [["removed", "same"].includes(kind), ["added", "same"].includes(kind)];
      file.rows.push({ kind, text: line.slice(1), before: hasBefore && before++, after: hasAfter && after++ });
    }
  }
  files.forEach(({ rows }) => pair(rows));
  return files;
}

/** Where as many lines come as go, each is taken for an edit of the other. */
function pair(rows) {
  for (let at = 0; at < rows.length; ) {
    const run = (kind) => {
      const from = at;
      while (rows[at]?.kind === kind) at++;
      return rows.slice(from, at);
    };
    const [removed, added] = [run("removed"), run("added")];
    if (removed.length === added.length) removed.forEach((row, n) => ([row.other, added[n].other] = [added[n].text, row.text]));
    if (!removed.length && !added.length) at++;
  }
}

function marked({ text, other }) {
  if (other === undefined) return text;
  const [own, theirs] = [text, other].map((line) => line.match(/\w+|[^]/gu) ?? []);
  let [start, end] = [0, 0];
  while (start < own.length && own[start] === theirs[start]) start++;
  while (start + end < Math.min(own.length, theirs.length) && own.at(-1 - end) === theirs.at(-1 - end)) end++;
  const part = (from, to) => own.slice(from, to).join("");
  return start + end ? [part(0, start), h("mark", part(start, own.length - end)), part(own.length - end)] : text;
}

function drawRow(row) {
  const sign = { added: "+", removed: "−" }[row.kind];
  return h(`tr.${row.kind}`, h("td.number", row.before), h("td.number", row.after), h("td.sign", sign), h("td.text", marked(row)));
}

export const count = (files, kind) => files.reduce((sum, { rows }) => sum + rows.filter((row) => row.kind === kind).length, 0);

export const tally = (files) => h("span.tally", h("ins", `+${count(files, "added")}`), " ", h("del", `−${count(files, "removed")}`));

export function drawFile(file, isOpen, marks) {
  const [body, more] = [h("tbody"), h("div.more")];
  const extend = () => {
    body.append(...file.rows.slice(body.rows.length, body.rows.length + LINES_AT_ONCE).map(drawRow));
    const left = file.rows.length - body.rows.length;
    fill(more, left && h("button", { click: extend, "data-key": "more" }, `Show more of ${counted(left, "line")}`));
  };
  const says = (start) => file.notes.some((note) => note.startsWith(start));
  const notes = file.notes.filter((note) => !/^(new|deleted) file mode 100644/.test(note));
  const title = [
    h("code.name", file.name),
    says("new file") && badge("new", "good"),
    says("deleted file") && badge("deleted", "bad"),
    file.notes.some((note) => note.endsWith("mode 120000")) && badge("link", "warn"),
    marks,
    h("span.gap"),
    tally([file]),
  ];
  const toggle = () => card.open && !body.rows.length && extend();
  const summary = h("summary", { "data-key": `file ${file.name}` }, title);
  const card = h("details.card", { open: isOpen, toggle }, summary, notes.map((note) => h("p.about", note)), h("table.patch", body), more);
  toggle();
  return card;
}
