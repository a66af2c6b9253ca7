// Above a timeline's calls: the time axis, and a lane that shows when the thread was off the CPU.

const AXIS = 20;
const LANE = 12;
const TICK_ROOM = 110;

class WaitLane {
  height = AXIS + LANE + 4;

  constructor(facts, events) {
    Object.assign(this, { facts, events });
  }

  /** `switches` holds the timeline's own rows. */
  show(timeline, switches) {
    Object.assign(this, { timeline, switches, current: -1 });
  }

  point(time) {
    if (this.events.point(time)) return;
    const { start, duration: length } = this.switches;
    const wait = start.findIndex((from, i) => time >= from && time < from + length[i]);
    if (wait >= 0) this.describe(wait);
  }

  /** Goes to the next wait, or the one before, and zooms so that it fills the middle. */
  step(chart, by) {
    const { start, duration: length } = this.switches;
    if (!start.length) return;
    this.current = (Math.max(this.current + by, -1) + start.length) % start.length;
    chart.look(start[this.current] - length[this.current] / 2, 2 * length[this.current]);
    this.describe(this.current);
  }

  describe(wait) {
    const { preempted, cpu, start, duration: length, function: fn } = this.switches;
    const [state, word] = STATES[preempted[wait] ? 2 : 1];
    showDetails(byId("timeline-details"), functionLine(this.facts, fn[wait]), [
      element("span", { class: `state ${state}` }, figure(duration(length[wait]), word)),
      figure(duration(start[wait]), "after the start"),
      cpu[wait] >= 0 && quiet(`resumed on CPU ${cpu[wait]}`),
    ]);
  }

  paintBehind(scene) {
    scene.context.globalAlpha = 0.16;
    this.#paintWaits(scene, this.height, scene.height);
    scene.context.globalAlpha = 1;
  }

  paintHead(scene) {
    const { context, width } = scene;
    context.fillStyle = palette.card;
    context.fillRect(0, 0, width, this.height);
    context.fillStyle = this.timeline.waits_known ? palette.running : palette.faded;
    context.fillRect(0, AXIS, width, LANE);
    this.#paintWaits(scene, AXIS, LANE);
    this.#paintAxis(scene);
    this.events.paint(scene, AXIS + LANE / 2);
  }

  #paintWaits({ context, width, from, scale }, y, height) {
    const { start, duration: length, preempted } = this.switches;
    for (let i = 0, painted = -1; i < start.length; i++) {
      const left = Math.max((start[i] - from) * scale, 0);
      const right = Math.min((start[i] + length[i] - from) * scale, width);
      if (right < left || right < painted) continue;
      painted = Math.max(right, left + 1);
      context.fillStyle = preempted[i] ? palette.preempted : palette.blocked;
      context.fillRect(left, y, painted - left, height);
    }
  }

  #paintAxis({ context, width, from, scale }) {
    const least = Math.max(TICK_ROOM / scale, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
    const [unit, size] = unitOf(from + width / scale);
    const decimals = Math.max(Math.ceil(Math.log10(size / step) - 1e-9), 0);
    const first = Math.ceil(from / step);
    for (let tick = 0; tick <= width / TICK_ROOM; tick++) {
      const ns = (first + tick) * step;
      const [x, label] = [
        Math.round((ns - from) * scale),
        `${(ns / size).toFixed(decimals)} ${unit}`,
      ];
      context.fillStyle = palette.tiny;
      context.fillRect(x, 2, 1, AXIS - 2);
      context.fillStyle = palette.quiet;
      if (x + 4 + context.measureText(label).width < width) context.fillText(label, x + 4, 13);
    }
  }
}
