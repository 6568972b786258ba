/**
 * JSON as the server reads and writes it.
 *
 * `JSON.parse` turns 1.0 into 1, rounds long ids and moves keys such as "2024" to the front. Each would change a
 * prompt from the one that was tested, so objects are Maps here, and numbers keep their text.
 */

export class Numeral {
  constructor(readonly text: string) {}
}

export type Json = null | boolean | string | Numeral | Json[] | Fields;
export type Fields = Map<string, Json>;

const TOKEN = /("[^"\\]*(?:\\.[^"\\]*)*")|[{}[\]]|[^\s"{}[\],:]+/g;

/** Throws a SyntaxError for anything but JSON. */
export function parse(text: string): Json {
  JSON.parse(text);
  const tokens = text.matchAll(TOKEN);
  const next = (): string => tokens.next().value?.[0] ?? "";
  const read = (token: string): Json => {
    if (token === "[") {
      const items: Json[] = [];
      for (let item = next(); item !== "]"; item = next()) items.push(read(item));
      return items;
    }
    if (token === "{") {
      const fields: Fields = new Map();
      for (let key = next(); key !== "}"; key = next()) fields.set(JSON.parse(key), read(next()));
      return fields;
    }
    return /^[-\d]/.test(token) ? new Numeral(token) : JSON.parse(token);
  };
  return read(next());
}

/** Reads a text that is a JSON object or list. Any other value is returned as it is. */
export function fromJson(value: Json | undefined): Json | undefined {
  try {
    return typeof value === "string" && /^\s*[{[]/.test(value) ? parse(value) : value;
  } catch {
    return value;
  }
}

/** Returns a string as it is, and any other value as Python's `json.dumps` writes it. */
export function asText(value: Json): string {
  return typeof value === "string" ? value : written(value);
}

export function toPlain(value: Json): unknown {
  if (value instanceof Numeral) return Number(value.text);
  if (value instanceof Map) return Object.fromEntries([...value].map(([key, item]) => [key, toPlain(item)]));
  return Array.isArray(value) ? value.map(toPlain) : value;
}

/** Joins objects, of which the later win. */
export function merged(...parts: Iterable<readonly [string, Json]>[]): Fields {
  return new Map(parts.flatMap((part) => [...part]));
}

export function filtered<Value>(fields: Map<string, Value>, keeps: (name: string) => boolean): Map<string, Value> {
  return new Map([...fields].filter(([name]) => keeps(name)));
}

/** Writes the agent's own objects as JSON. Throws for a cycle. NaN and infinity become null, if `onNaN` returns. */
export function stringify(value: unknown, onNaN: (number: number) => void = refuse): string {
  const replacer = (_key: string, item: unknown) => {
    if (typeof item === "number" && !Number.isFinite(item)) onNaN(item);
    return plain(item);
  };
  return JSON.stringify(value, replacer) ?? "null";
}

function refuse(number: number): never {
  throw new RangeError(`JSON has no ${number}`);
}

function plain(value: unknown): unknown {
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Set || (ArrayBuffer.isView(value) && Symbol.iterator in value)) {
    return [...(value as Iterable<unknown>)];
  }
  return value instanceof Error ? String(value) : value;
}

function written(value: Json): string {
  if (value instanceof Numeral) return /[.eE]/.test(value.text) ? writtenFloat(Number(value.text)) : value.text;
  if (value instanceof Map) return `{${[...value].map((pair) => pair.map(written).join(": ")).join(", ")}}`;
  return Array.isArray(value) ? `[${value.map(written).join(", ")}]` : JSON.stringify(value);
}

function writtenFloat(number: number): string {
  const size = Math.abs(number);
  if (size && (size < 1e-4 || size >= 1e16)) return number.toExponential().replace(/(?<=e[+-])\d$/, "0$&");
  return Number.isInteger(number) ? `${Object.is(number, -0) ? "-0" : number}.0` : String(number);
}
