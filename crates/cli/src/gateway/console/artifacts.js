// A sandbox's artifacts. A picture is the gateway's own rendering, and all else is text or a download.

import { get, picture, save, start, watch } from "./api.js";
import { action, empty, fill, h, problem, size, word } from "./dom.js";

const MAX_TEXT = 4000;

export function showArtifacts(body, { path, signal }) {
  const card = ({ name, mime, size: bytes, inline, title, caption }) => {
    const [own, text] = [`${path}/artifact?${new URLSearchParams({ name })}`, h("pre.output", { tabindex: 0 })];
    const isText = /^text\/|json$/.test(mime);
    if (isText) start(own, MAX_TEXT, signal).then(([part, isWhole]) => fill(text, part, !isWhole && "\n[…]"), () => {});
    const download = action("Download", () => save(own, name.split("/").pop()), { key: name });
    return h(
      "article.card",
      h("div.bar", h("code.name", name), h("span.about", `${mime}, ${size(bytes)}`), h("span.gap"), download),
      h("div.inside", title && h("h3", title), inline ? picture(`${own}&picture=true`, title ?? name, signal) : isText && text, caption && h("p", caption)),
    );
  };
  const draw = ({ stored, refused }) => {
    const refusal = (it) => h("p.notice.warn", h("code", word(it.path)), ` was refused: ${it.reason}`);
    const nothing = !stored.length && empty("It has no artifacts. They are the files that it writes to $SANDTREE_ARTIFACTS.");
    fill(body, refused.map(refusal), h("div.gallery", stored.map(card)), nothing);
  };
  watch(signal, () => get(`${path}/artifacts`, signal), draw, (error) => fill(body, problem(error)));
}
