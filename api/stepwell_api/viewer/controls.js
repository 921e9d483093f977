// Parts that act or load, and so have a state.

import { download } from "./api.js";
import { pause } from "./connection.js";
import { component, h, redraw } from "./dom.js";
import { icon } from "./icons.js";
import { problem } from "./parts.js";

/** The second press of a double click, or of an impatient one, comes within this time. */
export const SECOND_CLICK = 800;
let lastError, toastTimer;

export const toast = () => h("div", { id: "toast", role: "alert" }, lastError && problem(lastError));

export function showError(error) {
  lastError = error;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => {
    lastError = null;
    redraw();
  }, 8000);
  redraw();
}

export const downloadButton = component(() => {
  let isBusy = false;
  return (label, route, query, name) => {
    async function onclick() {
      if (isBusy) return;
      isBusy = true;
      await Promise.all([download(route, query, name).catch(showError), pause(SECOND_CLICK)]);
      isBusy = false;
      redraw();
    }
    return h("button", { onclick, "aria-busy": isBusy && "true" }, icon("download"), label);
  };
});

/** A button for what cannot be undone, which asks first. */
export const confirmedButton = component(() => {
  let isAsking = false;
  return ({ label, question, detail, yes, no }, act) => {
    // The second half of a double click is not an answer, wherever it lands.
    const answer = (then) => (event) => {
      if (event.detail > 1) return;
      event.target.closest("dialog").close();
      then?.();
    };
    return h("div",
      h("button.danger", { onclick: () => (isAsking = true) }, label),
      isAsking && h("dialog.card", { "aria-label": question, onmount: (dialog) => dialog.showModal(), onclose: () => (isAsking = false) },
        h("h2", question), h("p.muted", detail),
        h("p.actions", h("button", { onclick: answer() }, no), h("button.danger", { onclick: answer(act) }, yes))));
  };
});

/**
 * Describes what `load(signal)` gives, or its error. When `revision` changes it loads again, and
 * keeps what it has until then. To start from a sign of loading instead, give it a new key.
 */
export const loaded = component((lifetime) => {
  let asked, loading, outcome;
  return (revision, load, describe, describeError = problem) => {
    if (!loading || revision !== asked) {
      loading?.abort();
      [asked, loading] = [revision, new AbortController()];
      const signal = AbortSignal.any([lifetime, loading.signal]);
      const settle = (settled) => {
        if (!signal.aborted) outcome = settled;
        redraw();
      };
      load(signal).then((value) => settle({ value }), (error) => settle({ error }));
    }
    return h("div", !outcome && h("p.loading", { role: "status" }, "Loading…"),
      outcome && (outcome.error ? describeError(outcome.error) : describe(outcome.value)));
  };
});
