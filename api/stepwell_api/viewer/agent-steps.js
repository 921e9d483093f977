// The steps of a durable pydantic-ai agent, whose names and results are in that library's form.

import { isObject } from "./format.js";

const REQUEST = /^(.+?)__model\.request(?:_stream)?(?:\.|$)/s;
const CALL = /^(.+?)__.+__.*\.call_tool(?::|$)/s;

/** What changes in a step that has just been called, if it is an agent's. */
export function asAgentStep({ name, arguments: given }) {
  if (!isObject(given) || !("prompt" in given && "turn" in given)) return {};
  const [request, call] = [name.match(REQUEST), name.match(CALL)];
  if (request) return { type: "model", agent: request[1], arguments: undefined };
  return call && given.tool ? { agent: call[1], name: given.tool, arguments: given.arguments } : {};
}

/** A turn's result only repeats its `model.response`, and a tool's is wrapped. */
export function agentResult({ type }, result) {
  if (type === "model") return undefined;
  return ["tool_return", "tool_content_result"].includes(result?.kind) ? result.result : result;
}
