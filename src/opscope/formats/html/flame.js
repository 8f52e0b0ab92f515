// The flame graph. The top row is the whole time, and each row below it shows what the row above calls.

const FRAME_HEIGHT = 20;

class FlameGraph {
  constructor(section, flames) {
    this.flames = flames;
    const controls = add(section, "div", { className: "controls" });
    if (!kept.has("flame")) kept.set("flame", { isWhole: false, path: [] });
    this.choices = kept.get("flame");
    const choose = (choice) => {
      Object.assign(this.choices, choice, { path: [] });
      this.load();
    };
    this.choice = addChoice(controls, "Time of", flames.map((flame) => flame.title), (at) => choose({ title: flames[at].title }));
    this.period = addChoice(controls, "In", ["the counted steps", "the whole profile"], (at) => choose({ isWhole: at === 1 }));
    addButton(controls, "Back", () => this.back());
    addButton(controls, "Reset", () => this.zoom(this.root));
    this.search = addSearch(controls, "the flame graph", () => this.find());
    onKeys(this.search, { Enter: () => this.showMatch(this.matches.indexOf(this.chosen) + 1) });
    this.box = add(section, "div", { className: "frames", tabIndex: 0, role: "application", ariaLabel: "Flame graph" });
    const sibling = (step) => this.chosen.parent?.children[this.chosen.parent.children.indexOf(this.chosen) + step];
    onKeys(this.box, {
      ArrowUp: () => this.choose(this.chosen.parent),
      ArrowDown: () => this.choose(this.chosen.children[0]),
      ArrowLeft: () => this.choose(sibling(-1)),
      ArrowRight: () => this.choose(sibling(1)),
      Enter: () => this.zoom(this.chosen),
      Backspace: () => this.back(),
      Escape: () => this.zoom(this.root),
    });
    this.readout = addReadout(section);
    this.remarks = addFaint(section, "");
    this.load();
  }

  load() {
    const { isWhole, path } = this.choices;
    this.choice.selectedIndex = Math.max(this.flames.findIndex((flame) => flame.title === this.choices.title), 0);
    this.period.selectedIndex = Number(isWhole);
    const { title, nodes, names, totals, leftOut } = this.flames[this.choice.selectedIndex];
    this.root = { name: "all", us: totals[Number(isWhole)], depth: 0, children: [] };
    this.nodes = [];
    for (const [parentAt, name, ...figures] of nodes) {
      const parent = this.nodes[parentAt] ?? this.root;
      const [us, calls] = figures.slice(isWhole ? 2 : 0);
      this.nodes.push({ name: names[name], us, calls, parent, depth: parent.depth + 1, children: [] });
      if (us > 0) parent.children.push(this.nodes.at(-1));
    }
    for (const node of [this.root, ...this.nodes]) node.children.sort((a, b) => b.us - a.us);
    this.isComplete = !leftOut;
    this.hasKernels = title === "Kernels";
    this.history = [];
    this.focus = path.reduce((node, name) => node.children.find((child) => child.name === name) ?? node, this.root);
    this.chosen = this.focus;
    this.remarks.textContent =
      "Click a box to zoom in and see narrower paths. The arrow keys select a box, Enter zooms in, and Backspace goes back." +
      (leftOut ? ` ${count(leftOut)} small paths are not in this file. Their time is included in their callers.` : "");
    this.find();
  }

  describe(node) {
    const calls = node.calls ? `, in ${count(node.calls)} ${node.calls === 1 ? "call" : "calls"}` : "";
    return `${node.name}\n${time(node.us)}, ${share(node.us, this.root.us)} of the total${calls}`;
  }

  choose(node) {
    if (!node) return;
    this.chosen = node;
    if (!this.elements.has(node)) {
      this.history.push(this.focus);
      this.focus = node;
    }
    this.draw();
    this.readout.textContent = this.describe(node);
    const top = node.depth * FRAME_HEIGHT;
    this.box.scrollTop = clamp(this.box.scrollTop, top + FRAME_HEIGHT - this.box.clientHeight, top);
  }

  zoom(node) {
    if (node !== this.focus) this.history.push(this.focus);
    this.focus = node;
    this.choose(node);
  }

  back() {
    this.focus = this.history.pop() ?? this.root;
    this.choose(this.focus);
  }

  // Only the outermost matches are listed, so that their times can be added up. The largest comes first.
  find() {
    const wanted = this.search.value.trim();
    for (const node of this.nodes) {
      node.isMatch = wanted !== "" && isFound(node.name, wanted);
      node.isInMatch = node.isMatch || node.parent.isInMatch;
    }
    this.matches = this.nodes.filter((node) => node.isMatch && node.us > 0 && !node.parent.isInMatch).sort((a, b) => b.us - a.us);
    this.draw();
    if (this.matches.length) return this.showMatch(0);
    const elsewhere = this.nodes.some((node) => node.isMatch) ? " Some match in the whole profile." : "";
    this.readout.textContent = wanted ? `No path matches.${elsewhere}${this.caveat()}` : this.describe(this.chosen);
  }

  caveat() {
    return this.isComplete ? "" : " More may match among the small paths that are not in this file.";
  }

  showMatch(wanted) {
    const at = wanted % this.matches.length;
    if (!this.matches[at]) return;
    this.choose(this.matches[at]);
    const us = sum(this.matches.map((node) => node.us));
    const all = `${count(this.matches.length)} paths match: ${time(us)}, ${share(us, this.root.us)} of the total.`;
    this.readout.append(`\n${all} This is match ${at + 1}. Press Enter in the search box for the next.${this.caveat()}`);
  }

  addFrame(node, left, width) {
    const label = width > 2 ? `${shortName(node.name)} ${share(node.us, this.root.us)}` : "";
    const element = add(this.box, "div", { textContent: label, title: this.describe(node), onclick: () => this.zoom(node) });
    const background = node.parent ? colourOf(node.name, this.hasKernels && !node.children.length) : "#d7dbe3";
    Object.assign(element.style, { top: `${node.depth * FRAME_HEIGHT}px`, left: `${left}%`, width: `${width}%`, background });
    element.classList.toggle("chosen", node === this.chosen);
    element.classList.toggle("unmatched", this.search.value.trim() !== "" && !node.isMatch);
    this.elements.set(node, element);
  }

  addSubtree(node, left, width) {
    this.addFrame(node, left, width);
    const whole = Math.max(node.us, sum(node.children.map((child) => child.us)));
    for (const child of node.children) {
      const itsWidth = (width * child.us) / whole;
      if (itsWidth > 0.15) this.addSubtree(child, left, itsWidth);
      left += itsWidth;
    }
  }

  draw() {
    this.box.replaceChildren();
    this.elements = new Map();
    this.choices.path = [];
    for (let node = this.focus; node.parent; node = node.parent) this.choices.path.unshift(node.name);
    for (let node = this.focus.parent; node; node = node.parent) this.addFrame(node, 0, 100);
    this.addSubtree(this.focus, 0, 100);
    this.box.style.height = `${(largestOf([...this.elements.keys()].map((node) => node.depth)) + 1) * FRAME_HEIGHT}px`;
  }
}
