"use strict";
// Names are only ever set as text, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const find = (selector) => document.querySelector(selector);

function add(parent, tag, text = "") {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  element.textContent = text;
  return element;
}

function scaled(value, step, units) {
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log(Math.abs(value) || 1) / Math.log(step))));
  return `${power === 0 && Number.isInteger(value) ? value : (value / step ** power).toFixed(2)} ${units[power]}`.trim();
}
const time = (us) => scaled(us, 1000, ["µs", "ms", "s"]);
const size = (bytes) => scaled(bytes, 1024, ["B", "KB", "MB", "GB"]);
const count = (number) => number.toLocaleString("en");

function showFacts(facts) {
  for (const [term, value] of Object.entries(facts)) {
    const pair = add(find("#facts"), "div");
    add(pair, "dt", term);
    add(pair, "dd", value);
  }
}

function drawRows(element, table, rows, { onSort, sorted, onRow }) {
  element.replaceChildren();
  const head = add(add(element, "thead"), "tr");
  table.columns.forEach(({ title }, at) => {
    const cell = add(head, "th", onSort ? "" : title);
    if (onSort) add(cell, "button", title).onclick = () => onSort(at);
    if (sorted?.at === at) cell.setAttribute("aria-sort", sorted.down ? "descending" : "ascending");
  });
  const largest = table.columns.map((_, at) => Math.max(0, ...table.rows.map((row) => row.numbers[at])));
  const body = add(element, "tbody");
  for (const row of rows) {
    const line = add(body, "tr");
    table.columns.forEach(({ hasBars }, at) => {
      const cell = add(line, "td", at > 0 && row.numbers[at] === 0 ? "–" : row.texts[at]);
      if (row.numbers[at] === null) cell.title = cell.textContent;
      if (hasBars) {
        cell.className = "bar";
        cell.style.setProperty("--share", `${(100 * row.numbers[at]) / (largest[at] || 1)}%`);
      }
    });
    onRow?.(line, row);
  }
}

function showList(table, heading, element, tell) {
  const search = Object.assign(add(heading, "input"), { type: "search", placeholder: "Search", oninput: draw });
  search.setAttribute("aria-label", `Search ${table.title}`);
  const sorted = { at: table.columns.findIndex((column) => column.isSorted), down: true };
  function onSort(at) {
    Object.assign(sorted, { at, down: sorted.at === at ? !sorted.down : at > 0 });
    draw();
  }
  function draw() {
    const rows = table.rows.filter((row) => row.texts[0].toLowerCase().includes(search.value.toLowerCase()));
    const value = (row) => row.numbers[sorted.at] ?? row.texts[sorted.at];
    if (sorted.at >= 0) rows.sort((a, b) => ((value(a) > value(b)) - (value(a) < value(b))) * (sorted.down ? -1 : 1));
    tell(rows.length);
    drawRows(element, table, rows, { onSort, sorted });
  }
  draw();
}

function showTree(table, heading, element, tell) {
  const parents = new Set(table.rows.filter((row, at) => table.rows[at + 1]?.depth > row.depth));
  const folded = new Set([...parents].filter((row) => row.depth >= 3));
  function onRow(line, row) {
    line.firstChild.style.paddingLeft = `${(parents.has(row) ? 10 : 24) + 16 * row.depth}px`;
    if (!parents.has(row)) return;
    line.className = "foldable";
    line.firstChild.prepend(folded.has(row) ? "▸ " : "▾ ");
    line.onclick = () => {
      if (!folded.delete(row)) folded.add(row);
      draw();
    };
  }
  function draw() {
    const shown = [];
    let hiddenBelow = Infinity;
    for (const row of table.rows) {
      if (row.depth > hiddenBelow) continue;
      shown.push(row);
      hiddenBelow = folded.has(row) ? row.depth : Infinity;
    }
    drawRows(element, table, shown, { onRow });
  }
  tell(table.rows.length);
  draw();
}

// A table that draws a conclusion comes before the flame graph, and any other after it.
function showTable(table) {
  const section = Object.assign(add(find("main"), "section"), { id: table.name });
  find(table.conclusion ? "#flame" : "#memory").before(section);
  const heading = add(section, "h2", table.title);
  const hint = add(heading, "small");
  const tell = (rows) => (hint.textContent = `${count(rows)} of ${count(table.rowCount)} rows. ${table.hint}`);
  if (table.conclusion) add(section, "p", table.conclusion).className = "verdict";
  const scroller = Object.assign(add(section, "div"), { className: "scroll" });
  (table.isTree ? showTree : showList)(table, heading, add(scroller, "table"), tell);
}

function showFlame() {
  const root = { name: "all", us: 0, calls: 0, children: [] };
  const nodes = [];
  for (const [parent, name, us, calls] of data.flame) {
    const node = { name, us, calls, parent: nodes[parent] ?? root, children: [] };
    nodes.push(node);
    node.parent.children.push(node);
    if (parent < 0) root.us += us;
  }
  const box = find("#flame .frames");
  function colour(name) {
    const shade = [...name].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 997, 0);
    const hue = /Backward|^autograd::/.test(name) ? 18 : name.startsWith("aten::") ? 204 : 135;
    return name === "all" ? "#d7dbe3" : `hsl(${hue + (shade % 22)} ${hue === 135 ? 45 : 80}% ${76 + (shade % 9)}%)`;
  }
  function zoom(focus) {
    box.replaceChildren();
    let deepest = 0;
    function bar(node, depth, left, width) {
      deepest = Math.max(deepest, depth);
      const element = add(box, "div", width > 2.5 ? node.name.replace("autograd::engine::evaluate_function: ", "") : "");
      Object.assign(element.style, { top: `${depth * 21}px`, left: `${left}%`, width: `${width}%`, background: colour(node.name) });
      element.title = `${node.name}\n${time(node.us)}${node.calls ? ` in ${count(node.calls)} calls` : ""}`;
      element.onclick = () => zoom(node);
    }
    function subtree(node, depth, left) {
      bar(node, depth, left, (100 * node.us) / (focus.us || 1));
      for (const child of node.children) {
        if (child.us > focus.us / 1500) subtree(child, depth + 1, left);
        left += (100 * child.us) / focus.us;
      }
    }
    const above = [];
    for (let node = focus.parent; node; node = node.parent) above.unshift(node);
    above.forEach((node, depth) => bar(node, depth, 0, 100));
    subtree(focus, above.length, 0);
    box.style.height = `${(deepest + 1) * 21}px`;
  }
  zoom(root);
}

function showMemory({ times, roles, peaks, peak }) {
  find("#memory").hidden = false;
  const colours = ["#4c86e8", "#f08a4b", "#9b72d9", "#45b58a", "#e7c245", "#9fb0c7", "#d1d5db"];
  const svg = find("#memory svg");
  const set = (element, attributes) => Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  const x = (us) => 78 + (1118 * Math.min(us, data.wall)) / (data.wall || 1);
  const y = (bytes) => 208 - (198 * bytes) / (peak || 1);
  for (const share of [0, 0.25, 0.5, 0.75, 1]) {
    set(add(svg, "line"), { x1: 78, x2: 1196, y1: y(peak * share), y2: y(peak * share) });
    set(add(svg, "text", size(Math.round(peak * share))), { x: 70, y: y(peak * share) + 4, "text-anchor": "end" });
    set(add(svg, "text", time(data.wall * share)), { x: x(data.wall * share), y: 226, "text-anchor": share === 1 ? "end" : share ? "middle" : "start" });
  }
  const steps = (sizes) => sizes.flatMap((bytes, at) => [`${x(times[at])},${y(bytes)}`, `${x(times[at + 1] ?? data.wall)},${y(bytes)}`]);
  let below = times.map(() => 0);
  Object.entries(roles).forEach(([role, sizes], at) => {
    if (!peaks[role]) return;
    const above = below.map((bytes, point) => bytes + sizes[point]);
    const area = add(svg, "polygon");
    set(area, { points: [...steps(above), ...steps(below).reverse()].join(" "), fill: colours[at] });
    add(area, "title", role);
    below = above;
    const entry = add(find("#memory .legend"), "span");
    add(entry, "i").style.background = colours[at];
    entry.append(`${role.replace("_", " ")} ${size(peaks[role])}`);
  });
}

showFacts(data.facts);
showFlame();
data.tables.forEach(showTable);
if (data.memory) showMemory(data.memory);
