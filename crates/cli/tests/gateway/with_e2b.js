// E2B's SDK as its users write it. The environment points it at the test's gateway.

const assert = require("node:assert/strict");
const { Sandbox, CommandExitError, NotFoundError, TimeoutError } = require("e2b");

async function commands({ commands }) {
  assert.equal((await commands.run("pwd; echo $GIVEN $OWN", { envs: { OWN: "é" } })).stdout, "/home/user\nyes é\n");
  const failed = await commands.run("echo err >&2; exit 3").catch((error) => error);
  assert.deepEqual([failed instanceof CommandExitError, failed.exitCode, failed.stderr], [true, 3, "err\n"]);
  await assert.rejects(commands.run("sleep 600", { timeoutMs: 500 }), TimeoutError);
  const reader = await commands.run("cat", { background: true, stdin: true });
  assert.ok((await commands.list()).some((process) => process.pid === reader.pid));
  await reader.disconnect();
  const again = await commands.connect(reader.pid);
  await commands.sendStdin(reader.pid, "typed");
  await commands.closeStdin(reader.pid);
  assert.equal((await again.wait()).stdout, "typed");
  const sleeper = await commands.run("sleep 600", { background: true });
  assert.deepEqual([await sleeper.kill(), await commands.kill(sleeper.pid)], [true, false]);
}

async function terminal({ pty }) {
  let shown = "";
  const shell = await pty.create({ cols: 80, rows: 24, onData: (bytes) => (shown += Buffer.from(bytes)) });
  await pty.resize(shell.pid, { cols: 100, rows: 30 });
  await pty.sendInput(shell.pid, Buffer.from("stty size; exit\n"));
  await shell.wait();
  assert.match(shown, /30 100\r\n/);
}

async function files({ files }) {
  assert.equal((await files.write("d/é x.txt", "text")).path, "/home/user/d/é x.txt");
  const blob = Uint8Array.from({ length: 1_000_000 }, (_, at) => at % 251);
  await files.write([{ path: "d/one", data: "1" }, { path: "d/blob", data: blob.buffer }]);
  assert.deepEqual([await files.read("d/é x.txt"), await files.read("d/blob", { format: "bytes" })], ["text", blob]);
  assert.deepEqual([await files.makeDir("d/e"), await files.makeDir("d/e")], [true, false]);
  assert.deepEqual((await files.list("d")).map((it) => `${it.name} ${it.type}`), ["blob file", "e dir", "one file", "é x.txt file"]);
  assert.equal((await files.rename("d/one", "d/e/two")).size, 1);
  let hear;
  const heard = new Promise((resolve) => (hear = resolve));
  const watcher = await files.watchDir("d", hear, { recursive: true });
  await files.remove("d/e/two");
  assert.deepEqual([(await heard).name, (await heard).type], ["e/two", "remove"]);
  await watcher.stop();
  await assert.rejects(files.read("d/e/two"), NotFoundError);
}

async function main() {
  const box = await Sandbox.create({ envs: { GIVEN: "yes" }, metadata: { team: "a b&c" } });
  for (const part of [commands, terminal, files]) await part(box);
  const found = await Sandbox.list({ query: { metadata: { team: "a b&c" } } }).nextItems();
  assert.deepEqual(found.map((info) => info.sandboxId), [box.sandboxId]);
  await box.setTimeout(3_000_000);
  assert.ok((await box.getInfo()).endAt - Date.now() > 2_000_000);
  assert.ok(await (await Sandbox.connect(box.sandboxId)).files.exists("d"));
  await assert.rejects(Sandbox.connect(box.sandboxId, { apiKey: process.env.OTHER_KEY }), NotFoundError);
  await assert.rejects(box.pause(), /does not support/);
  const small = await Sandbox.create("small");
  assert.equal(await small.files.read("/from-image"), "yes\n");
  await Promise.all([box.kill(), small.kill()]);
  assert.equal(await box.isRunning(), false);
  console.log("done");
}

main();
