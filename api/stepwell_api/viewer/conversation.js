// A thread's conversation with its model.

import { absent, get, ofRun, ofThread } from "./api.js";
import { afterDraw, h } from "./dom.js";
import { brief, briefValue } from "./format.js";
import { LiveText, replyText } from "./live-text.js";
import { attachmentList, empty, href, problem, status, value, when } from "./parts.js";
import { batched, disclosure, hasSelection } from "./place.js";
import { ThreadRuns } from "./thread-runs.js";

const page = document.documentElement;
const toEnd = () => scrollTo(0, page.scrollHeight);
const isFollowing = (slack) => scrollY + innerHeight >= page.scrollHeight - slack && !hasSelection(page);

export async function conversation(view, threadId) {
  const own = new ThreadRuns(threadId, view.signal);
  const runs = new Map();
  const liveText = new LiveText();
  let entries, described, recorded, active;

  async function refresh() {
    // In this order, a run that has ended has all its messages.
    await own.refresh();
    const { messages } = await get(`${ofThread(threadId)}/messages`, {}, view.signal);
    for (const run of own.list) runs.set(run.runId, run);
    const isLastOfRun = (each, n) => each.runId !== messages[n + 1]?.runId;
    // A fork inherits messages from the runs of other threads. One that ends in an answer completed.
    const inherited = messages.filter((each, n) => isLastOfRun(each, n) && !runs.has(each.runId) && !isAnswer(each));
    for (const { runId } of inherited) runs.set(runId, await get(ofRun(runId), {}, view.signal).catch(absent));
    entries = messages.flatMap((each, n) => {
      const run = isLastOfRun(each, n) && runs.get(each.runId);
      return [{ key: (each.role === "assistant" && each.stepId) || n, message: each }, ...(run && run.status !== "completed" ? [{ key: run.runId, run }] : [])];
    });
    recorded = new Set(messages.map((each) => each.stepId));
    active = own.list.find((run) => run.kind === "model" && run.startedAt && !run.endedAt);
    liveText.follow(active?.runId ?? null);
  }
  await refresh();
  view.onShown = toEnd;

  function describe() {
    const drafts = liveText.drafts.filter(({ stepId }) => !recorded.has(stepId));
    // Text comes many times a second, so any slack would pull back a reader who starts to scroll up.
    if (described && (drafts.length ? isFollowing(3) : described !== entries && isFollowing(40))) afterDraw(toEnd);
    described = entries;
    if (!entries.length) {
      return empty("No conversation yet", h("p", "When a run of this thread has a ", h("code", "message"), ", the model’s turns appear here."));
    }
    const entry = (each) => (each.run ? outcome(each.run) : message(each.message, each.key, liveText));
    const arriving = drafts.map((draft) => ({ key: draft.stepId, message: { role: "assistant", runId: active.runId, draft } }));
    const all = entries.toSpliced(entries.length - (entries.at(-1).run ? 1 : 0), 0, ...arriving);
    return h("section.conversation", batched("messages", all, entry, { size: 200, key: (each) => each.key, fromEnd: true }));
  }
  // While a model's run lasts, only its own events can change the conversation.
  return { describe, refresh, source: () => liveText.source() };
}

const isAnswer = ({ role, toolCalls }) => role === "assistant" && !toolCalls?.length;

/** Follows the messages of a run that has not completed. */
const outcome = ({ runId, status: state, error }) =>
  h("div.outcome", h("p", status(state), " ", h("a", { href: href(ofRun(runId)) }, "Open the run")), error && problem(error, 400));

function message({ role, content, draft, attachments, toolCalls, toolName, result, error, runId, stepId, createdAt }, index, liveText) {
  const exchange = (id, verb, name, gist, body) =>
    disclosure(`exchange ${id}`, ".exchange", [h("span.muted", verb), h("strong.mono", name), h("span.brief", gist)], body);
  if (role === "tool") {
    return error
      ? exchange(index, "Error of", toolName, h("span.bad", brief(error.message)), () => problem(error))
      : exchange(index, "Result of", toolName, briefValue(result), () => value(result));
  }
  return h("article.message", { "data-role": role },
    h("p.byline", h("strong", role === "user" ? "User" : "Model"), h("a", { href: href(ofRun(runId)) }, draft ? "Writing…" : when(createdAt))),
    (draft || !!content) && replyText({ draft, content, wasWatched: liveText.wasWatched(stepId) }),
    attachmentList(attachments, runId),
    toolCalls?.map((call, n) => exchange(`${index} ${n}`, "Calls", call.toolName, brief(call.arguments), () => value(call.arguments))));
}
