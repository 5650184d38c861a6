// Takes images that are dropped, pasted or chosen, where the model can see.

import { byId, element } from "./dom.js";

const SEES_IMAGES = document.documentElement.dataset.seesImages === "yes";
const PREVIEW_PIXELS = 192;

const urls = new Map();

export const imageParts = () => [...urls.values()].map((url) => ({ type: "image_url", image_url: { url } }));

export function setUpImages() {
  byId("images").hidden = !SEES_IMAGES;
  const hasFiles = (transfer) => transfer.types.includes("Files");

  function take(event, transfer) {
    if (!hasFiles(transfer)) return;
    event.preventDefault(); // Or the browser would leave the page for the dropped file.
    if (SEES_IMAGES) [...transfer.files].forEach(add);
    else byId("image-error").textContent = "This model cannot see images.";
  }

  document.addEventListener("dragover", (event) => hasFiles(event.dataTransfer) && event.preventDefault());
  document.addEventListener("drop", (event) => take(event, event.dataTransfer));
  // A spreadsheet puts a picture of its cells beside their text.
  document.addEventListener("paste", (event) => event.clipboardData.getData("text") || take(event, event.clipboardData));
  byId("image-file").addEventListener("change", ({ target }) => {
    [...target.files].forEach(add);
    target.value = "";
  });
}

async function add(file) {
  const isImage = file.type.startsWith("image/") || /\.hei[cf]$/i.test(file.name);
  byId("image-error").textContent = isImage ? "" : `${file.name} is not an image.`;
  if (!isImage) return;
  const url = await new Promise((resolve) => {
    const reader = Object.assign(new FileReader(), { onloadend: () => resolve(reader.result) });
    reader.readAsDataURL(file);
  });
  if (!url) return void (byId("image-error").textContent = `${file.name} cannot be read.`);
  const remove = element("button", { type: "button", ariaLabel: `Remove ${file.name}` }, "Remove");
  const item = element("li", {}, await preview(file), remove);
  remove.addEventListener("click", () => urls.delete(item) && item.remove());
  urls.set(item, url);
  byId("image-list").append(item);
}

/** A canvas, since the page's policy allows no data: URL. The server reads kinds that a browser does not. */
async function preview(file) {
  const bitmap = await createImageBitmap(file, { resizeHeight: PREVIEW_PIXELS }).catch(() => null);
  if (!bitmap) return element("code", {}, file.name);
  const canvas = element("canvas", { width: bitmap.width, height: bitmap.height, role: "img", ariaLabel: file.name });
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  return canvas;
}
