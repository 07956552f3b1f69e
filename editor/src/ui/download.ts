/** Saves content as a file. It is never opened as a page, whatever type it claims. */
export function download(name: string, content: Blob) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}
