// A conversation as one card for each message. Its JSON stays the one copy, so no field is lost.
import { button, element, select } from "./dom.js";

const ROLES = ["system", "developer", "user", "assistant", "tool"];
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

// False if the JSON is not a list of messages, or a request that has one.
export function drawMessages(holder, json, onChange) {
  let body;
  try {
    body = JSON.parse(json);
  } catch {
    return false;
  }
  const messages = Array.isArray(body) ? body : body?.messages;
  if (!Array.isArray(messages) || !messages.every((message) => isObject(message) && "role" in message)) return false;

  const changed = () => onChange(JSON.stringify(body, null, 2));
  const rearranged = (focus) => {
    changed();
    draw();
    [...holder.querySelectorAll(focus)].at(-1)?.focus();
  };

  // A value that is not text, such as a list of parts, is edited as JSON.
  function box(owner, key, label) {
    const isText = typeof (owner[key] ?? "") === "string";
    const value = isText ? (owner[key] ?? "") : JSON.stringify(owner[key]);
    const made = element("textarea", { value, rows: 1, ariaLabel: label, placeholder: key, spellcheck: false });
    made.oninput = () => {
      try {
        owner[key] = isText ? made.value : JSON.parse(made.value);
        made.ariaInvalid = null;
      } catch {
        return void (made.ariaInvalid = "true");
      }
      changed();
    };
    return made;
  }

  function captioned(caption, ...boxes) {
    return element("div", "part", element("span", "aside", caption), ...boxes);
  }

  function card(message, index) {
    const name = `Message ${index + 1}`;
    const role = select([...new Set([...ROLES, message.role])], message.role, { ariaLabel: `${name}'s role` });
    role.onchange = () => ((message.role = role.value), changed());
    const remove = () => (messages.splice(index, 1), rearranged(".add button:first-of-type"));
    const think = () => ((message.reasoning_content = ""), rearranged(`[aria-label="${name}'s reasoning"]`));
    const reasoning = ["reasoning_content", "reasoning", "thinking"].find((key) => key in message);
    const calls = (Array.isArray(message.tool_calls) ? message.tool_calls : []).map((call) => call?.function ?? call).filter(isObject);
    return element(
      "div",
      "card",
      element(
        "div",
        "head",
        role,
        message.role === "assistant" && !reasoning ? button("Add reasoning", think) : "",
        button("Remove", remove, { ariaLabel: `Remove message ${index + 1}` }),
      ),
      reasoning ? captioned("Reasoning", box(message, reasoning, `${name}'s reasoning`)) : "",
      box(message, "content", name),
      ...calls.map((call) => captioned("Call", box(call, "name", `${name}'s function`), box(call, "arguments", `${name}'s arguments`))),
    );
  }

  function draw() {
    const add = (role) => button(role, () => (messages.push({ role, content: "" }), rearranged(".card > textarea")), { ariaLabel: `Add a message: ${role}` });
    holder.replaceChildren(
      ...messages.map(card),
      element("div", "add group", element("span", "aside", "Add"), ...["user", "assistant", "system"].map(add)),
      body.tools ? element("div", "card", captioned("Tools", box(body, "tools", "Tools"))) : "",
    );
  }

  draw();
  return true;
}
