/** The client on Node, which adds a cache on disk, refreshing while idle, and a last flush at exit. */

import { createHash, randomUUID } from "node:crypto";
import { mkdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { Client as WebClient } from "../client.js";
import type { Cache, Runtime } from "../runtime.js";
import { beforeExit } from "./exit.js";

export * from "../index.js";

export class Client extends WebClient {
  protected static override runtime(cacheDir: string): Runtime {
    return {
      cache: new FolderCache(cacheDir),
      inBackground: (work, milliseconds) => setTimeout(work, milliseconds).unref(),
      beforeExit,
    };
  }
}

class FolderCache implements Cache {
  constructor(private readonly given: string) {}

  async get(key: string): Promise<string | undefined> {
    try {
      return await readFile(this.#path(key), "utf8");
    } catch (error) {
      if ((error as { code?: string }).code === "ENOENT") return undefined;
      throw error;
    }
  }

  /** A reader sees the old file or the new one, and only its owner can read either. */
  async set(key: string, value: string): Promise<void> {
    const draft = join(this.#folder, `${randomUUID()}.tmp`);
    await mkdir(this.#folder, { recursive: true, mode: 0o700 });
    try {
      await writeFile(draft, value, { mode: 0o600, flush: true });
      await rename(draft, this.#path(key));
    } finally {
      await rm(draft, { force: true });
    }
  }

  /** Looked up on use, since `homedir` throws for a user with no home, as in many containers. */
  get #folder(): string {
    return this.given || join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "gepa-web-client");
  }

  #path(key: string): string {
    return join(this.#folder, `${createHash("sha256").update(key).digest("hex").slice(0, 32)}.json`);
  }
}
