// The flame graph. The top row is the whole time, and each row below it shows what the row above calls.

const FRAME_HEIGHT = 20;

class FlameGraph {
  constructor(section, flames) {
    this.flames = flames;
    const controls = add(section, "div", { className: "controls" });
    this.choice = addChoice(controls, "Time of", flames.map((flame) => flame.title), (at) => this.load(flames[at]));
    addButton(controls, "Back", () => this.back());
    addButton(controls, "Reset", () => this.zoom(this.root));
    this.search = addSearch(controls, "the flame graph", () => this.showMatches());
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
    this.load(flames[0]);
  }

  load({ title, nodes, names, total, leftOut }) {
    this.root = { name: "all", us: total, depth: 0, children: [] };
    this.nodes = [];
    for (const [parentAt, name, us, calls] of nodes) {
      const parent = this.nodes[parentAt] ?? this.root;
      this.nodes.push({ name: names[name], us, calls, parent, depth: parent.depth + 1, children: [] });
      parent.children.push(this.nodes.at(-1));
    }
    for (const node of [this.root, ...this.nodes]) node.children.sort((a, b) => b.us - a.us);
    this.isWhole = !leftOut;
    this.hasKernels = title === "Kernels";
    this.history = [];
    this.focus = this.chosen = this.root;
    this.remarks.textContent =
      "Click a box to zoom in and see narrower paths. The arrow keys select a box, Enter zooms in, and Backspace goes back." +
      (leftOut ? ` ${count(leftOut)} small paths are not in this file. Their time is included in their callers.` : "");
    this.showMatches();
  }

  describe(node) {
    const calls = node.calls ? `, in ${count(node.calls)} ${node.calls === 1 ? "call" : "calls"}` : "";
    return `${node.name}\n${time(node.us)}, ${share(node.us, this.root.us)} of the total${calls}`;
  }

  choose(node) {
    if (!node) return;
    this.chosen = node;
    if (!this.elements.has(node)) this.focus = node;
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

  // Returns the outermost matches, whose times can be added up.
  showMatches() {
    const wanted = this.search.value;
    const outermost = [];
    for (const node of this.nodes) {
      node.isMatch = wanted !== "" && contains(node.name, wanted);
      node.isInMatch = node.isMatch || node.parent.isInMatch;
      if (node.isMatch && !node.parent.isInMatch) outermost.push(node);
    }
    this.draw();
    const us = sum(outermost.map((node) => node.us));
    const result = `${count(outermost.length)} paths match: ${time(us)}, ${share(us, this.root.us)} of the total.`;
    const caveat = this.isWhole ? "" : " More may match among the small paths that are not in this file.";
    this.readout.textContent = wanted ? result + caveat : this.describe(this.chosen);
    const largest = outermost.reduce((best, node) => (node.us > best.us ? node : best), outermost[0]);
    if (largest) this.box.scrollTop = largest.depth * FRAME_HEIGHT - this.box.clientHeight / 2;
    return outermost;
  }

  find(text) {
    this.search.value = text;
    return this.flames.some((flame, at) => {
      this.choice.selectedIndex = at;
      this.load(flame);
      return this.showMatches().length > 0;
    });
  }

  addFrame(node, left, width) {
    const label = width > 2 ? `${shortName(node.name)} ${share(node.us, this.root.us)}` : "";
    const element = add(this.box, "div", { textContent: label, title: this.describe(node), onclick: () => this.zoom(node) });
    const background = node.parent ? colourOf(node.name, this.hasKernels && !node.children.length) : "#d7dbe3";
    Object.assign(element.style, { top: `${node.depth * FRAME_HEIGHT}px`, left: `${left}%`, width: `${width}%`, background });
    element.classList.toggle("chosen", node === this.chosen);
    element.classList.toggle("unmatched", this.search.value !== "" && !node.isMatch);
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
    for (let node = this.focus.parent; node; node = node.parent) this.addFrame(node, 0, 100);
    this.addSubtree(this.focus, 0, 100);
    this.box.style.height = `${(largestOf([...this.elements.keys()].map((node) => node.depth)) + 1) * FRAME_HEIGHT}px`;
  }
}
