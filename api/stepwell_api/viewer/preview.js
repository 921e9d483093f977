// What is shown of one version's content. Of a large file, little is fetched until the reader asks.

import { getFile } from "./api.js";
import { asText, numbered } from "./code.js";
import { loaded } from "./controls.js";
import { component, h, keyed } from "./dom.js";
import { count, size } from "./format.js";
import { empty } from "./parts.js";
import { isPicture, loadPicture } from "./picture.js";

const MIB = 2 ** 20;
const WHOLE_TEXT = MIB;
const WHOLE_PICTURE = 4 * MIB;
const WHOLE_ON_REQUEST = 32 * MIB;
const START = MIB / 4;

const isSmall = ({ mimeType, sizeBytes }) => sizeBytes <= (isPicture(mimeType) ? WHOLE_PICTURE : WHOLE_TEXT);

/** The request holds for one version, so the next that is written is not fetched whole unasked. */
const sized = component(() => {
  let asked;
  return (file, load, describeError) => {
    const isWhole = file.deleted || isSmall(file) || asked === file.version;
    const offer = (label) =>
      file.sizeBytes <= WHOLE_ON_REQUEST && h("button.link", { onclick: () => (asked = file.version) }, label);
    return loaded(`${file.version} ${isWhole}`, (signal) => load(isWhole, offer, signal), (describe) => describe(), describeError);
  };
});

/** Its text, its picture or both. */
export const preview = (route, file, describeError) =>
  sized(file, async (isWhole, offer, signal) => {
    if (file.deleted) return () => empty("Deleted in this version", h("p", "Choose an earlier version to see what it held."));
    if (isWhole) return loadWhole(route, file, signal);
    return isPicture(file.mimeType) ? () => largePicture(file, offer) : loadStart(route, file, offer, signal);
  }, describeError);

/** One side of an image's change. */
export const pictureOf = (route, file) =>
  keyed(file.version, sized(file, async (isWhole, offer, signal) => {
    const label = `v${file.version}`;
    if (!isWhole) return () => largePicture(file, offer, `${label} · `);
    const picture = await loadPicture(await getFile(route, file, signal), file.path, label);
    return picture ?? (() => h("p.aside", `${label} cannot be shown as an image.`));
  }));

const noPreview = () => empty("No preview", h("p", "This file is not UTF-8 text. Download it to open it."));

const largePicture = ({ sizeBytes }, offer, label = "") =>
  empty(`${label}A large image`, h("p", `It has ${size(sizeBytes)}. `, offer("Show it") || "Download it to open it."));

async function loadWhole(route, file, signal) {
  const blob = await getFile(route, file, signal);
  const [picture, text] = [await loadPicture(blob, file.path), await asText(blob)];
  if (!picture && text === null) return noPreview;
  const lines = text === null ? null : numbered(`lines ${file.path}`, text);
  return () => [picture?.(), lines?.()];
}

async function loadStart(route, file, offer, signal) {
  const start = await asText(await getFile(route, file, signal, START), true);
  if (start === null) return noPreview;
  // A cut line is left out, unless it is most of what there is.
  const lineEnd = start.lastIndexOf("\n") + 1;
  const isInLine = lineEnd < start.length / 2;
  const text = isInLine ? start : start.slice(0, lineEnd);
  const lines = numbered(`lines ${file.path}`, text);
  const last = text.replace(/\n$/, "").split("\n").length;
  const extent = isInLine ? `it ends within line ${last.toLocaleString()}` : count(last, "line");
  const shown = `The first ${size(new Blob([text]).size)} of ${size(file.sizeBytes)}: ${extent}. `;
  return () => [h("p.aside.partial", shown, offer("Show all") || "Download the file for the rest."), lines()];
}
