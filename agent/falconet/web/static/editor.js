// The shape editor: its buttons, pointer handling, and the agent's reply to a change.

import { Draft } from "./draft.js";
import { button, make, renderIfChanged } from "./elements.js";

const HIT_RADIUS = { mouse: 11, touch: 22 }; // in CSS pixels
const DRAG_THRESHOLD = 5; // a tap that moves less is not a drag
const READ_ONLY_NOTICE =
  "This page is not allowed to change the config. It shows your drawing as text for the config file or “falconet config patch”";
const HINTS = {
  zones: "Tap the corners, then the first one again. A zone counts the objects inside it.",
  masks: "Tap the corners, then the first one again. Objects inside a mask are ignored. A mask hides nothing in pictures or clips.",
  lines: "Drag across, or tap both ends. The arrow shows which way is “in”.",
  selected: "Drag a point to move it.",
  selectedMask: "Drag a point to move it. A mask hides nothing in pictures or clips.",
  none: "Add a shape, or select one to change it. A mask only ignores objects: it hides nothing.",
};

export class Editor {
  isWaiting = false;
  #listening = new AbortController();
  #held = null;

  constructor(tile, connection, close) {
    Object.assign(this, { tile, connection, draft: new Draft(tile.camera) });
    const tool = (text, act) => button(text, () => this.#do(act));
    this.list = make("span.choices");
    this.name = make("input", { ariaLabel: "Name", maxLength: 64, spellcheck: false });
    this.name.oninput = () => this.#do((draft) => (draft.selected.name = this.name.value.trim()));
    this.finish = tool("Finish", (draft) => draft.select(draft.unfinished));
    this.flip = tool("Swap in and out", (draft) => draft.selected.points.reverse());
    this.trim = tool("Remove point", (draft) => draft.removeCorner());
    const remove = tool("Delete", (draft) => draft.removeSelected());
    this.chosen = make("div.row", this.name, this.finish, this.flip, this.trim, remove);
    const adders = ["zone", "line", "mask"].map((k) => tool(`Add ${k}`, (draft) => draft.add(`${k}s`)));
    this.apply = button("Apply", () => this.#send(), "button.primary");
    this.hint = make("p.quiet");
    this.answer = make("p.answer", { role: "status" });
    this.refusal = make("p.refusal.quiet");
    this.text = make("pre");
    this.element = make(
      "fieldset.editor",
      make("div.row", adders, this.list),
      this.chosen,
      make("div.row.last", this.hint, make("div.row", button("Close", close), this.apply)),
      this.answer,
      this.refusal,
      this.text,
    );
    this.#listen(tile.canvas);
    this.refresh();
  }

  remove() {
    this.#listening.abort();
    this.element.remove();
  }

  #listen(canvas) {
    const on = (type, act) => canvas.addEventListener(type, act, { signal: this.#listening.signal });
    const pointOf = ({ clientX, clientY }) => {
      const { left, top, width, height } = canvas.getBoundingClientRect();
      return [(clientX - left) / width, (clientY - top) / height];
    };
    const distance = ([x1, y1], [x2, y2]) =>
      Math.hypot((x2 - x1) * canvas.clientWidth, (y2 - y1) * canvas.clientHeight);
    on("pointerdown", (event) => {
      if (!event.isPrimary || event.button || this.isWaiting) return;
      const [point, radius] = [pointOf(event), HIT_RADIUS[event.pointerType] ?? HIT_RADIUS.mouse];
      canvas.setPointerCapture(event.pointerId);
      this.#do((draft) => {
        const holds = draft.press(point, (other) => distance(point, other) <= radius);
        this.#held = holds ? { from: point, moving: false } : null;
      });
    });
    on("pointermove", (event) => {
      if (!this.#held || !event.isPrimary) return;
      this.#held.moving ||= distance(this.#held.from, pointOf(event)) > DRAG_THRESHOLD;
      if (this.#held.moving) this.#do((draft) => draft.drag(pointOf(event)));
    });
    for (const end of ["pointerup", "pointercancel"]) {
      on(end, () => {
        if (this.#held) this.#do((draft) => draft.release());
        this.#held = null;
      });
    }
  }

  #do(act) {
    act(this.draft);
    this.#setStatus("", "");
    this.tile.repaint();
  }

  #setStatus(severity, text) {
    this.answer.className = `answer ${severity}`;
    this.answer.textContent = text;
    this.refresh();
  }

  refresh() {
    const { draft, tile } = this;
    const { selected, unfinished, changes, error, shapes } = draft;
    const chip = ({ kind, name }, n) => {
      const element = button(name, () => this.#do((now) => now.select(now.shapes[n])), `button.${kind}`);
      element.ariaPressed = shapes[n] === selected;
      return element;
    };
    renderIfChanged(this.list, shapes.map((s) => [s.kind, s.name, s === selected]), () => shapes.map(chip));
    this.element.disabled = this.isWaiting;
    // The row keeps its space, so that the picture does not move under a finger.
    this.chosen.classList.toggle("unseen", !selected);
    // Renaming would create a new shape, without the old one's labels and times.
    this.name.readOnly = !selected?.isNew;
    if (this.name.value.trim() !== selected?.name) this.name.value = selected?.name ?? "";
    this.finish.hidden = !draft.canFinish;
    this.flip.hidden = selected?.kind !== "lines" || unfinished !== null;
    this.trim.hidden = !draft.canRemoveCorner;
    const state = selected?.kind === "masks" ? "selectedMask" : selected ? "selected" : "none";
    this.hint.textContent = unfinished ? HINTS[unfinished.kind] : (error ?? HINTS[state]);
    this.apply.disabled = !changes.length || error !== null;
    this.text.hidden = !tile.camera.objection || this.apply.disabled;
    renderIfChanged(this.text, asYaml(tile.camera.name, changes), (yaml) => [yaml]);
    renderIfChanged(this.refusal, tile.camera.objection, (why) => [why && `${READ_ONLY_NOTICE} (${why}).`]);
    this.apply.hidden = Boolean(tile.camera.objection);
  }

  #send() {
    const { changes, revision } = this.draft;
    const shapes = Object.fromEntries(
      byKind(changes).map(([kind, some]) => [kind, Object.fromEntries(some.map((s) => [s.name, s.points]))]),
    );
    this.draft.select(null);
    this.isWaiting = this.connection.send({ type: "draw", camera: this.tile.camera.name, base_revision: revision, shapes });
    this.#setStatus("", this.isWaiting ? "Applying…" : "There is no connection to the box.");
  }

  receiveAnswer({ status, revision, error, reason }) {
    if (!this.isWaiting) return;
    if (status === "pending") return this.#setStatus("", `Waiting: ${reason}…`);
    const outdated = this.draft.revision !== revision;
    this.isWaiting = false;
    this.draft = new Draft(this.tile.camera, status === "applied" ? [] : this.draft.changes);
    const advice = outdated ? ". The picture now shows your changes on the newest revision. Check them, and apply again." : "";
    if (status === "applied") this.#setStatus("good", `Applied: revision ${revision} runs.`);
    else this.#setStatus("bad", `Rejected: ${error}${advice}`);
    this.tile.repaint();
  }

  /** The connection was lost, and any answer with it. */
  interrupt() {
    if (!this.isWaiting) return;
    this.isWaiting = false;
    this.#setStatus("bad", "The connection was lost before the reply came. The list of revisions shows whether the change was applied.");
  }
}

const byKind = (shapes) =>
  [...new Set(shapes.map(({ kind }) => kind))].map((kind) => [kind, shapes.filter((s) => s.kind === kind)]);

function asYaml(camera, changes) {
  const key = (name) => (/^[a-z][\w-]*$/i.test(name) ? name : JSON.stringify(name));
  const value = (points) => (points ? `{points: ${JSON.stringify(points).replaceAll(",", ", ")}}` : "null");
  const lines = byKind(changes).flatMap(([kind, some]) => [
    `    ${kind}:`,
    ...some.map(({ name, points }) => `      ${key(name)}: ${value(points)}`),
  ]);
  return ["cameras:", `  ${key(camera)}:`, ...lines].join("\n");
}
