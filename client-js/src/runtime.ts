/** What differs between Node and an edge runtime. */

/** Keeps the last known variant across restarts. A Map or a Redis client fits. */
export interface Cache {
  get(key: string): Promise<string | null | undefined> | string | null | undefined;
  set(key: string, value: string): unknown;
}

export type Variables = Readonly<Record<string, unknown>>;

/** An edge runtime has none of these: it stops between requests, and has no disk and no exit. */
export interface Runtime {
  cache?: Cache;
  /** Runs `work` later, without keeping the process alive for it. */
  inBackground?(work: () => void, milliseconds: number): void;
  /** Has `queue` emptied before the process ends. Returns a function that cancels this. */
  beforeExit?(queue: Queue): () => void;
}

export interface Queue {
  /** Makes one bounded try, and drops what is left. */
  finish(timeoutMs: number): Promise<void>;
  /** Sends with no event loop. `post` blocks, and returns how many of the requests were accepted. */
  sendNow(post: (requests: Post[]) => number, isFinal: boolean): void;
}

export interface Post {
  url: string;
  init: RequestInit;
}

export function processVariables(): Variables {
  return (globalThis as { process?: { env?: Variables } }).process?.env ?? {};
}

/** Reads an environment variable. One that is empty or unset gives "". */
export function variable(variables: Variables, name: string): string {
  const value = variables[name];
  return ["string", "number", "boolean"].includes(typeof value) ? String(value) : "";
}

/** Waits for `work`, but no longer than this. */
export async function within(milliseconds: number, work?: Promise<unknown>): Promise<void> {
  let timer: ReturnType<typeof setTimeout> | undefined;
  const timeout = new Promise((resolve) => {
    timer = setTimeout(resolve, timerDelay(milliseconds));
  });
  await Promise.race(work ? [work, timeout] : [timeout]).finally(() => clearTimeout(timer));
}

/** Timers take a whole number that fits 32 bits, and fire at once for any other. */
export function timerDelay(milliseconds: number): number {
  return Math.min(Math.max(0, Math.ceil(milliseconds)), 2 ** 31 - 1);
}
