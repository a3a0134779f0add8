// Elements, dialogs and words. A string only ever becomes a text node.

// Control characters, and the marks that hide text or change its order.
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069]/gu;

const spell = (mark) => `<U+${mark.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}>`;

/** `what` is a tag with classes, as in "p.note". Children may be nested lists, and false ones are left out. */
export function h(what, ...children) {
  const [tag, ...classes] = what.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Whatever had the focus keeps it, if a new child has its `data-key`. */
export function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  const all = document.createDocumentFragment();
  for (const child of children.flat(Infinity).filter(Boolean)) {
    all.append(child instanceof Node ? child : String(child).replace(UNSEEN, spell));
  }
  element.replaceChildren(all);
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
  return element;
}

/** A path or a word from the API, which is a list of bytes where it is not UTF-8. */
export function word(value) {
  const text = Array.isArray(value) ? new TextDecoder().decode(Uint8Array.from(value)) : (value ?? "");
  return text.replace(/[\n\t]/g, spell);
}

/** Output without its colours. A line that is written over stays, and any other control character is spelt out. */
export const printed = (text) => text.replace(/\x1b\[[\d;?]*[mK]/g, "").replace(/\r+\n?/g, "\n");

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text.replaceAll("_", " "));

export const empty = (text) => h("p.empty", text);

export const problem = (error) => h("p.notice.bad", h("strong", error.message), error.hint && [h("br"), error.hint]);

export function table(titles, rows) {
  const cells = (tag) => (row) => h("tr", row.map((cell) => h(tag, [cell])));
  return h("table.list", h("thead", cells("th")(titles)), h("tbody", rows.map(cells("td"))));
}

export function size(bytes) {
  const step = bytes < 1024 ? 0 : bytes < 1 << 20 ? 1 : 2;
  return `${Math.ceil(bytes / 1024 ** step)} ${["B", "KiB", "MiB"][step]}`;
}

export const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);

export function announce(text) {
  const line = h("p", text);
  document.getElementById("news").append(line);
  setTimeout(() => line.remove(), 6000);
}

/** Gives the value of the choice that was made, or "". The focus starts on the way out, so Enter does no harm. */
export function ask(title, body, choices = []) {
  const button = ([value, label, tone]) => h(`button.${tone}`, { click: () => dialog.close(value) }, label);
  const out = h("button", { autofocus: true, click: () => dialog.close("") }, choices.length ? "Cancel" : "Close");
  const dialog = h("dialog", { "aria-label": title }, h("h2", title), body, h("footer", out, choices.map(button)));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((answer) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      answer(dialog.returnValue);
    });
  });
}

/** A button that is busy while `work` runs, and shows why that has failed. */
export function action(label, work, { tone = "plain", key = label, disabled = false } = {}) {
  const click = async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    await work().catch((error) => ask("That did not work", problem(error)));
    button.ariaBusy = null;
    dispatchEvent(new Event("changed"));
  };
  const button = h(`button.${tone}`, { click, disabled, "data-key": key }, label);
  return button;
}
