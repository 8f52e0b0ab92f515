// The events of one scene on their threads and streams. A scene is a step, or the time before or after all steps.

const SLICE_HEIGHT = 17;
const MOST_LINKS_DRAWN = 40;
const OUTER_SCENES = { before: "Before the first step", after: "After the last step" };

function describeSlice(slice) {
  const [shapes, line, module] = slice.details;
  const facts = [shapes && `Shapes: ${shapes}`, line && `Line: ${line}`, module && `Module: ${module}`].filter(Boolean);
  const times = `${time(slice.length)} long, starting at ${time(slice.start)}, on ${slice.lane.title}.`;
  return { name: slice.name, times, facts };
}

class Timeline {
  constructor(section, timeline, steps, onStep) {
    Object.assign(this, { steps, onStep, scenes: timeline.scenes, matches: [], moments: [] });
    const earlier = kept.get("timeline");
    this.layOut(timeline);
    const controls = add(section, "div", { className: "controls" });
    for (const scene of this.scenes) scene.bar = steps.bars.find(({ at }) => at === scene.at);
    const titles = this.scenes.map(({ at, bar }) => OUTER_SCENES[at] ?? stepTitle(bar, steps));
    this.choice = addChoice(controls, "Show", titles, (position) => this.showScene(this.scenes[position].at));
    this.scroller = add(section, "div", { className: "lanes" });
    this.view = new TimeCanvas(this.scroller, controls, {
      label: "Timeline",
      height: this.height,
      draw: (pen) => this.draw(pen),
      onPick: (us, y) => this.choose(this.sliceAt(us, y)),
      onHover: (event) => this.hover(event),
      anchor: () => this.chosen && this.chosen.start + this.chosen.length / 2,
      keys: {
        ArrowLeft: () => this.moveAlong(-1),
        ArrowRight: () => this.moveAlong(1),
        ArrowUp: () => this.moveAcross(-1),
        ArrowDown: () => this.moveAcross(1),
        Enter: () => this.zoomToChosen(),
        l: () => this.followLink(),
        n: () => this.nextKernel(),
      },
    });
    this.view.canvas.ondblclick = () => this.zoomToChosen();
    if (this.slices.some((slice) => slice.cause)) {
      addButton(controls, "Go to its kernel or op", () => this.followLink());
      addButton(controls, "Next kernel", () => this.nextKernel());
    }
    this.search = addSearch(controls, "the timeline", () => this.find());
    onKeys(this.search, { Enter: () => this.showMatch(this.matches.indexOf(this.chosen) + 1) });
    this.tooltip = add(section, "p", { className: "tooltip", hidden: true });
    this.readout = addReadout(section);
    this.remarks = addFaint(section, "");
    this.restore(earlier);
  }

  get wanted() {
    return this.search.value.trim();
  }

  // Shows the step and the zoom that the user had for another rank.
  restore(earlier) {
    const scene = earlier && this.scenes.find(({ at, bar }) => (bar?.step ?? at) === earlier.step);
    this.showScene(scene?.at ?? this.steps.typical);
    if (scene && earlier.zoom) this.view.show(...earlier.zoom.map((us) => scene.from + us));
    this.listMatches();
  }

  keepChoices() {
    const { scene, view } = this;
    const isZoomed = Math.abs(view.from - scene.from) + Math.abs(view.to - scene.to) > 0.02;
    kept.set("timeline", { step: scene.bar?.step ?? scene.at, zoom: isZoomed && [view.from - scene.from, view.to - scene.from] });
  }

  sceneRemarks({ leftOut, bar }) {
    const sentences = ["Drag to pan. To zoom, hold Ctrl and turn the wheel, or press + or −. Press 0 to reset."];
    sentences.push("The arrow keys select an event, and Enter zooms to it. L jumps between an op and its kernel, and N goes to the next kernel.");
    if (leftOut) sentences.push(`Here, ${count(leftOut)} of the shortest events are left out, or merged in the last lanes.`);
    if (this.steps.bars.length < this.steps.count) sentences.push("You can select only the steps in the chart above.");
    if (bar && (leftOut || this.steps.bars.length < this.steps.count)) {
      sentences.push(`For all events of a step, make a report with an option such as --steps ${bar.step}:${bar.step + 1}.`);
    }
    return sentences.join(" ");
  }

  layOut({ lanes, names, slices, details, texts }) {
    this.lanes = lanes.map((lane) => ({ ...lane, rows: [] }));
    const allDetails = details.map((positions) => positions.map((at) => texts[at]));
    this.slices = slices.map(([laneAt, depth, start, length, name, , own]) => {
      const lane = this.lanes[laneAt];
      const row = (lane.rows[depth] ??= { slices: [] });
      const parent = lane.rows[depth - 1]?.slices.at(-1);
      const slice = { lane, row, parent, start, length, name: names[name], details: allDetails[own], launched: [] };
      row.slices.push(slice);
      return slice;
    });
    slices.forEach(([, , , , , cause], at) => {
      const kernel = this.slices[at];
      kernel.cause = this.slices[cause];
      for (let op = kernel.cause; op; op = op.parent) op.launched.push(kernel);
    });
    this.height = 20;
    for (const lane of this.lanes) {
      lane.y = this.height;
      lane.rows.forEach((row, depth) => (row.y = lane.y + SLICE_HEIGHT * (depth + 1)));
      this.height += SLICE_HEIGHT * (lane.rows.length + 1) + 4;
    }
    this.rows = this.lanes.flatMap((lane) => lane.rows);
  }

  showScene(at) {
    this.scene = this.scenes.find((scene) => scene.at === at);
    if (this.scene.bar) this.onStep(at);
    this.choice.selectedIndex = this.scenes.indexOf(this.scene);
    this.chosen = null;
    this.moments = [];
    this.readout.textContent = "Select an event to see its details.";
    this.remarks.textContent = this.sceneRemarks(this.scene);
    this.view.setWhole(this.scene.from, this.scene.until);
    this.view.show(this.scene.from, this.scene.to);
  }

  showFinding({ step, moments, cause }) {
    this.showScene(step);
    this.moments = moments;
    const total = time(sum(moments.map(([from, to]) => to - from)));
    this.readout.textContent = `The red bands mark where ${cause} takes ${total} of step ${this.scene.bar.step}.`;
    this.view.draw();
  }

  isIn(scene, slice) {
    return slice.start <= scene.until && slice.start + slice.length >= scene.from;
  }

  isInStep(slice) {
    return this.isIn(this.scene, slice);
  }

  choose(slice) {
    if (!slice) return;
    const middle = slice.start + slice.length / 2;
    const [from, to] = this.view.whole;
    // A kernel's op may lie in an earlier step.
    if (!this.isInStep(slice)) this.view.whole = [Math.min(from, slice.start), Math.max(to, slice.start + slice.length)];
    this.chosen = slice;
    // The op whose kernels the user goes through.
    if (!slice.cause) this.launcher = slice;
    else if (!this.launcher?.launched.includes(slice)) this.launcher = slice.cause;
    const { name, times, facts } = describeSlice(slice);
    const sentences = [times];
    const { launched } = this.launcher;
    if (slice.cause) {
      sentences.push(`Launched by ${slice.cause.name}.`);
      if (launched.length > 1) sentences.push(`It is ${launched.indexOf(slice) + 1} of the ${count(launched.length)} kernels of ${this.launcher.name}.`);
    } else if (launched.length) {
      sentences.push(`Its kernels and copies (${count(launched.length)}) took ${time(sum(launched.map((kernel) => kernel.length)))}.`);
    }
    this.readout.textContent = [name, sentences.join(" "), facts.join(" · ")].filter(Boolean).join("\n");
    const { scrollTop, clientHeight } = this.scroller;
    this.scroller.scrollTop = clamp(scrollTop, slice.row.y + SLICE_HEIGHT - clientHeight, slice.row.y - 2 * SLICE_HEIGHT);
    const isInView = slice.start <= this.view.to && slice.start + slice.length >= this.view.from;
    this.view.bringIntoView(isInView ? this.view.from : middle);
  }

  nearest(row, us) {
    const distance = (slice) => Math.max(slice.start - us, us - slice.start - slice.length, 0);
    const candidates = row.slices.filter((slice) => this.isInStep(slice));
    return candidates.reduce((best, slice) => (distance(slice) < distance(best) ? slice : best), candidates[0]);
  }

  sliceAt(us, y) {
    const row = this.rows.find(({ y: top }) => y >= top && y < top + SLICE_HEIGHT);
    const slice = row && this.nearest(row, us);
    const reach = this.view.timeAt(4) - this.view.from;
    return slice && us >= slice.start - reach && us <= slice.start + slice.length + reach ? slice : null;
  }

  hover(event) {
    const slice = event && this.sliceAt(this.view.timeAt(event.offsetX), event.offsetY);
    this.tooltip.hidden = !slice;
    if (!slice) return;
    const { name, facts } = describeSlice(slice);
    this.tooltip.textContent = [name.slice(0, 200), time(slice.length), ...facts].join("\n");
    this.tooltip.style.left = "0";
    const { clientWidth, clientHeight } = document.documentElement;
    const { width, height } = this.tooltip.getBoundingClientRect();
    const top = event.clientY + height + 24 < clientHeight ? event.clientY + 10 : event.clientY - height - 16;
    Object.assign(this.tooltip.style, { left: `${clamp(event.clientX + 12, 0, clientWidth - width - 4)}px`, top: `${top}px` });
  }

  moveAlong(direction) {
    if (!this.chosen) return this.moveAcross(1);
    const { slices } = this.chosen.row;
    const next = slices[slices.indexOf(this.chosen) + direction];
    if (next && this.isInStep(next)) this.choose(next);
  }

  moveAcross(direction) {
    const us = this.chosen ? Math.max(this.chosen.start, this.view.from) : this.view.from;
    for (let at = this.rows.indexOf(this.chosen?.row) + direction; this.rows[at]; at += direction) {
      const slice = this.nearest(this.rows[at], us);
      if (slice) return this.choose(slice);
    }
  }

  followLink() {
    if (this.chosen) this.choose(this.chosen.cause ? this.launcher : this.chosen.launched[0]);
  }

  nextKernel() {
    const launched = this.chosen ? this.launcher.launched : [];
    this.choose(launched[(launched.indexOf(this.chosen) + 1) % launched.length]);
  }

  zoomToChosen() {
    const { start, length } = this.chosen ?? {};
    if (this.chosen) this.view.show(start - length / 4, start + 1.25 * length);
  }

  // The matches in the current scene come first. Within each group, the longest comes first.
  listMatches() {
    const { wanted } = this;
    const byName = new Map();
    for (const slice of this.slices) {
      if (!byName.has(slice.name)) byName.set(slice.name, isFound(slice.name, wanted));
      slice.isDimmed = !byName.get(slice.name);
    }
    const matches = wanted ? this.slices.filter((slice) => !slice.isDimmed) : [];
    this.matches = matches.sort((a, b) => this.isInStep(b) - this.isInStep(a) || b.length - a.length);
    this.view.draw();
  }

  find() {
    this.listMatches();
    if (this.matches.length) return this.showMatch(0);
    const isComplete = this.steps.bars.length === this.steps.count && !this.scenes.some(({ leftOut }) => leftOut);
    const nothing = isComplete ? "No event has such a name." : "No event in this file has such a name, but the file leaves some events out.";
    this.readout.textContent = this.wanted ? nothing : "";
  }

  showMatch(wanted) {
    const at = wanted % this.matches.length;
    const slice = this.matches[at];
    if (!slice) return;
    const home = this.scenes.findLast((scene) => scene.from <= slice.start && this.isIn(scene, slice));
    if (!this.isInStep(slice) && home) this.showScene(home.at);
    this.choose(slice);
    this.readout.append(`\nThis is match ${count(at + 1)} of ${count(this.matches.length)}. Press Enter in the search box for the next.`);
  }

  drawRow(pen, lane, row, colours) {
    const { view } = this;
    let drawnUntil = -1;
    for (const slice of row.slices) {
      const [left, right] = [Math.max(0, view.x(slice.start)), Math.min(view.width, view.x(slice.start + slice.length))];
      if (right < left || right < drawnUntil) continue;
      drawnUntil = Math.max(right, left + 1);
      slice.colour ??= lane.kind === "merged" ? "#b9c1cf" : colourOf(slice.name, lane.kind === "stream");
      pen.fillStyle = slice.isDimmed ? colours.dimmed : slice.colour;
      pen.fillRect(left, row.y, Math.max(1, right - left - 0.5), SLICE_HEIGHT - 1);
      const letters = Math.floor((right - left - 6) / 6.2);
      if (letters < 3) continue;
      const name = shortName(slice.name);
      pen.fillStyle = slice.isDimmed ? colours.text : colours.onColour;
      pen.fillText(name.length > letters ? `${name.slice(0, letters - 1)}…` : name, left + 3, row.y + 8.5, right - left - 6);
    }
  }

  draw(pen) {
    this.keepChoices();
    const colours = { onColour: themeColour("on-colour"), text: themeColour("text"), dimmed: themeColour("line") };
    const x = (us) => clamp(this.view.x(us), -1e4, 1e4);
    pen.fillStyle = themeColour("alarm");
    for (const [from, to] of this.moments) {
      const width = Math.max(1, x(to) - x(from));
      pen.globalAlpha = 0.18;
      pen.fillRect(x(from), 16, width, this.height);
      pen.globalAlpha = 1;
      pen.fillRect(x(from), 16, width, 4);
    }
    for (const lane of this.lanes) {
      pen.fillStyle = colours.text;
      pen.fillText(lane.title, 4, lane.y + 9);
      lane.rows.forEach((row) => this.drawRow(pen, lane, row, colours));
    }
    if (!this.chosen) return;
    Object.assign(pen, { strokeStyle: colours.text, lineWidth: 1.5 });
    const linked = this.chosen.cause ? [this.chosen.cause] : this.chosen.launched.slice(0, MOST_LINKS_DRAWN);
    for (const { start, length, row } of [this.chosen, ...linked]) {
      pen.strokeRect(x(start), row.y, Math.max(1, x(start + length) - x(start)), SLICE_HEIGHT - 1);
      pen.moveTo(x(this.chosen.start), this.chosen.row.y + 8);
      pen.lineTo(x(start), row.y + 8);
    }
    pen.stroke();
  }
}
