// One thread: its runs, its files and its conversation.

import { get, ofThread } from "./api.js";
import { conversation } from "./conversation.js";
import { h } from "./dom.js";
import { facts, href, tabs, tags, when } from "./parts.js";
import { runList } from "./runs.js";
import { workspace } from "./workspace.js";

export async function threadView(view, id, tab = "runs") {
  const route = ofThread(id);
  const thread = await get(route, {}, view.signal);
  const content = {
    runs: () => runList(view, id),
    files: () => workspace(view, { route, threadId: id }),
    conversation: () => conversation(view, id),
  };
  const link = (name) => [name, href(name === "runs" ? route : `${route}/${name}`), name === tab];
  view.title(id);
  view.root.append(
    h("header.heading",
      h("p.crumbs", h("a", { href: "#/threads" }, "Threads")),
      h("h1", id),
      facts([
        ["Created", when(thread.createdAt)],
        Object.keys(thread.metadata ?? {}).length && ["Metadata", tags(thread.metadata, 12)],
      ])),
    tabs("Thread", Object.keys(content).map(link)),
    await content[tab]());
}
