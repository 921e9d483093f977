// A thread's conversation with its model.

import { get, ofRun, ofThread } from "./api.js";
import { batched, disclosure, fill, h } from "./dom.js";
import { brief } from "./format.js";
import { onChange, watch } from "./live.js";
import { empty, href, longText, problem, value, when } from "./parts.js";

export async function conversation(view, threadId) {
  const root = h("section.conversation");
  const drawn = []; // Messages never change, and keeping their elements keeps what is open.
  const draw = onChange(({ messages }) => {
    if (messages.length) return batched(root, messages, (each, n) => (drawn[n] ??= message(each)), { size: 200 });
    fill(root, empty("No conversation yet",
      h("p", "Submit a run with a ", h("code", "message"), " to this thread, and the model’s turns appear here.")));
  });
  const refresh = async () => draw(await get(`${ofThread(threadId)}/messages`, {}, view.signal));
  await refresh();
  watch(view, { threadId, types: ["run.started", "model.response", "tool.result"] }, refresh, 1000);
  return root;
}

function message({ role, content, toolCalls, toolName, result, error, runId, createdAt }) {
  const exchange = (verb, name, data, body) =>
    disclosure(".exchange", [h("span.muted", verb), h("strong.mono", name), h("span.brief", brief(data))], body);
  if (role === "tool") {
    return exchange(error ? "Error of" : "Result of", toolName, error?.message ?? result,
      () => (error ? problem(error) : value(result)));
  }
  return h("article.message", { "data-role": role },
    h("p.byline", h("strong", role === "user" ? "User" : "Model"), h("a", { href: href(ofRun(runId)) }, when(createdAt))),
    content ? h("p.prose", longText(content)) : null,
    toolCalls?.map((call) => exchange("Calls", call.toolName, call.arguments, () => value(call.arguments))));
}
