// The side bar: the tree of sandboxes, and the batches.

import { counted, fill, h } from "./dom.js";

const byName = (one, other) => one.name.localeCompare(other.name, "en", { numeric: true });

export function drawTree(nav, { sandboxes, batches }, { scope, kind, name, tab }) {
  const link = (own, it, ...parts) => {
    const current = own === kind && it.name === name && "page";
    return h("a", { href: `#${scope}/${own}/${it.name}/${tab}`, "aria-current": current, "data-key": `${own} ${it.name}` }, parts);
  };
  const dot = (state) => h(`span.dot.${state}`, { role: "img", "aria-label": state, title: state });
  const short = ({ name, parent }) => (parent && name.startsWith(`${parent}.`) ? name.slice(parent.length + 1) : name);
  const branch = (sandbox) => {
    const children = sandboxes.filter((it) => it.parent === sandbox.name).sort(byName);
    const parts = [
      dot(sandbox.state),
      h("span.name", { title: sandbox.name }, short(sandbox)),
      sandbox.overlaps.length && h("span.overlap", { title: "A sibling has changed the same file" }, "overlap"),
      sandbox.changes && h("span.count", { title: counted(sandbox.changes, "changed path") }, sandbox.changes),
    ];
    return h("li", link("sandboxes", sandbox, parts), children.length && h("ul", children.map(branch)));
  };
  const batch = (it) => {
    const parts = [dot(it.running ? "live" : "stopped"), h("span.name", it.name), h("span.count", `${it.ended}/${it.tasks}`)];
    return h("li", link("batches", it, parts));
  };
  const roots = sandboxes.filter(({ parent }) => !sandboxes.some((it) => it.name === parent));
  fill(nav, h("h2", "Sandboxes"), h("ul", roots.map(branch)), batches.length && [h("h2", "Batches"), h("ul", batches.map(batch))]);
}
