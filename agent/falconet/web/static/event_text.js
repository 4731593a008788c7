// An event in words.

import { formatNumber, make } from "./elements.js";

const MAX_DATA_CHARACTERS = 120;
const TRACK_DIGITS = 100_000; // pictures show the last five digits too

export function headline({ type, label, zone, line, rule, message }) {
  if (type === "rule_error") return make("p.bad", "Rule ", make("b", rule), " failed");
  if (type !== "alert") {
    return make("p", make("b", label), type === "dwelling" ? " is dwelling in " : ` ${type} `, make("b", zone ?? line));
  }
  return make("p", make("span.pill.warn", "Alert"), " ", make("b", rule), message ? `: ${message}` : "");
}

export function details(event) {
  const { type, label, track_id, zone, line, count, direction, duration, reason, data, error, failures } = event;
  const parts = [
    event.camera,
    ...(type === "alert" ? [zone, line, label, event.tamper] : []),
    typeof track_id === "number" && `#${track_id % TRACK_DIGITS}`,
    direction,
    typeof count === "number" && `count ${count}`,
    typeof duration === "number" && formatDuration(duration),
    reason !== "moved" && reason,
    data && shortened(JSON.stringify(data)),
    error,
    failures > 1 && `${failures} times`,
  ];
  return make("p.quiet", parts.filter(Boolean).join(" · "));
}

function formatDuration(seconds) {
  if (seconds < 120) return `${formatNumber(seconds)} s`;
  return seconds < 7200 ? `${formatNumber(seconds / 60)} min` : `${formatNumber(seconds / 3600)} h`;
}

const shortened = (text) => (text.length > MAX_DATA_CHARACTERS ? `${text.slice(0, MAX_DATA_CHARACTERS)}…` : text);
