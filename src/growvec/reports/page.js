"use strict";
const diff = JSON.parse(document.getElementById("data").textContent);
const getElement = (id) => document.getElementById(id);
const formatCount = (n) => n?.toLocaleString("en") ?? "";
const PAGE_SIZE = 50;
const hasThreshold = diff.noise_line !== null;

// Children are appended as nodes or as text, never parsed, so a word cannot become markup.
function populateNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const createHtml = (tag, attributes, ...children) => populateNode(document.createElement(tag), attributes, children);
const createSvg = (tag, attributes, ...children) =>
  populateNode(document.createElementNS(getElement("path").namespaceURI, tag), attributes, children);

// Control characters are escaped, and <bdi> keeps right-to-left words from reordering a list.
const escapeControls = (word) =>
  String(word).replace(/[\p{Cc}\p{Bidi_Control}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
const createWordNode = (word) => createHtml("bdi", {}, escapeControls(word));
const createWordList = (words, className) =>
  createHtml("div", { class: className }, ...words.flatMap((word, i) => [i ? ", " : "", createWordNode(word)]));
const truncateWord = (word, maxLength) => {
  const characters = [...escapeControls(word)];
  return characters.length > maxLength ? characters.slice(0, maxLength - 1).join("") + "…" : characters.join("");
};

// Word list

const changesByWord = new Map([...diff.moved, ...diff.followed].map((change) => [change.word, change]));
const getEntry = (word, fields) => changesByWord.get(word) ?? { word, ...fields };
const compared = diff.scores.map(([word, score, uses]) =>
  getEntry(word, { score, uses, status: !hasThreshold ? "ranked" : score > diff.noise_line ? "moved" : "stable" }));
const groups = [
  { name: "Followed", words: diff.followed, description: "The words passed to --word." },
  { name: "Compared", words: compared, description: "Most changed first. Select a word to see its trajectory." },
  {
    name: "Arrived", description: "Words that are only in the last snapshot, most frequent first.",
    words: diff.arrived.map((w) => getEntry(w.word, { status: "arrived", uses: w.count, after: w.neighbours })),
  },
  {
    name: "Left", description: "Words that are only in the first snapshot, most frequent first.",
    words: diff.left.map((w) => getEntry(w.word, { status: "left", count_before: w.count, before: w.neighbours })),
  },
  {
    name: "Unused", description: "Words that were not used again, so their current meaning is unknown.",
    words: diff.unused.map((word) => getEntry(word, { status: "unused" })),
  },
  {
    name: "Rare", description: `Words with too few uses to compare: under ${diff.min_count} on either side.`,
    words: diff.rare.map((word) => getEntry(word, { status: "rare" })),
  },
].filter((group) => group.words.length);
const allEntries = [...new Set(groups.flatMap((group) => group.words))];
const view = { group: groups[0], rowLimit: PAGE_SIZE, selected: null };

function searchEntries(query) {
  const foldCase = (word) => String(word).normalize().toLowerCase();
  const matches = allEntries.filter(({ word }) => foldCase(word).includes(foldCase(query)));
  const isExact = ({ word }) => foldCase(word) === foldCase(query);
  return matches.sort((a, b) => isExact(b) - isExact(a));
}

function createWordRow(change, withStatus) {
  const numbers = [change.score?.toFixed(1) ?? "", formatCount(change.count_before), formatCount(change.uses)];
  const row = createHtml("tr", change === view.selected ? { class: "selected" } : {},
    createHtml("td", {}, createWordNode(change.word), withStatus ? createHtml("small", {}, change.status) : ""),
    ...numbers.map((text) => createHtml("td", { class: "number" }, text)),
    createHtml("td", {}, createWordList(change.before ?? [], "before"), createWordList(change.after ?? [], "after")));
  if (change.path) {
    row.tabIndex = 0;
    row.onclick = () => selectWord(change);
    row.onkeydown = (event) => event.key === "Enter" && selectWord(change);
  }
  return row;
}

function renderList() {
  const query = getElement("search").value.trim();
  const words = query ? searchEntries(query) : view.group.words;
  const rows = words.slice(0, view.rowLimit).map((w) => createWordRow(w, query || words === diff.followed));
  if (hasThreshold && words === compared && diff.above_noise < rows.length) {
    const line = createHtml("td", { colspan: 5 }, `Noise begins here, at a score of ${diff.noise_line.toFixed(1)}`);
    rows.splice(diff.above_noise, 0, createHtml("tr", { class: "noise" }, line));
  }
  getElement("words").replaceChildren(...rows);
  getElement("description").textContent = query ? `Words found: ${formatCount(words.length)}` : view.group.description;
  getElement("more").hidden = words.length <= view.rowLimit;
  for (const group of groups) group.button.setAttribute("aria-pressed", !query && group === view.group);
}

// Plots

const createScale = (low, high, from, to) => (value) => from + ((value - low) / (high - low || 1)) * (to - from);
const computeExtent = (values) => [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
const createLabel = (x, y, text, anchor, className = "axis") =>
  createSvg("text", { x, y, class: className, "text-anchor": anchor, "dominant-baseline": "middle" }, text);

function createGridLines(low, high, y, left, right) {
  const step = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50].find((s) => (high - low) / s <= 7) ?? 100;
  const lines = [];
  for (let i = Math.ceil(low / step); i * step <= high; i++) {
    const lineY = y(i * step);
    lines.push(createSvg("line", { x1: left, x2: right, y1: lineY, y2: lineY, class: "grid" }));
    lines.push(createLabel(left - 6, lineY, String(+(i * step).toFixed(1)), "end"));
  }
  return lines;
}

// Labels keep their order, and are offset where they would overlap.
function layOutLabels(endpoints, bottom) {
  const GAP = 12;
  endpoints.sort((a, b) => a.y - b.y);
  let last = -Infinity;
  return endpoints.map((endpoint, i) => {
    last = Math.min(Math.max(endpoint.y, last + GAP), bottom - GAP * (endpoints.length - 1 - i));
    return { ...endpoint, labelY: last };
  });
}

function drawTrajectory(change) {
  const trajectory = change.path.filter(Boolean);
  const lines = new Map();
  change.path.forEach((point, i) => {
    for (const [word, cosine] of point?.cosines ?? []) lines.set(word, [...(lines.get(word) ?? []), [i, cosine]]);
  });
  const [low, high] = computeExtent([0.5, ...trajectory.flatMap((point) => point.cosines.map(([, cosine]) => cosine))]);
  const lastIndex = change.path.length - 1;
  const x = createScale(0, lastIndex, 40, 350), y = createScale(low, high, 255, 12);
  const shapes = createGridLines(low, high, y, 40, 350);
  const endpoints = [];
  for (const [word, points] of lines) {
    const isInFirst = trajectory[0].neighbours.includes(word);
    const isInLast = trajectory.at(-1).neighbours.includes(word);
    const className = isInFirst && isInLast ? "both" : isInFirst ? "before" : "after";
    shapes.push(createSvg("polyline", { class: className, points: points.map(([i, c]) => `${x(i)},${y(c)}`).join(" ") }));
    shapes.push(...points.map(([i, c]) => createSvg("circle", { class: className, cx: x(i), cy: y(c), r: 2 })));
    endpoints.push({ word, className, y: y(points.at(-1)[1]) });
  }
  for (const { word, className, y, labelY } of layOutLabels(endpoints, 262)) {
    shapes.push(createSvg("line", { class: className, x1: 354, y1: y, x2: 366, y2: labelY, opacity: 0.4 }));
    shapes.push(createLabel(369, labelY, truncateWord(word, 17), "start", className));
  }
  for (const i of lastIndex < 4 ? change.path.keys() : [0, lastIndex >> 1, lastIndex]) {
    const name = truncateWord(diff.snapshots[i].split(/[\\/]/).at(-1), 15);
    shapes.push(createLabel(i ? x(i) : 20, 278, name, i ? "middle" : "start"));
  }
  getElement("path").replaceChildren(...shapes);
}

function drawScatter() {
  const hasUses = compared[0].uses !== null;
  const xValues = compared.map((change, rank) => Math.log10(hasUses ? change.uses : rank + 1));
  const [minX, maxX] = computeExtent(xValues);
  const [low, high] = computeExtent([(diff.noise_line ?? 0) + 1, ...compared.map((m) => m.score)]);
  const x = createScale(minX, maxX, 44, 462), y = createScale(low, high, 228, 14);
  const thresholdY = y(diff.noise_line);
  const dots = compared.map((change, i) => `M${x(xValues[i]).toFixed(1)} ${y(change.score).toFixed(1)}h0`);
  const shapes = [...createGridLines(low, high, y, 36, 470), createSvg("path", { class: "dots", d: dots.join("") })];
  for (let power = Math.ceil(minX); power <= maxX; power++) shapes.push(createLabel(x(power), 243, formatCount(10 ** power), "middle"));
  shapes.push(createLabel(253, 261, hasUses ? "new uses" : "rank", "middle"));
  if (hasThreshold) {
    shapes.push(createSvg("line", { class: "noise", x1: 36, x2: 470, y1: thresholdY, y2: thresholdY }), createLabel(470, thresholdY + 10, "noise line", "end", ""));
  }
  compared.forEach((change, i) => {
    const isSelected = change === view.selected;
    const [cx, cy] = [x(xValues[i]), y(change.score)];
    if (i >= diff.above_noise && !isSelected) return;
    const dot = createSvg("circle", { class: "after", cx, cy, r: isSelected ? 5 : 2.5 }, createSvg("title", {}, escapeControls(change.word)));
    if (change.path) dot.onclick = () => selectWord(change);
    shapes.push(dot);
    if (isSelected) shapes.push(createLabel(cx + (cx < 350 ? 9 : -9), cy, truncateWord(change.word, 17), cx < 350 ? "start" : "end", ""));
  });
  getElement("scatter").replaceChildren(...shapes);
}

function renderTrajectoryTable(change) {
  const headers = ["Snapshot", "Count", "Distance", "Neighbors"].map((name) => createHtml("th", {}, name));
  const rows = change.path.map((point, i) => createHtml("tr", {},
    createHtml("td", {}, createWordNode(diff.snapshots[i])),
    createHtml("td", { class: "number" }, formatCount(point?.count)),
    createHtml("td", { class: "number" }, point?.distance.toFixed(2) ?? ""),
    createHtml("td", {}, point ? createWordList(point.neighbours, "") : "absent")));
  getElement("trajectory").replaceChildren(createHtml("tr", {}, ...headers), ...rows);
}

function selectWord(change) {
  view.selected = change;
  getElement("details").hidden = !change;
  getElement("overview").hidden = !compared.length;
  if (change) {
    getElement("selected").replaceChildren(createWordNode(change.word));
    drawTrajectory(change);
    renderTrajectoryTable(change);
  }
  if (compared.length) drawScatter();
  renderList();
}

// Initialization

function resetList() {
  view.rowLimit = PAGE_SIZE;
  renderList();
}

for (const group of groups) {
  group.button = createHtml("button", { type: "button" }, `${group.name} ${formatCount(group.words.length)}`);
  group.button.onclick = () => {
    view.group = group;
    getElement("search").value = "";
    resetList();
  };
  getElement("groups").append(group.button);
}
getElement("search").oninput = resetList;
getElement("more").onclick = () => {
  view.rowLimit += 4 * PAGE_SIZE;
  renderList();
};
getElement("snapshots").textContent = diff.snapshots.map(escapeControls).join(" → ") + (diff.trained_apart ? " (trained apart, and aligned)" : "");
const summary = hasThreshold
  ? `${formatCount(diff.above_noise)} of ${formatCount(compared.length)} compared words moved more than chance explains.`
  : `${formatCount(compared.length)} words are ranked with no noise line, because their new uses are unknown.`;
getElement("noise-note").textContent = hasThreshold ? "Below the line, a move may be chance." : "Any of these moves may be chance.";
getElement("summary").textContent = compared.length
  ? `${summary} ${formatCount(diff.arrived.length)} arrived and ${formatCount(diff.left.length)} left.`
  : `Too few words have ${diff.min_count} uses on both sides for a comparison.`;
selectWord(diff.followed[0] ?? diff.moved[0]);
