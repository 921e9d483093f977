// Asking for a token.

import { token } from "./api.js";
import { h } from "./dom.js";
import { problem } from "./parts.js";

export function signIn(refusal, retry) {
  const input = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "\\s*[ -~]+\\s*",
    title: "A token has only ASCII characters.",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    retry();
  };
  const wasRefused = token.get() !== null;
  if (refusal.status === 401) {
    token.forget();
    document.getElementById("sign-out").hidden = true;
  }
  document.title = "Sign in · Stepwell";
  return h("form.card.sign-in", { onsubmit },
    h("img", { src: "viewer/logo.svg", alt: "", width: 44, height: 44 }),
    h("h1", "Sign in to Stepwell"),
    h("p.muted", "Use this server’s ", h("code", "STEPWELL_TOKEN"), ", its read token, or a thread’s token."),
    wasRefused && h("div", { role: "alert" }, problem(refusal)),
    h("label", "Token", input),
    h("button.primary", "Sign in"),
    h("small.muted", "The token is kept in this tab until you close it."));
}
