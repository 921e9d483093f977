// Showing a stored image without ever giving it a URL that opens as a document on this origin.

import { h, keyed } from "./dom.js";

const RASTER = /^image\/(png|apng|jpeg|gif|webp|avif|bmp|x-icon|vnd\.microsoft\.icon)$/;
const SVG = "image/svg+xml";
const LONGEST_SIDE = 1600;
const UNSIZED_SIDE = 720;

const essence = (mimeType) => mimeType.split(";")[0].trim().toLowerCase();

export const isPicture = (mimeType) => RASTER.test(essence(mimeType)) || essence(mimeType) === SVG;

/** Gives the function that describes it, or null unless it is an image that the browser can decode. */
export async function loadPicture(blob, label, version) {
  if (!isPicture(blob.type)) return null;
  const type = essence(blob.type);
  const isVector = type === SVG;
  const image = new Image();
  const src = (image.src = await dataUrl(new Blob([blob], { type })));
  try {
    await image.decode();
  } catch {
    return null;
  }
  const box = isVector && viewBoxAlone(await blob.text());
  const [width, height] = box || [image.naturalWidth || 300, image.naturalHeight || 150];
  const zoom = box ? UNSIZED_SIDE / Math.max(width, height) : 1;
  return () =>
    h("figure",
      isVector ? keyed(src, painted(image, label, width * zoom, height * zoom)) : h("img", { alt: label, src }),
      h("figcaption", version && [h("strong", version), " · "], `${width} × ${height}`));
}

/** The sides of the `viewBox` of an SVG that gives no size of its own, and so fits any. */
function viewBoxAlone(source) {
  const tag = source.match(/<svg\s[^>]*>/)?.[0] ?? "";
  if (/\s(width|height)\s*=\s*["'][^"'%]+["']/.test(tag)) return null;
  const sides = tag.match(/\sviewBox\s*=\s*["']([^"']*)/)?.[1].trim().split(/[\s,]+/).slice(2).map(Number);
  return sides?.length === 2 && sides.every((side) => side > 0) ? sides : null;
}

/** Unlike a blob's URL, this has no origin, and needs no freeing. */
const dataUrl = (blob) =>
  new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.readAsDataURL(blob);
  });

/** Only an SVG's pixels enter the page: "open image in new tab" would run the scripts in the file. */
function painted(image, label, width, height) {
  const scale = Math.min(2, LONGEST_SIDE / Math.max(width, height));
  return h("canvas", {
    role: "img",
    "aria-label": label,
    width: Math.ceil(width * scale),
    height: Math.ceil(height * scale),
    style: { width: `${width}px` },
    onmount: (canvas) => canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height),
  });
}
