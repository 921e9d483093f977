// A link to a child that says what it was asked to do, since an ID does not tell it from its siblings.

import { get, ofRun } from "./api.js";
import { component, h, redraw } from "./dom.js";
import { brief } from "./format.js";
import { href } from "./parts.js";

/** Gives the function that describes it from the child's `name` and `given`, once they are read. */
const fromRequest = (describe) =>
  component((signal) => {
    let asked;
    async function load(runId) {
      const { workflow, arguments: given, script: [call] = [], message } = await get(`${ofRun(runId)}/request`, {}, signal);
      asked = { name: workflow ?? call?.toolName ?? "model", given: brief(given ?? call?.arguments ?? message) };
      redraw();
    }
    return (runId) => {
      // The ID stays in its place if this fails, and the view itself reports a run that has gone.
      if (!asked) load(runId).catch(() => {});
      return describe(runId, (asked ??= {}));
    };
  });

export const childLabel = fromRequest((runId, { name, given }) =>
  h("a.child-label", { href: href(ofRun(runId)), title: runId }, h("strong.mono", name ?? runId), " ", given));

export const childName = fromRequest((_, { name }) => h("span.mono", name));
