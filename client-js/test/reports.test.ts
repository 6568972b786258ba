import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";
import type { Client } from "../src/index.js";
import { eventually, FakeServer } from "./support.js";

let server: FakeServer;
let client: Client;
const posts = () => server.requests.filter(({ route }) => route !== "variant");

async function reportAll(sessions: Iterable<string | number>): Promise<void> {
  for (const session of sessions) (await client.variant(session)).report({ passed: true });
}

beforeEach(async () => {
  server = new FakeServer();
  client = server.connect();
  await client.variant();
});

test("reports go in a few batches with no flush, and a score follows its trace", async () => {
  await reportAll(Array(600).keys());
  client.score(599, { passed: false });
  await reportAll(["last"]);
  await eventually(() => client.counts.sent === 602);
  assert.deepEqual(
    posts().map(({ route, rows }) => `${rows.length} ${route}`),
    ["500 traces", "101 traces", "1 scores"],
  );
});

test("a retry is identical, whatever became of the agent's objects", async () => {
  const issues = ["One."];
  server.fail(503);
  (await client.variant("a")).report({ issues });
  issues.push("Added afterwards.");
  assert.equal(await client.flush(0.02), false);
  server.recover();
  assert.ok(await client.flush());
  assert.deepEqual(server.traces[0]?.issues, ["One."]);
  assert.deepEqual(posts()[0]?.rows, server.traces);
});

test("a flush does not wait for a server that refuses the token, and closing counts what is left", async () => {
  server.fail(401);
  await reportAll(["a"]);
  assert.equal(await client.flush(Infinity), false);
  await client.close();
  assert.deepEqual(client.counts, { sent: 0, waiting: 0, dropped: 1 });
  assert.match(server.logged.join(), /Check GEPA_TOKEN.*reports unsent: 1/);
});

test("flushes at once send each report once", async () => {
  await reportAll(["a", "b"]);
  assert.deepEqual(await Promise.all([client.flush(), client.flush()]), [true, true]);
  assert.equal(server.traces.length, 2);
});

test("a flush takes over a batch whose request the runtime dropped", async (context) => {
  server.interfere = () => new Promise(() => {});
  await reportAll(["a"]);
  void client.flush();
  server.recover();
  const later = Date.now() + 3000;
  context.mock.method(Date, "now", () => later);
  assert.ok(await client.flush());
  assert.deepEqual(client.counts, { sent: 1, waiting: 0, dropped: 0 });
});

test("a bad report is dropped alone, with the reason", async () => {
  const variant = await client.variant("a");
  const cycle: unknown[] = [];
  cycle.push(cycle);
  variant.report({ output: cycle });
  server.interfere = (rows) =>
    rows.some((row) => row.session === "big") ? new Response("", { status: 413 }) : undefined;
  await reportAll(["b", "", "big", "c"]);
  assert.ok(await client.flush());
  assert.deepEqual(
    server.traces.map((trace) => trace.session),
    ["b", "c"],
  );
  assert.deepEqual(client.counts, { sent: 2, waiting: 0, dropped: 3 });
  assert.match(server.logged.join(), /cannot be written as JSON.*It has no session/s);
});

test("a number that JSON lacks costs the report nothing else", async () => {
  (await client.variant("a")).report({ passed: false, cost: Number.NaN });
  assert.ok(await client.flush());
  assert.deepEqual([server.traces[0]?.passed, server.traces[0]?.cost], [false, null]);
  assert.match(server.logged.join(), /sent as null/);
});

test("a report that crashes the server lets others by, and is dropped", async () => {
  server.interfere = (rows) =>
    rows.some((row) => row.session === "bad") ? new Response("", { status: 500 }) : undefined;
  await reportAll(["bad"]);
  let others = 0;
  await eventually(async () => {
    await reportAll([others++]);
    return await client.flush(0.005);
  });
  assert.deepEqual(client.counts, { sent: others, waiting: 0, dropped: 1 });
});

test("a full queue drops new reports", async () => {
  for (let session = 0; session <= 10_000; session++) client.score(session, { passed: true });
  assert.deepEqual(client.counts, { sent: 0, waiting: 10_000, dropped: 1 });
  await client.close(0);
});

test("values that JSON would lose are kept", async () => {
  const output = { set: new Set([1]), map: new Map([["a", 2n]]), error: new TypeError("No."), id: 2n ** 64n };
  (await client.variant("a")).report({ output });
  await client.flush();
  assert.deepEqual(server.traces[0]?.output, { set: [1], map: { a: 2 }, error: "TypeError: No.", id: `${2n ** 64n}` });
});

test("whatever was thrown is reported as an error", async () => {
  const cycle: Record<string, unknown> = {};
  cycle.self = cycle;
  for (const error of [new TypeError("No."), 500, { code: 400 }, cycle, false, undefined]) {
    (await client.variant()).report({ error });
  }
  assert.ok(await client.flush());
  assert.deepEqual(
    server.traces.map(({ error }) => error),
    ["TypeError: No.", "500", '{"code":400}', true, false, undefined],
  );
});
