// The stored events that pass the filters, newest first, a page at a time.

import { LatestRequest } from "./api.js";
import { byId, showStatus } from "./elements.js";
import { EventList } from "./event_list.js";
import { EVENT_FILTERS } from "./filters.js";
import { pick, queryOf } from "./route.js";
import { formatInFull, now } from "./time.js";

const PAGE_SIZE = 48; // fills its rows with two, three, four or six columns

export class History {
  #request = new LatestRequest();
  #filters = null;
  #cursor = null;
  #hasFailed = false;

  constructor(api, filters) {
    Object.assign(this, { api, filters, list: new EventList(byId("stored-events"), api) });
    byId("older").onclick = () => this.#load();
    byId("refresh").onclick = () => this.#restart();
  }

  /** The list stays as it is while the filters do, so that it does not move under the reader. */
  show(route) {
    const filters = pick(route, EVENT_FILTERS);
    if (this.#filters && queryOf(filters) === queryOf(this.#filters)) {
      if (this.#hasFailed) this.#load();
      return;
    }
    this.#filters = filters;
    this.list.route = { view: "history", ...filters };
    this.#restart();
  }

  clear() {
    this.#request.cancel();
    this.#filters = null;
    this.list.keepNewest(0);
  }

  #restart() {
    this.#cursor = null;
    this.list.keepNewest(0);
    byId("older").hidden = true;
    byId("listed-at").textContent = `As of ${formatInFull(now())}`;
    this.#load();
  }

  #load() {
    const status = byId("history-status");
    const query = { ...this.#filters, limit: PAGE_SIZE, cursor: this.#cursor };
    this.#hasFailed = false;
    showStatus(status, "Loading…");
    this.#request.run(
      (signal) => this.api.json("events", query, signal),
      ({ events, next }) => {
        for (const event of events) this.list.addOlder(event);
        this.filters.addNames(events);
        this.#cursor = next;
        byId("older").hidden = !next;
        showStatus(status, next ? "" : this.#lastWords());
      },
      (error) => {
        this.#hasFailed = true;
        showStatus(status, `The events cannot be read: ${error.message}.`, () => this.#load());
      },
    );
  }

  #lastWords() {
    if (this.list.size) return "There are no older events.";
    return queryOf(this.#filters) ? "No event matches these filters." : "No events yet. Events come from zones, lines and rules.";
  }
}
