// One approval: what is asked, its arguments or diff, and the decision.

import { getBlob, ofApproval, ofRun, ofThread } from "./api.js";
import { downloadButton, loaded } from "./controls.js";
import { decision } from "./decision.js";
import { patchFiles } from "./diff.js";
import { component, h } from "./dom.js";
import { count, size, stepNumber } from "./format.js";
import { facts, href, longText, remaining, status, value, when } from "./parts.js";
import { batched, disclosure } from "./place.js";

const OPEN_AT_FIRST = 3;
const PATCH_AT_FIRST = 2 * 2 ** 20;

export function approvalCard(approval, { mayWrite }, onDecided) {
  const { id, runId, threadId, stepId, toolName, changes, expiresAt, approvedArguments } = approval;
  const isPending = approval.status === "pending";
  const part = (title, content) => h("section", h("h3", title), content);
  return h("article.card.approval", { "data-status": approval.status },
    h("header",
      h("h2.prose", longText(approval.message, 1000)), status(approval.status),
      facts([
        ["Run", h("a.mono", { href: href(ofRun(runId), { step: toolName && stepNumber(stepId) }) }, runId)],
        threadId && ["Thread", h("a", { href: href(ofThread(threadId)) }, threadId)],
        ["Asked", h("a.muted", { href: href(ofApproval(id)) }, when(approval.createdAt))],
        isPending && expiresAt && ["Expires in", remaining(expiresAt)],
      ])),
    toolName && h("div.parts",
      part(["Arguments of ", h("code", toolName)], value(approval.arguments ?? {})),
      approvedArguments && part("Approved with these instead", value(approvedArguments)),
      changes && held(approval)),
    !isPending && h("footer", verdict({ status: approval.status, by: approval.decidedBy, message: approval.decisionMessage, at: approval.decidedAt })),
    mayWrite ? decision(approval, onDecided) : isPending && h("footer.muted", "This token can only read, so it cannot decide."));
}

const ENDINGS = { approved: "Approved", rejected: "Rejected", expired: "Nobody decided in time", cancelled: "Its run no longer asks" };

export const verdict = ({ status: ending, by, message, at }) =>
  h("div.verdict", h("p", h("strong", ENDINGS[ending]), by && [" by ", h("span", by)], at && h("span.muted", " · ", when(at))),
    message && h("p.prose", longText(message)));

const held = (approval) =>
  approval.changes.length ? heldFiles(approval) : h("p.muted", "The tool has executed, and changed no files.");

/** A patch holds binary files whole, so only its start is read until the reader asks for more. */
const heldFiles = component(() => {
  let most = PATCH_AT_FIRST;
  return ({ id, changes, status: state }) => {
    const route = `${ofApproval(id)}/patch`;
    async function load(signal) {
      const [asked, patch] = [most, await getBlob(route, {}, signal, most + 1)];
      const diffOf = patchFiles(id, await patch.text(), patch.size > asked);
      return (path) => diffOf(path) ?? h("p.aside", `This file is past the first ${size(asked)} of the patch. `,
        h("button.link", { onclick: () => (most = 8 * asked) }, `Read up to ${size(8 * asked)}`));
    }
    const file = (diffOf) => ({ path, status: kind }, index) =>
      disclosure(`held ${id} ${path}`, ".card.change", [h("span.kind", { "data-kind": kind }, kind), h("span.mono.path", path)],
        () => diffOf(path), index < OPEN_AT_FIRST && state === "pending");
    return h("section",
      h("div.toolbar", h("h3", `${count(changes.length, "file")} changed`, state === "pending" && ", and held until approved"),
        downloadButton("Download patch", route, {}, `${id}.patch`)),
      loaded(`${id} ${most}`, load, (diffOf) => h("div.changes", batched(`held ${id}`, changes, file(diffOf), { size: 20, key: ({ path }) => path }))));
  };
});
