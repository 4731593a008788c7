// The hours or days of a chart of counts. The agent sends no rows of zeros, so they are added here.

import { DAY_MS, localTime, utcOffset } from "./time.js";

export const MAX_DAYS = { hour: 32, day: 800 };
const STEP_MS = { hour: DAY_MS / 96, day: DAY_MS / 24 }; // in every zone, hours begin on a quarter

export const daysBetween = (since, until) => (asUtc(until) - asUtc(since)) / DAY_MS;

/** `since` and `until` are local times, as in `2026-03-29T00:00`. A day has 23, 24 or 25 hours. */
export function periodsOf(rows, by, since, until) {
  const periods = new Map();
  const periodAt = (start) => {
    // The offset keeps a repeated hour apart.
    const key = by === "day" ? start.slice(0, 10) : start.slice(0, 13) + start.slice(-6);
    if (!periods.has(key)) periods.set(key, { start, ...total([]) });
    return periods.get(key);
  };
  const first = asUtc(since.slice(0, by === "day" ? 10 : 13) + (by === "day" ? "" : ":00"));
  // No zone is more than a day from UTC.
  for (let time = first - DAY_MS; time < asUtc(until) + DAY_MS; time += STEP_MS[by]) {
    const local = localTime(time);
    if (asUtc(local) >= first && asUtc(local) < asUtc(until)) periodAt(local + utcOffset(time));
  }
  for (const row of rows) Object.assign(periodAt(row.start), total([periodAt(row.start), row]));
  return [...periods.values()].sort((a, b) => Date.parse(a.start) - Date.parse(b.start));
}

export function total(rows) {
  const sum = (key) => rows.reduce((amount, row) => amount + row[key], 0);
  return { in: sum("in"), out: sum("out"), visits: sum("visits") };
}

const asUtc = (local) => Date.parse(local.length === 10 ? local : `${local}Z`);
