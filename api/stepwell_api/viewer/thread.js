// One thread: its runs, its files and its conversation.

import { get, ofThread } from "./api.js";
import { conversation } from "./conversation.js";
import { h } from "./dom.js";
import { RUN_CHANGES, feed, watch } from "./live.js";
import { crumb, facts, href, metadataFact, tabs, when } from "./parts.js";
import { runList } from "./runs.js";
import { tenantFact } from "./tenant.js";
import { workspace } from "./workspace.js";

export async function threadView(view, id, tab = "runs") {
  const route = ofThread(id);
  const thread = await get(route, {}, view.signal);
  const following = (types, rest) => ({ describe, refresh, source }) => {
    watch(view, () => source?.() ?? feed([...RUN_CHANGES, ...types], id), () => refresh(true), rest);
    return describe;
  };
  const content = {
    runs: () => runList(view, id),
    files: () => workspace(view, { route, threadId: id }).then(following(["artifact.file.written", "artifact.file.deleted"], 700)),
    conversation: () => conversation(view, id).then(following([], 150)),
  };
  const describe = await content[tab]();
  const link = (name) => [name, href(name === "runs" ? route : `${route}/${name}`), name === tab];
  view.title(id);
  return () => [
    h("header.heading", crumb(view, "Threads", href("threads")), h("h1", id),
      facts([tenantFact(view, thread, "threads"), ["Created", when(thread.createdAt)], metadataFact(thread)])),
    tabs("Thread", Object.keys(content).map(link)),
    describe(),
  ];
}
