// Selection, search, filters, zoom and keys. The page holds every fact without this, and nothing here parses HTML.
"use strict";

const MOST_MATCHES = 50;
const SMALLEST_READABLE_ZOOM = 0.65;

const byId = (id) => document.getElementById(id);
const isNarrow = matchMedia("(max-width: 900px)");
const root = document.documentElement;
const [viewport, canvas, overview, search, matches] =
  ["viewport", "canvas", "overview", "search", "matches"].map(byId);
const [width, height] = ["--width", "--height"].map((name) => Number(canvas.style.getPropertyValue(name)));

const nodes = [...document.querySelectorAll(".node")].map((element) => ({
  element,
  panel: byId(element.hash.slice(1)),
  x: parseInt(element.style.left),
  y: parseInt(element.style.top),
  upstream: [],
  downstream: [],
  links: [],
}));
const nodeAt = new Map(nodes.map((node) => [node.element.hash, node]));
for (const link of document.querySelectorAll(".link")) {
  const [from, to] = [nodes[link.dataset.from], nodes[link.dataset.to]];
  from.downstream.push(to);
  to.upstream.push(from);
  from.links.push(link);
  to.links.push(link);
}

const rows = [...document.querySelectorAll("#datasets tbody tr")];
for (const row of rows) nodeAt.get(row.querySelector("a").hash).row = row;

let current = null;
let zoom = 1;

// Selection

function show(node, shown) {
  node.panel.classList.toggle("shown", shown);
  node.row?.classList.toggle("selected", shown);
  node.element.tabIndex = shown ? 0 : -1;
  node.element.ariaCurrent = shown ? "true" : null;
  for (const link of node.links) link.classList.toggle("near", shown);
}

function select(node) {
  if (current) show(current, false);
  show((current = node), true);
  node.panel.parentElement.scrollTop = 0;
  const [box, view] = [node.element.getBoundingClientRect(), viewport.getBoundingClientRect()];
  if (box.left < view.left || box.right > view.right || box.top < view.top || box.bottom > view.bottom) centre();
}

function pick(node) {
  select(node);
  history.replaceState(null, "", node.element.hash);
}

function go(node) {
  if (!node) return;
  pick(node);
  node.element.focus({ preventScroll: true });
  viewport.scrollIntoView({ block: "nearest" });
}

// On a narrow screen the facts lie below the graph. Focus alone would scroll to their middle.
function openFacts() {
  current.panel.focus({ preventScroll: true });
  current.panel.scrollIntoView({ block: isNarrow.matches ? "start" : "nearest" });
  current.panel.parentElement.scrollTop = 0;
}

function nearest(candidates) {
  const distance = (node) => Math.abs(node.y - current.y) + Math.abs(node.x - current.x);
  return candidates.reduce((best, node) => (distance(node) < distance(best) ? node : best), candidates[0]);
}

function inColumn(direction) {
  return nearest(nodes.filter((node) => node.x === current.x && (node.y - current.y) * direction > 0));
}

function nextNotable() {
  const after = nodes.indexOf(current) + 1;
  go([...nodes.slice(after), ...nodes.slice(0, after)].find((node) => "notable" in node.element.dataset));
}

// Zoom and pan

function centre() {
  const { offsetWidth, offsetHeight } = current.element;
  lookAt(current.x + offsetWidth / 2, current.y + offsetHeight / 2);
}

function lookAt(x, y) {
  viewport.scrollTo(x * zoom - viewport.clientWidth / 2, y * zoom - viewport.clientHeight / 2);
}

const fittingZoom = () => Math.min(1, viewport.offsetWidth / width, (viewport.offsetHeight - 2) / height);

function zoomTo(wanted) {
  overview.toggleAttribute("hidden", true);
  zoom = Math.min(1.6, Math.max(Math.min(0.4, fittingZoom()), wanted));
  canvas.style.setProperty("--zoom", zoom);
  overview.toggleAttribute("hidden", zoom <= fittingZoom());
  centre();
  drawWindow();
}

function drawWindow() {
  const { scrollLeft, scrollTop, clientWidth, clientHeight } = viewport;
  const box = { x: scrollLeft, y: scrollTop, width: clientWidth, height: clientHeight };
  for (const [name, value] of Object.entries(box)) overview.lastElementChild.setAttribute(name, value / zoom);
}

function whileDragging(element, start, move) {
  element.setPointerCapture(start.pointerId);
  element.onpointermove = move;
  element.onlostpointercapture = () => (element.onpointermove = null);
}

viewport.addEventListener("scroll", drawWindow);
viewport.addEventListener("pointerdown", (start) => {
  if (start.pointerType !== "mouse" || start.button || !start.target.closest("#canvas") || start.target.closest(".node")) return;
  whileDragging(viewport, start, (event) => viewport.scrollBy(-event.movementX, -event.movementY));
});
overview.addEventListener("pointerdown", (start) => {
  const box = overview.getBoundingClientRect();
  const look = (event) =>
    lookAt(((event.clientX - box.left) / box.width) * width, ((event.clientY - box.top) / box.height) * height);
  look(start);
  whileDragging(overview, start, look);
});

// Search

let found = [];
let chosen = 0;

// Without accents, however they were encoded, and in one case. Going through upper case makes ß into ss.
const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().toUpperCase();

function matcher(query) {
  const words = folded(query).split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.includes(word));
}

function find() {
  const has = matcher(search.value);
  const named = nodes.filter((node) => has((node.name ??= folded(node.element.title))));
  named.sort((a, b) => a.name.length - b.name.length);
  const mentioned = nodes.filter((node) => has((node.text ??= folded(node.panel.textContent))));
  const asked = search.value.trim() !== "";
  const all = asked ? [...new Set([...named, ...mentioned])] : [];
  found = all.slice(0, MOST_MATCHES);
  const item = (properties) => Object.assign(document.createElement("li"), { role: "option" }, properties);
  matches.replaceChildren(
    ...found.map((node, at) => item({ id: `match-${at}`, textContent: node.element.title, onmousedown: (event) => take(event, at) })),
  );
  if (all.length === 0 || all.length > found.length) {
    const textContent = all.length ? `and ${all.length - found.length} more` : "Nothing matches";
    matches.append(item({ textContent, className: "soft", ariaDisabled: "true" }));
  }
  openMatches(asked);
  choose(0);
}

function openMatches(open) {
  matches.hidden = !open;
  search.ariaExpanded = String(open);
}

function choose(at) {
  chosen = Math.max(0, Math.min(found.length - 1, at));
  found.forEach((_, index) => (matches.children[index].ariaSelected = String(index === chosen)));
  search.setAttribute("aria-activedescendant", found.length ? `match-${chosen}` : "");
  if (found.length) matches.children[chosen].scrollIntoView({ block: "nearest" });
}

function take(event, at) {
  event.preventDefault();
  go(found[at]);
}

search.addEventListener("input", find);
search.addEventListener("focus", find);
search.addEventListener("blur", () => openMatches(false));

// The store's list of datasets

const tiles = [...document.querySelectorAll(".tile")];
const filter = byId("filter");

function narrowList() {
  const only = tiles.find((tile) => tile.ariaPressed === "true")?.dataset.only;
  const has = matcher(filter.value);
  for (const row of rows) {
    row.hidden = (only && !row.classList.contains(only)) || !has((row.folded ??= folded(row.textContent)));
  }
  const left = rows.filter((row) => !row.hidden).length;
  const [some, all] = [left, rows.length].map((count) => count.toLocaleString("en"));
  byId("listed").textContent = left < rows.length ? `${some} of ${all}` : all;
}

function showOnly(pressed) {
  for (const tile of tiles) tile.ariaPressed = String(tile === pressed && tile.ariaPressed !== "true");
  narrowList();
  byId("datasets").firstElementChild.scrollIntoView({ block: "nearest" });
}

filter?.addEventListener("input", narrowList);

// Keys and clicks

const actions = {
  "zoom-in": () => zoomTo(zoom * 1.25),
  "zoom-out": () => zoomTo(zoom / 1.25),
  fit: () => zoomTo(overview.hasAttribute("hidden") && zoom < 1 ? 1 : fittingZoom()),
  next: nextNotable,
  only: showOnly,
  theme: () => {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = isDark ? "light" : "dark";
  },
};
const pageKeys = {
  "/": () => (search.focus(), search.select()),
  n: actions.next,
  "+": actions["zoom-in"],
  "=": actions["zoom-in"],
  "-": actions["zoom-out"],
  0: actions.fit,
  Escape: () => go(current),
};
const graphKeys = {
  ...pageKeys,
  ArrowLeft: () => go(nearest(current.upstream)),
  ArrowRight: () => go(nearest(current.downstream)),
  ArrowUp: () => go(inColumn(-1)),
  ArrowDown: () => go(inColumn(1)),
  Home: () => go(nodes[0]),
  Enter: openFacts,
};
const searchKeys = {
  ArrowUp: () => choose(chosen - 1),
  ArrowDown: () => choose(chosen + 1),
  Enter: () => go(found[chosen]),
  Escape: pageKeys.Escape,
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || event.target === filter) return;
  const keys = event.target === search ? searchKeys : event.target.matches(".node") ? graphKeys : pageKeys;
  if (!Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
});

document.addEventListener("click", (event) => {
  const target = event.target.closest("a, button") ?? event.target.closest("tbody tr")?.querySelector("a");
  if (!target || event.ctrlKey || event.metaKey) return;
  if (target.dataset.action) return actions[target.dataset.action](target);
  const node = target.matches(".skip") ? current : nodeAt.get(target.hash);
  if (!node) return;
  event.preventDefault();
  const fromList = target.closest("#datasets");
  fromList ? pick(node) : go(node);
  if (isNarrow.matches && !target.matches(".skip")) openFacts();
});

addEventListener("hashchange", () => go(nodeAt.get(location.hash)));
addEventListener("resize", () => zoomTo(zoom));

for (const node of nodes) node.element.tabIndex = -1;
root.classList.remove("loading");
select(nodeAt.get(location.hash) ?? nodes[0]);
zoomTo(fittingZoom() >= SMALLEST_READABLE_ZOOM ? fittingZoom() : 0.85);
