// One device's memory over time, with its roles and owners at a chosen moment. The first choice is the peak.

const ROLE_COLOURS = {
  parameter: "#4c86e8",
  gradient: "#f08a4b",
  optimizer_state: "#9b72d9",
  activation: "#45b58a",
  input: "#e3b93c",
  temporary: "#8fa0b8",
  unknown: "#c3c9d3",
  allocated: "#4c86e8",
};
const MEMORY_HEIGHT = 220;

class MemoryChart {
  constructor(section, memory) {
    Object.assign(this, { memory, roles: Object.keys(memory.roles) });
    this.totals = memory.times.map((_, at) => sum(this.roles.map((role) => memory.roles[role][at])));
    this.peak = largestOf(this.totals);
    const controls = add(section, "div", { className: "controls" });
    add(controls, "h3", memory.device);
    const toPeak = () => this.choose(this.totals.indexOf(this.peak));
    addButton(controls, "Go to the peak", toPeak);
    this.view = new TimeCanvas(section, controls, {
      label: `Memory of ${memory.device} over time`,
      height: MEMORY_HEIGHT,
      draw: (pen) => this.draw(pen),
      onPick: (us) => this.choose(memory.times.findLastIndex((moment) => moment <= us)),
      anchor: () => memory.times[this.chosen],
      keys: {
        ArrowLeft: (event) => this.choose(this.chosen - (event.shiftKey ? 25 : 1)),
        ArrowRight: (event) => this.choose(this.chosen + (event.shiftKey ? 25 : 1)),
        Home: () => this.choose(0),
        End: () => this.choose(Infinity),
        p: toPeak,
      },
    });
    this.leakLegend = add(section, "ul", { className: "legend leak" });
    this.readout = add(section, "p", { className: "moment", ariaLive: "polite" });
    this.legend = add(section, "ul", { className: "legend roles" });
    this.owners = add(section, "ul", { className: "owners" });
    const sentences = ["Click a moment, or move with the arrow keys (faster with Shift). P goes to the peak, + and − zoom, and 0 resets."];
    if (memory.times.length < memory.changes) {
      sentences.push(`The chart shows ${count(memory.times.length)} of ${count(memory.changes)} changes: the high and low of each interval.`);
    }
    addFaint(section, sentences.join(" "));
    this.view.setWhole(memory.times[0], memory.times.at(-1) + (memory.times.at(-1) - memory.times[0]) / 200);
    toPeak();
  }

  choose(wanted) {
    const { times, roles, owners, modules } = this.memory;
    const at = (this.chosen = clamp(wanted, 0, times.length - 1));
    const total = this.totals[at];
    this.readout.textContent = `At ${time(times[at])}${total === this.peak ? ", the peak" : ""}: ${size(total)}`;
    this.legend.replaceChildren();
    for (const role of this.roles) addLegendEntry(this.legend, ROLE_COLOURS[role], `${role} ${size(roles[role][at])}`);
    this.owners.replaceChildren();
    for (const [module, ...sizes] of owners[at] ?? []) {
      const entry = add(this.owners, "li");
      add(entry, "strong", size(sum(sizes)));
      entry.append(` ${modules[module]} `);
      const parts = this.roles.flatMap((role, position) => (sizes[position] ? `${role} ${size(sizes[position])}` : []));
      add(entry, "span", { className: "faint", textContent: parts.join(", ") });
    }
    const rest = owners[at] ? total - sum(owners[at].flatMap(([, ...sizes]) => sizes)) : 0;
    if (rest > 0) add(add(this.owners, "li"), "strong", size(rest)).after(" all smaller owners");
    this.view.bringIntoView(times[at]);
  }

  markLeak(growth) {
    this.growth = growth;
    addLegendEntry(this.leakLegend, themeColour("alarm"), `The line shows what has leaked: ${size(growth.at(-1)[1])} by its end.`);
    this.leakLegend.replaceChildren(this.leakLegend.lastChild);
    this.choose(this.memory.times.findLastIndex((moment) => moment <= growth.at(-1)[0]));
  }

  draw(pen) {
    const { times, roles } = this.memory;
    const x = (at) => clamp(this.view.x(times[at] ?? Infinity), -1, this.view.width + 1);
    const y = (bytes) => MEMORY_HEIGHT - ((MEMORY_HEIGHT - 36) * bytes) / (this.peak || 1);
    // From the top down, each area is drawn over the one before.
    let tops = this.totals;
    for (const role of [...this.roles].reverse()) {
      pen.beginPath();
      pen.moveTo(x(0), MEMORY_HEIGHT);
      tops.forEach((bytes, at) => {
        pen.lineTo(x(at), y(bytes));
        pen.lineTo(x(at + 1), y(bytes));
      });
      pen.lineTo(x(times.length), MEMORY_HEIGHT);
      pen.fillStyle = ROLE_COLOURS[role];
      pen.fill();
      tops = tops.map((bytes, at) => bytes - roles[role][at]);
    }
    pen.beginPath();
    for (const [us, bytes] of this.growth ?? []) pen.lineTo(this.view.x(us), y(bytes));
    Object.assign(pen, { strokeStyle: themeColour("alarm"), lineWidth: 3 });
    pen.stroke();
    pen.fillStyle = themeColour("faint");
    pen.fillRect(0, y(this.peak), this.view.width, 0.5);
    pen.fillText(`peak ${size(this.peak)}`, 4, y(this.peak) - 8);
    pen.fillStyle = themeColour("text");
    pen.fillRect(x(this.chosen) - 0.75, 18, 1.5, MEMORY_HEIGHT);
  }
}
