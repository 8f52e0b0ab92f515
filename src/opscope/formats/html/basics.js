// The helpers that all views share. A name from a profile is always set as text, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);

function add(parent, tag, properties = {}) {
  const element = parent.appendChild(document.createElement(tag));
  return Object.assign(element, typeof properties === "string" ? { textContent: properties } : properties);
}

const addFaint = (parent, text) => add(parent, "p", { className: "faint", textContent: text });
const addButton = (parent, text, onclick) => add(parent, "button", { type: "button", textContent: text, onclick });
const addReadout = (parent) => add(parent, "p", { className: "readout", ariaLive: "polite" });

function addSearch(parent, what, oninput) {
  return add(parent, "input", { type: "search", placeholder: "Search", ariaLabel: `Search ${what}`, oninput });
}

function addChoice(parent, label, texts, onChoice) {
  const select = add(add(parent, "label", `${label} `), "select", { ariaLabel: label });
  texts.forEach((text) => add(select, "option", text));
  select.onchange = () => onChoice(select.selectedIndex);
  return select;
}

function addLegendEntry(legend, colour, text) {
  const entry = add(legend, "li");
  add(entry, "span", { className: "swatch" }).style.background = colour;
  entry.append(text);
}

function onKeys(element, actions) {
  element.onkeydown = (event) => {
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    if (!Object.hasOwn(actions, key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[key](event);
  };
}

// The next three functions round as units.py does: an exact tie goes to the even digit.
function fixed(value, digits) {
  const isTie = Number.isInteger(value * 2 ** (digits + 1)) && !Number.isInteger(value * 2 ** digits);
  return (isTie ? (2 * Math.round((value * 10 ** digits) / 2)) / 10 ** digits : value).toFixed(digits);
}

function time(us) {
  const [divisor, unit] = us >= 1e6 ? [1e6, "s"] : us >= 1e3 ? [1e3, "ms"] : [1, "us"];
  return fixed(us / divisor, 3) + unit;
}

function size(bytes) {
  const power = [3, 2, 1].find((exponent) => Math.abs(bytes) >= 1024 ** exponent);
  return power ? `${fixed(bytes / 1024 ** power, 2)} ${["KB", "MB", "GB"][power - 1]}` : `${bytes} B`;
}

const share = (part, whole) => `${fixed((100 * part) / (whole || 1), 2)}%`;
const count = (number) => number.toLocaleString("en");
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const largestOf = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const contains = (text, wanted) => text.toLowerCase().includes(wanted.toLowerCase());
const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

// Returns a name for a narrow box. The part that differs most from the neighbours' names comes first.
function shortName(name) {
  const [, file, line, functionName] = name.slice(-300).match(/([^/]*)\((\d+)\): (.*)$/) ?? [];
  return file ? `${functionName} ${file}:${line}` : name.replace(/^(autograd::engine::evaluate_function: |nn\.Module: |void )/, "");
}

function colourOf(name, isKernel = false) {
  const shade = [...name.slice(0, 60)].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 997, 0);
  let hue = 135;
  if (isKernel) hue = /ccl/i.test(name) ? 335 : 265;
  else if (/Backward|autograd::/.test(name)) hue = 18;
  else if (/^\w+::|^(cuda|hip)/.test(name)) hue = 204;
  else if (/\(\d+\): |^<built-in|^nn\.Module/.test(name)) hue = 42;
  return `hsl(${hue + (shade % 16)} ${hue === 135 ? 45 : 78}% ${75 + (shade % 9)}%)`;
}

// A canvas with time along its width. The user pans and zooms it with the pointer, the keys or three buttons.
class TimeCanvas {
  constructor(parent, controls, { label, height, draw, onPick, keys, anchor }) {
    this.canvas = add(parent, "canvas", { tabIndex: 0, role: "application", ariaLabel: label });
    this.canvas.style.height = `${height}px`;
    Object.assign(this, { height, drawContent: draw, from: 0, to: 1, whole: [0, 1] });
    const zoomIn = () => this.zoom(0.5, anchor());
    const zoomOut = () => this.zoom(2, anchor());
    const reset = () => this.show(...this.whole);
    addButton(controls, "Zoom in", zoomIn);
    addButton(controls, "Zoom out", zoomOut);
    addButton(controls, "Reset", reset);
    onKeys(this.canvas, { "+": zoomIn, "=": zoomIn, "-": zoomOut, 0: reset, Escape: reset, ...keys });
    this.followPointer(onPick);
    new ResizeObserver(() => this.draw()).observe(this.canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  followPointer(onPick) {
    let pressed = null;
    this.canvas.onpointerdown = (event) => {
      pressed = { x: event.offsetX, from: this.from, hasMoved: false };
      this.canvas.setPointerCapture(event.pointerId);
    };
    this.canvas.onpointermove = (event) => {
      if (!pressed || (!pressed.hasMoved && Math.abs(event.offsetX - pressed.x) < 4)) return;
      pressed.hasMoved = true;
      const from = pressed.from - (this.timeAt(event.offsetX) - this.timeAt(pressed.x));
      this.show(from, from + this.to - this.from);
    };
    this.canvas.onpointerup = (event) => {
      if (pressed && !pressed.hasMoved) onPick(this.timeAt(event.offsetX), event.offsetY);
      pressed = null;
    };
    this.canvas.onpointercancel = () => (pressed = null);
    this.canvas.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return; // The wheel alone scrolls the page.
      event.preventDefault();
      this.zoom(Math.exp(clamp(event.deltaY, -60, 60) / 150), this.timeAt(event.offsetX));
    };
  }

  x(us) {
    return ((us - this.from) / (this.to - this.from)) * this.width;
  }

  timeAt(x) {
    return this.from + (x / this.width) * (this.to - this.from);
  }

  setWhole(from, to) {
    this.whole = [from, Math.max(to, from + 0.01)];
    this.show(...this.whole);
  }

  show(from, to) {
    const [first, last] = this.whole;
    const length = clamp(to - from, 0.01, last - first);
    this.from = clamp(from, first, last - length);
    this.to = this.from + length;
    this.draw();
  }

  zoom(factor, around) {
    if (!(around >= this.from && around <= this.to)) around = (this.from + this.to) / 2;
    this.show(around - (around - this.from) * factor, around + (this.to - around) * factor);
  }

  bringIntoView(us) {
    const half = (this.to - this.from) / 2;
    if (us < this.from || us > this.to) this.show(us - half, us + half);
    else this.draw();
  }

  draw() {
    this.width = this.canvas.clientWidth;
    Object.assign(this.canvas, { width: this.width * devicePixelRatio, height: this.height * devicePixelRatio });
    Object.assign(this.canvas.dataset, { from: this.from, to: this.to });
    const pen = this.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
    const [line, faint, ticks] = [themeColour("line"), themeColour("faint"), Math.ceil(this.width / 170)];
    for (let tick = 0; tick < ticks; tick++) {
      const x = Math.round((tick * this.width) / ticks);
      pen.fillStyle = line;
      pen.fillRect(x, 0, 1, this.height);
      pen.fillStyle = faint;
      pen.fillText(tick ? `+${time(this.timeAt(x) - this.from)}` : time(this.from), x + 4, 9);
    }
    this.drawContent(pen);
  }
}
