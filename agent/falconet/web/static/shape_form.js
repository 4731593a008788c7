// The fields for the selected shape's name, labels, anchor and times.

import { make } from "./elements.js";

const TIMES = {
  enter_after: ["Enter after", "Seconds inside before “entered”"],
  leave_after: ["Leave after", "Seconds outside before “left”"],
  dwell_after: ["Dwell after", "Seconds inside before “dwelling”; 0 for never"],
  grace: ["Grace", "Seconds for which a visit waits while the camera is down"],
  cross_after: ["Cross after", "Seconds on the far side before “crossed”"],
};
const MAX_SUGGESTIONS = 6;

export class ShapeForm {
  element = make("div.fields");
  #warning = make("p.warn.full", { role: "status" });
  #inputs = {};
  #shape = null;

  /** `change(act)` runs an act, and then shows the draft again. */
  constructor(change) {
    this.change = change;
  }

  /** `defaults` has the optional keys of each kind. `detected` has the models' labels, or is null. */
  show(shape, defaults, detected) {
    if (shape !== this.#shape) this.#build(shape, defaults[shape?.kind]);
    this.#shape = shape;
    for (const [key, { input, parse }] of Object.entries(this.#inputs)) {
      const value = key === "name" ? shape.name : (shape.keys[key] ?? null);
      // What was typed stays as it is, such as the comma before the next label.
      if (String(parse(input.value)) !== String(value)) input.value = [value ?? []].flat().join(", ");
    }
    const warning = labelWarning(shape?.keys.labels ?? [], detected);
    if (this.#warning.textContent !== warning) this.#warning.textContent = warning;
  }

  #build(shape, defaults) {
    this.#inputs = {};
    if (!shape) return this.element.replaceChildren();
    const field = (kind, text, key, parse, input) => {
      this.#inputs[key] = { input, parse };
      input.oninput = () => this.change(() => (key === "name" ? (shape.name = parse(input.value)) : shape.set(key, parse(input.value))));
      return make(kind, text, input);
    };
    const text = (properties) => make("input", { spellcheck: false, autocapitalize: "none", autocomplete: "off", ...properties });
    const fields = [field("label.half", "Name", "name", (name) => name.trim(), text({ maxLength: 64 }))];
    if ("labels" in defaults) {
      const anchors = make("select", new Option("bottom", ""), new Option("centre"));
      fields.push(
        field("label.half", "Anchor in a box", "anchor", (anchor) => anchor || null, anchors),
        field("label.full", "Labels", "labels", parseLabels, text({ placeholder: "any; or such as: person, car" })),
        this.#warning,
      );
    }
    for (const [key, [name, title]] of Object.entries(TIMES).filter(([key]) => key in defaults)) {
      const input = text({ inputMode: "decimal", maxLength: 16, placeholder: defaults[key], title });
      fields.push(field("label.half", `${name} (s)`, key, parseSeconds, input));
    }
    this.element.replaceChildren(...fields);
  }
}

function parseLabels(text) {
  const labels = text.split(",").map((label) => label.trim()).filter(Boolean);
  return labels.length ? labels : null;
}

/** Other text is sent as it is, so the agent refuses it. A `number` field would drop it unseen. */
function parseSeconds(text) {
  if (!text.trim()) return null;
  const seconds = Number(text.replace(/,(?=\d{1,2}\s*$)/, "."));
  return Number.isFinite(seconds) ? seconds : text;
}

function labelWarning(labels, detected) {
  if (!detected) return "";
  const known = new Set(detected.map((label) => label.toLowerCase()));
  const unknown = labels.find((label) => !known.has(label.toLowerCase()));
  if (!unknown) return "";
  const alike = [...known].filter((label) => label.startsWith(unknown.slice(0, 2).toLowerCase()));
  const examples = (alike.length ? alike : [...known]).slice(0, MAX_SUGGESTIONS);
  return `No model of this camera detects “${unknown}”. Labels that it has: ${examples.join(", ")}${known.size > examples.length ? ", …" : "."}`;
}
