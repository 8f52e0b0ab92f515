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
const flops = (count) => scaled(count, 1000, ["", "K", "M", "G", "T", "P"]);
const count = (number) => number.toLocaleString("en");

// A column is [title, key, format, has bars]. One that is empty in every row is left out.
function drawTable(table, columns, rows, { all = rows, onSort, sorted, onRow } = {}) {
  columns = columns.filter(([, key], at) => at === 0 || all.some((row) => row[key]));
  table.replaceChildren();
  const head = add(add(table, "thead"), "tr");
  for (const [title, key] of columns) {
    const cell = add(head, "th", onSort ? "" : title);
    if (onSort) add(cell, "button", title).onclick = () => onSort(key);
    if (sorted?.key === key) cell.setAttribute("aria-sort", sorted.down ? "descending" : "ascending");
  }
  const largest = columns.map(([, key]) => all.reduce((most, row) => Math.max(most, row[key] || 0), 0));
  const body = add(table, "tbody");
  for (const row of rows) {
    const line = add(body, "tr");
    columns.forEach(([, key, format, hasBars], at) => {
      const cell = add(line, "td", format ? (row[key] ? format(row[key]) : "–") : (row[key] ?? ""));
      if (!format) cell.title = cell.textContent;
      if (hasBars) {
        cell.className = "bar";
        cell.style.setProperty("--share", `${(100 * (row[key] || 0)) / largest[at]}%`);
      }
    });
    onRow?.(line, row);
  }
}

function showFacts() {
  const facts = [["Wall time", time(data.wall)], ["Self CPU time", time(data.selfCpu)], ["Events", count(data.events)]];
  if (data.memory) facts.push(["Peak memory", size(data.memory.peak)]);
  if (data.ranks) facts.push(["Ranks", count(data.ranks.length)], ["Details from", `rank ${data.rank}`]);
  for (const [term, value] of facts) {
    const pair = add(find("#facts"), "div");
    add(pair, "dt", term);
    add(pair, "dd", value);
  }
}

function showOps() {
  const columns = [
    ["Name", "key"], ["Calls", "count", count], ["Self CPU", "self_cpu_time_total", time, true], ["CPU total", "cpu_time_total", time],
    ["Self device", "self_device_time_total", time, true], ["Device total", "device_time_total", time], ["FLOPs", "flops", flops],
    ["Self CPU memory", "self_cpu_memory_usage", size], ["Self device memory", "self_device_memory_usage", size],
    ["Input shapes", "input_shapes"], ["Stack", "stack"],
  ];
  const sorted = { key: data.ops.some((op) => op.self_device_time_total) ? "self_device_time_total" : "self_cpu_time_total", down: true };
  const search = find("#ops input");
  function onSort(key) {
    Object.assign(sorted, { key, down: sorted.key === key ? !sorted.down : key !== "key" });
    draw();
  }
  function draw() {
    const rows = data.ops.filter((op) => (op.key ?? "").toLowerCase().includes(search.value.toLowerCase()));
    const value = (op) => op[sorted.key] ?? 0;
    rows.sort((a, b) => ((value(a) > value(b)) - (value(a) < value(b))) * (sorted.down ? -1 : 1));
    find("#ops small").textContent = `${count(rows.length)} of ${count(data.rowCount)} rows${data.ranks ? ", summed over the ranks" : ""}`;
    drawTable(find("#ops table"), columns, rows, { all: data.ops, onSort, sorted });
  }
  search.oninput = draw;
  draw();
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

function showModules(rows) {
  const columns = [["Module", 1], ["Class", 2], ["Calls", 3, count], ["Forward", 4, time, true], ["Backward", 5, time, true], ["FLOPs", 6, flops], ["Allocated", 7, size]];
  const parents = new Set(rows.filter((row, at) => rows[at + 1]?.[0] > row[0]));
  const folded = new Set([...parents].filter((row) => row[0] >= 3));
  function onRow(line, row) {
    line.firstChild.style.paddingLeft = `${(parents.has(row) ? 10 : 24) + 16 * row[0]}px`;
    if (!parents.has(row)) return;
    line.className = "foldable";
    line.firstChild.prepend(folded.has(row) ? "▸ " : "▾ ");
    line.onclick = () => draw(folded.delete(row) || folded.add(row));
  }
  function draw() {
    let hiddenBelow = Infinity;
    const shown = rows.filter((row) => row[0] <= hiddenBelow && ((hiddenBelow = folded.has(row) ? row[0] : Infinity), true));
    drawTable(find("#modules table"), columns, shown, { all: rows, onRow });
  }
  draw();
}

function showRanks(rows) {
  find("#ranks .verdict").textContent = data.verdict;
  const columns = [["Rank", 0], ["Host", 1], ["Wall", 2, time], ["Compute", 3, time, true], ["Collectives", 4, time, true], ["Of which waiting", 5, time, true]];
  drawTable(find("#ranks table"), columns, rows);
}

showFacts();
showFlame();
showOps();
for (const [name, show] of Object.entries({ memory: showMemory, modules: showModules, ranks: showRanks })) {
  if (data[name] && data[name].length !== 0) {
    find(`#${name}`).hidden = false;
    show(data[name]);
  }
}
