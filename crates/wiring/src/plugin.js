// Written by `sandtree wire opencode`, and removed by `sandtree unwire opencode`. Edits are not kept.
import { spawn } from "node:child_process";

const HOOK = "";
const TIMEOUT_MS = 0;

// Gives the reason for a denial. Anything but a clear answer is one.
const objection = (request, cwd) =>
  new Promise((resolve) => {
    const hook = spawn("/bin/sh", ["-c", HOOK], { cwd });
    const timer = setTimeout(() => (hook.kill("SIGKILL"), resolve("sandtree's hook did not answer")), TIMEOUT_MS);
    const said = { stdout: "", stderr: "" };
    for (const stream of ["stdout", "stderr"]) hook[stream].on("data", (data) => (said[stream] += data));
    hook.on("error", (error) => resolve(`sandtree's hook did not start: ${error.message}`));
    hook.on("close", (status) => {
      clearTimeout(timer);
      const passes = status === 0 && said.stdout.trim() === '{"decision":"pass"}';
      resolve(passes ? null : said.stderr.trim() || "sandtree's hook gave no answer");
    });
    hook.stdin.on("error", () => {}).end(JSON.stringify(request));
  });

export const Sandtree = async ({ directory }) => ({
  "tool.execute.before": async ({ tool }, { args }) => {
    const request = { hook_event_name: "tool.execute.before", cwd: directory, tool_name: tool, tool_input: args };
    const reason = await objection(request, directory);
    if (reason !== null) throw new Error(reason);
  },
});
