// The shape editor: its buttons and hints, and the agent's answer to a change.

import { Draft } from "./draft.js";
import { button, make, renderIfChanged } from "./elements.js";
import { COLOURS } from "./paint.js";
import { Pointer } from "./pointer.js";
import { NOUNS } from "./shape.js";
import { ShapeForm } from "./shape_form.js";
import { YamlPanel } from "./yaml_panel.js";

const PURPOSES = {
  zones: "A zone counts the objects inside it.",
  lines: "The arrow shows which way is “in”.",
  masks: "Objects inside a mask are ignored. A mask hides nothing in pictures or clips.",
  motion_masks: "Motion inside a motion mask is ignored. A mask hides nothing in pictures or clips.",
  privacy_areas: "A privacy area is black in all pictures and clips. Once it is applied, only the config file can move or remove it.",
};
const PRIVACY_QUESTION =
  "Apply the new privacy area? Only the config file on the box can move or remove it. " +
  "While it exists, messages cannot add a camera, or change this camera's stream or models.";

export class Editor {
  isWaiting = false;
  #listening = new AbortController();
  #form = new ShapeForm((act) => this.change(act));

  constructor(tile, connection, close) {
    Object.assign(this, { tile, connection, draft: new Draft(tile.camera) });
    this.pointer = new Pointer(tile.canvas, this, this.#listening.signal);
    this.yaml = new YamlPanel(connection, () => this.#refresh());
    this.yaml.element.open = Boolean(tile.camera.objection);
    const tool = (text, act) => button(text, () => this.change(act));
    this.tools = {
      finish: tool("Finish", (draft) => draft.select(draft.unfinished)),
      swap: tool("Swap in and out", (draft) => {
        draft.selected.points.reverse();
        draft.corner = null;
      }),
      trim: tool("Remove point", (draft) => draft.removeCorner()),
      remove: tool("Delete", (draft) => draft.remove(draft.selected)),
      undo: tool("Undo changes", (draft) => draft.undo(draft.selected)),
    };
    this.list = make("div.choices");
    this.hint = make("p.hint.quiet");
    this.refusal = make("p.refusal.quiet");
    this.clashes = make("div.clashes", { role: "alert" });
    this.error = make("p.error.warn");
    this.answer = make("p.answer", { role: "status" });
    this.apply = button("Apply", () => this.#send(), "button.primary");
    const adders = Object.entries(NOUNS).map(([kind, noun]) => button(`Add ${noun}`, () => this.#add(kind)));
    const tools = make("div.row.tools", Object.values(this.tools));
    this.element = make(
      "fieldset.editor",
      make("div.controls", make("div.row", adders), this.list, this.hint, tools, this.#form.element, this.refusal, this.yaml.element),
      make("div.outcome", make("div.messages", this.answer, this.clashes, this.error), make("div.row", button("Close", close), this.apply)),
    );
    this.#refresh();
  }

  get hasWork() {
    return this.draft.changed.length > 0;
  }

  remove() {
    this.#listening.abort();
    this.yaml.forget();
    this.element.remove();
  }

  /** Every act of the user goes through here. */
  change(act) {
    act(this.draft);
    this.#report("", "");
  }

  /** The tile has news. `answer` is the agent's answer to this page's change, if one has come. */
  update(answer) {
    if (this.isWaiting && answer) return this.#receive(answer);
    const renamed = this.isWaiting ? [] : this.draft.follow(this.tile.camera);
    if (renamed.length) this.#report("warn", renamed.join("\n"));
    else this.#refresh();
  }

  /** The connection was lost, and any answer with it. */
  interrupt() {
    if (!this.isWaiting) return;
    this.isWaiting = false;
    this.#report("warn", "The connection was lost before the answer came. What is still marked “not applied” must be applied again.");
  }

  #add(kind) {
    if (kind === "motion_masks" && !this.tile.camera.motion) {
      return this.#report("warn", "A motion mask needs “motion”, which is off for this camera.");
    }
    this.change((draft) => draft.add(kind));
  }

  #send() {
    const { draft } = this;
    if (draft.changed.some(({ kind, base }) => kind === "privacy_areas" && !base) && !confirm(PRIVACY_QUESTION)) return;
    draft.select(draft.selected);
    this.isWaiting = this.connection.send({ type: "draw", camera: this.tile.camera.name, edits: draft.edits });
    this.#report("", this.isWaiting ? "Applying…" : "There is no connection to the box.");
  }

  #receive({ status, revision, error, reason }) {
    if (status === "pending") return this.#report("", `Waiting: ${reason}…`);
    this.isWaiting = false;
    if (status === "applied") {
      this.draft = new Draft(this.tile.camera);
      this.#report("good", `Applied: revision ${revision} runs.`);
    } else {
      this.#report("bad", [`Not applied. ${error}`, ...this.draft.follow(this.tile.camera)].join("\n"));
    }
    this.answer.scrollIntoView({ block: "nearest" });
  }

  #report(severity, text) {
    this.answer.className = `answer ${severity}`;
    this.answer.textContent = text;
    this.#refresh();
    this.tile.repaint();
  }

  #refresh() {
    const { draft, tools } = this;
    const { camera } = this.tile;
    const { selected, unfinished, changed } = draft;
    const editable = selected?.isDeleted ? null : selected;
    this.element.disabled = this.isWaiting;
    this.#showList();
    this.#showClashes();
    this.#form.show(editable, camera.defaults, camera.labels);
    this.yaml.show(camera, draft);
    tools.finish.hidden = !unfinished?.hasEnoughPoints;
    tools.swap.hidden = editable?.kind !== "lines" || unfinished !== null;
    tools.trim.hidden = !draft.canRemoveCorner;
    tools.remove.hidden = !editable;
    tools.undo.hidden = !(selected?.base && selected.isChanged);
    const uncovered = !camera.objection && changed.find((shape) => shape.weakensPrivacy);
    const error = draft.error ?? (uncovered && `Only the config file can move or delete the ${uncovered.title}. Undo that change, or copy the YAML into the file.`);
    this.apply.disabled = !changed.length || Boolean(error);
    this.apply.hidden = Boolean(camera.objection);
    const refusal = camera.objection && `This page may not change the config (${camera.objection}). Use the YAML.`;
    renderIfChanged(this.refusal, refusal, (text) => [text]);
    renderIfChanged(this.error, error, (text) => [text]);
    renderIfChanged(this.hint, hintFor(draft, camera), (text) => [text]);
  }

  #showList() {
    const { shapes, selected } = this.draft;
    const chip = ({ kind, name, isDeleted, isChanged }, n) => {
      const element = button(name, () => this.change((draft) => draft.select(draft.shapes[n])));
      element.style.setProperty("--colour", COLOURS[kind]);
      element.classList.toggle("deleted", isDeleted);
      element.classList.toggle("changed", isChanged);
      return Object.assign(element, { ariaPressed: shapes[n] === selected, title: `${NOUNS[kind]}${isChanged ? ", not applied" : ""}` });
    };
    const state = shapes.map((shape) => [shape.kind, shape.name, shape.isDeleted, shape.isChanged, shape === selected]);
    renderIfChanged(this.list, state, () => shapes.map(chip));
  }

  #showClashes() {
    const { draft } = this;
    const texts = draft.clashes.map((shape) => {
      const change = draft.runningOf(shape) ? "changed" : "removed or renamed";
      return `Somebody else has ${change} the ${NOUNS[shape.kind]} “${shape.base.name}” since you began.`;
    });
    const choice = (text, n, method) => button(text, () => this.change((now) => now[method](now.clashes[n])));
    const row = (text, n) => make("div.row", make("p.bad", text), choice("Keep mine", n, "keep"), choice("Keep theirs", n, "undo"));
    renderIfChanged(this.clashes, texts, () => texts.map(row));
  }
}

function hintFor({ selected, unfinished }, { history }) {
  if (!selected) return "Add a shape, or select one. A mask hides nothing: only a privacy area does.";
  const { kind, base } = selected;
  if (selected.isDeleted) return `The ${selected.title} will be deleted.`;
  if (unfinished) return `${kind === "lines" ? "Drag across, or tap both ends." : "Tap the corners, then the first one again."} ${PURPOSES[kind]}`;
  const isRenamed = base && base.name !== selected.name;
  const isCounted = kind === "zones" || kind === "lines";
  const sentences = [
    `Drag a point to move it. ${PURPOSES[kind]}`,
    base?.rules.length && `Rules that use it: ${base.rules.join(", ")}.`,
    isRenamed && isCounted && "Counts so far keep the old name.",
    selected.isReversed && !isRenamed && "Its live counts start again at 0.",
    selected.isReversed && !isRenamed && history && "The history keeps the old directions: give the line a new name to keep its totals apart.",
  ];
  return sentences.filter(Boolean).join(" ");
}
