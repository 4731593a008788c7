// The button for light and dark. Until it is pressed, the page follows the system.

import { byId } from "./elements.js";

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

root.dataset.theme = localStorage.getItem("theme") ?? "";
byId("theme").onclick = () => {
  const other = systemIsDark.matches ? "light" : "dark";
  root.dataset.theme = root.dataset.theme === other ? "" : other;
  localStorage.setItem("theme", root.dataset.theme);
};
