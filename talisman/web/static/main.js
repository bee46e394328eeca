// Joins the parts, follows the server's state, and hands out the keys.

import { $ } from "./dom.js";
import { answer, columns, drawGrid, grid, isTyping, move, restart, undo } from "./grid.js";
import { drawSidebar } from "./sidebar.js";
import { drawStatus } from "./status.js";
import { isReview, onChange, page, refresh, targetOf } from "./store.js";
import { drawViewer, openCard, viewerKey } from "./viewer.js";
import "./ways-in.js";
import "./ways-out.js";

Object.assign(grid.actions, { open: openCard, draw: (card) => openCard(card, true) });

// A reload returns to the same target or batch, with the same filters.
Object.assign(page, JSON.parse(sessionStorage.getItem("looking")));

onChange(() => {
  const { targets, menus, images, batch } = page.state;
  if (!isReview()) {
    if (!targetOf(page.scope)) page.scope = targets.length === 1 && !page.isStarting ? targets[0].id : null;
    if (!targets.length && page.view === "results") Object.assign(page, { view: "pool", isStarting: true });
    else if (page.isStarting && targets.length > (page.targetsThen ?? Infinity)) Object.assign(page, { view: "results", isStarting: false });
    page.targetsThen = targets.length;
  }
  if (images || batch) {
    page.only = Object.fromEntries(Object.entries(page.only).filter(([name, value]) => menus[name]?.includes(value)));
  }
  sessionStorage.setItem("looking", JSON.stringify({ scope: page.scope, only: page.only }));
  drawSidebar();
  drawGrid();
  drawStatus();
  drawViewer();
});

function gridKey(key) {
  const card = grid.current;
  const say = (verdict) => () => {
    answer(card, verdict);
    move(1);
  };
  const moves = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns(), ArrowDown: columns() };
  if (key in moves) return card && !document.activeElement.matches("[type=radio]") && (() => move(moves[key]));
  const answers = card?.isPick ? { y: say("yes"), n: say("no"), h: () => openCard(card, true) } : {};
  return { ...answers, z: undo, r: restart }[key];
}

addEventListener("keydown", (event) => {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const isModified = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
  if (!page.state || isModified || isTyping() || document.querySelector(".sheet[open]")) return;
  const action = $("viewer").open ? viewerKey(key, event) : gridKey(key);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("Arrow")) action(); // a key held too long answers nothing unseen
});

$("undo").addEventListener("click", undo);
$("again").addEventListener("click", restart);

// Polling also brings in what another tab has done.
async function follow() {
  if (!document.hidden || !page.state) await refresh();
  if (!page.state) page.scope = null; // it may be of another folder that was served at this address
  const isBusy = page.state?.regions?.is_running || page.state?.words?.is_running;
  setTimeout(follow, isBusy ? 700 : 2500);
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
follow().then(() => $("start").hidden || $("ask").elements.words.focus());
