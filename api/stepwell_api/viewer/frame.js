// What surrounds every view: the bar at the top, the state of the connection, and passing errors.

import { ofThread, token } from "./api.js";
import { connectionState, now, outage } from "./connection.js";
import { h } from "./dom.js";
import { toast } from "./controls.js";
import { icon } from "./icons.js";
import { href } from "./parts.js";

const SECTIONS = { Overview: "", Runs: "runs", Threads: "threads", Approvals: "approvals", Schedules: "schedules", Usage: "usage" };
const THEME = "stepwell.theme";
const root = document.documentElement;
root.style.colorScheme = localStorage.getItem(THEME) ?? "";

export function frame({ path, access, signOut }, main) {
  const section = path.split("/")[0];
  const sections = access?.threadId
    ? [["Thread", href(ofThread(access.threadId)), "threads"], ["Approvals", href("approvals"), "approvals"]]
    : Object.entries(SECTIONS).map(([text, route]) => [text, href(route), route]);
  return [
    h("header.top",
      h("a.brand", { href: sections[0][1] }, h("img", { src: "viewer/logo.svg", alt: "", width: 26, height: 26 }), h("span", "Stepwell")),
      h("nav", { "aria-label": "Sections" },
        sections.map(([text, url, name]) => h("a", { href: url, "aria-current": name === section && "page" }, text))),
      h("span", { id: "connection", role: "status", "data-away": !!outage() }, connectionState()),
      token.get() && h("button.quiet", { onclick: signOut }, "Sign out"),
      h("button.quiet", { "aria-label": "Switch between light and dark", onclick: switchTheme }, icon("theme"))),
    main,
    h("div.notices", toast(), outage() && banner(outage())),
  ];
}

const banner = ({ message }) =>
  h("p", { id: "banner", role: "alert" }, h("strong", message),
    ` This page shows how things stood at ${new Date(now()).toLocaleTimeString()}, and keeps trying.`);

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.style.colorScheme || system) === "dark" ? "light" : "dark";
  root.style.colorScheme = next === system ? "" : next;
  localStorage.setItem(THEME, root.style.colorScheme);
}
