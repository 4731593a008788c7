// The live list of events. With history, it continues with the events from before the agent's start.

import { LatestRequest } from "./api.js";
import { byId } from "./elements.js";
import { EventList } from "./event_list.js";

const MAX_EVENTS = 50;

export class LiveEvents {
  #earlier = new LatestRequest();
  #isNew = true;

  constructor(api) {
    this.api = api;
    this.list = new EventList(byId("events"), api);
  }

  /** Call it for each new connection, which brings all recent events again. */
  clear() {
    this.#earlier.cancel();
    this.#isNew = true;
    this.list.keepNewest(0);
    byId("events-problem").textContent = "";
  }

  add(events) {
    for (const event of events) this.list.addNewer(event);
    this.list.keepNewest(MAX_EVENTS);
    byId("events-not-kept").hidden = this.api.box.history;
    if (this.#isNew && this.api.box.history && this.list.size < MAX_EVENTS) this.#addEarlier();
    this.#isNew = false;
  }

  #addEarlier() {
    this.#earlier.run(
      (signal) => this.api.json("events", { limit: MAX_EVENTS }, signal),
      ({ events }) => {
        // The first stored events may be newer than the list. Those come by the WebSocket.
        const oldestListed = events.findLastIndex(({ id }) => this.list.get(id));
        for (const event of events.slice(oldestListed + 1)) this.list.addOlder(event);
        this.list.keepNewest(MAX_EVENTS);
      },
      (error) => (byId("events-problem").textContent = `Earlier events cannot be read: ${error.message}.`),
    );
  }
}
