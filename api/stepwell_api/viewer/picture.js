// Showing a stored image without ever giving it a URL that opens as a document on this origin.

import { h } from "./dom.js";

const RASTER = /^image\/(png|apng|jpeg|gif|webp|avif|bmp|x-icon|vnd\.microsoft\.icon)$/;
const LONGEST_SIDE = 1600;

/** Null unless the bytes are an image that the browser can decode. */
export async function picture(bytes, mimeType, label) {
  const type = mimeType.split(";")[0].trim().toLowerCase();
  const isVector = type === "image/svg+xml";
  if (!isVector && !RASTER.test(type)) return null;
  const image = h("img", { alt: label, src: await dataUrl(new Blob([bytes], { type })) });
  try {
    await image.decode();
  } catch {
    return null;
  }
  const caption = h("figcaption", `${image.naturalWidth} × ${image.naturalHeight}`);
  return h("figure", isVector ? painted(image, label) : image, caption);
}

/** Unlike a blob's URL, this has no origin, and needs no freeing. */
const dataUrl = (blob) =>
  new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.readAsDataURL(blob);
  });

/** Only an SVG's pixels enter the page: "open image in new tab" would run the scripts in the file. */
function painted(image, label) {
  const [width, height] = [image.naturalWidth || 300, image.naturalHeight || 150];
  const scale = Math.min(2, LONGEST_SIDE / Math.max(width, height));
  const canvas = h("canvas", { role: "img", "aria-label": label, width: Math.ceil(width * scale), height: Math.ceil(height * scale) });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.style.width = `${width}px`;
  return canvas;
}
