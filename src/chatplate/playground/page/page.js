// The work, how it is kept, and the panes that follow it.
import { button, byId, download, element, select, textOf } from "./dom.js";
import * as editor from "./editor.js";
import { drawMessages } from "./messages.js";

const start = await (await fetch("api/start")).json();
const asJson = (value) => JSON.stringify(value, null, 2);
const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
const STORE = `chatplate ${start.key}`;
const MAX_UNDO = 20;
const MAX_FILE = 3 << 20;

// Keeping work

function restore() {
  const fresh = { files: start.files, conversation: asJson(Object.values(start.examples)[0]), tokens: {}, variables: {} };
  Object.assign(fresh, { generation_prompt: null, reply: "", target: start.targets[0], training: false });
  let kept = {};
  try {
    kept = JSON.parse(localStorage.getItem(STORE)) ?? {};
  } catch {}
  const work = { ...fresh, ...kept.work };
  const isEdited = kept.work && !same(kept.work.files, kept.base);
  if (!isEdited) work.files = { ...start.files };
  return { view: "messages", tab: "check", undo: [], ...kept, work, base: isEdited ? kept.base : start.files };
}

const state = restore();
const { work } = state;

function save() {
  const isEdited = !same(work.files, start.files);
  if (!isEdited) state.base = start.files;
  let status = isEdited ? "Edits are kept in this browser" : "";
  try {
    localStorage.setItem(STORE, JSON.stringify(state));
  } catch {
    status = "This browser cannot keep your work: download it";
  }
  byId("saved").textContent = status;
  byId("revert").disabled = !isEdited;
  const moved = same(state.base, start.files) ? "" : "The source has changed since you made these edits. Revert shows it as it is now.";
  showNotice([isEdited ? "" : start.notice, moved].join(" ").trim());
  const last = state.undo.at(-1);
  Object.assign(byId("undo"), { hidden: !last, textContent: `Undo: ${last?.what}` });
}

function showNotice(text) {
  Object.assign(byId("notice"), { hidden: !text, textContent: text });
}

// For all that replaces more than a key press does.
function replaceWork(what, changes) {
  const before = Object.fromEntries(Object.keys(changes).map((key) => [key, structuredClone(work[key])]));
  state.undo = [...state.undo, { what, before }].slice(-MAX_UNDO);
  Object.assign(work, structuredClone(changes));
  showWork();
}

byId("undo").onclick = () => {
  Object.assign(work, state.undo.pop().before);
  showWork();
};

// Panes

async function ask(name) {
  try {
    const body = JSON.stringify(work, (_, value) => value?.toWellFormed?.() ?? value);
    const response = await fetch(`api/${name}`, { method: "POST", body });
    return response.ok ? await response.json() : { error: { message: response.statusText } };
  } catch {
    return { error: { message: "chatplate is no longer running. Your work is kept in this browser." } };
  }
}

// One request at a time. `answer` is null from a change until its result comes, so nothing old is copied.
function pane(name, show, holder = byId(name)) {
  let [busy, version] = [false, 0];
  const self = {
    answer: null,
    outdate() {
      version++;
      self.answer = null;
      for (const action of holder?.querySelectorAll(".copy, .download, .apply, #copy-prompt") ?? []) action.disabled = true;
    },
    async refresh() {
      if (busy || self.answer) return;
      busy = true;
      let asked, answer;
      while (asked !== version) {
        asked = version;
        answer = await ask(name);
      }
      [busy, self.answer] = [false, answer];
      if (holder) showError(holder, answer.error);
      show(answer, holder);
    },
  };
  return self;
}

function showError(holder, error) {
  const line = holder.querySelector("p.error, #error");
  line.hidden = !error;
  line.replaceChildren(...(error ? [lineButton(error), " ", error.message] : []));
  for (const result of holder.querySelectorAll(".result")) result.classList.toggle("stale", Boolean(error));
}

function showLine({ file, line }) {
  showFile(file);
  editor.goTo(line);
}

const lineButton = (place) => (place.line ? button(`line ${place.line}`, () => showLine(place)) : "");

const withLineEnds = (text) => text.split(/(\n)/).map((part) => (part === "\n" ? element("span", "end", part) : part));

function offerCopy(action, text) {
  Object.assign(action, { disabled: false, textContent: "Copy" });
  action.onclick = async () => {
    await navigator.clipboard.writeText(text);
    action.textContent = "Copied";
  };
}

function showPreview({ error, segments, changes, dialect, controls }) {
  editor.field.ariaInvalid = Boolean(error && !error.conversation);
  byId("conversation").ariaInvalid = Boolean(error?.conversation);
  editor.mark(error?.file === byId("file").value ? error.line : 0, "faulty");
  if (controls) showControls(controls);
  byId("dialect").textContent = dialect ?? "";
  if (error) return;
  byId("prompt").replaceChildren(...segments.map(([text, kind]) => element("span", kind, ...withLineEnds(text))));
  byId("changes").replaceChildren(...changes.map((change) => element("li", "", `Fitted: ${change}`)));
  offerCopy(byId("copy-prompt"), segments.map(([text]) => text).join(""));
}

function showFindings({ findings }, holder) {
  if (!findings) return;
  const follow = (finding) => () => {
    const { conversation, tools } = finding;
    // A list ends with the assistant's finished turn, as in the finding, where a request would continue it.
    const body = tools ? { messages: conversation, tools, add_generation_prompt: conversation.at(-1).role !== "assistant" } : conversation;
    replaceWork("show a finding", { conversation: asJson(body) });
    if (finding.line) showLine(finding);
  };
  const item = (finding) =>
    element(
      "li",
      "",
      element("b", finding.severity, `${finding.severity}: ${finding.rule}`),
      " ",
      finding.conversation ? button("Show", follow(finding), { ariaLabel: `Show ${finding.rule}` }) : "",
      " ",
      lineButton(finding),
      element("div", "", finding.message),
      element("small", "", finding.engines.length ? `Affects ${finding.engines.join(", ")}. ` : "", finding.fixable ? "Fix mends it." : finding.advice),
    );
  holder.querySelector("ul").replaceChildren(...(findings.length ? findings.map(item) : [element("li", "", "No faults found.")]));
  byId("found").textContent = findings.length ? `(${findings.length})` : "";
}

const diffLine = (line) => element("span", { "+": "added", "-": "removed", "@": "aside" }[line[0]] ?? "", `${line}\n`);

function showConversion({ error, file, text, proof, notes, diff, files }, holder) {
  if (error) return;
  const exact = proof.filter((one) => one.status === "exact").map((one) => one.area);
  const outcome = ({ area, status, detail, diff: lines }) =>
    element("li", "", `${area}: `, element("b", status.replace(" ", "-"), status), " ", element("span", "aside", detail), lines.length ? element("code", "", ...lines.map(diffLine)) : "");
  holder.querySelector(".proof").replaceChildren(
    ...(proof.some((one) => one.is_fatal) ? [element("li", "error", "Basic chat would change.")] : []),
    ...(notes.length ? [element("li", "aside", notes.join(" "))] : []),
    ...(exact.length ? [outcome({ area: exact.join(", "), status: "exact", detail: "", diff: [] })] : []),
    ...proof.filter((one) => one.status !== "exact").map(outcome),
  );
  holder.querySelector("pre").replaceChildren(...(diff ? diff.map(diffLine) : [text]));
  offerCopy(holder.querySelector(".copy"), text);
  Object.assign(holder.querySelector(".download"), { disabled: false, textContent: `Download ${file}`, onclick: () => download(file, text) });
  const apply = () => replaceWork("apply the fix", { files: { ...work.files, ...files } });
  if (diff) Object.assign(holder.querySelector(".apply"), { disabled: !diff.length, onclick: apply });
}

function showMask({ samples }, holder) {
  if (!samples) return;
  const sample = (pieces, index) => [
    element("p", "aside", `Sample ${index + 1} of ${samples.length}. The model is trained on the marked text.`),
    element("pre", "", ...pieces.map((text, place) => element(place % 2 ? "mark" : "span", "", ...withLineEnds(text)))),
  ];
  const none = element("p", "", "There is nothing to train: add an assistant's message.");
  holder.querySelector(".result").replaceChildren(...(samples.length ? samples.flatMap(sample) : [none]));
}

const panes = {
  preview: pane("preview", showPreview, byId("prompt-pane")),
  count: pane("count", ({ count }) => (byId("count").textContent = count ?? ""), null),
  colours: pane("colours", ({ files }) => files && editor.colour(files[byId("file").value]), null),
  check: pane("check", showFindings),
  fix: pane("fix", showConversion),
  convert: pane("convert", showConversion),
  mask: pane("mask", showMask),
  parse: pane("parse", ({ message }, holder) => message && (holder.querySelector("pre").textContent = message)),
};

// The prompt follows each key press. The slower panes wait for a pause, and only those in view are asked.
let pause;
function changed(...names) {
  for (const name of names.length ? names : Object.keys(panes)) panes[name].outdate();
  panes.preview.refresh();
  save();
  clearTimeout(pause);
  const mine = (pause = setTimeout(async () => {
    for (const name of ["colours", state.tab, "count", "check"]) if (pause === mine) await panes[name].refresh();
  }, 500));
}

const conversationChanged = () => changed("preview", "count", "mask", "parse");

// Inputs

function showFile(name) {
  const names = Object.keys(work.files);
  byId("file").replaceChildren(...names.map((one) => new Option(one)));
  Object.assign(byId("file"), { value: names.includes(name) ? name : names[0], hidden: names.length < 2 });
  if (editor.field.value !== work.files[byId("file").value]) editor.field.value = work.files[byId("file").value];
  editor.draw();
  editor.colour(panes.colours.answer?.files?.[byId("file").value] ?? []);
}

function showConversation() {
  const onChange = (json) => ((work.conversation = json), conversationChanged());
  const hasCards = state.view === "messages" && drawMessages(byId("messages"), work.conversation, onChange);
  byId("messages").hidden = !hasCards;
  Object.assign(byId("conversation"), { hidden: hasCards, value: work.conversation, oninput: (event) => onChange(event.target.value) });
  [byId("as-messages").ariaPressed, byId("as-json").ariaPressed] = [hasCards, !hasCards];
}

let shownControls;
function showControls(controls) {
  if (same(controls, shownControls)) return;
  shownControls = controls;
  const control = ([name, kind]) => {
    const values = kind === "token" ? work.tokens : work.variables;
    const placeholder = (kind === "token" && start.tokens[name]) || "not set";
    const field = kind === "switch" ? select(["", "true", "false"], values[name] ?? "") : element("input", { value: values[name] ?? "", placeholder });
    field.oninput = () => ((values[name] = field.value), kind === "token" ? changed() : conversationChanged());
    return element("label", "", name, field);
  };
  byId("controls").replaceChildren(...Object.entries(controls).map(control));
}

function showTab(name) {
  state.tab = name;
  for (const tab of tabs) {
    const isChosen = tab.id === `tab-${name}`;
    Object.assign(tab, { ariaSelected: isChosen, tabIndex: isChosen ? 0 : -1 });
    byId(tab.getAttribute("aria-controls")).hidden = !isChosen;
  }
}

function showWork() {
  showFile(byId("file").value);
  showConversation();
  changed();
}

const tabs = [...document.querySelectorAll("[role=tab]")];
tabs.forEach((tab, index) => {
  tab.onclick = () => (showTab(tab.id.slice("tab-".length)), save(), panes[state.tab].refresh());
  tab.onkeydown = ({ key }) => {
    const next = { ArrowRight: tabs[(index + 1) % tabs.length], ArrowLeft: tabs.at(index - 1) }[key];
    next?.focus();
    next?.click();
  };
});

editor.field.oninput = () => {
  work.files[byId("file").value] = editor.field.value;
  changed();
  editor.draw();
  editor.mark(0, "sought");
};
byId("file").onchange = (event) => showFile(event.target.value);
byId("download").onclick = () => download(byId("file").value, editor.field.value);
byId("revert").onclick = () => replaceWork("revert", { files: start.files });
byId("open").onclick = () => byId("chosen").click();
byId("chosen").onchange = async ({ target }) => {
  // A config comes before the templates that it names.
  const chosen = [...target.files].sort((one, other) => /\.(tmpl|jinja)$/.test(one.name) - /\.(tmpl|jinja)$/.test(other.name));
  target.value = "";
  try {
    if (chosen.some((file) => file.size > MAX_FILE)) throw new RangeError();
    const texts = await Promise.all(chosen.map(async (file) => [file.name, await textOf(file)]));
    if (texts.length) replaceWork("open a file", { files: Object.fromEntries(texts) });
  } catch {
    showNotice("That is not a template or a config. For a model, run: chatplate playground MODEL");
  }
};
for (const view of ["messages", "json"]) byId(`as-${view}`).onclick = () => ((state.view = view), showConversation(), save());

function bind(id, key, read, ...names) {
  const field = byId(id);
  field[field.type === "checkbox" ? "checked" : "value"] = work[key] ?? "";
  field.oninput = () => {
    work[key] = read(field);
    changed(...names);
    panes[state.tab].refresh();
  };
}

document.title = `${start.title} · chatplate`;
byId("title").textContent = start.title;
byId("target").append(...start.targets.map((name) => new Option(name)));
byId("examples").append(
  ...Object.entries(start.examples).map(([name, example]) => button(name, () => replaceWork("load an example", { conversation: asJson(example) }))),
);
bind("generation-prompt", "generation_prompt", ({ value }) => (value ? value === "true" : null), "preview", "count", "parse");
bind("target", "target", ({ value }) => value, "convert");
bind("training", "training", ({ checked }) => checked, "fix");
bind("reply", "reply", ({ value }) => value, "parse");
showTab(state.tab);
showWork();
