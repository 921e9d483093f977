// The form that approves or rejects.

import { ofApproval, parse, post } from "./api.js";
import { component, h, redraw } from "./dom.js";
import { isObject } from "./format.js";
import { problem } from "./parts.js";

const NAME = "stepwell.name";

/** What has been typed and not sent, by approval. It outlasts a view, and a decision made elsewhere. */
export const drafts = new Map();

export const hasDraft = (id) => !!drafts.get(id)?.message || drafts.get(id)?.edited !== undefined;

export const decision = component(() => {
  let [isBusy, error] = [false, null];
  return (approval, onDecided) => {
    const { id, toolName, changes } = approval;
    const { message = "", edited } = drafts.get(id) ?? {};
    const isPending = approval.status === "pending";
    const write = (fields) => drafts.set(id, { ...drafts.get(id), ...fields });
    const original = () => JSON.stringify(approval.arguments ?? {}, null, 2);
    const isEditing = edited !== undefined;
    const isChanged = isEditing && edited !== original();

    const decide = (verb) => async (event) => {
      // After a decision the cards move, so the second half of a double click may land on another.
      if (isBusy || event.detail > 1) return;
      [isBusy, error] = [true, null];
      try {
        const draft = drafts.get(id) ?? {};
        const given = verb === "approve" && draft.edited !== original() ? draft.edited : undefined;
        const answer = await post(ofApproval(id), requestBody(verb, draft.message, given));
        onDecided(parse(await answer.text()));
        drafts.delete(id);
      } catch (refusal) {
        error = refusal;
      }
      isBusy = false;
      redraw();
    };
    const field = (selector, label, name, text, rows) =>
      h("label", label, h(`textarea${selector}`, { rows, value: text, readonly: !isPending, spellcheck: `${!selector}`, oninput: (event) => write({ [name]: event.target.value }) }));

    return h("footer.decision", { hidden: !isPending && !hasDraft(id) && !error, "aria-busy": isBusy && "true" },
      isEditing && field(".mono", "Arguments, as JSON", "edited", edited, Math.min(edited.split("\n").length + 1, 16)),
      (isPending || !!message) && field("", "Message", "message", message, 2),
      error && h("div", { role: "alert" }, problem(error)),
      isPending
        ? h("div.actions",
          h("button.primary", { onclick: decide("approve") }, isChanged ? "Approve with changes" : "Approve"),
          h("button.danger", { onclick: decide("reject") }, "Reject"),
          toolName && !changes && h("button.quiet", { onclick: () => write({ edited: isEditing ? undefined : original() }) },
            isEditing ? "Keep the arguments" : "Change the arguments"),
          h("label.field", "Your name",
            h("input", { value: localStorage.getItem(NAME), placeholder: "Optional", oninput: (event) => localStorage.setItem(NAME, event.target.value) })))
        : !isBusy && hasDraft(id) && h("div.actions", h("p.muted", { role: "status" }, "This was settled elsewhere, so what you typed was not sent."),
          h("button", { onclick: () => drafts.delete(id) }, "Discard it")));
  };
});

/** The arguments go as they were typed, so that no number is rounded on the way. */
function requestBody(verb, message, given) {
  const rest = JSON.stringify({ decision: verb, message: message?.trim() || null, by: localStorage.getItem(NAME)?.trim() || null });
  if (given === undefined) return rest;
  let parsed;
  try {
    parsed = JSON.parse(given);
  } catch (error) {
    throw new Error(`The arguments are not JSON. ${error.message}`);
  }
  if (!isObject(parsed)) throw new Error("The arguments must be a JSON object, with a key for each.");
  return `{"arguments":${given},${rest.slice(1)}`;
}
