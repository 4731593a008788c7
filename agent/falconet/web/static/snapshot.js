// An event's picture, or the reason why there is none.

import { eventPath, LatestRequest } from "./api.js";
import { setSource } from "./blobs.js";
import { make } from "./elements.js";

export class Snapshot {
  #request = new LatestRequest();
  #isRequested = false;

  constructor(api, kind) {
    this.api = api;
    this.image = make("img", { alt: "Picture of the event", hidden: true });
    this.image.onerror = () => this.#fail("the file is damaged");
    this.note = make("span.quiet");
    this.element = make(kind, this.image, this.note);
  }

  /** It may be called again with the same event, when more is known about it. */
  show(event) {
    const { snapshot } = event.evidence ?? {};
    if (event.type === "rule_error") return this.#say("No picture", "a rule's failure has none");
    if (snapshot?.problem) return this.#say("No picture", snapshot.problem);
    if (!snapshot) return this.#say("No picture", "none has arrived from the camera");
    if (this.#isRequested) return;
    this.#isRequested = true;
    this.#say("Loading…");
    this.#request.run(
      (signal) => this.#load(event.id, signal),
      (picture) => {
        this.#say("");
        setSource(this.image, picture);
      },
      (error) => this.#fail(error.message),
    );
  }

  release() {
    this.#request.cancel();
    this.#isRequested = false;
    setSource(this.image, null);
    this.#say("");
  }

  /** The agent's memory is asked first, because the history may not have written a new picture yet. */
  async #load(id, signal) {
    const recent = await this.api.connection.recentSnapshot(id);
    if (recent) return recent;
    if (!this.api.box.history) throw new Error("the agent no longer has it");
    return this.api.blob(eventPath(id, "snapshot.jpg"), {}, signal);
  }

  #fail(reason) {
    setSource(this.image, null);
    this.#say("No picture", reason);
  }

  #say(text, reason) {
    this.note.replaceChildren(text, reason ? make("span.reason", `: ${reason}`) : "");
    this.note.hidden = !text;
    this.element.title = reason ?? "";
  }
}
