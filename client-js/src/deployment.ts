/** What the server says should serve, and which side of a canary a session is on. */

import { asText, type Fields, type Json, Numeral, parse } from "./json.js";

export type ParameterValue = boolean | number | string;

export interface Template {
  role: string;
  content: string;
}

export interface RequestFormat {
  kinds: Fields;
  messages: Template[];
  model: string | null;
  options: Fields;
  inputColumns: string | string[];
  /** The `model` parameter names one of the scenario's alternatives, which the provider does not know. */
  isAlternative: boolean;
  /** Parameters that the model refused when the variant was tested. */
  omitted: string[];
}

export interface Served {
  id: string;
  components: Map<string, string>;
  parameters: Fields;
  promoted: boolean;
  /** Missing if nothing was fetched, or if the server is too old to give it. */
  request?: RequestFormat;
}

export interface Canary {
  variant: Served;
  traffic: number;
  salt: string;
}

export interface Deployment {
  number: number | null;
  stable: Served;
  canary?: Canary;
}

export const UNKNOWN: Deployment = {
  number: null,
  stable: { id: "baseline", components: new Map(), parameters: new Map(), promoted: false },
};

export async function variantFor({ stable, canary }: Deployment, session: string): Promise<Served> {
  return canary && (await takes(canary, session)) ? canary.variant : stable;
}

/** The server's own rule. A session's place is fixed, so widening moves nobody back. */
export async function takes({ salt, traffic }: Omit<Canary, "variant">, session: string): Promise<boolean> {
  const digest = await crypto.subtle.digest("SHA-256", bytesOf(`${salt}:${session}`));
  return (Number(new DataView(digest).getBigUint64(0)) / 2 ** 64) * 100 < traffic;
}

export function describe({ number, stable, canary }: Deployment): string {
  let text = stable.promoted ? stable.id : `${stable.id} (the agent's own values)`;
  if (canary) text += `, and ${canary.variant.id} for ${canary.traffic}% of sessions`;
  return number === null ? text : `${text}, from deployment ${number}`;
}

/** Throws for anything but the variant route's answer. */
export function readDeployment(body: string): Deployment {
  const document = fields(parse(body));
  const deployment = { number: number(document.get("deployment")), stable: readServed(document) };
  if (document.get("canary") === null) return deployment;
  const canary = fields(document.get("canary"));
  const [traffic, salt] = [number(canary.get("traffic")), asText(canary.get("salt") ?? malformed())];
  return { ...deployment, canary: { variant: readServed(canary), traffic, salt } };
}

function readServed(document: Fields): Served {
  const [promoted, request] = [document.get("promoted"), document.get("request")];
  return {
    id: text(document.get("id")),
    components: new Map([...fields(document.get("components"))].map(([name, each]) => [name, text(each)])),
    parameters: fields(document.get("parameters")),
    promoted: typeof promoted === "boolean" ? promoted : malformed(),
    request: request instanceof Map ? readFormat(request) : undefined,
  };
}

function readFormat(document: Fields): RequestFormat {
  const [messages, model] = [document.get("messages"), document.get("model")];
  const [columns, omitted] = [document.get("input_columns") ?? "input", document.get("omitted")];
  return {
    kinds: fields(document.get("kinds")),
    messages: (Array.isArray(messages) ? messages : malformed())
      .map(fields)
      .map((each) => ({ role: text(each.get("role")), content: text(each.get("content")) })),
    model: model ? text(model) : null,
    options: fields(document.get("options")),
    inputColumns: Array.isArray(columns) ? columns.map(text) : text(columns),
    isAlternative: Boolean(document.get("alternative")),
    omitted: Array.isArray(omitted) ? omitted.map(text) : [],
  };
}

function fields(value: Json | undefined): Fields {
  return value instanceof Map ? value : malformed();
}

function text(value: Json | undefined): string {
  return typeof value === "string" ? value : malformed();
}

function number(value: Json | undefined): number {
  return value instanceof Numeral ? Number(value.text) : malformed();
}

function malformed(): never {
  throw new TypeError("It is not a deployment.");
}

/** Encodes as UTF-8. Half a surrogate pair keeps its own three bytes, as on the server, and is not replaced. */
function bytesOf(key: string): Uint8Array<ArrayBuffer> {
  const encoder = new TextEncoder();
  const bytes = [...key].flatMap((character) => {
    const code = character.codePointAt(0) ?? 0;
    const isHalf = code >= 0xd800 && code <= 0xdfff;
    return isHalf ? [0xed, 0x80 | ((code >> 6) & 0x3f), 0x80 | (code & 0x3f)] : [...encoder.encode(character)];
  });
  return new Uint8Array(bytes);
}
