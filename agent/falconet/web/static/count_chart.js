// A bar chart of counts. A second series hangs below the axis and is hatched, so colour is not needed.

import { formatNumber, make, table } from "./elements.js";
import { total } from "./periods.js";

const MAX_TICKS = 6;

/** `series` has one or two keys of the periods. */
export function countChart(title, periods, series, by) {
  const names = namesOf(periods, by);
  const top = Math.max(1, ...periods.flatMap((period) => series.map((key) => period[key])));
  const describe = (n) => `${names[n]}: ${series.map((key) => `${key} ${formatNumber(periods[n][key])}`).join(", ")}`;
  const columns = periods.map((period) => make("div.column", series.map((key) => bar(period[key] / top))));
  const readout = make("p.readout");
  const plot = make("div.plot", columns, {
    tabIndex: 0,
    role: "slider",
    ariaLabel: `${title}. The arrow keys select the ${by}`,
    ariaValueMin: 0,
    ariaValueMax: periods.length - 1,
  });

  let selected = 0;
  const select = (n) => {
    columns[selected].classList.remove("selected");
    selected = Math.max(0, Math.min(periods.length - 1, n));
    columns[selected].classList.add("selected");
    plot.ariaValueNow = selected;
    plot.ariaValueText = readout.textContent = describe(selected);
  };
  plot.onkeydown = (event) => {
    const n = { ArrowLeft: selected - 1, ArrowRight: selected + 1, Home: 0, End: periods.length }[event.key];
    if (n === undefined) return;
    event.preventDefault();
    select(n);
  };
  plot.onpointermove = plot.onpointerdown = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    select(Math.floor((periods.length * (clientX - left)) / width));
  };
  select(periods.findLastIndex((period) => series.some((key) => period[key])));

  const sums = total(periods);
  const legend = series.map((key, n) => make("span", make(`span.swatch.fill-${n}`), make("b", formatNumber(sums[key])), ` ${key}`));
  const scale = [top, 0, top].slice(0, series.length + 1);
  const rows = periods.map((period, n) => [names[n], ...series.map((key) => period[key])]);
  return make(
    "figure.count-chart",
    make("figcaption", make("b", title)),
    make("p.legend", legend),
    make("div.scale.quiet", scale.map((value) => make("span", formatNumber(value)))),
    plot,
    ticks(periods, by),
    readout,
    make("details", make("summary", "As a table"), table([by, ...series], rows)),
  );
}

function bar(share) {
  const element = make("span");
  element.style.height = share ? `max(2px, ${100 * share}%)` : 0;
  return make("span.track", element);
}

/** A repeated hour, when the clocks go back, also gets its offset from UTC. */
function namesOf(periods, by) {
  const names = periods.map(({ start }) => start.slice(0, by === "day" ? 10 : 16).replace("T", " "));
  const isRepeated = (name) => names.indexOf(name) !== names.lastIndexOf(name);
  return names.map((name, n) => (isRepeated(name) ? `${name} (UTC${periods[n].start.slice(-6)})` : name));
}

function ticks(periods, by) {
  const step = Math.ceil(periods.length / MAX_TICKS);
  const showsDates = by === "day" || periods[0].start.slice(0, 10) !== periods.at(-1).start.slice(0, 10);
  const labels = periods.flatMap(({ start }, n) => {
    if (n % step) return [];
    const text = [showsDates && start.slice(5, 10), by === "hour" && start.slice(11, 16)];
    const width = Math.min(step, periods.length - n);
    const label = make("span", width === step ? text.filter(Boolean).join("\n") : "");
    label.style.flex = width;
    return [label];
  });
  return make("div.ticks.quiet", { ariaHidden: true }, labels);
}
