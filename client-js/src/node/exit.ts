/** Sends what is queued when a Node process ends: by itself, by `process.exit()`, of an error, or on SIGTERM. */

import { Worker } from "node:worker_threads";
import { FLUSH_SECONDS } from "../outbox.js";
import type { Post, Queue } from "../runtime.js";

const FLUSH_MS = FLUSH_SECONDS * 1000;
// With the last try at exit, this fits in the ten seconds that Docker allows.
const HANDLER_DELAY_MS = 2000;
const [HAS_ENDED, ACCEPTED] = [0, 1];
// It is text, so that it still works in a bundle.
const SENDER = `
  const { requests, progress } = require("node:worker_threads").workerData;
  (async () => {
    for (const { url, init } of requests) {
      if (!("accepted" in (await (await fetch(url, init)).json()))) break;
      Atomics.add(progress, ${ACCEPTED}, 1);
    }
  })().catch(() => {}).finally(() => {
    Atomics.store(progress, ${HAS_ENDED}, 1);
    Atomics.notify(progress, ${HAS_ENDED});
  });`;

// Clients share the listeners, since Node warns of a leak past ten.
const queues = new Set<Queue>();
let isListening = false;

export function beforeExit(queue: Queue): () => void {
  if (!isListening) {
    isListening = true;
    process.on("beforeExit", () => void finish());
    process.on("exit", () => sendNow(FLUSH_MS, true));
    // It is gone before the program's listeners run, since some stop the process only if they are alone.
    process.prependOnceListener("SIGTERM", () => void onSigterm());
  }
  queues.add(queue);
  return () => queues.delete(queue);
}

async function onSigterm(): Promise<void> {
  if (process.listenerCount("SIGTERM")) return sendNow(HANDLER_DELAY_MS, false);
  await finish();
  sendNow(HANDLER_DELAY_MS, true);
  process.kill(process.pid, "SIGTERM");
}

async function finish(): Promise<void> {
  await Promise.all([...queues].map((queue) => queue.finish(FLUSH_MS)));
}

function sendNow(timeoutMs: number, isFinal: boolean): void {
  const deadline = Date.now() + timeoutMs;
  for (const queue of [...queues]) queue.sendNow((requests) => post(requests, deadline), isFinal);
}

/** Blocks while another thread makes the requests, since this one's event loop may never turn again. */
function post(requests: Post[], deadline: number): number {
  const progress = new Int32Array(new SharedArrayBuffer(8));
  try {
    const worker = new Worker(SENDER, { eval: true, execArgv: [], workerData: { requests, progress } });
    worker.on("error", () => {});
    Atomics.wait(progress, HAS_ENDED, 0, Math.max(0, deadline - Date.now()));
    void worker.terminate();
  } catch {
    // The process may not be allowed a thread. The reports are then counted as unsent.
  }
  return Atomics.load(progress, ACCEPTED);
}
