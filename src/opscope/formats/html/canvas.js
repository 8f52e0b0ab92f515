// A canvas with time along its width. The user pans and zooms it with the pointer, the keys or three buttons.
class TimeCanvas {
  constructor(parent, controls, { label, height, draw, onPick, onHover, keys, anchor }) {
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
    this.followPointer(onPick, onHover);
    new ResizeObserver(() => {
      this.isLaidOut = true;
      this.draw();
    }).observe(this.canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  followPointer(onPick, onHover) {
    let pressed = null;
    this.canvas.onpointerdown = (event) => {
      pressed = { x: event.offsetX, from: this.from, hasMoved: false };
      this.canvas.setPointerCapture(event.pointerId);
    };
    this.canvas.onpointermove = (event) => {
      onHover?.(pressed ? null : event);
      if (!pressed || (!pressed.hasMoved && Math.abs(event.offsetX - pressed.x) < 4)) return;
      pressed.hasMoved = true;
      const from = pressed.from - (this.timeAt(event.offsetX) - this.timeAt(pressed.x));
      this.show(from, from + this.to - this.from);
    };
    this.canvas.onpointerup = (event) => {
      if (pressed && !pressed.hasMoved) onPick(this.timeAt(event.offsetX), event.offsetY);
      pressed = null;
    };
    this.canvas.onpointerleave = () => onHover?.(null);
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
    if (!this.canvas.isConnected) return; // Another rank is shown now.
    Object.assign(this.canvas.dataset, { from: this.from, to: this.to });
    if (!this.isLaidOut) return; // All that changes before the first frame is drawn once.
    this.width = this.canvas.clientWidth;
    Object.assign(this.canvas, { width: this.width * devicePixelRatio, height: this.height * devicePixelRatio });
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
