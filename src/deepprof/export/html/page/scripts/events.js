// The program's own events in the chosen timeline: marks under the axis, and a list.

const MARK = 4;

class EventList {
  constructor(facts) {
    this.facts = facts;
  }

  show(timeline, chart) {
    const { events, events_dropped: dropped } = timeline;
    Object.assign(this, { events, chart, current: -1 });
    byId("events").hidden = !events.length && !dropped;
    byId("events-count").textContent =
      counted(events.length, "event") + (dropped ? `, and ${whole(dropped)} dropped` : "");
    const item = ({ start, function: fn, label }, index) =>
      element(
        "button",
        { onclick: () => this.#choose(index) },
        element("span", {}, duration(start)),
        element("span", { class: "quiet name" }, this.facts.names[fn]),
        element("code", {}, label),
      );
    fill(byId("events-list"), events.map(item));
  }

  step(by) {
    const count = this.events.length;
    if (count) this.#choose((Math.max(this.current + by, -1) + count) % count);
  }

  /** Whether there is one under the pointer. */
  point(time) {
    const reach = (MARK * this.chart.span) / this.chart.canvas.clientWidth;
    const distances = this.events.map(({ start }) => Math.abs(start - time));
    const least = distances.reduce((a, b) => Math.min(a, b), Infinity);
    if (least <= reach) this.#describe(distances.indexOf(least));
    return least <= reach;
  }

  #choose(index) {
    this.current = index;
    this.chart.look(this.events[index].start - this.chart.span / 2, this.chart.span);
    this.#describe(index);
  }

  #describe(index) {
    const { start, function: fn, label } = this.events[index];
    showDetails(byId("timeline-details"), functionLine(this.facts, fn), [
      figure(duration(start), "after the start"),
      element("span", {}, label),
    ]);
  }

  paint({ context, from, scale }, middle) {
    context.strokeStyle = palette.card;
    this.events.forEach(({ start }, index) => {
      const [x, size] = [(start - from) * scale, index === this.current ? 2 * MARK : MARK + 1];
      context.beginPath();
      context.moveTo(x - size, middle);
      context.lineTo(x, middle - size);
      context.lineTo(x + size, middle);
      context.lineTo(x, middle + size);
      context.closePath();
      context.fillStyle = palette.text;
      context.fill();
      context.stroke();
    });
  }
}
