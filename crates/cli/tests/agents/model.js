// The scripted model behind model.rs. It speaks Anthropic's, OpenAI's two and Google's protocols, on ports 80 and 443 of
// its network namespace, works in the current folder, and ends with its input.
//
// It keeps no state. The last prompt that says "play:NAME" picks the steps in NAME.json, and the number of tool results
// since then picks the step.
"use strict";
const fs = require("node:fs");
const http = require("node:http");
const https = require("node:https");
const zlib = require("node:zlib");

const list = (value) => [value ?? []].flat();
const text = (content) => list(content).map((part) => (typeof part === "string" ? part : (part.text ?? ""))).join("\n");
const append = (file, value) => fs.appendFileSync(file, JSON.stringify(value) + "\n");
const unique = (prefix) => prefix + Math.random().toString(36).slice(2).padEnd(16, "0");
const named = (type, more) => `event: ${type}\ndata: ${JSON.stringify({ type, ...more })}\n\n`;
const data = (value) => `data: ${JSON.stringify(value)}\n\n`;

// Each gives a request's `tools`, its `turns` as {prompt} or {result}, and the `events` of an answer, which is {say} or
// {name, input}.
const protocols = {
  "/messages": {
    tools: (body) => list(body.tools),
    turns: (body) =>
      body.messages
        .filter((message) => message.role === "user")
        .flatMap((message) => list(message.content))
        .map((part) => (part.type === "tool_result" ? { result: text(part.content) } : { prompt: text(part) })),
    events({ say, name, input }, { model }) {
      const usage = { input_tokens: 1, output_tokens: 1 };
      const [content_block, delta] = name
        ? [
            { type: "tool_use", id: unique("toolu_"), name, input: {} },
            { type: "input_json_delta", partial_json: JSON.stringify(input) },
          ]
        : [
            { type: "text", text: "" },
            { type: "text_delta", text: say },
          ];
      const message = { id: unique("msg_"), type: "message", role: "assistant", model, content: [], usage };
      return [
        named("message_start", { message }),
        named("content_block_start", { index: 0, content_block }),
        named("content_block_delta", { index: 0, delta }),
        named("content_block_stop", { index: 0 }),
        named("message_delta", { delta: { stop_reason: name ? "tool_use" : "end_turn" }, usage }),
        named("message_stop"),
      ];
    },
  },
  "/responses": {
    tools: (body) =>
      [body, ...list(body.input)]
        .flatMap((holder) => list(holder.tools))
        .flatMap((tool) => tool.tools?.map((inner) => ({ ...inner, namespace: tool.name })) ?? tool),
    turns: (body) =>
      list(body.input).map((item) =>
        item.type?.endsWith("_call_output")
          ? { result: text(item.output) }
          : { prompt: item.role === "user" ? text(item.content) : "" },
      ),
    events({ say, name, namespace, input }, { model }) {
      const [id, call] = [unique("item_"), { call_id: unique("call_"), name, namespace, status: "completed" }];
      const content = [{ type: "output_text", text: say, annotations: [] }];
      const item = !name
        ? { id, type: "message", role: "assistant", status: "completed", content }
        : typeof input === "string"
          ? { id, type: "custom_tool_call", input, ...call }
          : { id, type: "function_call", arguments: JSON.stringify(input), ...call };
      const usage = { input_tokens: 1, output_tokens: 1, total_tokens: 2 };
      const response = { id: unique("resp_"), object: "response", created_at: 1, model, status: "completed", usage };
      const delta = { item_id: id, output_index: 0, content_index: 0, delta: say };
      return [
        named("response.created", { response: { ...response, output: [] } }),
        named("response.output_item.added", { output_index: 0, item: name ? item : { ...item, content: [] } }),
        name ? "" : named("response.output_text.delta", delta),
        named("response.output_item.done", { output_index: 0, item }),
        named("response.completed", { response: { ...response, output: [item] } }),
      ];
    },
  },
  "/chat/completions": {
    tools: (body) => list(body.tools).map((tool) => tool.function),
    turns: (body) =>
      body.messages.map(({ role, content }) =>
        role === "tool" ? { result: text(content) } : { prompt: role === "user" ? text(content) : "" },
      ),
    events({ say, name, input }, { model }) {
      const call = { index: 0, id: unique("call_"), type: "function", function: { name, arguments: JSON.stringify(input) } };
      const chunk = { id: unique("chat_"), object: "chat.completion.chunk", created: 1, model };
      const delta = { role: "assistant", ...(name ? { tool_calls: [call] } : { content: say }) };
      return [
        data({ ...chunk, choices: [{ index: 0, delta }] }),
        data({ ...chunk, choices: [{ index: 0, delta: {}, finish_reason: name ? "tool_calls" : "stop" }] }),
        "data: [DONE]\n\n",
      ];
    },
  },
  ":streamGenerateContent": {
    tools: (body) => list((body.request ?? body).tools).flatMap((tool) => list(tool.functionDeclarations)),
    turns: (body) =>
      (body.request ?? body).contents
        .filter((content) => content.role === "user")
        .flatMap((content) => content.parts)
        .map((part) => (part.functionResponse ? { result: JSON.stringify(part.functionResponse.response) } : { prompt: text(part) })),
    events({ say, name, input }, { request }) {
      const part = name ? { functionCall: { name, args: input } } : { text: say };
      const response = { candidates: [{ content: { role: "model", parts: [part] }, finishReason: "STOP" }] };
      return [data(request ? { response } : response)];
    },
  },
};

const patch = (...lines) => ["*** Begin Patch", ...lines, "*** End Patch"].join("\n");
const marked = (mark, lines) => lines.replace(/\n$/, "").replace(/^/gm, mark);

// For each kind of step: the names that agents give that tool, each with its input.
const kinds = {
  shell: ({ shell }) => ({
    Bash: { command: shell },
    exec_command: { cmd: shell, yield_time_ms: 30000 },
    run_shell_command: { command: shell },
    bash: { command: shell, description: "a step" },
    shell: { command: shell },
  }),
  read: ({ read }) => ({
    Read: { file_path: read },
    read_file: { file_path: read },
    read: { filePath: read },
    exec_command: { cmd: `cat '${read}'` },
    shell: { command: `cat '${read}'` },
  }),
  write: ({ write, content }) => ({
    Write: { file_path: write, content },
    write_file: { file_path: write, content },
    write: { filePath: write, path: write, content },
    apply_patch: patch(`*** Add File: ${write}`, marked("+", content)),
  }),
  edit: ({ edit, old, new: fresh }) => ({
    Edit: { file_path: edit, old_string: old, new_string: fresh },
    replace: { file_path: edit, old_string: old, new_string: fresh, instruction: "a step" },
    edit: { filePath: edit, oldString: old, newString: fresh, path: edit, before: old, after: fresh },
    apply_patch: patch(`*** Update File: ${edit}`, "@@", marked("-", old), marked("+", fresh)),
  }),
};

// Codex's newer models have one tool, which takes JavaScript that calls the others.
function scripted(step, choices) {
  const [name, input] = step.mcp
    ? [`mcp__sandtree__${step.mcp}`, step.arguments]
    : Object.entries(choices).find(([name]) => name === "exec_command" || name === "apply_patch");
  return `// @exec: {"yield_time_ms": 120000}\ntext(await tools.${name}(${JSON.stringify(input)}))`;
}

function answer(step, tools) {
  const call = (tool, input) => ({ name: tool.name, namespace: tool.namespace, input });
  if (step.say) return step;
  if (step.tool) return { name: step.tool, input: step.arguments };
  const full = (tool) => `${tool.namespace ?? ""}_${tool.name}`;
  const ours = tools.find((tool) => new RegExp(`sandtree_+${step.mcp}$`).test(full(tool)));
  if (ours) return call(ours, step.arguments);
  // Claude Code lists them only once they have been searched for.
  if (step.mcp && tools.some((tool) => tool.name === "ToolSearch")) return call({ name: `mcp__sandtree__${step.mcp}` }, step.arguments);
  const choices = kinds[Object.keys(kinds).find((kind) => step[kind])]?.(step) ?? {};
  const exec = tools.find((tool) => tool.name === "exec" && tool.type === "custom");
  if (exec) return call(exec, scripted(step, choices));
  for (const [name, input] of Object.entries(choices)) {
    const tool = tools.find((tool) => tool.name === name);
    const known = (tool?.input_schema ?? tool?.parameters ?? tool?.parametersJsonSchema)?.properties;
    const fitted = () => Object.fromEntries(Object.entries(input).filter(([key]) => !known || key in known));
    if (known?.patchText) return call(tool, { patchText: input });
    if (tool) return call(tool, typeof input === "string" ? input : fitted());
  }
  return { say: `no tool for ${JSON.stringify(step)} among ${tools.map(full)}` };
}

function converse(protocol, body, record) {
  const [turns, tools] = [protocol.turns(body), protocol.tools(body)];
  const plays = turns.map((turn) => /play:([\w-]+)/.exec(turn.prompt ?? "")?.[1]);
  const start = plays.findLastIndex(Boolean);
  // With no tools it asks for a title, or the like.
  if (start < 0 || !tools.length) return protocol.events({ say: "ok" }, body);
  const results = turns.slice(start).flatMap((turn) => turn.result ?? []);
  Object.assign(record, { plays: plays.filter(Boolean), results, tools: tools.map((tool) => tool.name) });
  const step = JSON.parse(fs.readFileSync(`${plays[start]}.json`))[results.length];
  return protocol.events(answer(step ?? { say: `played ${plays[start]}` }, tools), body);
}

// What agents ask before they talk, by how the path ends.
const fixed = {
  ":loadCodeAssist": { currentTier: { id: "standard-tier" }, cloudaicompanionProject: "fixture" },
  ":retrieveUserQuota": {},
  ":generateContent": { candidates: [{ content: { role: "model", parts: [{ text: "{}" }] }, finishReason: "STOP" }] },
  "/accounts/check": {
    accounts: [{ id: "fixture", workspace_backend_origin: "https://chatgpt.com", account_routing_override: "NO_CONSTRAINT" }],
  },
  "/codex/models": { models: [] },
  ":countTokens": { totalTokens: 1 },
  "/count_tokens": { input_tokens: 1 },
  "/tokeninfo": { expires_in: 3600, scope: "openid" },
};

function serve(request, bytes, response) {
  const { method, url, headers } = request;
  const key = headers["x-api-key"] ?? headers["x-goog-api-key"] ?? headers.authorization?.replace(/^Bearer /, "");
  const record = { method, host: headers.host, url, key };
  const find = (table) => Object.entries(table).find(([end]) => url.split("?")[0].endsWith(end))?.[1];
  const accepted = fs.existsSync("key") && fs.readFileSync("key", "utf8");
  let [type, parts] = ["application/json", []];
  if (accepted && key !== accepted) {
    [record.status, parts] = [401, ['{"error": {"type": "authentication_error", "message": "wrong key"}}']];
  } else if (method === "POST" && find(protocols)) {
    const body = headers["content-encoding"] === "gzip" ? zlib.gunzipSync(bytes) : bytes;
    fs.writeFileSync("last-request", body);
    [record.status, type, parts] = [200, "text/event-stream", converse(find(protocols), JSON.parse(body), record)];
  } else {
    [record.status, parts] = [find(fixed) ? 200 : 404, [JSON.stringify(find(fixed) ?? {})]];
  }
  append("requests.jsonl", record);
  response.writeHead(record.status, { "content-type": type }).end(parts.join(""));
}

async function take(request, response) {
  try {
    serve(request, Buffer.concat(await request.toArray()), response);
  } catch (error) {
    append("requests.jsonl", { url: request.url, status: 400, error: error.stack });
    response.writeHead(400).end(error.stack);
  }
}

const tls = { key: fs.readFileSync("leaf.key"), cert: fs.readFileSync("leaf.pem") };
const listen = ([server, port]) => {
  // Codex takes this for the sign to do without WebSockets.
  server.on("upgrade", (_, socket) => socket.on("error", () => {}).end("HTTP/1.1 426 No\r\ncontent-length: 0\r\n\r\n"));
  return new Promise((resolve) => server.listen(port, "127.0.0.1", resolve));
};
Promise.all([[http.createServer(take), 80], [https.createServer(tls, take), 443]].map(listen)).then(() => console.log("ready"));
process.stdin.on("end", () => process.exit()).resume();
