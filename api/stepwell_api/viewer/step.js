// One step of a timeline.

import { ofApproval, ofRun } from "./api.js";
import { verdict } from "./approval.js";
import { childLabel, childName } from "./child-label.js";
import { h } from "./dom.js";
import { brief, briefValue, count, size } from "./format.js";
import { icon } from "./icons.js";
import { elapsed, href, longText, pathLabel, problem, value } from "./parts.js";
import { batched, disclosure } from "./place.js";

/** `track` is the style that places the step in the run's time. */
export function stepRow(step, route, track) {
  const isModel = step.type === "model";
  const retries = step.setbacks.length;
  const { title, symbol: own, about } = LOOKS[step.type]?.(step) ?? {};
  const asked = step.approvals.at(-1)?.status;
  const summary = [
    h("span.ordinal", `${step.number ?? ""}`),
    title ? h("strong", title) : h("strong.mono", step.name),
    asked && h("span.asked", { "data-state": asked === "pending" ? "waiting" : asked }, asked === "pending" ? "needs approval" : asked),
    retries > 0 && h("span.retries", icon("retry"), `${retries} ${retries === 1 ? "retry" : "retries"}`),
    h("span.brief", step.error ? h("span.bad", brief(step.error.message)) : about ?? gist(step)),
    h("span.track", step.startedAt && h("span", { style: track })),
    h("span.took", step.state === "queued" ? "waiting" : step.startedAt && elapsed(step.startedAt, step.endedAt)),
  ];
  const symbol = (["completed", "waiting"].includes(step.state) && own) || step.state;
  return h("div.step", { "data-state": step.state, "data-model": isModel, "data-number": step.number },
    h("span.marker", { role: "img", "aria-label": step.state }, icon(symbol)),
    h("div", disclosure(`step ${step.place}`, "", summary, () => body(step, route)), step.files.length > 0 && fileList(step, route)));
}

const howMany = ({ childIds }) => count(childIds.length, "child", "children");

/** For each kind of row that is not named after its tool. */
const LOOKS = {
  model: () => ({ title: "Model", symbol: "model" }),
  body: () => ({ title: "Workflow" }),
  signal: ({ name, result }) => ({ title: ["Signal ", h("span.mono", name)], symbol: "signal", about: briefValue(result) }),
  question: ({ approvals }) => ({ title: "Approval", symbol: "approval", about: brief(approvals[0].question) }),
  "child.started": (step) => ({ title: `Started ${howMany(step)}`, symbol: "children", about: childName(step.childIds[0]) }),
  "child.merged": (step) => ({ title: `Merged ${howMany(step)}`, symbol: "children", about: count(step.files.length, "file change") }),
  wait({ state, waitingFor: { type, name, until } }) {
    const [sleeps, waits] = state === "waiting" ? ["Sleeping", "Waiting"] : ["Slept", "Waited"];
    const title = type === "sleep" ? sleeps : [`${waits} for `, name ? ["the signal ", h("span.mono", name)] : type];
    return { title, symbol: type, about: until ? `until ${new Date(until).toLocaleString()}${name ? " at most" : ""}` : "" };
  },
};

function gist({ type, response, arguments: given, inputs: { files, paths, runId, beforeRunId } }) {
  if (response) return brief(response.content) || brief(`Calls ${response.toolCalls.map((call) => call.toolName).join(", ")}`);
  if (!type.startsWith("artifact.")) return brief(given);
  const named = (files ?? paths ?? []).slice(0, 20).map((each) => each.path ?? each);
  return brief([runId && `as of ${runId}`, beforeRunId && `before ${beforeRunId}`, ...named].filter(Boolean).join(", "));
}

function body({ place, arguments: given, inputs, result, error, response, setbacks, approvals, childIds, state, type }, route) {
  const part = (title, content) => h("section", h("h3", title), content);
  const setback = ({ label, error: cause }) => part(label, problem(cause));
  const approval = (each) =>
    part(h("a", { href: href(ofApproval(each.id)) }, "Approval"), h("div.parts",
      h("p.prose", longText(each.question)),
      each.status === "pending" ? h("p", h("a.button", { href: href(ofApproval(each.id)) }, "Open the request")) : verdict(each),
      each.arguments && part("Approved with these arguments instead", value(each.arguments))));
  const parts = [
    type === "tool.call" && part("Arguments", value(given ?? {})),
    type.startsWith("artifact.") && part("Inputs", inputList(place, inputs)),
    approvals.map(approval),
    childIds && part(h("a", { href: href(`${route}/children`) }, "Children"),
      h("div.value", batched(`children ${place}`, childIds, (id) => childLabel(id), { size: 10 }))),
    setbacks.length > 0 && h("div.parts", batched(`setbacks ${place}`, setbacks, setback, { size: 20 })),
    !!response?.content && part("Reply", h("p.prose", longText(response.content))),
    response?.toolCalls.map((call) => part(["Calls ", h("code", call.toolName)], value(call.arguments))),
    response?.usage && part("Usage", value(response.usage)),
    error && part("Error", problem(error)),
    result !== undefined && part(type === "signal" ? "Payload" : "Result", value(result)),
  ];
  const nothing = state === "pending" ? "This step has not run." : "This step has no arguments or result to show.";
  return h("div.parts", parts, !parts.flat().some(Boolean) && h("p.muted", nothing));
}

/** What an `artifact.*` step was asked to do. A file's content is left to its version. */
function inputList(place, { files, paths, ...others }) {
  const given = (fields) => Object.entries(fields).filter(([, each]) => each !== null);
  const setting = ([name, each]) =>
    h("p", `${name}: `, /runId$/i.test(name) ? h("a", { href: href(ofRun(each)) }, each) : `${each}`);
  const file = ({ path, content, contentOmitted, ...more }) => h("p", path, given(more).map(([name, each]) => h("span.muted", `  ${name}: ${each}`)));
  return h("div.value.inputs", given(others).map(setting),
    batched(`inputs ${place}`, files ?? paths?.map((path) => ({ path })) ?? [], file));
}

const fileList = ({ place, files, childIds }, route) =>
  h("div.written", batched(`written ${place}`, files, (file) => written(file, route), { size: files.length > 100 && !childIds ? 24 : 8 }));

function written({ path, version, deleted, mimeType, sizeBytes, executable }, route) {
  return h("a.chip", { href: href(`${route}/files`, { path, version }), title: path },
    icon(mimeType?.startsWith("image/") ? "image" : "file"),
    pathLabel(path, deleted ? "s" : "span"),
    h("span.muted", deleted ? "deleted" : `v${version} · ${size(sizeBytes)}${executable ? " · executable" : ""}`));
}
