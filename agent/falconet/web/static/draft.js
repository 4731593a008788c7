// A camera's shapes while they are being edited. This module does not use the DOM.
//
// A shape that was not touched follows the running config. A changed one keeps the version that it
// started from, so a change by somebody else shows as a clash and is never overwritten unseen.

import { idOf, NOUNS, Shape } from "./shape.js";

const VALID_NAME = /^(?:[^/+#\p{C}\p{Z}]| ){1,64}$/u;

export class Draft {
  /** With the deleted ones, so that a deletion can be undone. */
  shapes = [];
  selected = null;
  /** The selected shape, while its points are still being set. */
  unfinished = null;
  /** The index of the selected shape's point that was last touched. */
  corner = null;
  #camera = null;
  #running = new Map();

  constructor(camera) {
    this.follow(camera);
  }

  /** Takes in the running shapes. Returns a sentence for each own shape that had to be renamed. */
  follow(camera) {
    if (camera.drawing === this.#camera?.drawing) return [];
    const earlier = this.#running;
    const running = Object.entries(camera.drawing).flatMap(([kind, named]) =>
      Object.entries(named).map(([name, entry]) => ({ kind, name, ...entry })),
    );
    [this.#camera, this.#running] = [camera, new Map(running.map((base) => [idOf(base), base]))];

    // An own change may be running now: its answer was lost, or its YAML was put into the file.
    const applied = new Map();
    for (const shape of this.visible) {
      const now = this.#running.get(idOf(shape));
      const isNews = now && now.version !== earlier.get(idOf(now))?.version;
      if (isNews && shape.equals(now)) applied.set(idOf(now), shape.reset(now));
    }
    this.shapes = this.shapes.filter((shape) => {
      if (!shape.base || (shape.isChanged && !shape.isDeleted)) return true;
      const now = this.runningOf(shape);
      if (!now || (applied.get(idOf(now)) ?? shape) !== shape) return false;
      if (!shape.isDeleted) shape.reset(now);
      return true;
    });
    if (!this.shapes.includes(this.selected)) this.selected = null;
    if (!this.selected?.points[this.corner]) this.corner = null;
    if (this.unfinished?.base) this.unfinished = null;

    const known = new Set(this.shapes.filter(({ base }) => base).map(({ base }) => idOf(base)));
    const added = running.filter((base) => !known.has(idOf(base)));
    const addedIds = new Set(added.map(idOf));
    const namesakes = this.visible.filter((shape) => addedIds.has(idOf(shape)));
    this.shapes.push(...added.map((base) => new Shape(base.kind).reset(base)));
    return namesakes.map((shape) => {
      const { title } = shape;
      shape.name = this.#freeName(shape.kind, shape.name.replace(/-\d+$/, "").slice(0, 60), 2);
      return `Somebody else has added a ${title}, so yours is now “${shape.name}”.`;
    });
  }

  get visible() {
    return this.shapes.filter((shape) => !shape.isDeleted);
  }

  get changed() {
    return this.shapes.filter((shape) => shape.isChanged && shape.points.length);
  }

  get edits() {
    return this.changed.map((shape) => shape.edit);
  }

  /** Own changes to shapes that somebody else has changed or removed since. */
  get clashes() {
    return this.changed.filter((shape) => shape.base && shape.base.version !== this.runningOf(shape)?.version);
  }

  runningOf({ base }) {
    return base ? this.#running.get(idOf(base)) : undefined;
  }

  /** Why the edits cannot be sent, or null. The agent validates everything else. */
  get error() {
    if (this.unfinished?.points.length && !this.unfinished.hasEnoughPoints) return "The new shape needs more points.";
    const seen = new Set();
    for (const shape of this.visible) {
      if (shape.isChanged && !VALID_NAME.test(shape.name)) return "A name has 1 to 64 characters, none of them / + or #.";
      if (seen.has(idOf(shape))) return `There is already a ${shape.title}.`;
      seen.add(idOf(shape));
    }
    return this.clashes.length ? "Choose whose change to keep." : null;
  }

  add(kind) {
    this.select(null);
    this.unfinished = this.selected = new Shape(kind, this.#freeName(kind, NOUNS[kind].replace(" ", "-"), 1));
    this.shapes.push(this.selected);
  }

  #freeName(kind, stem, number) {
    const taken = new Set([...this.#running.keys(), ...[...this.shapes, ...this.#camera.unused].map(idOf)]);
    while (taken.has(idOf({ kind, name: `${stem}-${number}` }))) number++;
    return `${stem}-${number}`;
  }

  /** A shape that is left with too few points is dropped. */
  select(shape) {
    if (this.unfinished && !this.unfinished.hasEnoughPoints) this.#drop(this.unfinished);
    this.selected = this.shapes.includes(shape) ? shape : null;
    this.unfinished = this.corner = null;
  }

  remove(shape) {
    if (shape.base) shape.reset(shape.base).isDeleted = true;
    else this.#drop(shape);
    this.select(null);
  }

  get canRemoveCorner() {
    return this.corner !== null && (this.unfinished !== null || this.selected.points.length > 3);
  }

  removeCorner() {
    const { points } = this.selected;
    points.splice(this.corner, 1);
    this.corner = this.unfinished && points.length ? points.length - 1 : null;
  }

  /** Returns to the running shape. */
  undo(shape) {
    const now = this.runningOf(shape);
    if (now) shape.reset(now);
    else this.#drop(shape);
    this.select(shape);
  }

  /** Ends a clash. The other person's changes to other keys of the shape stay. */
  keep(shape) {
    const now = this.runningOf(shape);
    const { name, isDeleted } = shape;
    if (now) {
      const own = shape.differencesFrom(shape.base.keys);
      Object.assign(shape.reset(now), { name, isDeleted });
      for (const [key, value] of Object.entries(own)) shape.set(key, value);
    } else {
      shape.base = null;
    }
    this.select(shape);
  }

  #drop(shape) {
    this.shapes = this.shapes.filter((other) => other !== shape);
  }
}
