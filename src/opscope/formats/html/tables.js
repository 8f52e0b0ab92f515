// A table that the user can sort and search. A flat table is handled as a tree in which no row has children.

const ROWS_AT_A_TIME = 200;
const searches = new Map(); // The search text of each table, which is kept when the user picks another rank.

class Table {
  constructor(parent, table, showsTitle) {
    this.table = table;
    this.box = add(parent, "div", { className: "table", id: `table-${table.name}` });
    this.box.dataset.report = table.report;
    this.roots = this.asTree(table.rows);
    const measured = table.rows.filter((row) => row.tag !== "label on the device"); // Its span includes idle time.
    this.largest = table.columns.map((_, at) => largestOf(measured.map((row) => row.numbers[at])));
    this.isNumeric = table.columns.map((_, at) => table.rows.some((row) => row.numbers[at] !== null));
    this.sorted = { at: table.columns.findIndex((column) => column.isSorted), isDescending: true };
    this.limit = ROWS_AT_A_TIME;
    this.addControls(showsTitle);
    if (table.conclusion) add(this.box, "p", table.conclusion);
    this.scroller = add(this.box, "div", { className: "scroll", tabIndex: 0, role: "group", ariaLabel: table.title });
    const element = add(this.scroller, "table");
    this.heads = table.columns.map(this.addHead.bind(this, add(add(element, "thead"), "tr")));
    this.body = add(element, "tbody");
    this.more = addButton(this.box, "Show more rows", () => {
      this.limit *= 5;
      this.draw();
      if (this.more.hidden) this.scroller.focus();
    });
    this.status = addFaint(this.box, "");
    this.find(searches.get(table.name) ?? "");
    this.scrollToSortedColumn();
  }

  scrollToSortedColumn() {
    const head = this.heads[this.sorted.at]?.getBoundingClientRect();
    if (head) this.scroller.scrollLeft = head.right - this.scroller.getBoundingClientRect().left - this.scroller.clientWidth;
  }

  asTree(rows) {
    const open = [{ children: [] }];
    const foldedFrom = [3, 2, 1].find((depth) => rows.filter((row) => (row.depth ?? 0) <= depth).length <= ROWS_AT_A_TIME) ?? 1;
    for (const row of rows) {
      const depth = this.table.isTree ? (row.depth ?? 0) : 0;
      const node = { row, depth, children: [], isFolded: depth >= foldedFrom };
      open[depth].children.push(node);
      open[depth + 1] = node;
    }
    return open[0].children;
  }

  isText(at) {
    return at === 0 || this.table.columns[at].isText;
  }

  addControls(showsTitle) {
    const controls = add(this.box, "div", { className: "controls" });
    if (showsTitle) add(controls, "h3", this.table.title);
    const hasLongNames = this.table.rows.some((row) => row.texts.some((text) => text.length > 18));
    if (hasLongNames) {
      const label = add(controls, "label", { className: "faint" });
      add(label, "input", { type: "checkbox", onchange: () => this.box.classList.toggle("whole") });
      label.append(" Show full names");
    }
    this.search = addSearch(controls, this.table.title, () => this.drawFromTop());
    controls.hidden = this.table.rows.length < 2 && !showsTitle && !searches.get(this.table.name);
  }

  addHead(line, column, at) {
    const cell = add(line, "th", { scope: "col", className: this.isText(at) ? "text" : "" });
    addButton(cell, column.title, () => {
      this.sorted = { at, isDescending: this.sorted.at === at ? !this.sorted.isDescending : !this.isText(at) };
      this.drawFromTop();
    });
    return cell;
  }

  find(text) {
    this.search.value = text;
    this.drawFromTop();
  }

  drawFromTop() {
    searches.set(this.table.name, this.search.value);
    this.draw();
    this.scroller.scrollTop = 0;
  }

  inOrder(nodes) {
    const { at, isDescending } = this.sorted;
    if (at < 0) return nodes;
    const value = ({ row }) => (this.isNumeric[at] ? (row.numbers[at] ?? -Infinity) : row.texts[at]);
    return [...nodes].sort((a, b) => ((value(a) > value(b)) - (value(a) < value(b))) * (isDescending ? -1 : 1));
  }

  // A search shows each matching row with its ancestors, even if they are folded.
  visible(nodes, shown = []) {
    const wanted = this.search.value;
    for (const node of this.inOrder(nodes)) {
      const length = shown.push(node);
      if (wanted || !node.isFolded) this.visible(node.children, shown);
      const texts = [node.row.tag ?? "", ...node.row.texts.filter((_, at) => this.isText(at))];
      if (shown.length === length && !texts.some((text) => contains(text, wanted))) shown.pop();
    }
    return shown;
  }

  addRow(node) {
    const line = add(this.body, "tr");
    node.row.texts.forEach((text, at) => {
      const cell = add(line, "td", text);
      if (this.isText(at)) Object.assign(cell, { className: "text", title: text });
      if (this.table.columns[at].hasBars) {
        cell.className = "bar";
        cell.style.setProperty("--share", share(Math.min(node.row.numbers[at], this.largest[at]), this.largest[at]));
      }
    });
    if (node.row.tag) line.firstChild.dataset.tag = node.row.tag;
    if (this.table.isTree) this.addFolding(line.firstChild, node);
  }

  addFolding(cell, node) {
    const canFold = node.children.length > 0 && !this.search.value;
    cell.style.paddingLeft = `calc(${node.depth} * min(14px, 1.5vw) + ${canFold ? 4 : 22}px)`;
    if (!canFold) return;
    node.button = addButton(cell, node.isFolded ? "▸" : "▾", () => {
      node.isFolded = !node.isFolded;
      this.draw();
      node.button.focus({ preventScroll: true });
    });
    cell.prepend(Object.assign(node.button, { ariaExpanded: !node.isFolded, ariaLabel: node.row.texts[0] }));
  }

  draw() {
    const { rows, rowCount, report, hint } = this.table;
    const nodes = this.visible(this.roots);
    this.heads.forEach((cell, at) => {
      cell.ariaSort = at !== this.sorted.at ? null : this.sorted.isDescending ? "descending" : "ascending";
    });
    this.body.replaceChildren();
    nodes.slice(0, this.limit).forEach((node) => this.addRow(node));
    this.more.hidden = nodes.length <= this.limit;
    const sentences = [`The table shows ${count(Math.min(nodes.length, this.limit))} of ${count(rowCount)} rows.`, hint];
    if (this.search.value) sentences.unshift(`The search keeps ${count(nodes.length)} of the rows.`);
    if (rows.length < rowCount) {
      sentences.push(`${count(rowCount - rows.length)} rows are not in this file, so the search cannot find them.`);
      sentences.push(`To see all rows, run opscope report with --by ${report} --limit -1.`);
    }
    this.status.textContent = sentences.join(" ");
  }
}
