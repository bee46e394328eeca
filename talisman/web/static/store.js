// What the server last said, what the person is looking at, and the requests that change either.

import { complain } from "./dom.js";

export const page = {
  state: null, // the server's
  isOffline: false,
  view: "results", // or yes, no, pool
  scope: null, // a target's id or a fleet's batch; null for all targets, or the newest batch
  isStarting: false, // the ways to start a target are shown
  only: {},
  name: "",
  unmatched: [], // the images of examples that have no look-alike
};

const listeners = [];
export const onChange = (listener) => listeners.push(listener);

export function update(changes = {}) {
  Object.assign(page, changes);
  if (page.state) listeners.forEach((listener) => listener());
}

export async function request(path, body) {
  const isFile = body instanceof Blob;
  const headers = { "Content-Type": isFile ? "application/octet-stream" : "application/json" };
  const options = body ? { method: "POST", headers, body: isFile ? body : JSON.stringify(body) } : {};
  let response;
  try {
    response = await fetch(`/api/${path}`, { ...options, keepalive: path === "answer" });
  } catch {
    throw Object.assign(new Error("Talisman does not answer. Is it still running?"), { isOffline: true });
  }
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `Talisman failed (status ${response.status}). Its terminal says why.`);
}

// Changes go out one at a time, so that undo takes back the right one.
const outbox = [];
let sent = Promise.resolve();
let readings = 0;

export const allSent = () => sent;
export const isSending = () => outbox.length > 0;

export function change(path, body = {}) {
  outbox.push({ path, body });
  const reply = sent.then(() => request(path, body)).finally(() => outbox.shift());
  sent = reply.catch(() => {});
  return reply;
}

addEventListener("pagehide", () => {
  for (const { path, body } of outbox.slice(1)) if (path === "answer") request(path, body);
});

// `changes` are to the page, and take effect together with the new state.
export async function refresh(changes = {}) {
  await sent;
  const [reading, before] = [++readings, sent];
  const scope = "scope" in changes ? changes.scope : page.scope;
  try {
    const state = await request(`state${scope ? `?scope=${encodeURIComponent(scope)}` : ""}`);
    const isLatest = reading === readings && before === sent && scope === page.scope;
    if (isLatest || Object.keys(changes).length) update({ ...changes, state, isOffline: false });
  } catch (error) {
    if (!error.isOffline && !page.isOffline) complain(error);
    update({ isOffline: true });
  }
}

export function verdictOf(id) {
  const unsent = outbox.findLast(({ path, body }) => path === "answer" && body.id === id);
  return (unsent ? unsent.body.verdict : page.state.verdicts[id]) ?? null;
}

export const isReview = () => page.state.mode === "review";
export const targetOf = (id) => page.state.targets.find((target) => target.id === id);
export const targetsInScope = () => page.state.targets.filter(({ id }) => [null, id].includes(page.scope));
export const showResults = (scope) => refresh({ scope, view: "results", isStarting: false });
