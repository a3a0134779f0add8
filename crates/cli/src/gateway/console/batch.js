// A batch: where each task stands.

import { lines, request, watch } from "./api.js";
import { action, ask, badge, counted, duration, fill, h, printed, problem, table } from "./dom.js";

const OPEN = ["waiting", "queued", "running", "landing", "interrupted"];

const TONES = { passed: "good", running: "warn", landing: "warn", waiting: "plain", queued: "plain", skipped: "plain" };

export function showBatch(main, { name }, { scope, path, signal }) {
  const abort = (tasks) => async () => {
    const title = `Abort ${tasks ? tasks[0] : "all tasks that have not ended"}?`;
    const isSure = await ask(title, h("p", "What has been written is kept."), [["abort", "Abort", "danger"]]);
    if (isSure) await request(`${path}/abort`, { method: "POST", body: { tasks } });
  };
  const output = (task) => async () => {
    const text = await (await request(`${path}/tasks/${task}/output`)).text();
    await ask(`The output of ${task}`, h("div.inside", h("pre.output", { tabindex: 0 }, printed(text.slice(-200_000)) || "There is none.")));
  };
  const row = ({ task, status, sandbox, changes, seconds, detail }) => [
    sandbox ? h("a", { href: `#${scope}/sandboxes/${sandbox}/changes`, "data-key": task }, task) : task,
    badge(status, TONES[status] ?? "bad"),
    changes && counted(changes, "file"),
    seconds && duration(seconds),
    detail,
    OPEN.includes(status) ? action("Abort", abort([task]), { key: `abort ${task}` }) : action("Output", output(task), { key: `output ${task}` }),
  ];
  const draw = (tasks) => {
    const ended = tasks.filter(({ status }) => !OPEN.includes(status));
    const passed = ended.filter(({ status }) => status === "passed").length;
    fill(
      main,
      h("div.bar", h("h1", name), h("span.gap"), ended.length < tasks.length && action("Abort all", abort(), { tone: "danger" })),
      h("p.about", `${ended.length} of ${counted(tasks.length, "task")} ended, ${passed} passed`),
      h("progress", { max: tasks.length, value: ended.length, "aria-label": "Tasks that have ended" }),
      table(["Task", "Status", "Changes", "Time", "", ""], tasks.map(row)),
    );
  };
  watch(signal, async () => (await Array.fromAsync(lines(path, signal))).flat(), draw, (error) => fill(main, problem(error)));
}
