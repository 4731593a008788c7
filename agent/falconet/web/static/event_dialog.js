// One event, enlarged. It is open while the address has `event`, so the Back button closes it too.

import { eventPath, LatestRequest } from "./api.js";
import { Clip } from "./clip.js";
import { byId, make, renderIfChanged } from "./elements.js";
import { details, headline } from "./event_text.js";
import { currentRoute, linkTo } from "./route.js";
import { Snapshot } from "./snapshot.js";
import { formatInFull, now } from "./time.js";

const POLL_MS = 2000;
const EVIDENCE_MS = 180_000; // a clip ends 30 s after its last event at most, and may need encoding
const NOT_KEPT = "it is not among the last 50 events, and history is off";

export class EventDialog {
  /** The cameras of the `layout` topic. */
  cameras = [];
  #request = new LatestRequest();
  #timer = null;
  #id = null;
  #isShown = false;

  constructor(api, lists) {
    Object.assign(this, { api, lists, snapshot: new Snapshot(api, "div.picture"), clip: new Clip(api) });
    byId("event-media").append(this.clip.video, this.snapshot.element);
    byId("event-actions").prepend(this.clip.play, this.clip.save);
    byId("event-actions").before(this.clip.status);
    byId("event-link").onclick = () => this.#copyLink();
    byId("event-close").onclick = () => this.#leave();
    byId("event").oncancel = () => this.#leave();
    byId("event").onclick = ({ target }) => target === byId("event") && this.#leave();
  }

  open(id) {
    if (id === this.#id) return;
    this.close();
    this.#id = id;
    this.#say("Loading…");
    byId("event").showModal();
    const listed = this.lists.map((list) => list.get(id)).find(Boolean);
    if (listed) this.#show(listed);
    else if (this.api.box.history) this.#load();
    else this.#fail(NOT_KEPT);
  }

  /** For news from the WebSocket. */
  update(event) {
    if (event.id === this.#id) this.#show(event);
  }

  close() {
    this.#request.cancel();
    clearTimeout(this.#timer);
    [this.#id, this.#isShown] = [null, false];
    this.snapshot.release();
    this.clip.release();
    this.#say("");
    byId("event-address").replaceChildren();
    byId("event").close();
  }

  /** Without TLS, a browser gives the page no clipboard. The user then copies the text. */
  async #copyLink() {
    const { href } = new URL(linkTo({ view: this.api.box.history ? "history" : "live", event: this.#id }), location.href);
    const isCopied = await navigator.clipboard?.writeText(href).then(() => true, () => false);
    byId("event-address").replaceChildren(isCopied ? "Copied: " : "Copy this: ", make("code", href));
  }

  #leave() {
    history.replaceState(null, "", linkTo({ ...currentRoute(), event: "" }));
    this.close();
  }

  #load() {
    this.#request.run(
      (signal) => this.api.json(eventPath(this.#id), {}, signal),
      (event) => this.#show(event),
      (error) => (this.#isShown ? this.#loadLater() : this.#fail(error.message)),
    );
  }

  #loadLater() {
    this.#timer = setTimeout(() => this.#load(), POLL_MS);
  }

  #show(event) {
    const { evidence = {}, ...fields } = event;
    const mayGetMore = this.api.box.history && event.type !== "rule_error" && now() - Date.parse(event.time) < EVIDENCE_MS;
    const expectsClip = mayGetMore && this.cameras.some(({ name, clips }) => name === event.camera && clips);
    this.#isShown = true;
    byId("event-media").hidden = byId("event-fields").hidden = false;
    renderIfChanged(byId("event-caption"), fields, () => [
      headline(event),
      details(event),
      make("time.quiet", { dateTime: event.time }, formatInFull(event.time)),
    ]);
    renderIfChanged(byId("event-json"), fields, () => [JSON.stringify(fields, null, 2)]);
    this.snapshot.show(event);
    this.clip.show(event, expectsClip);
    this.#request.cancel();
    clearTimeout(this.#timer);
    if ((mayGetMore && !evidence.snapshot) || (expectsClip && !evidence.clip)) this.#loadLater();
  }

  #fail(reason) {
    this.#say(`This event cannot be shown: ${reason}.`);
  }

  #say(text) {
    byId("event-media").hidden = byId("event-fields").hidden = true;
    renderIfChanged(byId("event-caption"), text, () => [text]);
    renderIfChanged(byId("event-json"), null, () => []);
  }
}
