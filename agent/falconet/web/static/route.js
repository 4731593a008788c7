// The view, its filters and the open event are in the address, after the `#`, so a link restores them.

const VIEWS = ["live", "history", "counts"];

/** As in `{view: "history", camera: "yard", event: "…"}`. */
export function currentRoute() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)/);
  return { ...Object.fromEntries(new URLSearchParams(query)), view: VIEWS.includes(view) ? view : "live" };
}

export function linkTo({ view, ...values }) {
  const query = queryOf(values);
  return `#${view}${query && `?${query}`}`;
}

export function goTo(route) {
  location.hash = linkTo(route);
}

/** Empty values are left out. */
export const queryOf = (values) => String(new URLSearchParams(Object.entries(values).filter(([, value]) => value)));

export const pick = (values, keys) => Object.fromEntries(keys.map((key) => [key, values[key] ?? ""]));
