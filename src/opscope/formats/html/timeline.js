// One step's events on their threads and streams.

const SLICE_HEIGHT = 17;

class Timeline {
  constructor(section, timeline, steps, onStep) {
    Object.assign(this, { steps, onStep, matches: [] });
    this.bars = steps.bars.filter((bar) => timeline.steps?.includes(bar.at) ?? true);
    this.layOut(timeline);
    const controls = add(section, "div", { className: "controls" });
    const titles = this.bars.map((bar) => stepTitle(bar, steps));
    this.choice = addChoice(controls, "Show", titles, (at) => this.showStep(this.bars[at]));
    this.scroller = add(section, "div", { className: "lanes" });
    this.view = new TimeCanvas(this.scroller, controls, {
      label: "Timeline",
      height: this.height,
      draw: (pen) => this.draw(pen),
      onPick: (us, y) => this.pick(us, y),
      anchor: () => this.chosen && this.chosen.start + this.chosen.length / 2,
      keys: {
        ArrowLeft: () => this.moveAlong(-1),
        ArrowRight: () => this.moveAlong(1),
        ArrowUp: () => this.moveAcross(-1),
        ArrowDown: () => this.moveAcross(1),
        Enter: () => this.zoomToChosen(),
        l: () => this.followLink(),
      },
    });
    this.view.canvas.ondblclick = () => this.zoomToChosen();
    this.link = addButton(controls, "Go to its kernel or op", () => this.followLink());
    this.link.hidden = !this.slices.some((slice) => slice.cause);
    this.search = addSearch(controls, "the timeline", () => this.find(this.search.value));
    onKeys(this.search, { Enter: () => this.showMatch(this.matches.indexOf(this.chosen) + 1) });
    this.readout = addReadout(section);
    addFaint(section, this.remarks(timeline));
    this.showStep(this.bars.find((bar) => bar.at === steps.typical));
  }

  remarks({ steps, leftOut }) {
    const sentences = ["Drag to pan. To zoom, hold Ctrl and turn the wheel, or press + or −. Press 0 to reset."];
    sentences.push("The arrow keys select an event, Enter zooms to it, and L jumps between a kernel and its op.");
    if (steps && steps.length < this.steps.count) sentences.push("This file holds only a typical step and the slowest step.");
    if (!steps && this.bars.length < this.steps.count) sentences.push("You can select only the steps in the chart above.");
    if (leftOut) sentences.push(`${count(leftOut)} of the shortest events are left out, or merged in the last lanes.`);
    if (steps) sentences.push("To see all events, write a trace with opscope report --trace and open it in Perfetto.");
    return sentences.join(" ");
  }

  layOut({ lanes, names, slices }) {
    this.lanes = lanes.map((lane) => ({ ...lane, rows: [] }));
    this.slices = slices.map(([lane, depth, start, length, name]) => {
      const row = (this.lanes[lane].rows[depth] ??= { slices: [] });
      const slice = { lane: this.lanes[lane], row, start, length, name: names[name], launched: [] };
      row.slices.push(slice);
      return slice;
    });
    slices.forEach(([, , , , , cause], at) => {
      this.slices[at].cause = this.slices[cause];
      this.slices[cause]?.launched.push(this.slices[at]);
    });
    this.height = 20;
    for (const lane of this.lanes) {
      lane.y = this.height;
      lane.rows.forEach((row, depth) => (row.y = lane.y + SLICE_HEIGHT * (depth + 1)));
      this.height += SLICE_HEIGHT * (lane.rows.length + 1) + 4;
    }
    this.rows = this.lanes.flatMap((lane) => lane.rows);
  }

  showStep(bar) {
    if (!this.bars.includes(bar)) {
      this.readout.textContent = `Step ${bar.step} is not in this file. The timeline still shows step ${this.bar.step}.`;
      return;
    }
    this.bar = bar;
    this.onStep(bar);
    this.choice.selectedIndex = this.bars.indexOf(bar);
    this.chosen = null;
    this.readout.textContent = "Select an event to see its time.";
    this.view.setWhole(bar.from, bar.to);
  }

  isInStep(slice) {
    return slice.start <= this.bar.to && slice.start + slice.length >= this.bar.from;
  }

  choose(slice) {
    if (!slice) return;
    const middle = slice.start + slice.length / 2;
    const [from, to] = this.view.whole;
    // A kernel's op may lie in an earlier step.
    if (!this.isInStep(slice)) this.view.whole = [Math.min(from, slice.start), Math.max(to, slice.start + slice.length)];
    this.chosen = slice;
    const sentences = [`${slice.name}\n${time(slice.length)} long, starting at ${time(slice.start)}, on ${slice.lane.title}.`];
    if (slice.cause) sentences.push(`Launched by ${slice.cause.name}.`);
    if (slice.launched.length) {
      const total = time(sum(slice.launched.map((kernel) => kernel.length)));
      sentences.push(`Its kernels and copies (${count(slice.launched.length)}) took ${total}.`);
    }
    this.readout.textContent = sentences.join(" ");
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

  pick(us, y) {
    const row = this.rows.find(({ y: top }) => y >= top && y < top + SLICE_HEIGHT);
    const slice = row && this.nearest(row, us);
    const reach = this.view.timeAt(4) - this.view.from;
    if (slice && us >= slice.start - reach && us <= slice.start + slice.length + reach) this.choose(slice);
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
    this.choose(this.chosen?.cause ?? this.chosen?.launched[0]);
  }

  zoomToChosen() {
    const { start, length } = this.chosen ?? {};
    if (this.chosen) this.view.show(start - length / 4, start + 1.25 * length);
  }

  barOf(slice) {
    return this.bars.find((bar) => slice.start >= bar.from && slice.start <= bar.to);
  }

  // The matches in the current step come first. Within each group, the longest comes first.
  find(text) {
    const matches = this.slices.filter((slice) => text && contains(slice.name, text) && (this.isInStep(slice) || this.barOf(slice)));
    this.matches = matches.sort((a, b) => this.isInStep(b) - this.isInStep(a) || b.length - a.length);
    if (matches.length) this.showMatch(0);
    else if (text) this.readout.textContent = "No event in this file has such a name.";
    this.view.draw();
  }

  findLongest(text) {
    this.find((this.search.value = text));
    this.matches.sort((a, b) => b.length - a.length);
    this.showMatch(0);
    return this.matches.length > 0;
  }

  showMatch(wanted) {
    const at = wanted % this.matches.length;
    const slice = this.matches[at];
    if (!slice) return;
    if (!this.isInStep(slice)) this.showStep(this.barOf(slice));
    this.choose(slice);
    this.readout.append(` This is match ${count(at + 1)} of ${count(this.matches.length)}. Press Enter in the search box for the next.`);
  }

  drawRow(pen, lane, row, textColour) {
    const { view } = this;
    let drawnUntil = -1;
    for (const slice of row.slices) {
      const [left, right] = [Math.max(0, view.x(slice.start)), Math.min(view.width, view.x(slice.start + slice.length))];
      if (right < left || right < drawnUntil) continue;
      drawnUntil = Math.max(right, left + 1);
      pen.globalAlpha = contains(slice.name, this.search?.value ?? "") ? 1 : 0.3;
      pen.fillStyle = slice.colour ??= lane.kind === "merged" ? "#b9c1cf" : colourOf(slice.name, lane.kind === "stream");
      pen.fillRect(left, row.y, Math.max(1, right - left - 0.5), SLICE_HEIGHT - 1);
      const letters = Math.floor((right - left - 6) / 6.2);
      if (letters < 3) continue;
      const name = shortName(slice.name);
      pen.fillStyle = textColour;
      pen.fillText(name.length > letters ? `${name.slice(0, letters - 1)}…` : name, left + 3, row.y + 8.5, right - left - 6);
    }
    pen.globalAlpha = 1;
  }

  draw(pen) {
    const [onColour, text] = [themeColour("on-colour"), themeColour("text")];
    for (const lane of this.lanes) {
      pen.fillStyle = text;
      pen.fillText(lane.title, 4, lane.y + 9);
      lane.rows.forEach((row) => this.drawRow(pen, lane, row, onColour));
    }
    if (!this.chosen) return;
    Object.assign(pen, { strokeStyle: text, lineWidth: 1.5 });
    const x = (us) => clamp(this.view.x(us), -1e4, 1e4);
    const linked = this.chosen.cause ? [this.chosen.cause] : this.chosen.launched;
    for (const { start, length, row } of [this.chosen, ...linked]) {
      pen.strokeRect(x(start), row.y, Math.max(1, x(start + length) - x(start)), SLICE_HEIGHT - 1);
      pen.moveTo(x(this.chosen.start), this.chosen.row.y + 8);
      pen.lineTo(x(start), row.y + 8);
    }
    pen.stroke();
  }
}
