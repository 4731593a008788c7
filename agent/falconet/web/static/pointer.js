// What a mouse or a finger does to a draft. Distances are in CSS pixels.

const MAX_POINTS = 64;
const SNAP = 0.015; // of the frame, so that a finger can reach its edge
// `reach`: how far from a point it is still taken. `slide`: a tap that moves less is not a drag.
const MOUSE = { reach: 11, slide: 5 };
const FINGER = { reach: 22, slide: 12 };
const DOUBLE_TAP = 5;
const SHORTEST_SPLIT_EDGE = 44; // on a shorter edge, the middle would be in the way of the corners

const snap = (value) => (value < SNAP ? 0 : value > 1 - SNAP ? 1 : Math.round(value * 1000) / 1000);

export class Pointer {
  #held = null;

  /** `editor` has `draft`, `isWaiting` and `change`. The listeners end with `signal`. */
  constructor(canvas, editor, signal) {
    Object.assign(this, { canvas, editor });
    const on = (type, act) => canvas.addEventListener(type, (event) => event.isPrimary && act(event), { signal });
    on("pointerdown", (event) => {
      if (event.button || editor.isWaiting) return;
      canvas.setPointerCapture(event.pointerId);
      editor.change(() => this.#press(this.#pointOf(event), event.pointerType === "touch" ? FINGER : MOUSE));
    });
    on("pointermove", (event) => this.#held && this.#move(this.#pointOf(event)));
    for (const end of ["pointerup", "pointercancel"]) on(end, () => this.#held && editor.change(() => this.#release()));
  }

  /** Where a point can be added to the selected polygon, each with the index that it would get. */
  get midpoints() {
    const { selected, unfinished } = this.editor.draft;
    if (!selected || selected.isDeleted || unfinished || selected.kind === "lines") return [];
    const { points } = selected;
    return points.flatMap((point, n) => {
      const next = points[(n + 1) % points.length];
      const hasRoom = points.length < MAX_POINTS && this.#distance(point, next) >= SHORTEST_SPLIT_EDGE;
      return hasRoom ? [{ point: point.map((value, axis) => (value + next[axis]) / 2), index: n + 1 }] : [];
    });
  }

  #pointOf({ clientX, clientY }) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / height];
  }

  #distance([x1, y1], [x2, y2]) {
    return Math.hypot((x2 - x1) * this.canvas.clientWidth, (y2 - y1) * this.canvas.clientHeight);
  }

  #nearest(handles, point, reach) {
    const measured = handles.map((handle) => ({ ...handle, distance: this.#distance(handle.point, point) }));
    return measured.filter(({ distance }) => distance <= reach).sort((a, b) => a.distance - b.distance)[0];
  }

  #press(point, sizes) {
    const { draft } = this.editor;
    if (draft.unfinished) this.#addPoint(draft, point, sizes);
    else this.#pick(draft, point, sizes);
    const start = draft.selected?.points[draft.corner];
    this.#held = start ? { from: point, start, slide: sizes.slide, isDrag: false } : null;
  }

  /** The selected shape comes first, because neighbours often share a corner. */
  #pick(draft, point, { reach }) {
    const cornersOf = (shape) => shape.points.map((corner, index) => ({ point: corner, index, shape }));
    const own = draft.visible.includes(draft.selected) ? [...cornersOf(draft.selected), ...this.midpoints] : [];
    const handle = this.#nearest(own, point, reach) ?? this.#nearest(draft.visible.flatMap(cornersOf), point, reach);
    if (!handle) return draft.select(draft.visible.findLast((shape) => contains(shape.points, point)) ?? null);
    if (handle.shape) draft.select(handle.shape);
    else draft.selected.points.splice(handle.index, 0, handle.point.map(snap));
    draft.corner = handle.index;
  }

  #addPoint(draft, point, { slide }) {
    const shape = draft.unfinished;
    const { points } = shape;
    const toLast = points.length ? this.#distance(points.at(-1), point.map(snap)) : Infinity;
    const isRepeated = toLast <= (shape.kind === "lines" ? slide : DOUBLE_TAP);
    if (shape.hasEnoughPoints) {
      // A small shape's last corner is near its first one, and must not close the outline.
      const closing = Math.min(slide, this.#distance(points[0], points[1]) / 2);
      if (isRepeated || this.#distance(points[0], point.map(snap)) <= closing) return draft.select(shape);
    }
    if (!isRepeated && points.length < MAX_POINTS) points.push(point.map(snap));
    draft.corner = points.length - 1;
  }

  #move(point) {
    const held = this.#held;
    held.isDrag ||= this.#distance(held.from, point) > held.slide;
    if (!held.isDrag) return;
    this.editor.change((draft) => {
      // A line may also be drawn in one stroke.
      if (draft.unfinished?.kind === "lines") draft.corner = 1;
      // The point keeps its distance from the finger, so it does not jump.
      const moved = held.start.map((value, axis) => snap(value + point[axis] - held.from[axis]));
      if (draft.corner !== null) draft.selected.points[draft.corner] = moved;
    });
  }

  #release() {
    const { draft } = this.editor;
    const line = draft.unfinished;
    if (line?.kind === "lines" && line.hasEnoughPoints) {
      if (this.#distance(...line.points) > this.#held.slide) draft.select(line);
      else draft.removeCorner(); // the stroke has returned to its start
    }
    this.#held = null;
  }
}

function contains(points, [x, y]) {
  const crossings = points.filter(([x1, y1], n) => {
    const [x2, y2] = points[(n + 1) % points.length];
    return y1 > y !== y2 > y && x < x1 + ((y - y1) / (y2 - y1)) * (x2 - x1);
  });
  return crossings.length % 2 === 1;
}
