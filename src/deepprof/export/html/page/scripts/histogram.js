// The latency histogram. A range is the places of its first and last bands, or null for all.

const FEWEST_COLUMNS = 12;
const AXIS_LABEL = 76;

const timesOf = (band) =>
  band.running_ns === null ? [1, 0, 0] : [band.running_ns, band.blocked_ns, band.preempted_ns];
const invocationsIn = (bands) => bands.reduce((sum, band) => sum + band.invocations, 0);
const limitsOf = (bands) => `${duration(bands[0].from_ns)} to ${duration(bands.at(-1).below_ns)}`;

class Histogram {
  bands = [];
  range = null;
  anchor = 0;
  active = 0;

  constructor(choose) {
    this.box = byId("bands");
    this.choose = choose;
    for (const name of ["all", "typical", "slow"]) {
      byId(`range-${name}`).addEventListener("click", () => choose(this.presets[name]));
    }
    this.#followPointer();
    this.#followKeys();
    new ResizeObserver(() => this.#labelAxis()).observe(this.box);
  }

  show({ bands, explanation }) {
    this.bands = bands;
    this.presets = { all: null, typical: explanation.typical, slow: explanation.slow };
    this.anchor = this.active = 0;
    const spanned = bands.length ? bands.at(-1).band - bands[0].band + 1 : 0;
    this.columns = Math.max(spanned, FEWEST_COLUMNS);
    this.firstBand = (bands[0]?.band ?? 0) - ((this.columns - spanned) >> 1);
    this.box.style.gridTemplateColumns = bands.length ? `repeat(${this.columns}, 1fr)` : "";
    const most = Math.max(1, ...bands.map((band) => band.invocations));
    this.options = bands.map((band, place) => {
      const height = `${(98 * Math.log(2 * band.invocations)) / Math.log(2 * most)}%`;
      const attributes = {
        id: `band-${place}`,
        class: "band",
        role: "option",
        "aria-label": `${limitsOf([band])}: ${counted(band.invocations, "invocation")}`,
        style: { "grid-column": band.band - this.firstBand + 1 },
      };
      const bar = element("div", { style: { height } }, ...stateStripes(timesOf(band)));
      return element("div", attributes, bar);
    });
    const none = element("p", { class: "empty" }, "No invocation finished with a tree.");
    fill(this.box, bands.length ? this.options : [none]);
    this.#labelAxis();
  }

  mark(range) {
    this.range = range;
    if (range && String(range) !== String(this.#spanned())) [this.active, this.anchor] = range;
    this.options.forEach((option, place) => {
      option.setAttribute("aria-selected", !range || (place >= range[0] && place <= range[1]));
      option.classList.toggle("active", place === this.active);
    });
    this.box.setAttribute("aria-activedescendant", this.options[this.active]?.id ?? "");
    for (const [name, preset] of Object.entries(this.presets)) {
      const button = byId(`range-${name}`);
      button.disabled = name !== "all" && !preset;
      button.setAttribute("aria-pressed", !button.disabled && String(preset) === String(range));
    }
    this.#describe(range);
  }

  /** From the numbers of the first and the last band. Null if no band lies between them. */
  rangeOf([low, high]) {
    const held = ({ band }) => band >= low && band <= high;
    const first = this.bands.findIndex(held);
    return first < 0 ? null : [first, this.bands.findLastIndex(held)];
  }

  within(range) {
    return range ? this.bands.slice(range[0], range[1] + 1) : this.bands;
  }

  #describe(range) {
    const bands = this.within(range);
    if (!bands.length) return showDetails(byId("band-details"));
    const count = invocationsIn(bands);
    const sum = (of) => bands.reduce((ns, band) => ns + of(band) * band.invocations, 0);
    const times = STATES.map((_, state) => sum((band) => timesOf(band)[state]));
    return showDetails(
      byId("band-details"),
      [
        figure(limitsOf(bands), ""),
        figure(whole(count), `(${percent(count / invocationsIn(this.bands))})`),
        figure(duration(sum((band) => band.mean_ns) / count), "on average"),
      ],
      bands[0].running_ns === null ? [quiet("Waiting is not known.")] : stateFigures(times),
    );
  }

  #labelAxis() {
    const { clientWidth } = this.box;
    const labels = [];
    const last = this.bands.at(-1);
    const end = last ? (last.band + 1 - this.firstBand) / this.columns : 0;
    let free = 0;
    for (const band of this.bands) {
      const share = (band.band - this.firstBand) / this.columns;
      const x = share * clientWidth;
      if (x < free || x > end * clientWidth - 1.6 * AXIS_LABEL) continue;
      labels.push(element("span", { style: { left: `${100 * share}%` } }, duration(band.from_ns)));
      free = x + AXIS_LABEL;
    }
    const atEnd = { class: "end", style: { right: `${100 - 100 * end}%` } };
    labels.push(last && element("span", atEnd, duration(last.below_ns)));
    fill(byId("band-axis"), labels);
  }

  #spanned() {
    return [Math.min(this.anchor, this.active), Math.max(this.anchor, this.active)];
  }

  #reach(place, extend) {
    if (!this.bands.length) return;
    this.active = clamp(place, 0, this.bands.length - 1);
    if (!extend) this.anchor = this.active;
    if (String(this.#spanned()) !== String(this.range)) this.choose(this.#spanned());
  }

  #nearest(event) {
    const { left, width } = this.box.getBoundingClientRect();
    const at = this.firstBand + ((event.clientX - left) / width) * this.columns - 0.5;
    const distances = this.bands.map(({ band }) => Math.abs(band - at));
    return distances.indexOf(Math.min(...distances));
  }

  #followPointer() {
    const { box } = this;
    box.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      box.setPointerCapture(event.pointerId);
      this.#reach(this.#nearest(event), event.shiftKey);
    });
    box.addEventListener("pointermove", (event) => {
      const place = this.#nearest(event);
      if (box.hasPointerCapture(event.pointerId)) this.#reach(place, true);
      else this.#describe([place, place]);
    });
    box.addEventListener("pointerleave", () => this.#describe(this.range));
    box.addEventListener("dblclick", () => this.choose(null));
  }

  #followKeys() {
    const step = (by) => (event) =>
      this.#reach(this.active + (this.range || event.shiftKey ? by : 0), event.shiftKey);
    onKeys(this.box, {
      ArrowLeft: step(-1),
      ArrowRight: step(1),
      Home: (event) => this.#reach(0, event.shiftKey),
      End: (event) => this.#reach(Infinity, event.shiftKey),
      Escape: () => this.choose(null),
    });
  }
}
