/**
 * Builds the chat request that the server's search sends.
 *
 * This mirrors the server's evolution/core/requests.py. tests/request_vectors.json holds the two to the same results.
 */

import type { RequestFormat, Served } from "./deployment.js";
import { asText, type Fields, filtered, type Json, merged, parse, toPlain } from "./json.js";
import { jsonTexts, Messages } from "./messages.js";
import { placeholdersIn } from "./templates.js";

const MODEL_OPTIONS = [
  "model",
  "temperature",
  "top_p",
  "max_tokens",
  "frequency_penalty",
  "presence_penalty",
  "reasoning_effort",
  "seed",
];

/** The turns of a conversation are passed on as they were given, with any other parts and fields. */
export type ChatMessage =
  | { role: "system" | "developer" | "user" | "assistant"; content: string }
  | { role: "tool"; content: string; tool_call_id: string };

/** The body of a chat completion, which `openai.chat.completions.create` takes. It holds any further options too. */
export interface ChatRequest {
  /** Missing if the scenario names no task model. */
  model: string;
  messages: ChatMessage[];
  tools?: { type: "function"; function: { name: string; description?: string; parameters?: Schema } }[];
  response_format?: { type: "json_schema"; json_schema: { name: string; schema: Schema; strict?: boolean } };
  temperature?: number;
  top_p?: number;
  max_tokens?: number;
  max_completion_tokens?: number;
  frequency_penalty?: number;
  presence_penalty?: number;
  seed?: number;
}

type Schema = Record<string, unknown>;

/** Throws a TypeError if there is no input, or the runner's messages need a variable that is not given. */
export function buildRequest(
  form: RequestFormat,
  content: Served,
  input: Json,
  variables: Fields,
  warn: (message: string) => void,
): ChatRequest {
  const [given, others] = splitInput(form, input, variables);
  const messages = new Messages(form, content, asText(given), others);
  const templates = form.messages.map((each) => each.content);
  const missing = messages.unfilled(templates);
  if (missing.length) throw new TypeError(`The request needs a value for ${missing.join(", ")}.`);
  const named = templates.flatMap(placeholdersIn);
  const sent = filtered(messages.fillable, (name) => (named.length ? named.includes(name) : messages.prose.has(name)));
  for (const name of messages.unfilled([...sent.values()])) {
    warn(`Nothing fills the variable {${name}}, so it is sent as it is written.`);
  }

  const passedOn = MODEL_OPTIONS.filter((name) => name !== "model" || !form.isAlternative);
  const options = filtered(content.parameters, (name) => passedOn.includes(name) && !form.omitted.includes(name));
  const request = merged(form.model ? [["model", form.model]] : [], form.options, options);
  request.set("messages", messages.build());
  const tools = [...jsonTexts(form, content, "tools").values()].flatMap(parse);
  if (tools.length) request.set("tools", tools);
  const offered = others.get("tools");
  if (!messages.used.includes("tools") && Array.isArray(offered) && offered.some(nameOfTool)) {
    for (const name of ["tool_choice", "parallel_tool_calls"]) {
      const value = others.get(name) ?? "";
      if (value !== "") request.set(name, value);
    }
    const byName = new Map([...offered.filter(nameOfTool), ...tools].map((tool) => [nameOfTool(tool), tool]));
    request.set("tools", [...byName.values()]);
  }
  for (const [name, text] of jsonTexts(form, content, "response_schema")) {
    if (!request.has("response_format")) request.set("response_format", responseFormat(name, parse(text)));
  }
  // Python's `openai` needs these under `extra_body`. JavaScript's sends whatever fields it is given.
  const further = request.get("extra_body");
  request.delete("extra_body");
  return toPlain(further instanceof Map ? merged(request, further, request) : request) as ChatRequest;
}

function nameOfTool(tool: Json): string | undefined {
  const definition = tool instanceof Map ? tool.get("function") : undefined;
  const name = definition instanceof Map ? definition.get("name") : undefined;
  return typeof name === "string" ? name : undefined;
}

function responseFormat(name: string, schema: Json): Fields {
  const isNamed = schema instanceof Map && schema.has("name") && schema.get("schema") instanceof Map;
  const safeName = name.replace(/[^A-Za-z0-9_-]/gu, "_").slice(0, 64);
  const named = isNamed && !schema.has("type") ? schema : new Map(Object.entries({ name: safeName, schema }));
  return new Map<string, Json>(Object.entries({ type: "json_schema", json_schema: named }));
}

/** Returns the input and the other variables, as a problem of this scenario would hold them. */
function splitInput({ inputColumns }: RequestFormat, given: Json, variables: Fields): [Json, Fields] {
  if (given === null) return inputAmong(variables, inputColumns);
  if (typeof inputColumns === "string") return [given, variables];
  if (given instanceof Map) return inputAmong(merged(variables, given), inputColumns);
  // A text stands for the one column that is left.
  const [column, ...others] = inputColumns.filter((name) => !variables.has(name));
  if (column === undefined || others.length) {
    throw new TypeError(`This scenario's input is ${inputColumns.join(", ")}. Give each of those by its name.`);
  }
  return inputAmong(merged(variables, [[column, given]]), inputColumns);
}

/** Takes the input out of the variables, by the names that the scenario's data gives it. */
function inputAmong(variables: Fields, declared: string | string[]): [Json, Fields] {
  const columns =
    variables.has("input") && !(Array.isArray(declared) && declared.includes("input")) ? "input" : declared;
  const names = [columns].flat();
  const missing = names.filter((name) => !variables.has(name));
  if (missing.length) throw new TypeError(`The request needs an input, or a value for ${missing.join(", ")}.`);
  const value = (name: string) => variables.get(name) ?? null;
  const given = Array.isArray(columns) ? new Map(names.map((name) => [name, value(name)])) : value(columns);
  return [given, filtered(variables, (name) => !names.includes(name))];
}
