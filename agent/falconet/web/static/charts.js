// Rates, drops and latency over time, from the agent's `stats` messages.

import { byId, formatNumber, make, own, renderIfChanged } from "./elements.js";
import { formatTime } from "./time.js";

const MAX_STATS = 120;

const sum = (values) => values.reduce((a, b) => a + b, 0);
const modelStats = (cameras) => cameras.flatMap((camera) => Object.values(camera.models));

// Each series is a function of the cameras in one message, and of the latency of all their results.
// Totals are drawn as rates.
const CHARTS = [
  {
    title: "Rate per second",
    series: {
      frames: (cameras) => sum(cameras.map((camera) => camera.fps)),
      results: (cameras) => sum(modelStats(cameras).map((model) => model.fps)),
    },
  },
  {
    title: "Dropped frames per second",
    totals: true,
    series: {
      "at the model": (cameras) => sum(modelStats(cameras).map((model) => model.dropped)),
      "at the decoder": (cameras) => sum(cameras.map((camera) => camera.dropped)),
    },
  },
  {
    title: "Latency, ms",
    series: { median: (_, latency) => latency?.p50 ?? null, p99: (_, latency) => latency?.p99 ?? null },
  },
];

export class Charts {
  #history = [];

  constructor() {
    byId("scope").onchange = () => this.#draw();
    this.#draw();
  }

  get latest() {
    return this.#history.at(-1);
  }

  clear() {
    this.#history = [];
    this.#draw();
  }

  update({ cameras }, stats) {
    renderIfChanged(byId("scope"), cameras.map(({ name }) => name), (names) => [
      new Option("all cameras", ""),
      ...names.map((name) => new Option(name, name)),
    ]);
    if (!stats.length) return;
    const messages = stats.map(({ message, latency_ms }) => ({ ...message, latency_ms }));
    this.#history = [...this.#history, ...messages].slice(-MAX_STATS);
    this.#draw();
  }

  #draw() {
    const scope = byId("scope").value;
    const inScope = ({ cameras }) =>
      Object.entries(cameras).flatMap(([name, camera]) => (!scope || name === scope ? [camera] : []));
    const latency = ({ latency_ms }) => (scope ? own(latency_ms.cameras, scope) : latency_ms.all);
    const history = this.#history;
    const growth = (total, n, totals) =>
      n ? Math.max(0, total - totals[n - 1]) / (history[n].uptime - history[n - 1].uptime || 1) : null;
    const charts = CHARTS.map(({ title, totals, series }) => {
      const columns = Object.entries(series).map(([name, read]) => {
        const values = history.map((stats) => read(inScope(stats), latency(stats)));
        return { name, values: totals ? values.map(growth) : values };
      });
      return chart(title, columns, history);
    });
    byId("charts").replaceChildren(...charts);
  }
}

function chart(title, columns, history) {
  const top = roundedUp(1.05 * Math.max(1, ...columns.flatMap(({ values }) => values)));
  const plot = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true });
  plot.append(shape("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }));
  columns.forEach(({ values }, series) => {
    const steps = values.map((value, n) => {
      if (value === null) return "";
      const point = `${values.length > 1 ? (100 * n) / (values.length - 1) : 100} ${100 - (100 * value) / top}`;
      return (values[n - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
    });
    plot.append(shape("path", { class: `series-${series}`, d: steps.join("") }));
  });
  const legend = columns.map(({ name, values }, series) =>
    make(`span.series-${series}`, make("b", formatNumber(values.at(-1))), make("span.quiet", ` ${name}`)),
  );
  const times = history.length ? [history[0], history.at(-1)].map(({ time }) => formatTime(time)) : [];
  return make(
    "figure",
    make("figcaption.quiet", title),
    make("p.legend", legend),
    make("div.scale.quiet", make("span", formatNumber(top)), make("span", "0")),
    plot,
    make("div.times.quiet", times.map((time) => make("span", time))),
  );
}

function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1.2, 1.5, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
