// Blob URLs keep their pictures in memory until they are released, so all are made here.

const DOWNLOAD_START_MS = 1000;

/** Shows the blob in an `img` or a `video`, and releases the one before. Null only releases. */
export function setSource(element, blob) {
  if (element.src) URL.revokeObjectURL(element.src);
  if (blob) element.src = URL.createObjectURL(blob);
  else element.removeAttribute("src");
  element.hidden = !blob;
  element.load?.();
}

export function download(blob, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), DOWNLOAD_START_MS);
}
