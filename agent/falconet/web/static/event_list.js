// A list of events. A row holds its picture only while it is on the screen, or near it.

import { make } from "./elements.js";
import { details, headline } from "./event_text.js";
import { linkTo } from "./route.js";
import { Snapshot } from "./snapshot.js";
import { formatDate, formatTime } from "./time.js";

const NEAR = "200px";

export class EventList {
  /** The view and filters that stay behind an open event. */
  route = { view: "live" };
  #rows = new Map();
  #observer = new IntersectionObserver(
    (entries) => entries.forEach(({ target, isIntersecting }) => this.#rows.get(target.dataset.id)?.setVisible(isIntersecting)),
    { rootMargin: NEAR },
  );

  constructor(element, api) {
    Object.assign(this, { element, api });
  }

  get size() {
    return this.#rows.size;
  }

  get(id) {
    return this.#rows.get(id)?.event;
  }

  /** Returns whether the event is in the list. */
  update(event) {
    this.#rows.get(event.id)?.update(event);
    return this.#rows.has(event.id);
  }

  addNewer(event) {
    if (!this.update(event)) this.element.prepend(this.#add(event));
  }

  addOlder(event) {
    if (!this.#rows.has(event.id)) this.element.append(this.#add(event));
  }

  keepNewest(count) {
    for (const element of [...this.element.children].slice(count)) {
      this.#rows.get(element.dataset.id).setVisible(false);
      this.#rows.delete(element.dataset.id);
      this.#observer.unobserve(element);
      element.remove();
    }
  }

  #add(event) {
    const row = new Row(event, this.route, this.api);
    this.#rows.set(event.id, row);
    this.#observer.observe(row.element);
    return row.element;
  }
}

class Row {
  #isVisible = false;

  constructor(event, route, api) {
    const { id, time } = (this.event = event);
    this.snapshot = new Snapshot(api, "span.thumb");
    this.clip = make("span", "▶ clip");
    const when = make("time.quiet", { dateTime: time }, make("span", formatDate(time)), " ", make("b", formatTime(time)));
    const link = make(
      "a.event",
      { href: linkTo({ ...route, event: id }) },
      this.snapshot.element,
      make("div", headline(event), details(event)),
      make("span.when.quiet", when, this.clip),
    );
    this.element = make("li", link);
    this.element.dataset.id = id;
    this.update(event);
  }

  update(event) {
    this.event = event;
    this.clip.hidden = !event.evidence?.clip?.bytes;
    if (this.#isVisible) this.snapshot.show(event);
  }

  setVisible(isVisible) {
    this.#isVisible = isVisible;
    if (isVisible) this.snapshot.show(this.event);
    else this.snapshot.release();
  }
}
