// DOM helpers. Strings only ever become text nodes, so a name cannot become markup.

export const byId = (id) => document.getElementById(id);

/** `make("span.pill.good", "ready")`. A plain object among the parts sets properties. */
export function make(kind, ...parts) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const part of parts.flat()) {
    if (part instanceof Node || typeof part === "string") element.append(part);
    else if (part) Object.assign(element, part);
  }
  return element;
}

export const button = (text, onclick, kind = "button") =>
  make(kind, { type: "button", onclick }, text);

const SEVERITIES = {
  good: ["ok", "streaming", "ready", "running"],
  bad: ["stalled", "down", "failed", "quarantined", "unusable", "offline", "rolled back"],
  plain: ["disabled", "unknown"],
};

export const severityOf = (state) =>
  Object.keys(SEVERITIES).find((severity) => SEVERITIES[severity].includes(state)) ?? "warn";

export const pill = (state) => make(`span.pill.${severityOf(state)}`, state);

export function formatNumber(value) {
  if (value === null || value === undefined) return "–";
  return value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });
}

/** Numbers, and null for none, are set to the right. The first cell of a row is its heading. */
export function table(head, rows) {
  const row = ([name, ...values]) =>
    make("tr", make("th", { scope: "row" }, name), values.map((value) => make("td", formatNumber(value))));
  const headings = head.map((text) => make("th", { scope: "col" }, text));
  return make("div.table", make("table", make("thead", make("tr", headings)), make("tbody", rows.map(row))));
}

/** With `retry`, the text is an error. */
export function showStatus(element, text, retry) {
  element.replaceChildren(make(retry ? "span.bad" : "span.quiet", text), retry ? button("Try again", retry) : "");
}

/** A screen reader announces every write, even of the same text. */
export function write(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/** Ignores inherited properties, because a camera may be called `constructor`. */
export const own = (object, key) => (object && Object.hasOwn(object, key) ? object[key] : undefined);

const madeFrom = new WeakMap();

/** Rebuilds only when the data differs, so that focus and selected text survive the updates. */
export function renderIfChanged(element, data, build) {
  const text = JSON.stringify(data);
  if (madeFrom.get(element) === text) return;
  madeFrom.set(element, text);
  element.replaceChildren(...build(data).filter(Boolean));
}
