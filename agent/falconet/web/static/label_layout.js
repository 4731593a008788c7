// Finds places for the labels on a picture, so that no label covers another.

const GAP = 2;
// In heights of the label, from its point: above it, below it, and then further away.
const SHIFTS = [-1, 0, -2, 1];

export class LabelLayout {
  /** The number of labels that found no place. */
  omitted = 0;
  #taken = [];

  constructor(width, height) {
    Object.assign(this, { width, height });
  }

  /** Returns `{left, top}` inside the picture, or null. */
  place([x, y], width, height) {
    const left = Math.max(0, Math.min(x - 1, this.width - width));
    const tops = SHIFTS.map((shift) => Math.max(0, Math.min(y + shift * (height + GAP), this.height - height)));
    const isFree = (top) =>
      this.#taken.every((other) => left >= other.right || left + width <= other.left || top >= other.bottom || top + height <= other.top);
    const top = tops.find(isFree);
    if (top === undefined) {
      this.omitted++;
      return null;
    }
    this.#taken.push({ left, top, right: left + width, bottom: top + height });
    return { left, top };
  }
}
