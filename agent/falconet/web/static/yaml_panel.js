// The draft as YAML. The agent writes it, because only the agent knows the file and all the keys.

import { make } from "./elements.js";

const DELAY_MS = 400; // so that a drag makes one request

export class YamlPanel {
  #text = make("div");
  #wanted = null;
  #drawing = null; // a new object after each change of the config, and after a reconnect
  #timer = null;
  #asked = null;
  #reveals = false; // only after a press, so that the picture never moves under a finger
  static #lastId = 0;

  /** `onToggle` must lead to `show`. */
  constructor(connection, onToggle) {
    this.connection = connection;
    const summary = make("summary", { onclick: () => (this.#reveals = true) }, "Shapes as YAML");
    this.element = make("details.yaml", { ontoggle: onToggle }, summary, this.#text);
  }

  show({ name, drawing }, draft) {
    if (!this.element.open) return this.forget();
    const { edits, error } = draft;
    const wanted = JSON.stringify([edits, error]);
    if (wanted === this.#wanted && drawing === this.#drawing) return;
    this.forget();
    [this.#wanted, this.#drawing] = [wanted, drawing];
    // Old text must not be copied while the new text is on its way.
    this.#text.replaceChildren(make("p.quiet", error ?? "Writing…"));
    if (error) return;
    this.#asked = { id: ++YamlPanel.#lastId, hasEdits: edits.length > 0 };
    this.#timer = setTimeout(() => this.connection.send({ type: "yaml", id: this.#asked.id, camera: name, edits }), DELAY_MS);
  }

  forget() {
    clearTimeout(this.#timer);
    this.#wanted = this.#asked = null;
  }

  receive({ id, file, patch, error }) {
    if (id !== this.#asked?.id) return;
    if (error) return this.#text.replaceChildren(make("p.bad", error));
    const parts = [make("p.quiet", "For the config file:"), make("pre.for-file", file)];
    if (this.#asked.hasEdits) parts.push(make("p.quiet", "Only your changes, for “falconet config patch”:"), make("pre.for-patch", patch));
    this.#text.replaceChildren(...parts);
    if (this.#reveals) this.element.scrollIntoView({ block: "nearest" });
    this.#reveals = false;
  }
}
