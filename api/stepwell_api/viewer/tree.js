// The file tree. A folder's rows are made when it is opened, so its size costs little.

import { batched, disclosure, fill, h } from "./dom.js";
import { icon } from "./icons.js";

const SMALL = 40;

export class Tree {
  #files = [];
  #opened = new Map();
  #selected;

  constructor(urlOf) {
    this.urlOf = urlOf;
    const label = "Find a file";
    this.input = h("input", { type: "search", placeholder: label, "aria-label": label, oninput: () => this.#draw() });
    this.rows = h("nav.rows", { "aria-label": "Files" });
    this.element = h("div.card.tree", { onkeydown: (event) => this.#onKey(event) }, this.input, this.rows);
  }

  show(files) {
    this.#files = files;
    this.#draw();
  }

  select(path) {
    if (path === this.#selected) return;
    this.#selected = path;
    const links = [...this.rows.querySelectorAll("a")];
    for (const link of links) link.ariaCurrent = link.title === path ? "true" : null;
    if (links.some((link) => link.ariaCurrent && link.checkVisibility())) return;
    for (const folder of this.#opened.keys()) if (path?.startsWith(folder)) this.#opened.delete(folder);
    this.#draw();
    requestAnimationFrame(() => {
      const link = this.rows.querySelector("[aria-current]");
      if (link) this.rows.scrollTop = link.offsetTop - this.rows.clientHeight / 2;
    });
  }

  #draw() {
    const wanted = this.input.value.trim().toLowerCase();
    if (!wanted) return fill(this.rows, this.#level(this.#files, ""));
    const found = this.#files.filter(({ path }) => path.toLowerCase().includes(wanted));
    fill(this.rows, found.length
      ? batched(h("div"), found, (file) => this.#file(file, ""))
      : h("p.aside", "No path has that in it. Try fewer letters."));
  }

  #level(files, prefix) {
    const [folders, leaves] = [new Map(), []];
    for (const file of files) {
      const folder = file.path.slice(0, file.path.indexOf("/", prefix.length) + 1);
      if (!folder) leaves.push(file);
      else if (folders.has(folder)) folders.get(folder).push(file);
      else folders.set(folder, [file]);
    }
    const entries = [...[...folders].map(([path, inside]) => ({ path, inside })), ...leaves];
    const around = entries.findIndex(({ path, inside }) => (inside ? this.#selected?.startsWith(path) : path === this.#selected));
    const draw = (entry) => (entry.inside ? this.#folder(entry, prefix) : this.#file(entry, prefix));
    return batched(h("div"), entries, draw, { size: 200, around });
  }

  #folder({ path, inside }, prefix) {
    const open = this.#opened.get(path) ?? (this.#files.length <= SMALL || !!this.#selected?.startsWith(path));
    const summary = [icon("folder"), h("span.name", path.slice(prefix.length, -1)), h("small", inside.length.toLocaleString())];
    const details = disclosure("", summary, () => this.#level(inside, path), open);
    details.addEventListener("toggle", () => this.#opened.set(path, details.open));
    return details;
  }

  #file({ path, mimeType, version }, prefix) {
    return h("a", { href: this.urlOf(path), title: path, "aria-current": path === this.#selected && "true" },
      icon(mimeType.startsWith("image/") ? "image" : "file"),
      h("span.name", path.slice(prefix.length)),
      h("small", `v${version}`));
  }

  #onKey(event) {
    const { key, target } = event;
    const step = { ArrowDown: 1, ArrowUp: -1 }[key];
    const folder = target.matches("summary") ? target.parentNode : null;
    if (step) {
      const stops = [...this.element.querySelectorAll("input, a, summary, button")].filter((each) => each.checkVisibility());
      stops[stops.indexOf(target) + step]?.focus();
    } else if (key === "ArrowRight" && folder) folder.open = true;
    else if (key === "ArrowLeft" && folder?.open) folder.open = false;
    else if (key === "ArrowLeft" && target !== this.input) (folder ?? target).parentNode.closest("details")?.firstChild.focus();
    else return;
    event.preventDefault();
  }
}
