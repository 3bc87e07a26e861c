// The template's editor: a see-through textarea over numbered, coloured lines that wrap as it does.
import { byId, element } from "./dom.js";

export const field = byId("template");
const sheet = byId("lines");
let shown = [];

// Lines that did not change keep their colours until new ones come.
export function draw() {
  const lines = field.value.split("\n");
  const most = Math.min(lines.length, shown.length);
  let [head, tail] = [0, 0];
  while (head < most && lines[head] === shown[head]) head++;
  while (tail < most - head && lines.at(-1 - tail) === shown.at(-1 - tail)) tail++;
  for (const old of [...sheet.children].slice(head, shown.length - tail)) old.remove();
  const fresh = new DocumentFragment();
  for (const line of lines.slice(head, lines.length - tail)) fresh.append(element("div", "", line));
  sheet.insertBefore(fresh, sheet.children[head] ?? null);
  shown = lines;
}

export function colour(lines) {
  [...sheet.children].forEach((row, index) => {
    const pieces = lines[index] ?? [];
    const key = JSON.stringify(pieces);
    if (row.key === key || pieces.map(([text]) => text).join("") !== shown[index]) return;
    row.key = key;
    row.replaceChildren(...pieces.filter(([text]) => text).map(([text, kind]) => (kind ? element("span", kind, text) : text)));
  });
}

export function mark(line, kind) {
  sheet.querySelector(`:scope > .${kind}`)?.classList.remove(kind);
  sheet.children[line - 1]?.classList.add(kind);
}

export function goTo(line) {
  const start = shown.slice(0, line - 1).reduce((total, text) => total + text.length + 1, 0);
  field.focus({ preventScroll: true });
  field.setSelectionRange(start, start + (shown[line - 1] ?? "").length);
  mark(line, "sought");
  sheet.children[line - 1]?.scrollIntoView({ block: "center" });
}
