// One shape in the editor, and how it differs from the running shape that it started from.

export const NOUNS = {
  zones: "zone",
  lines: "line",
  masks: "mask",
  motion_masks: "motion mask",
  privacy_areas: "privacy area",
};

export const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);

/** Names are compared without letter case, as in the config. */
export const idOf = ({ kind, name }) => `${kind}/${name.toLowerCase()}`;

export class Shape {
  /** The running shape, as it was when this one was first changed. Null for a new shape. */
  base = null;
  /** Its config keys. Those that have their default are absent. */
  keys = { points: [] };
  isDeleted = false;

  constructor(kind, name) {
    Object.assign(this, { kind, name });
  }

  /** Drops all changes. */
  reset(base) {
    return Object.assign(this, { base, name: base.name, keys: structuredClone(base.keys), isDeleted: false });
  }

  get points() {
    return this.keys.points;
  }

  get title() {
    return `${NOUNS[this.kind]} “${this.name}”`;
  }

  get hasEnoughPoints() {
    return this.points.length >= (this.kind === "lines" ? 2 : 3);
  }

  get isChanged() {
    return !this.base || this.isDeleted || !this.equals(this.base);
  }

  /** Only the config file may uncover a place. */
  get weakensPrivacy() {
    return this.kind === "privacy_areas" && this.base !== null && (this.isDeleted || !isSame(this.points, this.base.keys.points));
  }

  /** Whether a line's `in` has turned by over 90 degrees. The agent then starts its counts at 0. */
  get isReversed() {
    if (this.kind !== "lines" || !this.base) return false;
    const [[x, y], [u, v]] = [this.points, this.base.keys.points].map(([a, b]) => [b[0] - a[0], b[1] - a[1]]);
    return x * u + y * v < 0;
  }

  equals({ name, keys }) {
    return name === this.name && !Object.keys(this.differencesFrom(keys)).length;
  }

  /** A key that has returned to its default is null. */
  differencesFrom(keys = {}) {
    const changed = Object.keys({ ...keys, ...this.keys }).filter((key) => !isSame(keys[key], this.keys[key]));
    return Object.fromEntries(changed.map((key) => [key, this.keys[key] ?? null]));
  }

  /** Null returns the key to its default. */
  set(key, value) {
    if (value === null) delete this.keys[key];
    else this.keys[key] = value;
  }

  /** As `ShapeEdit` in page_edits.py. */
  get edit() {
    const before = this.base && { old: this.base.name, version: this.base.version };
    const after = !this.isDeleted && { name: this.name, keys: this.differencesFrom(this.base?.keys) };
    return { kind: this.kind, ...before, ...after };
  }
}
