// The bar at the top, and the list of problems. A problem leads to its camera or model.

import { byId, make, renderIfChanged, severityOf, write } from "./elements.js";
import { zoneName } from "./time.js";

const MAX_PROBLEMS = 5;

/** `reveal(click, kind, name)` scrolls to a camera or a model. */
export function showHeader(topics, reveal) {
  const { agent, versions } = topics.get("info");
  const { status, problems } = topics.get("health");
  const layout = topics.get("layout");
  document.title = `${agent} · falconet`;
  write("agent", agent);
  write("about", `falconet ${versions.falconet} · revision ${layout.revision}`);
  write("zone", `Times are in ${zoneName()}`);
  byId("sign-out").hidden = !topics.get("box").needs_token;
  showHealth(status, "");
  const described = problems.map((problem) => describe(problem, layout, topics));
  renderIfChanged(byId("problems"), described, () => {
    const items = described.map(({ text, kind, name }) =>
      make("li", kind ? make("a", { href: "#live", onclick: (event) => reveal(event, kind, name) }, text) : text),
    );
    const rest = items.splice(MAX_PROBLEMS);
    return [...items, rest.length && make("li", make("details", make("summary", `${rest.length} more`), make("ul", rest)))];
  });
}

/** For a page that has no connection. The last problems may no longer be true. */
export function showDisconnected(state, notice) {
  showHealth(state, notice);
  renderIfChanged(byId("problems"), null, () => []);
}

function showHealth(state, notice) {
  write("health", state);
  write("notice", notice);
  byId("health").className = `pill ${severityOf(state)}`;
  byId("notice").hidden = !notice;
}

/** A name may have spaces and begin with another name, so the longest one that fits is taken. */
function describe(problem, { cameras, models }, topics) {
  const kind = problem.split(" ", 1)[0];
  const names = kind === "camera" ? cameras.map(({ name }) => name) : kind === "model" ? models : [];
  const fits = (name) => [" ", ":"].some((end) => problem.startsWith(`${kind} ${name}${end}`));
  const name = names.filter(fits).sort((a, b) => b.length - a.length)[0];
  if (name === undefined) return { text: problem };
  const { reason } = topics.get(`${kind}s/${name}`) ?? {};
  return { text: reason && !problem.includes(reason) ? `${problem}: ${reason}` : problem, kind, name };
}
