// One step of a timeline.

import { ofRun } from "./api.js";
import { h } from "./dom.js";
import { brief, size } from "./format.js";
import { icon } from "./icons.js";
import { elapsed, href, longText, pathLabel, problem, value } from "./parts.js";
import { batched, disclosure } from "./place.js";

/** `track` is the style that places the step in the run's time. */
export function stepRow(step, route, track) {
  const isModel = step.type === "model";
  const retries = step.setbacks.length;
  const summary = [
    h("span.ordinal", `${step.number}`),
    isModel ? h("strong", "Model") : h("strong.mono", step.name),
    retries > 0 && h("span.retries", icon("retry"), `${retries} ${retries === 1 ? "retry" : "retries"}`),
    h("span.brief", step.error ? h("span.bad", brief(step.error.message)) : gist(step)),
    h("span.track", step.startedAt && h("span", { style: track })),
    h("span.took", step.state === "queued" ? "waiting" : step.startedAt && elapsed(step.startedAt, step.endedAt)),
  ];
  const symbol = isModel && step.state === "completed" ? "model" : step.state;
  return h("div.step", { "data-state": step.state, "data-model": isModel, "data-number": step.number },
    h("span.marker", { role: "img", "aria-label": step.state }, icon(symbol)),
    h("div", disclosure(`step ${step.number}`, "", summary, () => body(step)), step.files.length > 0 && fileList(step, route)));
}

function gist({ type, response, arguments: given, inputs: { files, paths, runId, beforeRunId } }) {
  if (response) return brief(response.content) || brief(`Calls ${response.toolCalls.map((call) => call.toolName).join(", ")}`);
  if (!type.startsWith("artifact.")) return brief(given);
  const named = (files ?? paths ?? []).slice(0, 20).map((each) => each.path ?? each);
  return brief([runId && `as of ${runId}`, beforeRunId && `before ${beforeRunId}`, ...named].filter(Boolean).join(", "));
}

function body({ number, arguments: given, inputs, result, error, response, setbacks, state, type }) {
  const part = (title, content) => h("section", h("h3", title), content);
  const setback = ({ label, error: cause }) => part(label, problem(cause));
  const parts = [
    type === "tool.call" && part("Arguments", value(given ?? {})),
    type.startsWith("artifact.") && part("Inputs", inputList(number, inputs)),
    setbacks.length > 0 && h("div.parts", batched(`setbacks ${number}`, setbacks, setback, { size: 20 })),
    !!response?.content && part("Reply", h("p.prose", longText(response.content))),
    response?.toolCalls.map((call) => part(["Calls ", h("code", call.toolName)], value(call.arguments))),
    response?.usage && part("Usage", value(response.usage)),
    error && part("Error", problem(error)),
    result !== undefined && part("Result", value(result)),
  ];
  const nothing = state === "pending" ? "This step has not run." : "This step has no arguments or result to show.";
  return h("div.parts", parts, !parts.flat().some(Boolean) && h("p.muted", nothing));
}

/** What an `artifact.*` step was asked to do. A file's content is left to its version. */
function inputList(number, { files, paths, ...others }) {
  const given = (fields) => Object.entries(fields).filter(([, each]) => each !== null);
  const setting = ([name, each]) =>
    h("p", `${name}: `, /runId$/i.test(name) ? h("a", { href: href(ofRun(each)) }, each) : `${each}`);
  const file = ({ path, content, ...more }) => h("p", path, given(more).map(([name, each]) => h("span.muted", `  ${name}: ${each}`)));
  return h("div.value.inputs", given(others).map(setting),
    batched(`inputs ${number}`, files ?? paths?.map((path) => ({ path })) ?? [], file));
}

const fileList = ({ number, files }, route) =>
  h("div.written", batched(`written ${number}`, files, (file) => written(file, route), { size: files.length > 100 ? 24 : 8 }));

function written({ path, version, deleted, mimeType, sizeBytes }, route) {
  return h("a.chip", { href: href(`${route}/files`, { path, version }), title: path },
    icon(mimeType?.startsWith("image/") ? "image" : "file"),
    pathLabel(path, deleted ? "s" : "span"),
    h("span.muted", deleted ? "deleted" : `v${version} · ${size(sizeBytes)}`));
}
