// The file tree. A folder's rows are described only while it is open, so its size costs little.

import { afterDraw, h } from "./dom.js";
import { folded } from "./format.js";
import { icon } from "./icons.js";
import { batched, disclosure, recall, reveal } from "./place.js";

const SMALL = 40;
const LABEL = "Find a file";
const byPath = ({ path }) => path;

export class Tree {
  #files = [];
  #levels = new Map();
  #found;
  #selected;

  constructor(urlOf) {
    this.urlOf = urlOf;
  }

  set(files) {
    this.#files = files;
    this.#levels.clear();
    this.#found = null;
  }

  describe(selected) {
    if (selected && selected !== this.#selected) this.#reveal(selected);
    this.#selected = selected;
    const search = recall("tree", { text: "" });
    const wanted = folded(search.text.trim());
    const oninput = ({ target }) => {
      search.text = target.value;
      target.nextSibling.scrollTop = 0;
    };
    return h("div.card.tree", { onkeydown: (event) => this.#onKey(event) },
      h("input", { type: "search", placeholder: LABEL, "aria-label": LABEL, value: search.text, oninput }),
      h("nav.rows", { "aria-label": "Files" }, wanted ? this.#matches(wanted) : this.#level(this.#files, "")));
  }

  #reveal(path) {
    for (const { index } of path.matchAll(/\//g)) reveal(`folder ${path.slice(0, index + 1)}`);
    afterDraw(() => {
      const link = document.querySelector(".rows [aria-current]");
      const rows = link?.closest(".rows");
      const top = link && link.offsetTop - rows.scrollTop;
      if (link && (top < 0 || top >= rows.clientHeight)) rows.scrollTop = link.offsetTop - rows.clientHeight / 2;
    });
  }

  /** The files with that very name come first, then those with it in their name, then in their folder. */
  #find(wanted) {
    if (this.#found?.wanted !== wanted) {
      const ranks = [[], [], []];
      for (const file of this.#files) {
        const path = folded(file.path);
        if (!path.includes(wanted)) continue;
        const name = path.slice(path.lastIndexOf("/") + 1);
        ranks[`${name}.`.startsWith(`${wanted}.`) ? 0 : name.includes(wanted) ? 1 : 2].push(file);
      }
      this.#found = { wanted, files: ranks.flat() };
    }
    return this.#found.files;
  }

  #matches(wanted) {
    const found = this.#find(wanted);
    if (!found.length) return h("p.aside", "No path has that in it. Try fewer letters.");
    const match = (file) => {
      const cut = file.path.lastIndexOf("/") + 1;
      return this.#file(file, [file.path.slice(cut), cut > 0 && h("small", h("bdi", file.path.slice(0, cut - 1)))]);
    };
    return h("div.matches", batched(`matches ${wanted}`, found, match, { key: byPath }));
  }

  #level(files, prefix) {
    if (!this.#levels.has(prefix)) this.#levels.set(prefix, entriesOf(files, prefix));
    const selected = this.#selected?.startsWith(prefix) ? this.#selected : undefined;
    const around = selected && (folderOf(selected, prefix) || selected);
    const entry = (each) => (each.inside ? this.#folder(each, prefix) : this.#file(each, each.path.slice(prefix.length)));
    return h("div", batched(`level ${prefix}`, this.#levels.get(prefix), entry, { size: 200, key: byPath, around }));
  }

  #folder({ path, inside }, prefix) {
    const summary = [icon("folder"), h("span.name", path.slice(prefix.length, -1)), h("small", inside.length.toLocaleString())];
    return disclosure(`folder ${path}`, "", summary, () => this.#level(inside, path), this.#files.length <= SMALL);
  }

  #file({ path, mimeType, version, executable }, label) {
    return h("a", { href: this.urlOf(path), title: path, "aria-current": path === this.#selected && "true" },
      icon(mimeType.startsWith("image/") ? "image" : "file"), h("span.name", label),
      executable && h("small.executable", { role: "img", title: "executable", "aria-label": "executable" }, "+x"), h("small", `v${version}`));
  }

  #onKey(event) {
    const { key, target, currentTarget: tree } = event;
    const step = { ArrowDown: 1, ArrowUp: -1 }[key];
    const folder = target.matches("summary") ? target.parentNode : null;
    if (event.isComposing) return;
    if (step) {
      // The rows may not yet show the last letter that was typed.
      afterDraw(() => {
        const stops = [...tree.querySelectorAll("input, a, summary, button")].filter((each) => each.checkVisibility());
        stops[stops.indexOf(document.activeElement) + step]?.focus();
      });
    } else if (target.matches("input")) {
      const [first] = key === "Enter" && target.value.trim() ? this.#find(folded(target.value.trim())) : [];
      if (!first) return;
      location.hash = this.urlOf(first.path);
    } else if (key === "ArrowRight" && folder) folder.open = true;
    else if (key === "ArrowLeft" && folder?.open) folder.open = false;
    else if (key === "ArrowLeft") (folder ?? target).parentNode.closest("details")?.firstChild.focus();
    else return;
    event.preventDefault();
  }
}

/** The folder just under `prefix` that holds the path, or "" for a file of `prefix` itself. */
const folderOf = (path, prefix) => path.slice(0, path.indexOf("/", prefix.length) + 1);

function entriesOf(files, prefix) {
  const groups = Map.groupBy(files, ({ path }) => folderOf(path, prefix));
  const folders = [...groups].filter(([path]) => path).map(([path, inside]) => ({ path, inside }));
  return [...folders, ...(groups.get("") ?? [])];
}
