/** The messages of a request: the prompt, worked examples and the input, each in its place. */

import type { RequestFormat, Served, Template } from "./deployment.js";
import { asText, type Fields, filtered, fromJson, type Json, merged } from "./json.js";
import { fill, identifiersIn, isNamed, placeholdersIn, soleVariable, textFor } from "./templates.js";

type Turn = Fields;

const PROSE = ["rules", "skill", "agent_command", "text"];

export class Messages {
  readonly prose: Map<string, string>;
  readonly fillable: Map<string, string>;
  /** The variables that the templates name. */
  readonly used: string[];
  readonly #templates: Template[];
  readonly #examples: string[];
  readonly #isListed: boolean;
  readonly #isConversation: boolean;
  readonly #turns: Turn[];
  /** The place of the input's last user turn, or -1. */
  readonly #last: number;
  readonly #given: Fields;
  readonly #inputNames: string[];
  readonly #values: Fields;

  constructor(form: RequestFormat, content: Served, text: string, variables: Fields) {
    this.prose = texts(form, content, PROSE);
    this.fillable = texts(form, content, [...PROSE, "file"]);
    this.#templates = form.messages;
    this.#examples = [...jsonTexts(form, content, "examples").values()];
    this.#isListed = Array.isArray(form.inputColumns);
    this.#isConversation = turnsOf(text).length > 0;
    const sent = form.messages.length ? form.messages.map((each) => each.content) : [...this.prose.values()];
    this.used = sent.flatMap((each) => this.#namesIn(each));
    this.#turns = inputTurns(text, this.used, this.#isListed);
    this.#last = this.#turns.findLastIndex((each) => each.get("role") === "user");
    const said = textOf(this.#turns[this.#last]?.get("content") ?? null);
    const others = filtered(variables, (name) => name !== "input");
    this.#given = merged(fieldsOf(text), others);
    const ownName = typeof form.inputColumns === "string" ? form.inputColumns : "input";
    this.#inputNames = ["input", ownName].filter((name) => !this.#given.has(name));
    const inputs = this.#inputNames.map((name) => [name, said] as const);
    const values = merged(content.parameters, inputs, this.#given);
    const filled = [...this.fillable].map(([name, each]) => [name, fill(each, values)] as const);
    this.#values = merged(values, content.components, filled);
  }

  unfilled(templates: string[]): string[] {
    const names = new Set(templates.flatMap(identifiersIn));
    return [...names].filter((name) => textFor(name, this.#values) === undefined).sort();
  }

  build(): Turn[] {
    const [before, turns] = this.#templates.length ? this.#fromTemplates() : [this.#system(), this.#turns];
    // Worked examples go before the input, though after any system message that it opens with.
    const first = turns.findIndex((each) => each.get("role") !== "system" && each.get("role") !== "developer");
    const start = first < 0 ? turns.length : first;
    return [...before, ...turns.slice(0, start), ...this.#shots(), ...turns.slice(start)];
  }

  #namesIn(template: string): string[] {
    return placeholdersIn(template).flatMap((name) => [name, ...placeholdersIn(this.fillable.get(name) ?? "")]);
  }

  #system(): Turn[] {
    const text = [...this.prose.keys()].map((name) => textFor(name, this.#values)).join("\n\n");
    return text ? [turn("system", text)] : [];
  }

  #shots(): Turn[] {
    const lines = this.#examples.flatMap((text) => text.split("\n")).filter((line) => line.trim());
    return lines.map(fieldsOf).flatMap((example) => {
      const text = (name: string) => asText(example.get(name) ?? null);
      return [...inputTurns(text("input"), [], this.#isListed), turn("assistant", text("output"))];
    });
  }

  /** Returns the turns before the input, and those from the input on. */
  #fromTemplates(): [Turn[], Turn[]] {
    const asking = this.#templates.flatMap(({ role, content }, place) =>
      role === "user" ? { place, content, names: this.#namesIn(content) } : [],
    );
    const lastAsking = asking.at(-1)?.place;
    const blocks = this.#templates.map((each, place) => this.#filled(each, place < (lastAsking ?? 0)));
    const varying = asking.filter(({ names }) => [...this.#given.keys()].some((name) => isNamed(name, names)));
    const starts = varying.map(({ place }) => place);
    const carrying = asking.find(({ names }) => names.some((name) => this.#inputNames.includes(name)));
    if (carrying) {
      blocks[carrying.place] = this.#around(carrying.content);
      starts.push(carrying.place);
    } else if (this.#isConversation || (this.#isListed && !asking.length)) {
      starts.push(blocks.length);
      blocks.push(this.#turns);
    }
    const start = starts.length ? Math.min(...starts) : (lastAsking ?? blocks.length);
    return [blocks.slice(0, start).flat(), blocks.slice(start).flat()];
  }

  /** Fills a message. One that is only a variable, such as {history}, gives way to the turns that it holds. */
  #filled({ role, content }: Template, mayVanish: boolean): Turn[] {
    const text = fill(content, this.#values);
    const sole = soleVariable(content);
    if (sole && this.#given.has(sole)) {
      const turns = turnsOf(text);
      if (turns.length || (text === "[]" && mayVanish)) return turns;
    }
    return [turn(role, text)];
  }

  /** Puts the input's other turns round the message that words its last user turn. */
  #around(template: string): Turn[] {
    if (this.#inputNames.includes(soleVariable(template))) return this.#turns;
    return this.#turns.map((each, place) =>
      place === this.#last ? reworded(each, fill(template, this.#values)) : each,
    );
  }
}

export function jsonTexts(form: RequestFormat, content: Served, kind: string): Map<string, string> {
  return new Map([...texts(form, content, [kind])].map(([name, text]) => [name, text.replace(/^\ufeff/, "")]));
}

function texts(form: RequestFormat, content: Served, kinds: readonly unknown[]): Map<string, string> {
  return filtered(content.components, (name) => kinds.includes(form.kinds.get(name)));
}

function turn(role: string, content: string): Turn {
  return new Map(Object.entries({ role, content }));
}

/** Returns the turns that an input makes. An object's are made of the fields that no template has `used`. */
function inputTurns(text: string, used: string[], isListed: boolean): Turn[] {
  const turns = turnsOf(text);
  if (turns.length) return turns;
  const named = fieldsOf(text);
  const unused = filtered(named, (name) => !isNamed(name, used));
  if (!named.size || (unused.size === named.size && !isListed)) return [turn("user", text)];
  // Providers refuse a request with no user message, so if templates use every field, it repeats them.
  const rest = [...(unused.size ? unused : named)].map(([name, value]) => [name, asText(value)] as const);
  const history = rest.flatMap(([, value]) => turnsOf(value));
  const plain = rest.filter(([, value]) => !turnsOf(value).length).map(([name, value]) => `${name}:\n${value}`);
  return plain.length ? [...history, turn("user", plain.join("\n\n"))] : history;
}

/** Replaces a turn's text, and keeps any other parts, such as images. */
function reworded(original: Turn, text: string): Turn {
  const parts = original.get("content");
  const part = new Map(Object.entries({ type: "text", text }));
  const content = Array.isArray(parts) ? [part, ...parts.filter((each) => !isTextPart(each))] : text;
  return merged(original, [["content", content]]);
}

function turnsOf(text: string): Turn[] {
  const turns = fromJson(text);
  const isTurn = (each: Json): each is Turn => each instanceof Map && typeof each.get("role") === "string";
  const isSaid = (each: Turn) => each.has("content") || each.has("tool_calls");
  return Array.isArray(turns) && turns.every(isTurn) && turns.some(isSaid) ? turns : [];
}

function fieldsOf(text: string): Fields {
  const fields = fromJson(text);
  return fields instanceof Map ? fields : new Map();
}

function textOf(content: Json): string {
  if (!Array.isArray(content)) return content === null ? "" : asText(content);
  return content
    .filter(isTextPart)
    .map((each) => asText(each.get("text") ?? ""))
    .join("");
}

function isTextPart(part: Json): part is Fields {
  return part instanceof Map && part.get("type") === "text";
}
