// The gateway's API. The token is this tab's alone, and goes in a header, so no other page can use it.

import { h } from "./dom.js";

const PICTURES = ["image/png", "image/jpeg", "image/webp"];

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
};

export async function request(path, { method = "GET", body, signal } = {}) {
  const headers = { authorization: `Bearer ${token.get()}`, "content-type": "application/json" };
  const response = await fetch(`v1/${path}`, { method, headers, signal, body: body && JSON.stringify(body) });
  if (response.ok) return response;
  const { error, report } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error?.message ?? `the gateway answered ${response.status}`), error, { report });
}

export const get = async (path, signal) => (await request(path, { signal })).json();

export const post = async (path, body = {}) => (await request(path, { method: "POST", body })).json();

/** Gives the lines of JSON in lists, as they come. */
export async function* lines(path, signal) {
  const reader = (await request(path, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const whole = (rest + piece.value).split("\n");
    rest = whole.pop();
    const values = whole.filter(Boolean).map((line) => JSON.parse(line));
    const failure = values.find((value) => value.error && Object.keys(value).length === 1);
    yield values.filter((value) => value !== failure);
    if (failure) throw Object.assign(new Error(failure.error.message), failure.error);
  }
}

/** The first `most` characters of a text, and whether that is all. */
export async function start(path, most, signal) {
  const reader = (await request(path, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  for (let piece; text.length <= most && !(piece = await reader.read()).done; ) text += piece.value;
  await reader.cancel();
  return [text.slice(0, most), text.length <= most];
}

/** A blob has this page's origin, so it never gets a type that could hold a script. */
async function address(path, signal) {
  const blob = await (await request(path, { signal })).blob();
  return URL.createObjectURL(blob.slice(0, blob.size, PICTURES.includes(blob.type) ? blob.type : "application/octet-stream"));
}

export function picture(path, alt, signal) {
  const image = h("img.picture", { alt, load: () => URL.revokeObjectURL(image.src) });
  address(path, signal).then((url) => (image.src = url), () => (image.alt += " (it cannot be shown)"));
  return image;
}

export async function save(path, name) {
  const url = await address(path);
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** Calls `look` until `signal` ends: soon after the user has changed something, and else so as to keep the machine idle. */
export async function poll(signal, look) {
  while (!signal.aborted) {
    const [began, round] = [performance.now(), new AbortController()];
    const changed = new Promise((wake) => {
      addEventListener("changed", wake, { signal: round.signal });
      document.addEventListener("visibilitychange", wake, { signal: round.signal });
    });
    if (!document.hidden) await look();
    const pause = Math.max(1000, 4 * (performance.now() - began));
    await Promise.race([changed, new Promise((wake) => setTimeout(wake, pause))]);
    round.abort();
  }
}

/** The same, where `draw` is called only with what differs from the last time. */
export function watch(signal, look, draw, fail) {
  let last;
  return poll(signal, async () => {
    const seen = await look().catch((error) => error);
    const text = seen instanceof Error ? seen.message : JSON.stringify(seen);
    if (text === last || signal.aborted) return;
    last = text;
    await Promise.resolve(seen instanceof Error ? fail(seen) : draw(seen)).catch((error) => {
      last = undefined;
      if (!signal.aborted) fail(error);
    });
  });
}
