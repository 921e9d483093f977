// One step of a timeline.

import { batched, disclosure, h } from "./dom.js";
import { brief, size } from "./format.js";
import { icon } from "./icons.js";
import { elapsed, href, longText, problem, value } from "./parts.js";

/** `chosen` is "open" or "closed" if the reader has set that. */
export function stepRow(step, route, chosen) {
  const isModel = step.type === "model";
  const retries = step.setbacks.length;
  const summary = [
    h("span.ordinal", `${step.number}`),
    isModel ? h("strong", "Model") : h("strong.mono", step.name),
    retries > 0 && h("span.retries", icon("retry"), `${retries} ${retries === 1 ? "retry" : "retries"}`),
    h("span.brief", step.error ? h("span.bad", brief(step.error.message)) : gist(step)),
    h("span.track", step.startedAt && h("span")),
    h("span.took", step.startedAt && elapsed(step.startedAt, step.endedAt)),
  ];
  const details = disclosure("", summary, () => body(step), chosen === "open");
  const symbol = isModel && step.state === "completed" ? "model" : step.state;
  const element = h("div.step", { "data-state": step.state, "data-model": isModel, "data-chosen": chosen },
    h("span.marker", { role: "img", "aria-label": step.state }, icon(symbol)),
    h("div", details, step.files.length > 0 && fileList(step.files, route)));
  details.addEventListener("toggle", () => (element.dataset.chosen = details.open ? "open" : "closed"));
  return element;
}

function gist({ response, arguments: given }) {
  if (!response) return brief(given);
  return brief(response.content) || brief(`Calls ${response.toolCalls.map((call) => call.toolName).join(", ")}`);
}

function body({ arguments: given, result, error, response, setbacks, state, type }) {
  const part = (title, content) => h("section", h("h3", title), content);
  const setback = ({ label, error: cause }) => part(label, problem(cause));
  const parts = [
    type === "tool.call" && part("Arguments", value(given ?? {})),
    setbacks.length > 0 && batched(h("div.parts"), setbacks, setback, { size: 20 }),
    response?.content && part("Reply", h("p.prose", longText(response.content))),
    response?.toolCalls.map((call) => part(["Calls ", h("code", call.toolName)], value(call.arguments))),
    response?.usage && part("Usage", value(response.usage)),
    error && part("Error", problem(error)),
    result !== undefined && part("Result", value(result)),
  ].flat().filter(Boolean);
  const nothing = state === "pending" ? "This step has not run." : "This step has no arguments or result to show.";
  return h("div.parts", parts.length ? parts : h("p.muted", nothing));
}

const fileList = (files, route) =>
  batched(h("div.written"), files, (file) => written(file, route), { size: files.length > 100 ? 24 : 8 });

function written({ path, version, deleted, mimeType, sizeBytes }, route) {
  return h("a.chip", { href: href(`${route}/files`, { path, version }), title: path },
    icon(mimeType?.startsWith("image/") ? "image" : "file"),
    h(deleted ? "s" : "span", path),
    h("span.muted", deleted ? "deleted" : `v${version} · ${size(sizeBytes)}`));
}
