// The cameras' tiles. Pictures are requested only for visible tiles, at about the tile's size.

import { Editor } from "./editor.js";
import { button, byId, formatNumber, make, own, pill, renderIfChanged } from "./elements.js";
import { paint, shapesIn } from "./paint.js";
import { NOUNS } from "./shape.js";
import { formatTime } from "./time.js";

const SIZES = [640, 960, 1280, 1920];
const MAX_VIEWS = 32;
const MASK_NOTE = "A mask only ignores objects. It hides nothing in pictures or clips.";

export class Cameras {
  #tiles = new Map();
  #requested = null;

  constructor(connection) {
    this.connection = connection;
  }

  /** After a reconnect, the agent has forgotten the requested views. */
  resume() {
    this.#requested = null;
    this.editor?.interrupt();
  }

  get editor() {
    return [...this.#tiles.values()].find((tile) => tile.editor)?.editor;
  }

  /** Without a connection, the last state of a camera may no longer be true. */
  showUnknown() {
    for (const tile of this.#tiles.values()) tile.showUnknown();
  }

  clear() {
    for (const tile of this.#tiles.values()) tile.remove();
    this.#tiles.clear();
    renderIfChanged(byId("cameras"), null, () => []);
  }

  elementOf(name) {
    return this.#tiles.get(name).element;
  }

  update(topics, stats, answer) {
    const { cameras, defaults } = topics.get("layout");
    const shared = { defaults, history: topics.get("box").history, ...topics.get("editing") };
    const names = cameras.map((camera) => camera.name);
    for (const [name, tile] of this.#tiles) {
      if (names.includes(name)) continue;
      if (tile.editor?.hasWork) {
        names.unshift(name);
        tile.showRemoved();
      } else {
        this.#tiles.delete(name);
        tile.remove();
      }
    }
    for (const camera of cameras) {
      if (!this.#tiles.has(camera.name)) this.#tiles.set(camera.name, new Tile(camera.name, this));
      const tile = this.#tiles.get(camera.name);
      tile.update({ ...camera, ...shared, labels: labelsOf(camera.models, topics.get("labels")) }, topics, stats);
    }
    this.editor?.update(answer);
    renderIfChanged(byId("cameras"), names, () => names.map((name) => this.#tiles.get(name).element));
    this.requestViews();
  }

  /** Only one tile is edited at a time, because the agent handles one change at a time. */
  edit(chosen) {
    if (this.editor?.isWaiting || !this.mayCloseEditor()) return;
    for (const tile of this.#tiles.values()) tile.setEditing(tile === chosen);
  }

  mayCloseEditor() {
    const { editor } = this;
    return !editor?.hasWork || confirm(`Discard your changes to ${editor.tile.camera.name}? They are not applied.`);
  }

  requestViews() {
    const visible = [...this.#tiles].filter(([, tile]) => tile.isVisible).slice(0, MAX_VIEWS);
    const views = Object.fromEntries(visible.map(([name, tile]) => [name, tile.view]));
    const text = JSON.stringify(views);
    if (text !== this.#requested && this.connection.send({ type: "watch", views })) this.#requested = text;
  }

  async show(frame) {
    try {
      const bitmap = frame.withheld ? null : await createImageBitmap(frame.picture);
      this.#tiles.get(frame.camera)?.show(frame, bitmap);
      this.#shareAspect();
    } finally {
      this.connection.send({ type: "shown", camera: frame.camera });
    }
  }

  /** Tiles side by side get the shape of the widest picture, so a portrait camera stretches no row. */
  #shareAspect() {
    const widest = Math.max(...[...this.#tiles.values()].map((tile) => tile.aspect ?? 0));
    if (widest) byId("cameras").style.setProperty("--widest", widest);
  }
}

/** All that these models can detect. Null while that is not known for one of them. */
function labelsOf(models, labels) {
  const lists = models.map((model) => own(labels, model));
  return lists.every(Boolean) && lists.some((list) => list.length) ? lists.flat() : null;
}

class Tile {
  editor = null;
  isVisible = false;
  aspect = null;
  #health = {};
  #occupancy = null;
  #chosen = undefined; // a model's name, or null for none
  #showsRegions = false;
  #frame = null;
  #bitmap = null;

  constructor(name, grid) {
    this.grid = grid;
    this.canvas = make("canvas", { role: "img", ariaLabel: `Live picture of ${name}` });
    this.overlay = make("p.overlay");
    this.state = make("span.row");
    this.choices = make("span.choices");
    this.rates = make("span");
    this.frameInfo = make("span");
    this.editButton = button("Draw zones", () => grid.edit(this));
    this.regionsButton = button("Show regions", () => {
      this.#showsRegions = !this.#showsRegions;
      this.regionsButton.textContent = this.#showsRegions ? "Hide regions" : "Show regions";
      this.repaint();
    });
    this.regionsButton.hidden = true;
    this.stage = make("div.stage", this.canvas, this.overlay);
    this.notes = make("div.notes.quiet");
    this.element = make(
      "article.card.camera",
      { tabIndex: -1 },
      make("header", make("h2", { title: name }, name), this.state, this.choices),
      this.stage,
      this.notes,
      make("footer.row", make("p.quiet.wide", this.rates, this.frameInfo), this.regionsButton, this.editButton),
    );
    this.observers = [
      new IntersectionObserver((entries) => {
        this.isVisible = entries.at(-1).isIntersecting;
        grid.requestViews();
      }),
      new ResizeObserver(() => this.repaint()),
    ];
    for (const observer of this.observers) observer.observe(this.canvas);
  }

  get model() {
    const { models } = this.camera;
    const isValid = this.#chosen === null || models.includes(this.#chosen);
    return isValid ? this.#chosen : (models[0] ?? null);
  }

  get view() {
    const { clientWidth, clientHeight } = this.canvas;
    const longest = Math.max(clientWidth, clientHeight) * Math.min(devicePixelRatio, 2);
    return { model: this.model, size: SIZES.find((size) => size >= longest) ?? SIZES.at(-1) };
  }

  update(camera, topics, stats) {
    const hasNewShapes = camera.drawing !== this.camera?.drawing;
    this.camera = camera;
    // After the editor has taken them in.
    if (hasNewShapes) queueMicrotask(() => this.repaint());
    this.#setState(topics.get(`cameras/${camera.name}`) ?? { state: "connecting" }, topics.get(`occupancy/${camera.name}`));
    const { width, height } = this.#health;
    // A tile that got its shape only with its first picture would move the page during scrolling.
    if (width && !this.aspect) this.#setAspect(this.#health);
    this.#showChoices();
    const counted = own(stats?.cameras, camera.name);
    const model = own(counted?.models, this.model);
    const parts = [
      width && `${width}×${height}`,
      counted && `${formatNumber(counted.fps)} frames/s`,
      model && `${formatNumber(model.fps)} results/s`,
      model?.latency_ms.p50 && `${formatNumber(model.latency_ms.p50)} ms`,
    ];
    this.rates.textContent = parts.filter(Boolean).join(" · ");
  }

  #setAspect({ width, height }) {
    this.aspect = width / height;
    this.stage.style.setProperty("--aspect", this.aspect);
  }

  showUnknown() {
    this.#setState({ state: "unknown", reason: "No connection to the box" }, null);
    this.rates.textContent = "";
  }

  /** The tile stays for its unapplied work, which can be applied if the camera returns. */
  showRemoved() {
    this.#setState({ state: "removed", reason: "This camera is no longer in the config. Your changes wait here for it." }, null);
  }

  #setState(health, occupancy) {
    const hasChanged = health.state !== this.#health.state || occupancy !== this.#occupancy;
    [this.#health, this.#occupancy] = [health, occupancy];
    const { state, tamper } = health;
    renderIfChanged(this.state, [state, tamper], () => [pill(state), tamper && make("span.pill.bad", `tamper: ${tamper}`)]);
    const blind = this.#blindZones;
    const notes = [
      blind.length && `The count is unknown in ${blind.length > 3 ? `${blind.length} zones` : blind.join(", ")}.`,
      Object.keys(this.camera.shapes.masks).length && MASK_NOTE,
      ...this.camera.unused.map(({ kind, name, reason }) => `A change to the ${NOUNS[kind]} “${name}” is kept, but cannot run: ${reason}`),
    ];
    renderIfChanged(this.notes, notes, () => notes.map((note) => note && make("p", note)));
    this.#showOverlay();
    if (hasChanged) this.repaint();
  }

  /** A frame brings its own counts, but no frame comes from a camera that is down. */
  get #blindZones() {
    const isBlind = (name) => this.#health.state !== "streaming" || own(this.#occupancy?.zones, name)?.unknown;
    return Object.keys(this.camera.shapes.zones).filter(isBlind);
  }

  #showOverlay() {
    const { state, reason } = this.#health;
    const frame = this.#frame;
    const waiting = frame ? frame.withheld && `The picture is withheld: ${frame.withheld}` : "Waiting for a frame…";
    this.overlay.textContent = state === "streaming" ? waiting || "" : (reason ?? state);
    this.overlay.hidden = !this.overlay.textContent;
  }

  #showChoices() {
    const { models } = this.camera;
    const choice = (model) => {
      const element = button(model ?? "no model", () => {
        this.#chosen = model;
        this.#showChoices();
        this.grid.requestViews();
      });
      element.ariaPressed = model === this.model;
      return element;
    };
    renderIfChanged(this.choices, [models, this.model], () => (models.length ? [...models, null].map(choice) : []));
  }

  setEditing(on) {
    if (on === (this.editor !== null)) return;
    this.editor?.remove();
    this.editor = on ? new Editor(this, this.grid.connection, () => this.grid.edit(null)) : null;
    this.element.classList.toggle("editing", on);
    this.editButton.hidden = on;
    if (on) {
      this.element.append(this.editor.element);
      this.element.scrollIntoView({ block: "nearest" });
    }
    this.repaint();
  }

  show(frame, bitmap) {
    this.#bitmap?.close();
    [this.#frame, this.#bitmap] = [frame, bitmap];
    if (bitmap) this.#setAspect(bitmap);
    this.#showOverlay();
    this.regionsButton.hidden = !frame.regions;
    const bare = this.model !== null && frame.model === null ? `no results from ${this.model} · ` : "";
    this.frameInfo.textContent = `${bare}frame ${frame.frame} · ${formatTime(frame.time)}`;
    this.repaint();
  }

  repaint() {
    const shapes = this.editor?.draft.visible ?? shapesIn(this.camera.shapes);
    const options = { editor: this.editor, showsRegions: this.#showsRegions, blindZones: this.#blindZones };
    paint(this.canvas, this.#bitmap, this.#frame, shapes, options);
  }

  remove() {
    for (const observer of this.observers) observer.disconnect();
    this.#bitmap?.close();
  }
}
