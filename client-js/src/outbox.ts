/** Reports on their way to the server: queued at once, sent in the background, counted if lost. */

import { Crashed, Invalid, messageOf, Refused } from "./errors.js";
import { stringify } from "./json.js";
import type { Log } from "./log.js";
import { type Post, type Queue, type Runtime, within } from "./runtime.js";
import type { Route, Server } from "./server.js";

export const FLUSH_SECONDS = 5;

const QUEUE_REPORTS = 10_000;
const QUEUE_BYTES = 64_000_000;
const REPORT_BYTES = 31_000_000;
const BATCH_REPORTS = 500;
const BATCH_BYTES = 4_000_000;
const GATHER_MS = 250;
const LONGEST_PAUSE_MS = 8000;
const SEND_MS = 30_000;
// An edge runtime drops a request's work when it ends. So a flush waits only this long for another's batch, and then
// sends it again, which the server counts as a duplicate.
const TAKE_OVER_MS = 2000;
const CRASHES_TO_DROP = 4;

/** Every report that this client has made is in exactly one of these. */
export interface Counts {
  sent: number;
  waiting: number;
  dropped: number;
}

interface Report {
  route: Route;
  session: string;
  body: string;
  bytes: number;
  /** How many reports had been sent at each of its lone crashes. An outage adds one entry, however long it is. */
  crashes: Set<number>;
}

type Result = "answered" | "failed" | "refused";

/** Writes a report as the API takes it: in snake case, and without the fields that are not known. */
export function encode(fields: object, onNaN: (number: number) => void): string {
  const known = Object.entries(fields).filter(([, value]) => value !== undefined && value !== null);
  const named = known.map(([name, value]) => [name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`), value]);
  return stringify(Object.fromEntries(named), onNaN);
}

export class Outbox implements Queue {
  readonly #queue = new Set<Report>();
  #bytes = 0;
  #sent = 0;
  #dropped = 0;
  #batchReports = BATCH_REPORTS;
  #pauseMs = GATHER_MS;
  #sending?: { startedAt: number; result: Promise<Result> };
  #wakesAt?: number;
  #cancelExit?: () => void;

  constructor(
    private readonly server: Server,
    private readonly runtime: Runtime,
    private readonly log: Log,
  ) {}

  get counts(): Counts {
    return { sent: this.#sent, waiting: this.#queue.size, dropped: this.#dropped };
  }

  /** Encodes now, so that a retry is identical whatever the agent does with its objects afterwards. */
  put(route: Route, session: string, fields: object): void {
    let body: string;
    try {
      const warn = (nan: number) => this.log.complain("warn", "NaN", `A report holds ${nan}, which is sent as null.`);
      body = encode({ session, ...fields }, warn);
    } catch (error) {
      this.#drop("it cannot be written as JSON", `Session '${session}': ${messageOf(error)}.`);
      return;
    }
    const bytes = new TextEncoder().encode(body).length;
    if (bytes > REPORT_BYTES) {
      this.#drop("it is too large", `Session '${session}' has ${bytes} bytes.`);
    } else if (!this.server.url) {
      this.#dropped += 1;
    } else if (this.#queue.size >= QUEUE_REPORTS || this.#bytes + bytes > QUEUE_BYTES) {
      this.#drop("the queue is full");
    } else {
      this.#queue.add({ route, session, body, bytes, crashes: new Set() });
      this.#bytes += bytes;
      this.#cancelExit ??= this.runtime.beforeExit?.(this);
      this.#schedule();
    }
  }

  /** Waits only for reports made before the call, and not for a server that refuses the token. */
  async flush(timeoutMs: number): Promise<boolean> {
    const [reports, deadline] = [[...this.#queue], Date.now() + timeoutMs];
    const isDone = () => !reports.some((report) => this.#queue.has(report));
    const left = () => deadline - Date.now();
    for (let pauseMs = GATHER_MS; !isDone() && left() > 0; ) {
      const patience = this.#sending ? this.#sending.startedAt + TAKE_OVER_MS - Date.now() : 0;
      if (patience > 0) {
        await within(Math.min(patience, left()), this.#sending?.result);
        continue;
      }
      const result = await this.#sendNext(Math.min(left(), SEND_MS));
      if (result === "refused") break;
      if (result === "failed") {
        await within(Math.min(pauseMs, left()));
        pauseMs *= 2;
      }
    }
    return isDone();
  }

  async finish(timeoutMs: number): Promise<void> {
    if (!(await this.flush(timeoutMs))) this.#discard();
  }

  sendNow(post: (requests: Post[]) => number, isFinal: boolean): void {
    const [batches, requests, left] = [[] as Report[][], [] as Post[], new Set(this.#queue)];
    for (let batch = this.#nextBatch(left); batch[0]; batch = this.#nextBatch(left)) {
      const bodies = batch.map((report) => report.body);
      requests.push(this.server.postOf(batch[0].route, bodies));
      batches.push(batch);
      for (const report of batch) left.delete(report);
    }
    if (!this.server.hasOwnFetch) this.#settle(batches.slice(0, post(requests)).flat(), true);
    if (isFinal && this.#queue.size) this.#discard();
  }

  #discard(): void {
    const count = this.#settle([...this.#queue], false);
    this.log.say("warn", `Stopping with reports unsent: ${count}. Dropped so far: ${this.#dropped}.`);
  }

  #schedule(): void {
    // A timer that is long overdue was dropped by the runtime.
    if (this.#wakesAt !== undefined && Date.now() < this.#wakesAt + TAKE_OVER_MS) return;
    const delay = this.#pauseMs * (0.5 + Math.random() / 2);
    this.#wakesAt = Date.now() + delay;
    const later = this.runtime.inBackground ?? ((work, milliseconds) => setTimeout(work, milliseconds));
    later(() => void this.#sendAll(), delay);
  }

  async #sendAll(): Promise<void> {
    this.#wakesAt = undefined;
    while (this.#queue.size && !(this.#sending && Date.now() < this.#sending.startedAt + SEND_MS)) {
      const hasFailed = (await this.#sendNext(SEND_MS)) !== "answered";
      this.#pauseMs = hasFailed ? Math.min(2 * this.#pauseMs, LONGEST_PAUSE_MS) : GATHER_MS;
      if (hasFailed) break;
    }
    if (this.#queue.size) this.#schedule();
  }

  #sendNext(timeoutMs: number): Promise<Result> {
    const result = this.#send(this.#nextBatch(this.#queue), timeoutMs).finally(() => {
      if (this.#sending?.result === result) this.#sending = undefined;
    });
    this.#sending = { startedAt: Date.now(), result };
    return result;
  }

  /** A trace may overtake a score, but a score never overtakes the trace that it is for. */
  #nextBatch(reports: Iterable<Report>): Report[] {
    const batch: Report[] = [];
    let bytes = 0;
    for (const report of reports) {
      if (batch[0] && report.route !== batch[0].route) {
        if (report.route === "scores") continue;
        break;
      }
      bytes += report.bytes;
      if (batch.length && (bytes > BATCH_BYTES || batch.length >= this.#batchReports)) break;
      batch.push(report);
    }
    return batch;
  }

  async #send(batch: Report[], timeoutMs: number): Promise<Result> {
    const [first] = batch;
    if (!first) return "answered";
    try {
      const bodies = batch.map((report) => report.body);
      const { rejections, warnings } = await this.server.send(first.route, bodies, timeoutMs);
      this.#batchReports = Math.min(2 * this.#batchReports, BATCH_REPORTS);
      for (const warning of warnings) this.log.complain("warn", "server's warning", warning);
      this.#settle(batch.slice(rejections.length), true);
      this.#giveUp(batch.slice(0, rejections.length), "the server rejected it", rejections[0]);
      return "answered";
    } catch (error) {
      if (error instanceof Refused) {
        this.log.complain("error", "send error", `${error.message} Reports are kept, and will be sent again.`);
        return "refused";
      }
      // Halving finds the one report at fault, or the size that a proxy allows.
      this.#batchReports = Math.max(1, Math.floor(batch.length / 2));
      if (error instanceof Invalid) {
        if (batch.length === 1) this.#giveUp(batch, "the server rejected it", error.message);
        return "answered";
      }
      this.log.complain("warn", "send warn", `${messageOf(error)} Reports are kept, and will be sent again.`);
      if (error instanceof Crashed && batch.length === 1) this.#suspect(first);
      return "failed";
    }
  }

  /** Other sessions go first. If they keep getting through while it does not, it is the cause. */
  #suspect(suspect: Report): void {
    for (const report of [...this.#queue].filter((each) => each.session === suspect.session)) {
      this.#queue.delete(report);
      this.#queue.add(report);
    }
    if (suspect.crashes.add(this.#sent).size >= CRASHES_TO_DROP) {
      this.#giveUp([suspect], "the server fails on it every time", `Its session is '${suspect.session}'.`);
    }
  }

  /** Counts those that are still queued: a batch in flight may have been settled meanwhile. */
  #settle(reports: Report[], wereSent: boolean): number {
    const settled = reports.filter((report) => this.#queue.delete(report));
    for (const report of settled) this.#bytes -= report.bytes;
    if (wereSent) this.#sent += settled.length;
    else this.#dropped += settled.length;
    if (!this.#queue.size) {
      this.#cancelExit?.();
      this.#cancelExit = undefined;
    }
    return settled.length;
  }

  #giveUp(reports: Report[], cause: string, detail?: string): void {
    if (this.#settle(reports, false)) this.#explainDrop(cause, detail);
  }

  #drop(cause: string, detail?: string): void {
    this.#dropped += 1;
    this.#explainDrop(cause, detail);
  }

  #explainDrop(cause: string, detail?: string): void {
    const sentences = [`Dropped a report, because ${cause}.`, detail, `Dropped so far: ${this.#dropped}.`];
    this.log.complain("warn", cause, sentences.filter(Boolean).join(" "));
  }
}
