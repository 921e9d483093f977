// Asking for a token.

import { token } from "./api.js";
import { h } from "./dom.js";
import { problem } from "./parts.js";

export function signIn(refusal, retry) {
  const wasRefused = token.get() !== null;
  token.forget();
  document.title = "Sign in · Stepwell";
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(event.target.querySelector("input").value.trim());
    retry();
  };
  const input = {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "\\s*[ -~]+\\s*",
    title: "A token has only ASCII characters.",
    onmount: (element) => element.focus(),
  };
  return () =>
    h("form.card.sign-in", { onsubmit },
      h("img", { src: "viewer/logo.svg", alt: "", width: 44, height: 44 }),
      h("h1", "Sign in to Stepwell"),
      h("p.muted", "Use this server’s ", h("code", "STEPWELL_TOKEN"), ", its read token, or a thread’s token."),
      wasRefused && h("div", { role: "alert" }, problem(refusal)),
      h("label", "Token", h("input", input)),
      h("button.primary", "Sign in"),
      h("small.muted", "The token is kept in this tab until you close it."));
}
