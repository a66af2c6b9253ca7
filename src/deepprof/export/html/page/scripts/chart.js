// A zoomable view of frames, with a cursor. The flame graph and the timeline are each one.

const FEWEST_ROWS = 4;
const USUAL_ROWS = 12;
const MOST_ROWS = 22;
const SLIVER = 0.01;

class Chart {
  frames = null;
  matches = null;
  cursor = 0;
  pointed = -1;
  /** The frame that was last zoomed to. */
  zoomed = 0;
  from = 0;
  span = 1;
  redraw = oncePerFrame(() => this.#draw());

  /** `describe` shows a frame's details. `overlay` is a WaitLane, or missing, as may be `moved`,
   * which hears of every change of the zoom. */
  constructor({ box, reset, facts, describe, overlay, moved }) {
    Object.assign(this, { box, reset, facts, describe, overlay, moved });
    this.head = overlay?.height ?? 0;
    this.canvas = box.querySelector("canvas");
    new ResizeObserver(this.redraw).observe(box);
    addEventListener("themechange", this.redraw);
    addEventListener("resize", this.redraw);
    for (const type of ["scroll", "focus", "blur"]) box.addEventListener(type, this.redraw);
    reset.addEventListener("click", () => {
      box.focus();
      this.zoomTo(0);
    });
    followGestures(this);
  }

  show(frames, zoomed = 0, mostRows = MOST_ROWS) {
    this.frames = frames;
    // Rows that hold only slivers are left to scrolling.
    const rows = Math.min(frames.rows, Math.max(frames.rowsWith(SLIVER) + 2, USUAL_ROWS));
    const height = this.head + clamp(rows, FEWEST_ROWS, mostRows) * ROW;
    this.box.style.height = this.canvas.style.height = `${height}px`;
    this.canvas.parentElement.style.height = `${Math.max(this.head + frames.rows * ROW, height)}px`;
    this.highlight(this.matches);
    this.zoomTo(frames.visible(zoomed));
  }

  /** `matches` has a flag for each function, or is null. */
  highlight(matches) {
    this.matches = matches;
    this.matchesBefore = null;
    if (matches && this.frames) {
      const { size, width, function: fn } = this.frames;
      const before = (this.matchesBefore = new Int32Array(size + 1));
      for (let i = 0; i < size; i++) before[i + 1] = before[i] + (width[i] ? matches[fn[i]] : 0);
    }
    this.redraw();
  }

  /** The zoom as text: nothing, a frame, or a frame with the start and length of what is in sight. */
  get view() {
    const { frames, zoomed, from, span } = this;
    const onFrame = from === frames.start[zoomed] && span === (frames.width[zoomed] || 1);
    return onFrame ? String(zoomed || "") : [zoomed, from, span].map(Math.round).join("_");
  }

  set view(text) {
    const [frame, from, span] = numbersIn(text);
    const known = frame < this.frames.size;
    this.zoomTo(known ? this.frames.visible(frame) : 0);
    if (known && span) this.look(from, span, this.zoomed);
  }

  /** Without `frame`, the one that was zoomed to stays so until all is in sight. */
  look(from, span, frame) {
    const all = this.frames.width[0] || 1;
    this.span = clamp(span, 1, all);
    this.from = clamp(from, 0, all - this.span);
    this.zoomed = frame ?? (this.span === all ? 0 : this.zoomed);
    this.reset.disabled = this.span === all && !this.zoomed;
    this.redraw();
    this.moved?.();
  }

  zoomTo(frame) {
    this.look(this.frames.start[frame], this.frames.width[frame], frame);
    const [y, { box }] = [this.frames.depth[frame] * ROW, this];
    if (y > box.scrollTop + box.clientHeight / 2) box.scrollTop = y - 3 * ROW;
    this.moveTo(frame);
  }

  zoomBy(factor, around) {
    const span = Math.max(this.span / factor, 1);
    this.look(around - ((around - this.from) * span) / this.span, span);
  }

  /** Puts the cursor on a frame, and brings that into sight. */
  moveTo(frame) {
    const { box, frames } = this;
    const [start, width] = [frames.start[frame], frames.width[frame]];
    if (start >= this.from + this.span || start + width <= this.from) {
      this.look(start + width / 2 - this.span / 2, this.span);
    }
    const y = frames.depth[frame] * ROW;
    box.scrollTop = clamp(box.scrollTop, y + this.head + 4 * ROW - box.clientHeight, y - ROW);
    this.cursor = frame;
    this.pointed = -1;
    this.describe(frame);
    this.redraw();
  }

  point(frame) {
    this.canvas.style.cursor = frame < 0 ? "" : "pointer";
    this.describe(frame < 0 ? this.cursor : frame);
    if (frame !== this.pointed) this.redraw();
    this.pointed = frame;
  }

  /** The time and the frame under a pointer, and whether that is above the rows. */
  under(event) {
    const { left, top, width } = this.canvas.getBoundingClientRect();
    const time = this.from + ((event.clientX - left) / width) * this.span;
    const y = event.clientY - top - this.head;
    const frame = y < 0 ? -1 : this.frames.at(Math.floor((y + this.box.scrollTop) / ROW), time);
    return { time, frame, inHead: y < 0 };
  }

  #draw() {
    const { canvas, frames, facts, matches, matchesBefore, from } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    if (!frames || !width) return;
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = palette.font;
    const sight = {
      width,
      height,
      from,
      scale: width / this.span,
      top: this.head - this.box.scrollTop,
    };
    const scene = { context, frames, facts, matches, matchesBefore, ...sight };
    this.overlay?.paintBehind(scene);
    paintFrames(scene);
    if (this.pointed >= 0) paintOutline(scene, this.pointed, 1);
    if (this.cursor || this.box.matches(":focus-visible")) paintOutline(scene, this.cursor, 2);
    this.overlay?.paintHead(scene);
  }
}
