// Dates and times in the box's time zone, which may not be the browser's.

const PARTS = {
  year: "numeric",
  month: "2-digit",
  day: "2-digit",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
};
const MINUTE_MS = 60_000;
export const DAY_MS = 86_400_000;

let format = new Intl.DateTimeFormat("en", PARTS);
let zone = null;
let boxTime = Date.now();

/** A browser may not know the zone's name. The zone's present offset is then the next best. */
export function setClock({ timezone, utc_offset }, time) {
  boxTime = Date.parse(time);
  if (zone === timezone) return;
  for (zone of [timezone, utc_offset, "UTC"]) {
    try {
      format = new Intl.DateTimeFormat("en", { ...PARTS, timeZone: zone });
      return;
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
    }
  }
}

export const zoneName = () => zone;

/** By the box's clock, in milliseconds. */
export const now = () => boxTime;

/** As in `2026-03-29T03:00:00`. */
export function localTime(time) {
  const parts = Object.fromEntries(format.formatToParts(new Date(time)).map(({ type, value }) => [type, value]));
  return `${parts.year.padStart(4, "0")}-${parts.month}-${parts.day}T${parts.hour}:${parts.minute}:${parts.second}`;
}

/** As in `+02:00`. */
export function utcOffset(time) {
  const minutes = Math.round((Date.parse(`${localTime(time)}Z`) - new Date(time)) / MINUTE_MS);
  return (minutes < 0 ? "-" : "+") + new Date(Math.abs(minutes) * MINUTE_MS).toISOString().slice(11, 16);
}

export const formatDate = (time) => localTime(time).slice(0, 10);
export const formatTime = (time) => localTime(time).slice(11);
export const formatInFull = (time) => `${formatDate(time)} ${formatTime(time)} ${zone} (UTC${utcOffset(time)})`;

/** Counts calendar days, so a day of 23 or 25 hours is one day too. */
export const addDays = (date, days) => new Date(Date.parse(date) + days * DAY_MS).toISOString().slice(0, 10);
