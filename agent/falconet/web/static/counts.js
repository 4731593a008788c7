// Crossings and visits: today's totals, the charts and the CSV file.

import { LatestRequest } from "./api.js";
import { download } from "./blobs.js";
import { countChart } from "./count_chart.js";
import { byId, make, renderIfChanged, showStatus, table } from "./elements.js";
import { COUNT_FILTERS } from "./filters.js";
import { daysBetween, MAX_DAYS, periodsOf, total } from "./periods.js";
import { linkTo, pick } from "./route.js";
import { addDays, formatDate, now, zoneName } from "./time.js";

const REFRESH_MS = 15_000;
const DEFAULT_DAYS = { hour: 1, day: 30 };
const LOCAL_TIME = /^\d{4}-\d\d-\d\d(T\d\d:\d\d(:\d\d)?)?$/;

export class Counts {
  #request = new LatestRequest();
  #download = new LatestRequest();
  #timer = null;
  #filters = null;

  constructor(api, filters) {
    Object.assign(this, { api, filters });
    byId("csv").onclick = () => this.#downloadCsv();
  }

  show(route) {
    this.clear();
    this.#filters = pick(route, COUNT_FILTERS);
    showStatus(byId("counts-status"), "Loading…");
    this.#load();
  }

  clear() {
    this.#request.cancel();
    this.#download.cancel();
    clearTimeout(this.#timer);
    for (const id of ["today", "count-charts", "count-range"]) renderIfChanged(byId(id), null, () => []);
    showStatus(byId("csv-status"), "");
  }

  #load() {
    const query = withDefaults(this.#filters);
    const today = withDefaults({ ...query, by: "day", since: `${formatDate(now())}T00:00`, until: "" });
    const refusal = whyNoChart(query);
    const read = async (which, signal) => (await this.api.json("counts", which, signal)).counts;
    const finish = (text, retry) => {
      showStatus(byId("counts-status"), text, retry);
      this.#timer = setTimeout(() => this.#refresh(), REFRESH_MS);
    };
    clearTimeout(this.#timer);
    this.#request.run(
      (signal) => Promise.all([read(today, signal), refusal ? [] : read(query, signal)]),
      ([todayRows, rows]) => {
        this.filters.addNames(rows.map((row) => ({ ...row, [row.kind]: row.name })));
        this.#showToday(todayRows);
        this.#showCharts(rows, query);
        finish(refusal ?? (rows.length ? "" : "Nothing was counted in this time. Lines count crossings, and zones count visits."));
      },
      (error) => finish(`The counts cannot be read: ${error.message}.`, () => this.#load()),
    );
  }

  /** New numbers replace the chart, which must not happen to somebody who is reading it. */
  #refresh() {
    const isInUse = byId("count-charts").matches(":focus-within, :has(details[open])");
    if (document.hidden || isInUse) this.#timer = setTimeout(() => this.#refresh(), REFRESH_MS);
    else this.#load();
  }

  #showToday(rows) {
    const shapes = Map.groupBy(rows, ({ camera, kind, name }) => JSON.stringify([camera, kind, name]));
    const cells = [...shapes.values()].map((some) => {
      const [{ camera, kind, name }, sums] = [some[0], total(some)];
      const href = linkTo({ view: "counts", ...this.#filters, camera, zone: "", line: "", [kind]: name });
      const title = make("a", { href }, name, make("span.quiet", ` ${camera}`));
      return kind === "line" ? [title, sums.in, sums.out, sums.in - sums.out, null] : [title, null, null, null, sums.visits];
    });
    const head = ["line or zone", "in", "out", "in − out", "visits"];
    renderIfChanged(byId("today"), rows, () => [rows.length ? table(head, cells) : make("p.quiet", "Nothing was counted today.")]);
  }

  #showCharts(rows, { by, since, until, zone, line }) {
    renderIfChanged(byId("count-range"), [since, until], () => [`From ${since.replace("T", " ")} up to ${until.replace("T", " ")}, ${zoneName()}`]);
    renderIfChanged(byId("count-charts"), [rows, since, until], () => {
      if (!rows.length) return [];
      const periods = periodsOf(rows, by, since, until);
      const has = (kind) => rows.some((row) => row.kind === kind);
      return [
        has("line") && countChart(`Crossings of ${line || "all lines"}`, periods, ["in", "out"], by),
        has("zone") && countChart(`Visits to ${zone || "all zones"}`, periods, ["visits"], by),
      ];
    });
  }

  #downloadCsv() {
    const query = withDefaults(this.#filters);
    const status = byId("csv-status");
    showStatus(status, "Preparing the file…");
    this.#download.run(
      (signal) => this.api.blob("counts", { ...query, format: "csv" }, signal),
      (blob) => {
        showStatus(status, "");
        download(blob, `counts-by-${query.by}-${query.since.slice(0, 10)}.csv`);
      },
      (error) => showStatus(status, `The file cannot be made: ${error.message}.`, () => this.#downloadCsv()),
    );
  }
}

/** Without times, it shows today by hour, or the last 30 days by day. */
function withDefaults(filters) {
  const by = filters.by === "day" ? "day" : "hour";
  const until = filters.until || `${addDays(formatDate(now()), 1)}T00:00`;
  const lastDate = Number.isNaN(daysBetween(until, until)) ? formatDate(now()) : until.slice(0, 10);
  const since = filters.since || `${addDays(lastDate, Number(until.slice(11) > "00:00") - DEFAULT_DAYS[by])}T00:00`;
  return { ...filters, by, since, until };
}

function whyNoChart({ by, since, until }) {
  const days = daysBetween(since, until);
  if (![since, until].every((time) => LOCAL_TIME.test(time)) || !(days > 0)) return "Choose a “From” that is before “To”.";
  if (days <= MAX_DAYS[by]) return null;
  return `A chart by ${by} shows at most ${MAX_DAYS[by]} days. Choose a shorter time, or download the CSV file.`;
}
