/** One scenario's routes, with every failure turned into one of the client's errors. */

import { type Deployment, readDeployment } from "./deployment.js";
import { Crashed, Invalid, messageOf, Refused, Unavailable } from "./errors.js";
import { type Post, timerDelay } from "./runtime.js";

export const PRODUCTION = "production";

const ADVICE: Record<number, string> = {
  401: "Check GEPA_TOKEN.",
  403: "The token's role does not allow this.",
  404: "Check the name, GEPA_URL, and that the token has a role on the scenario.",
  407: "Check the user and password in the proxy's address.",
};

export type Route = "traces" | "scores";
export type Fetch = (url: string, init: RequestInit) => Promise<Response>;

export interface Fetched {
  deployment: Deployment;
  body: string;
  etag: string | null;
}

export interface Receipt {
  rejections: string[];
  warnings: string[];
}

interface Settings {
  scenario: string;
  url: string;
  token: string;
  environment: string;
  variant?: string;
  fetch?: Fetch;
}

export class Server {
  readonly url: string;
  /** The address of the variant that this client serves, and so its key in a cache. */
  readonly variantUrl: string;
  /** Whether requests go through the agent's own `fetch`, which nothing may bypass. */
  readonly hasOwnFetch: boolean;
  readonly #routes: string;
  readonly #token: string;
  readonly #fetch: Fetch;

  constructor({ scenario, url, token, environment, variant, fetch: send }: Settings) {
    this.url = url.trim().replace(/\/+$/, "");
    this.#routes = `${this.url}/api/v1/scenarios/${encodeURIComponent(scenario)}`;
    const query = new URLSearchParams(variant ? { id: variant } : { environment });
    this.variantUrl = `${this.#routes}/variant${variant || environment !== PRODUCTION ? `?${query}` : ""}`;
    this.#token = token.trim();
    this.hasOwnFetch = send !== undefined;
    // Edge runtimes refuse a `fetch` that is called as another object's method.
    this.#fetch = (address, init) => (send ?? fetch)(address, init);
  }

  /** Returns `held` itself while that is still right. */
  async fetch(held: Fetched | undefined, timeoutMs: number): Promise<Fetched> {
    const headers: Record<string, string> = held?.etag ? { "If-None-Match": held.etag } : {};
    const [response, body] = await this.#request(this.variantUrl, this.#init(headers), timeoutMs);
    if (held && response.status === 304) return held;
    try {
      return { deployment: readDeployment(body), body, etag: response.headers.get("ETag") };
    } catch {
      throw this.#strangeAnswer();
    }
  }

  /** Each report is JSON already. */
  postOf(route: Route, reports: string[]): Post {
    const init = this.#init({ "Content-Type": "application/json" }, `{"${route}":[${reports.join(",")}]}`);
    return { url: `${this.#routes}/${route}`, init };
  }

  async send(route: Route, reports: string[], timeoutMs: number): Promise<Receipt> {
    const { url, init } = this.postOf(route, reports);
    const [, answer] = await this.#request(url, init, timeoutMs);
    const { accepted, rejected, warnings } = documentIn(answer);
    if (typeof accepted !== "number" || !Array.isArray(rejected)) throw this.#strangeAnswer();
    return {
      rejections: rejected.map((row) => String(row?.reason)),
      warnings: Array.isArray(warnings) ? warnings.map(String) : [],
    };
  }

  #init(headers: Record<string, string>, body?: string) {
    return {
      method: body === undefined ? "GET" : "POST",
      headers: { ...headers, Authorization: `Bearer ${this.#token}` },
      body,
      redirect: "manual",
      // Frameworks such as Next.js may cache a fetch, which would hide a rollback.
      cache: "no-store",
    } as const;
  }

  async #request(url: string, init: RequestInit, timeoutMs: number) {
    this.#checkSettings();
    let answer: [Response, string];
    try {
      const response = await this.#fetch(url, { ...init, signal: AbortSignal.timeout(timerDelay(timeoutMs)) });
      answer = [response, await response.text()];
    } catch (error) {
      throw new Unavailable(`${this.url} cannot be reached (${messageOf((error as Error)?.cause ?? error)}).`);
    }
    if (!answer[0].ok && answer[0].status !== 304) throw this.#fault(...answer);
    return answer;
  }

  #checkSettings(): void {
    if (!/^https?:\/\//i.test(this.url)) {
      throw new Refused("Set GEPA_URL to the server's address, beginning with http:// or https://.");
    }
    // Checked here, since the error for a bad header would quote the token.
    if (!/^[ -~]+$/.test(this.#token)) throw new Refused("Set GEPA_TOKEN to an API token, on one line.");
  }

  #fault({ status, statusText, headers }: Response, body: string): Error {
    const { detail: given = "" } = documentIn(body);
    const detail = typeof given === "string" ? given : JSON.stringify(given);
    const said = `${this.url} answered ${status}: ${(detail || statusText || "no reason").replace(/\.$/, "")}.`;
    if (status in ADVICE) return new Refused(`${said} ${ADVICE[status]}`);
    if (status < 400) return new Refused(`${this.url} redirects to ${headers.get("Location")}. Check GEPA_URL.`);
    if (status === 413 || status === 422 || (status === 400 && detail)) return new Invalid(detail || said);
    return status === 500 ? new Crashed(said) : new Unavailable(said);
  }

  #strangeAnswer(): Error {
    return new Unavailable(`${this.url} did not answer as gepa-web does. Check GEPA_URL, and any proxy before it.`);
  }
}

function documentIn(body: string): Record<string, unknown> {
  try {
    return { ...JSON.parse(body) };
  } catch {
    return {};
  }
}
