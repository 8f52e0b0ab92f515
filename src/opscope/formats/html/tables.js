// A table that the user can sort and search. A flat table is handled as a tree in which no row has children.

const ROWS_AT_A_TIME = 200;

// Returns the value of a full bar in each column. Columns with the same unit share it.
function barScales({ columns, rows }) {
  const measured = rows.filter((row) => row.tag !== "label on the device"); // Its span includes idle time.
  const largest = columns.map((_, at) => largestOf(measured.map((row) => row.numbers[at])));
  return columns.map(({ scale }) => largestOf(largest.filter((_, at) => columns[at].scale === scale)));
}

function addCells(line, { columns }, row, largest) {
  row.texts.forEach((text, at) => {
    const cell = add(line, "td", text);
    if (at === 0 || columns[at].isText) Object.assign(cell, { className: "text", title: text });
    if (columns[at].scale !== null) {
      cell.className = "bar";
      cell.style.setProperty("--share", share(clamp(row.numbers[at], 0, largest[at]), largest[at]));
    }
  });
}

// A few rows, with nothing to sort or search.
function addPlainTable(parent, table) {
  const element = add(add(parent, "div", { className: "scroll whole" }), "table");
  if (table.title !== table.columns[0].title) add(element, "caption", table.title);
  const head = add(add(element, "thead"), "tr");
  table.columns.forEach(({ title, isText }) => add(head, "th", { scope: "col", className: isText ? "text" : "", textContent: title }));
  const body = add(element, "tbody");
  const largest = barScales(table);
  for (const row of table.rows) addCells(add(body, "tr"), table, row, largest);
  if (table.conclusion) add(parent, "p", { className: "total", textContent: table.conclusion });
}

class Table {
  constructor(parent, table, showsTitle) {
    this.table = table;
    this.box = add(parent, "div", { className: "table", id: `table-${table.name}` });
    this.box.dataset.report = table.report;
    this.roots = this.asTree(table.rows);
    this.largest = barScales(table);
    this.isNumeric = table.columns.map((_, at) => table.rows.some((row) => row.numbers[at] !== null));
    if (!kept.has(this.box.id)) kept.set(this.box.id, { sortedBy: table.columns.find((column) => column.isSorted)?.title, isDescending: true });
    this.choices = kept.get(this.box.id);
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
    this.draw();
    this.scrollToSortedColumn();
  }

  get sortedAt() {
    return this.table.columns.findIndex((column) => column.title === this.choices.sortedBy);
  }

  get wanted() {
    return this.search.value.trim();
  }

  scrollToSortedColumn() {
    const head = this.heads[this.sortedAt]?.getBoundingClientRect();
    if (head) this.scroller.scrollLeft = head.right - this.scroller.getBoundingClientRect().left - this.scroller.clientWidth;
  }

  asTree(rows) {
    const open = [{ children: [] }];
    this.nodes = [];
    const foldedFrom = [3, 2, 1].find((depth) => rows.filter((row) => (row.depth ?? 0) <= depth).length <= ROWS_AT_A_TIME) ?? 1;
    for (const row of rows) {
      const depth = this.table.isTree ? (row.depth ?? 0) : 0;
      const node = { row, depth, parent: open[depth], children: [], isFolded: depth >= foldedFrom };
      this.nodes.push(node);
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
    if (hasLongNames) addCheckbox(controls, "Show full names", false, (isOn) => this.box.classList.toggle("whole", isOn));
    if (this.table.isTree) this.addTreeControls(controls);
    this.search = addSearch(controls, this.table.title, () => this.drawFromTop());
    controls.hidden = this.table.rows.length < 2 && !showsTitle && !this.wanted;
  }

  addTreeControls(controls) {
    const foldAll = (isFolded) => {
      for (const node of this.nodes) node.isFolded = isFolded && node.depth > 0;
      if (!isFolded) this.limit = Infinity;
      this.drawFromTop();
    };
    addButton(controls, "Unfold all", () => foldAll(false));
    addButton(controls, "Fold all", () => foldAll(true));
    addCheckbox(controls, "Rank the innermost layers", this.choices.showsLeaves, (isOn) => {
      this.choices.showsLeaves = isOn;
      if (this.sortedAt < 1) this.choices.sortedBy = this.table.columns.findLast((column) => column.scale !== null && column.title !== "Backward").title;
      this.drawFromTop();
    });
  }

  addHead(line, column, at) {
    const cell = add(line, "th", { scope: "col", className: this.isText(at) ? "text" : "" });
    addButton(cell, column.title, () => {
      this.choices.isDescending = this.sortedAt === at ? !this.choices.isDescending : !this.isText(at);
      this.choices.sortedBy = column.title;
      this.drawFromTop();
    });
    return cell;
  }

  find(text) {
    this.search.value = text;
    this.search.oninput();
  }

  drawFromTop() {
    this.draw();
    this.scroller.scrollTop = 0;
  }

  inOrder(nodes) {
    const at = this.sortedAt;
    const { isDescending } = this.choices;
    if (at < 0) return nodes;
    const value = ({ row }) => (this.isNumeric[at] ? (row.numbers[at] ?? -Infinity) : row.texts[at]);
    return [...nodes].sort((a, b) => ((value(a) > value(b)) - (value(a) < value(b))) * (isDescending ? -1 : 1));
  }

  // A search shows each matching row with its ancestors, even if they are folded.
  visible(nodes, shown = []) {
    const { wanted } = this;
    for (const node of this.inOrder(nodes)) {
      const length = shown.push(node);
      if (wanted || !node.isFolded) this.visible(node.children, shown);
      const texts = [node.row.tag ?? "", ...node.row.texts.filter((_, at) => this.isText(at))];
      if (shown.length === length && !texts.some((text) => isFound(text, wanted))) shown.pop();
    }
    return shown;
  }

  addRow(node) {
    const line = add(this.body, "tr");
    addCells(line, this.table, node.row, this.largest);
    if (node.row.tag) line.firstChild.dataset.tag = node.row.tag;
    if (this.table.isTree && !this.choices.showsLeaves) this.addFolding(line.firstChild, node);
  }

  addFolding(cell, node) {
    const pathOfParent = `${node.parent.row?.texts[0].replace(/ \([^(]*\)$/, "")}.`;
    if (cell.textContent.startsWith(pathOfParent)) cell.textContent = cell.textContent.slice(pathOfParent.length);
    const canFold = node.children.length > 0 && !this.wanted;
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
    const nodes = this.visible(this.choices.showsLeaves ? this.nodes.filter((node) => !node.children.length) : this.roots);
    this.heads.forEach((cell, at) => {
      cell.ariaSort = at !== this.sortedAt ? null : this.choices.isDescending ? "descending" : "ascending";
    });
    this.body.replaceChildren();
    nodes.slice(0, this.limit).forEach((node) => this.addRow(node));
    this.more.hidden = nodes.length <= this.limit;
    const sentences = [`The table shows ${count(Math.min(nodes.length, this.limit))} of ${count(rowCount)} rows.`, hint];
    if (this.wanted) sentences.unshift(`The search keeps ${count(nodes.length)} of the rows.`);
    if (rows.length < rowCount) {
      sentences.push(`${count(rowCount - rows.length)} rows are not in this file, so the search cannot find them.`);
      sentences.push(`To see all rows, run opscope report with --by ${report} --limit -1.`);
    }
    this.status.textContent = sentences.join(" ");
  }
}
