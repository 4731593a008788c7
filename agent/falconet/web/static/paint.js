// Draws a frame together with its detections and shapes, so that they always match.

import { own } from "./elements.js";
import { LabelLayout } from "./label_layout.js";
import { isSame } from "./shape.js";

export const COLOURS = { zones: "#38d9f5", lines: "#ffc53d", masks: "#c3c9d4", motion_masks: "#b7e36b", privacy_areas: "#ff9c8a" };
const FONT = "600 12px system-ui, sans-serif";
const HANDLE_FONT = "600 10px system-ui, sans-serif";
const LINE_HEIGHT = 18;
const REGION = "#ff7ad9";
const DARK = "#0b1016";

/** From the config's form to a list of `{kind, name, points}`. */
export const shapesIn = (kinds) =>
  Object.entries(kinds).flatMap(([kind, named]) =>
    Object.entries(named).map(([name, points]) => ({ kind, name, points })),
  );

export function paint(canvas, bitmap, frame, shapes, { editor, showsRegions, blindZones }) {
  const draft = editor?.draft;
  const { clientWidth: width, clientHeight: height } = canvas;
  if (!width) return;
  const pixels = [width, height].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== pixels[0] || canvas.height !== pixels[1]) [canvas.width, canvas.height] = pixels;
  const pen = new Pen(canvas.getContext("2d"), width, height);
  pen.begin(bitmap);
  if (frame?.crop) pen.dimOutside(frame.crop);
  if (showsRegions) for (const region of frame?.regions ?? []) pen.region(region);
  const theirs = draft?.clashes.map((shape) => draft.runningOf(shape)).filter(Boolean) ?? [];
  for (const { kind, keys } of theirs) pen.dashed(keys.points, COLOURS[kind]);
  for (const shape of shapes) pen.shape(shape, shape === draft?.unfinished);
  const marks = frame?.marks ?? [];
  for (const mark of marks) if (mark.kind !== "caption") pen.mark(mark);
  // The first labels get the best places.
  const selected = shapes.filter((shape) => shape === draft?.selected);
  for (const shape of new Set([...selected, ...shapes])) pen.name(shape, noteOf(shape, frame, blindZones));
  for (const { kind, name, keys } of theirs) pen.name({ kind, name, points: keys.points }, "theirs");
  // On a phone, the objects' labels would cover the shape that is being drawn.
  if (!selected.length) for (const mark of marks) if (mark.kind === "caption") pen.caption(mark.lines, mark.points[0]);
  pen.countOmitted();
  if (selected.length) pen.handles(draft, editor.pointer.midpoints);
}

function noteOf({ kind, name, points, isChanged }, frame, blindZones) {
  if (kind === "masks" || kind === "motion_masks") return isChanged ? "hides nothing · not applied" : "hides nothing";
  if (isChanged) return "not applied";
  if (kind === "zones" && blindZones.includes(name)) return "unknown";
  const count = own(frame?.occupancy?.[kind], name);
  // The frame may be older than the shape, and its count is then that of another shape.
  if (!count || !isSame(points, own(frame.shapes[kind], name))) return "";
  return kind === "zones" ? String(count.total) : `in ${count.in.total}, out ${count.out.total}`;
}

class Pen {
  constructor(context, width, height) {
    Object.assign(this, { context, width, height, labels: new LabelLayout(width, height) });
  }

  begin(bitmap) {
    const { context, width, height } = this;
    context.setTransform(context.canvas.width / width, 0, 0, context.canvas.height / height, 0, 0);
    Object.assign(context, { font: FONT, textAlign: "left", textBaseline: "middle", lineJoin: "round", lineCap: "round" });
    context.clearRect(0, 0, width, height);
    if (bitmap) context.drawImage(bitmap, 0, 0, width, height);
  }

  at([x, y]) {
    return [x * this.width, y * this.height];
  }

  stroke(pixels, colour, closed, fill = null) {
    const { context } = this;
    context.beginPath();
    for (const point of pixels) context.lineTo(...point);
    if (closed) context.closePath();
    if (fill) Object.assign(context, { fillStyle: fill }).fill();
    // A dark edge keeps a light line visible on a light wall.
    Object.assign(context, { strokeStyle: "#0005", lineWidth: 4 }).stroke();
    Object.assign(context, { strokeStyle: colour, lineWidth: 2 }).stroke();
  }

  dot(point, radius, colour) {
    this.context.beginPath();
    this.context.arc(...this.at(point), radius, 0, 2 * Math.PI);
    Object.assign(this.context, { fillStyle: colour, strokeStyle: DARK, lineWidth: 1 }).fill();
    this.context.stroke();
  }

  dimOutside([left, top, right, bottom]) {
    this.context.beginPath();
    this.context.rect(0, 0, this.width, this.height);
    this.context.rect(...this.at([left, top]), ...this.at([right - left, bottom - top]));
    Object.assign(this.context, { fillStyle: "#0007" }).fill("evenodd");
  }

  region([left, top, right, bottom]) {
    this.dashed([[left, top], [right, top], [right, bottom], [left, bottom]], REGION);
  }

  dashed(points, colour) {
    this.context.setLineDash([8, 8]);
    this.stroke(points.map((point) => this.at(point)), colour, points.length > 2);
    this.context.setLineDash([]);
  }

  mark({ kind, points, colour }) {
    if (kind === "dots") for (const point of points) this.dot(point, 3, colour);
    else this.stroke(points.map((point) => this.at(point)), colour, kind === "outline");
  }

  shape({ kind, points }, isUnfinished) {
    const pixels = points.map((point) => this.at(point));
    // Only a privacy area is dark. A dark mask would look as if it hid something.
    const fill = kind === "privacy_areas" ? "#0009" : `${COLOURS[kind]}26`;
    this.stroke(pixels, COLOURS[kind], kind !== "lines" && !isUnfinished, kind !== "lines" && fill);
    if (kind === "lines" && pixels.length === 2) this.arrow(...pixels);
  }

  /** Points in the `in` direction: to the right, as seen from the line's first point. */
  arrow([x1, y1], [x2, y2]) {
    const length = Math.hypot(x2 - x1, y2 - y1) || 1;
    const [dx, dy] = [(x2 - x1) / length, (y2 - y1) / length];
    const place = ([along, across]) => [
      (x1 + x2) / 2 + along * dx - across * dy,
      (y1 + y2) / 2 + along * dy + across * dx,
    ];
    const strokes = [[0, 0], [0, 20], [-6, 13], [0, 20], [6, 13]];
    this.stroke(strokes.map(place), COLOURS.lines, false);
  }

  name({ kind, name, points }, note) {
    if (!points.length) return;
    const highest = points.reduce((best, point) => (point[1] < best[1] ? point : best));
    this.caption([[note ? `${name} · ${note}` : name, COLOURS[kind]]], highest);
  }

  caption(lines, point) {
    const width = Math.max(...lines.map(([text]) => this.widthOf(text)));
    const place = this.labels.place(this.at(point), width, LINE_HEIGHT * lines.length);
    if (place) lines.forEach(([text, colour], n) => this.label(text, colour, place.left, place.top + n * LINE_HEIGHT));
  }

  countOmitted() {
    if (!this.labels.omitted) return;
    const text = `+${this.labels.omitted} without a label`;
    this.label(text, "#fff", this.width - this.widthOf(text), this.height - LINE_HEIGHT);
  }

  widthOf(text) {
    return this.context.measureText(text).width + 10;
  }

  label(text, colour, left, top) {
    const { context } = this;
    context.beginPath();
    context.roundRect(left, top, this.widthOf(text), LINE_HEIGHT, 4);
    Object.assign(context, { fillStyle: colour }).fill();
    Object.assign(context, { fillStyle: DARK }).fillText(text, left + 5, top + LINE_HEIGHT / 2 + 0.5);
  }

  handles({ selected, corner }, midpoints) {
    for (const { point } of midpoints) this.dot(point, 4, COLOURS[selected.kind]);
    Object.assign(this.context, { font: HANDLE_FONT, textAlign: "center" });
    selected.points.forEach((point, n) => {
      this.dot(point, 8, n === corner ? COLOURS[selected.kind] : "#fff");
      // The agent's errors name points by these numbers.
      Object.assign(this.context, { fillStyle: DARK }).fillText(n + 1, ...this.at(point));
    });
  }
}
