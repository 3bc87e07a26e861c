// Text only ever reaches the page as text nodes.
const byId = (id) => document.getElementById(id);
const [template, conversation, target] = ["template", "conversation", "target"].map(byId);
const LINE_HEIGHT = 19;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function button(label, action) {
  return Object.assign(element("button", "", label), { type: "button", onclick: action });
}

// One request at a time for each pane. If the text changes meanwhile, it asks again.
function pane(path, texts, show) {
  let busy = false;
  let stale = false;
  return async function refresh() {
    stale = true;
    if (busy) return;
    for (busy = true; stale; ) {
      stale = false;
      const answer = await ask(path, texts());
      if (!stale) show(answer);
    }
    busy = false;
  };
}

async function ask(path, texts) {
  try {
    const response = await fetch(path, { method: "POST", body: JSON.stringify(texts) });
    return response.ok ? await response.json() : { error: { message: response.statusText } };
  } catch {
    return { error: { message: "chatplate is no longer running." } };
  }
}

function numberLines(marked) {
  const lines = template.value.split("\n").map((_, index) => element("span", index + 1 === marked ? "error" : "", index + 1));
  byId("gutter").replaceChildren(...lines);
  byId("gutter").scrollTop = template.scrollTop;
}

function lineButton(line) {
  if (!line) return "";
  return button(`line ${line}`, () => {
    const lines = template.value.split("\n");
    const start = lines.slice(0, line - 1).reduce((total, text) => total + text.length + 1, 0);
    template.focus();
    template.setSelectionRange(start, start + (lines[line - 1] ?? "").length);
    template.scrollTop = (line - 3) * LINE_HEIGHT;
  });
}

function segment([text, kind]) {
  const parts = text.split(/(\n)/).map((part) => (part === "\n" ? element("span", "end", part) : part));
  return element("span", kind, ...parts);
}

const preview = pane("api/preview", () => [template.value, conversation.value], (answer) => {
  const { error, segments, changes, tokens, dialect } = answer;
  byId("error").hidden = !error;
  byId("prompt").classList.toggle("stale", Boolean(error));
  for (const field of [template, conversation]) field.ariaInvalid = error?.field === field.id;
  numberLines(error?.line);
  if (error) return byId("error").replaceChildren(lineButton(error.line), " ", error.message);
  const characters = segments.reduce((total, [text]) => total + [...text].length, 0);
  byId("prompt").replaceChildren(...segments.map(segment));
  byId("count").textContent = tokens === null ? `${characters} characters (no tokenizer)` : `${tokens} tokens`;
  byId("changes").replaceChildren(...changes.map((change) => element("li", "", `Fitted: ${change}`)));
  byId("dialect").textContent = dialect;
});

const check = pane("api/check", () => [template.value, ""], ({ findings, error }) => {
  const items = (findings ?? []).map(({ severity, rule, line, message, advice }) =>
    element("li", "", element("b", severity, `${severity}: ${rule}`), " ", lineButton(line), " ", message, element("small", "", advice)),
  );
  byId("findings").replaceChildren(...(items.length ? items : [element("li", "", error?.message ?? "No faults found.")]));
});

const convert = pane("api/convert", () => [template.value, target.value], (answer) => {
  const { error, file = "", text = "", proof = [], notes = [] } = answer;
  byId("proof").replaceChildren(
    ...(error ? [element("li", "error", error.message)] : []),
    ...(proof.some((outcome) => outcome.is_fatal) ? [element("li", "error", "Basic chat would change.")] : []),
    ...proof.map(({ area, status, detail }) =>
      element("li", "", `${area}: `, element("b", status.replace(" ", "-"), status), element("small", "", detail)),
    ),
    ...notes.map((note) => element("li", "", element("small", "", `Note: ${note}`))),
  );
  byId("file").textContent = file;
  byId("converted").textContent = text;
  Object.assign(byId("copy"), { disabled: !text, textContent: "Copy" });
});

function useExample(example) {
  conversation.value = JSON.stringify(example, null, 2);
  preview();
}

let pause;
template.oninput = () => {
  preview();
  clearTimeout(pause);
  pause = setTimeout(() => [check(), convert()], 250);
};
template.onscroll = () => (byId("gutter").scrollTop = template.scrollTop);
conversation.oninput = preview;
target.onchange = convert;
byId("copy").onclick = async () => {
  await navigator.clipboard.writeText(byId("converted").textContent);
  byId("copy").textContent = "Copied";
};

const start = await (await fetch("api/start")).json();
byId("title").textContent = start.title;
template.value = start.template;
target.append(...start.targets.map((name) => new Option(name)));
byId("examples").append(...Object.entries(start.examples).map(([name, example]) => button(name, () => useExample(example))));
useExample(Object.values(start.examples)[0]);
check();
convert();
