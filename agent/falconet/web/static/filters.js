// The filters of the history and the counts. They only change the address, which the views follow.

import { byId, make, renderIfChanged } from "./elements.js";
import { currentRoute, goTo, linkTo, pick } from "./route.js";

export const EVENT_FILTERS = ["camera", "type", "label", "zone", "line", "rule", "since", "until"];
export const COUNT_FILTERS = ["by", "camera", "label", "zone", "line", "since", "until"];

const NAMED = ["camera", "label", "zone", "line", "rule"];
const MAX_NAMES = 1000;

export class Filters {
  /** Names from events and counts. The history also has cameras and zones that the config has lost. */
  #seen = new Map(NAMED.map((key) => [key, new Set()]));
  #cameras = [];

  constructor() {
    this.form = byId("filters");
    this.form.onchange = ({ target }) => this.#apply(target.name);
    this.form.onsubmit = (event) => event.preventDefault();
    byId("filter-panel").open = matchMedia("(min-width: 700px)").matches;
  }

  setCameras(cameras) {
    if (cameras === this.#cameras) return;
    this.#cameras = cameras;
    this.#showChoices();
  }

  addNames(records) {
    for (const [key, names] of this.#seen) {
      for (const record of records) if (record[key] && names.size < MAX_NAMES) names.add(record[key]);
    }
    this.#showChoices();
  }

  clear() {
    for (const names of this.#seen.values()) names.clear();
    this.setCameras([]);
  }

  show(route) {
    const keys = keysOf(route);
    this.#showChoices();
    for (const field of this.form.querySelectorAll("[name]")) {
      field.closest("label").hidden = !keys.includes(field.name);
      // Setting a date again would interrupt the person who is typing it.
      const value = route[field.name] ?? "";
      if (field.value !== value) field.value = value;
    }
    const inUse = keys.filter((key) => key !== "by" && route[key]).length;
    byId("filters-in-use").textContent = inUse ? ` (${inUse} in use)` : "";
    Object.assign(byId("filters-clear"), { hidden: !inUse, href: linkTo({ view: route.view, by: route.by }) });
  }

  #apply(key) {
    const route = currentRoute();
    // No event is both in a zone and on a line.
    const other = { zone: { line: "" }, line: { zone: "" } }[key];
    goTo({ view: route.view, ...pick(route, keysOf(route)), ...other, [key]: this.form.elements[key].value.trim() });
  }

  #showChoices() {
    const route = currentRoute();
    const chosen = this.#cameras.filter(({ name }) => !route.camera || name === route.camera);
    const configured = {
      camera: this.#cameras.map(({ name }) => name),
      label: [],
      zone: chosen.flatMap(({ shapes }) => Object.keys(shapes.zones)),
      line: chosen.flatMap(({ shapes }) => Object.keys(shapes.lines)),
      rule: chosen.flatMap(({ rules }) => rules),
    };
    for (const key of NAMED) {
      const names = [...new Set([...configured[key], ...this.#seen.get(key), route[key]])].filter(Boolean);
      const options = () => names.map((name) => make("option", { value: name, selected: name === route[key] }, name));
      if (key === "label") renderIfChanged(byId("labels"), names, options);
      else renderIfChanged(this.form.elements[key], names, () => [new Option("all", ""), ...options()]);
    }
  }
}

const keysOf = ({ view }) => (view === "counts" ? COUNT_FILTERS : EVENT_FILTERS);
