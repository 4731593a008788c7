// Connects the WebSocket and the address to the parts of the page.

import { Api } from "./api.js";
import { Cameras } from "./cameras.js";
import { Charts } from "./charts.js";
import { Connection } from "./connection.js";
import { Counts } from "./counts.js";
import { showDevices } from "./devices.js";
import { byId, renderIfChanged } from "./elements.js";
import { EventDialog } from "./event_dialog.js";
import { LiveEvents } from "./events.js";
import { Filters } from "./filters.js";
import { showDisconnected, showHeader } from "./header.js";
import { History } from "./history.js";
import { showRevisions } from "./revisions.js";
import { currentRoute } from "./route.js";
import "./theme.js";
import { setClock } from "./time.js";

const main = document.querySelector("main");
const topics = new Map();

const connection = new Connection({
  opened() {
    topics.clear();
    charts.clear();
    events.clear();
    cameras.resume();
    main.hidden = main.inert = byId("views").hidden = false;
    byId("login").hidden = true;
  },
  lost: (reason) => pause("offline", `No connection to the box: ${reason}. Trying again…`),
  full: (reason) => pause("waiting", `Too many pages are open: ${reason}. This page continues when another one closes.`),
  refused(reason) {
    forgetEverything();
    showDisconnected("locked", "");
    main.hidden = byId("views").hidden = byId("sign-out").hidden = true;
    byId("login").hidden = false;
    byId("refusal").textContent = reason;
    byId("token").focus();
  },
  news(news) {
    const isFirst = !topics.size;
    for (const [topic, value] of Object.entries(news.topics)) topics.set(topic, value);
    for (const topic of news.gone) topics.delete(topic);
    api.box = topics.get("box");
    dialog.cameras = topics.get("layout").cameras;
    setClock(api.box, news.time);
    showHeader(topics, reveal);
    filters.setCameras(topics.get("layout").cameras);
    charts.update(topics.get("layout"), news.stats);
    cameras.update(topics, charts.latest, news.answer);
    events.add(news.events);
    for (const event of news.events) {
      stored.list.update(event);
      dialog.update(event);
    }
    showDevices(topics, charts.latest);
    showRevisions(topics);
    if (isFirst) showRoute();
  },
  frame: (frame) => cameras.show(frame),
  yaml: (reply) => cameras.editor?.yaml.receive(reply),
});
const api = new Api(connection);
const cameras = new Cameras(connection);
const charts = new Charts();
const events = new LiveEvents(api);
const filters = new Filters();
const stored = new History(api, filters);
const counts = new Counts(api, filters);
const dialog = new EventDialog(api, [events.list, stored.list]);

function showRoute() {
  if (!topics.size) return;
  const route = currentRoute();
  const view = route.view === "live" || api.box.history ? route.view : "no-history";
  for (const part of main.querySelectorAll("[data-views]")) part.hidden = !part.dataset.views.split(" ").includes(view);
  for (const link of byId("views").children) link.ariaCurrent = link.hash === `#${route.view}` ? "page" : null;
  filters.show(route);
  if (view === "history") stored.show(route);
  else stored.clear();
  if (view === "counts") counts.show(route);
  else counts.clear();
  if (route.event) dialog.open(route.event);
  else dialog.close();
}

function reveal(click, kind, name) {
  click.preventDefault();
  history.pushState(null, "", "#live");
  showRoute();
  const element = kind === "camera" ? cameras.elementOf(name) : byId("hardware");
  element.scrollIntoView();
  element.focus({ preventScroll: true });
}

function pause(state, notice) {
  main.inert = true;
  cameras.showUnknown();
  showDisconnected(state, notice);
}

/** Hiding is not enough: somebody without the token may use this tab next. */
function forgetEverything() {
  for (const part of [topics, cameras, charts, events, stored, counts, filters]) part.clear();
  for (const id of ["devices", "revisions", "config", "scope"]) renderIfChanged(byId(id), null, () => []);
  dialog.close();
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  byId("token").value = "";
  byId("refusal").textContent = token ? "" : "Enter the token.";
  if (token) connection.signIn(token);
};
byId("sign-out").onclick = () => cameras.mayCloseEditor() && connection.signOut();
byId("views").onclick = () => scrollTo(0, 0);
addEventListener("hashchange", showRoute);
addEventListener("beforeunload", (event) => {
  if (cameras.editor?.hasWork) event.preventDefault();
});

connection.start();
