// Text only ever reaches the page as text nodes.
export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), typeof properties === "string" ? { className: properties } : properties);
  made.append(...children);
  return made;
}

export const button = (label, onclick, more = {}) => element("button", { type: "button", onclick, ...more }, label);

export const select = (options, value, more = {}) =>
  Object.assign(element("select", more, ...options.map((option) => new Option(option || "default", option))), { value });

export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}

// As the command line reads a file: UTF-8, or UTF-16 with its byte order mark.
export async function textOf(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { fffe: "utf-16le", feff: "utf-16be" }[[...bytes.slice(0, 2)].map((byte) => byte.toString(16)).join("")];
  return new TextDecoder(encoding, { fatal: true }).decode(bytes).replace(/\r\n?/g, "\n");
}
