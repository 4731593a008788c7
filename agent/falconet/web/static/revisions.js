// The revisions that the agent keeps, and the config that runs.

import { byId, make, pill, renderIfChanged } from "./elements.js";
import { formatDate, formatInFull, formatTime } from "./time.js";

const ORIGINS = { file: "from the file", message: "from a message", page: "drawn on this page" };

export function showRevisions(topics) {
  const { revision, trial, config } = topics.get("config/state") ?? {};
  const rows = topics.get("revisions").map((one) => {
    const current = trial ? "on trial" : "running";
    return one.number === revision ? { ...one, state: current, undone: [] } : { ...one, state: one.failure && "rolled back" };
  });
  renderIfChanged(byId("revisions"), rows.reverse(), () => rows.map(row));
  renderIfChanged(byId("config"), config, () => [config && readable(config)]);
}

function row({ number, origin, request, state, failure, time, changes, more, undone, more_undone }) {
  const source = ORIGINS[origin] + (origin === "message" ? ` ${request}` : "");
  const ms = time * 1000;
  const when = time && make("time", { title: formatInFull(ms) }, `${formatDate(ms)} ${formatTime(ms)}`);
  return make(
    "li",
    make("div.row", make("b", `Revision ${number}`), make("span.quiet.wide", when, when && " · ", source), state && pill(state)),
    changes ? make("p.keys", changes.map(change), andMore(more)) : make("p.quiet", "An earlier release did not record its changes."),
    undone.length > 0 && make("p.keys.warn", `${failure ? "The rollback" : "An edit of the file"} has since undone:`, undone.map((key) => make("code", key)), andMore(more_undone)),
    undone.length > 0 && make("p.quiet", "To get this back: ", make("code", `falconet config rollback ${number} --only-undone`), ". If that is not allowed, the agent's log has the old values."),
    failure && make("p.bad", failure),
  );
}

const andMore = (count) => count > 0 && `and ${count} more`;

function change({ change, key, old, new: now }) {
  const values = now === undefined ? "" : `${old ?? ""} → ${now}`.trim();
  return make("span", `${change} `, make("code", key), values && ` ${values}`);
}

/** Lists of numbers stay on one line. A string holds no line break, so it cannot match. */
const readable = (config) =>
  JSON.stringify(config, null, 2).replace(/\[\n[-\d.e,\s]+\]/g, (list) => list.replace(/\s+/g, " "));
