// The servers behind servers.rs. They work in the current folder, print their ports as a line of JSON, and end with
// their input. Whatever arrives is recorded before it is answered.
"use strict";
const { spawn } = require("node:child_process");
const crypto = require("node:crypto");
const fs = require("node:fs");
const http = require("node:http");
const http2 = require("node:http2");
const https = require("node:https");
const net = require("node:net");
const path = require("node:path");
const zlib = require("node:zlib");

const ports = {};
const ignore = () => {};
const bare = (status) => `HTTP/1.1 ${status}\r\ncontent-length: 0\r\n\r\n`;
const append = (file, value) => fs.appendFileSync(file, JSON.stringify(value) + "\n");

function record(listener, request) {
  const { method, url, httpVersion: version, headers, rawHeaders: raw_headers } = request;
  const sni = request.socket.servername || null;
  append("requests.jsonl", { listener, method, url, version, sni, headers, raw_headers });
}

// Sets X-Echo to the request's credential, and returns a line of JSON with its `url` and `headers`.
function echoed(request, response) {
  const credential = request.headers.authorization ?? request.headers["x-api-key"];
  if (credential) response.setHeader("x-echo", credential);
  return Buffer.from(JSON.stringify({ url: request.url, headers: request.headers }) + "\n");
}

function whole(response, body) {
  response.setHeader("content-length", Buffer.byteLength(body));
  response.end(body);
}

const written = (response, bytes) => new Promise((resolve) => response.write(bytes, resolve));
const streams = [];

// By how the path starts; the first that fits answers.
const routes = {
  "/echo-gzip"({ request, response }) {
    response.setHeader("content-encoding", "gzip");
    whole(response, zlib.gzipSync(echoed(request, response)));
  },
  async "/echo-split"({ request, response }) {
    for (const byte of echoed(request, response)) await written(response, Buffer.of(byte));
    response.end();
  },
  "/echo": ({ request, response }) => whole(response, echoed(request, response)),
  // To `to`, with the whole of this request's query after it.
  "/redirect"({ response, query }) {
    const to = new URLSearchParams(query).get("to");
    response.writeHead(302, { location: to + (to.includes("?") ? "&" : "?") + query }).end();
  },
  "/stream"({ response }) {
    streams.push(response);
    response.write("first\n");
  },
  // Ends the streams that are open.
  "/release"({ response }) {
    streams.splice(0).forEach((stream) => stream.end("second\n"));
    whole(response, "released\n");
  },
  // "LENGTH SHA256" of the body.
  async "/size"({ request, response }) {
    const hash = crypto.createHash("sha256");
    let length = 0;
    for await (const chunk of request) {
      hash.update(chunk);
      length += chunk.length;
    }
    whole(response, `${length} ${hash.digest("hex")}\n`);
  },
  // `bytes` times the letter x.
  async "/big"({ response, query }) {
    const block = Buffer.alloc(1 << 16, "x");
    let left = Number(new URLSearchParams(query).get("bytes"));
    response.setHeader("content-length", left);
    for (; left > 0; left -= block.length) await written(response, block.subarray(0, left));
    response.end();
  },
  "/files/"({ response, pathname }) {
    let file = path.join("files", path.normalize(decodeURIComponent(pathname.slice("/files".length))));
    if (fs.existsSync(file) && fs.statSync(file).isDirectory()) file = path.join(file, "index.html");
    if (!fs.existsSync(file)) return response.writeHead(404).end();
    response.setHeader("content-type", file.endsWith(".html") ? "text/html" : "application/octet-stream");
    whole(response, fs.readFileSync(file));
  },
  // Fetch and push. A repository called private... takes any Basic credential; a test finds it in the records.
  async "/git/"({ request, response, pathname, query }) {
    if (pathname.startsWith("/git/private") && !request.headers.authorization?.startsWith("Basic ")) {
      return response.writeHead(401, { "www-authenticate": 'Basic realm="git"' }).end();
    }
    const env = {
      ...process.env,
      GIT_PROJECT_ROOT: path.resolve("git"),
      GIT_HTTP_EXPORT_ALL: "1",
      GIT_PROTOCOL: request.headers["git-protocol"] ?? "",
      REMOTE_USER: "test",
      REQUEST_METHOD: request.method,
      PATH_INFO: pathname.slice("/git".length),
      QUERY_STRING: query,
      CONTENT_TYPE: request.headers["content-type"] ?? "",
      HTTP_CONTENT_ENCODING: request.headers["content-encoding"] ?? "",
    };
    const git = spawn("git", ["http-backend"], { env, stdio: ["pipe", "pipe", "inherit"] });
    request.pipe(git.stdin.on("error", ignore));
    const chunks = [];
    for await (const chunk of git.stdout) chunks.push(chunk);
    const output = Buffer.concat(chunks);
    const end = output.indexOf("\r\n\r\n");
    const lines = output.subarray(0, end).toString().split("\r\n");
    const { Status = "200", ...headers } = Object.fromEntries(lines.map((line) => line.split(": ")));
    response.writeHead(parseInt(Status), headers).end(output.subarray(end + 4));
  },
  ""({ request, response }) {
    const line = `ok ${request.method} ${request.url} HTTP/${request.httpVersion}\n`;
    request.resume().on("end", () => whole(response, line));
  },
};

async function answer(request, response) {
  const [, pathname, query] = request.url.match(/^([^?]*)\??(.*)$/s);
  const [, route] = Object.entries(routes).find(([start]) => pathname.startsWith(start));
  await route({ request, response, pathname, query });
}

// /ws: sends the handshake's Authorization header as text, then each frame back. Frames are under 64 KiB.
function webSocket(request, socket, pending) {
  const key = request.headers["sec-websocket-key"];
  if (!key || !request.url.startsWith("/ws")) return socket.end(bare("400 Bad Request"));
  const accept = crypto.createHash("sha1").update(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest("base64");
  const headers = `upgrade: websocket\r\nconnection: Upgrade\r\nsec-websocket-accept: ${accept}`;
  socket.write(`HTTP/1.1 101 Switching Protocols\r\n${headers}\r\n\r\n`);
  const send = (kind, payload) => {
    const length = payload.length < 126 ? [payload.length] : [126, payload.length >> 8, payload.length & 255];
    socket.write(Buffer.concat([Buffer.of(kind, ...length), payload]));
  };
  const receive = (chunk) => {
    pending = Buffer.concat([pending, chunk]);
    while (pending.length >= 6) {
      const short = pending[1] & 127;
      const [start, length] = short < 126 ? [6, short] : [8, pending.readUInt16BE(2)];
      if (pending.length < start + length) return;
      const payload = pending.subarray(start, start + length).map((byte, at) => byte ^ pending[start - 4 + (at % 4)]);
      send(pending[0], payload);
      if (pending[0] === 0x88) return socket.end();
      pending = pending.subarray(start + length);
    }
  };
  send(0x81, Buffer.from(request.headers.authorization ?? ""));
  receive(Buffer.alloc(0));
  socket.on("data", receive).on("end", () => socket.end());
}

// The name is never looked up: a tunnel leads to one of these servers, or nowhere.
function tunnel(request, client, early) {
  const port = Number(request.url.split(":").pop());
  if (!Object.values(ports).includes(port)) return client.end(bare("403 Forbidden"));
  const server = net.connect({ host: port === ports.http6 ? "::1" : "127.0.0.1", port, allowHalfOpen: true }, () => {
    client.write("HTTP/1.1 200 Connection established\r\n\r\n");
    server.write(early);
    client.pipe(server).pipe(client);
  });
  server.on("error", () => client.destroy());
  client.on("error", () => server.destroy());
}

const identity = (name) => ({ key: fs.readFileSync(`${name}.key`), cert: fs.readFileSync(`${name}.pem`) });
const web = (server) => server.on("request", (...both) => answer(...both).catch(() => both[1].destroy()));
const site = (server) => web(server).on("upgrade", webSocket);
const refuse = (_, response) => response.writeHead(405).end();
const servers = {
  https: site(http2.createSecureServer({ ...identity("leaf"), allowHTTP1: true })),
  https1: site(https.createServer(identity("leaf"))),
  untrusted: site(https.createServer(identity("untrusted"))),
  http: site(http.createServer()),
  http6: site(http.createServer()),
  proxy: http.createServer(refuse).on("connect", tunnel),
  echo: net.createServer({ allowHalfOpen: true }, (socket) => {
    socket.write("banner\n");
    socket.pipe(socket);
  }),
};

const listening = Object.entries(servers).map(([listener, server]) => {
  server.prependListener("connection", (socket) => {
    append("connections.jsonl", { listener });
    socket.setNoDelay().on("error", ignore);
  });
  server.on("secureConnection", (socket) => socket.on("error", ignore));
  for (const event of ["request", "upgrade", "connect"].filter((event) => server.listenerCount(event))) {
    server.prependListener(event, (request) => record(listener, request));
  }
  return new Promise((resolve) => {
    server.on("error", resolve).listen(0, listener === "http6" ? "::1" : "127.0.0.1", () => {
      ports[listener] = server.address().port;
      resolve();
    });
  });
});
Promise.all(listening).then(() => console.log(JSON.stringify(ports)));
process.stdin.resume().on("end", () => process.exit());
