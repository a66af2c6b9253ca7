// The list of kept invocations, and the chosen one's calls in time.

function rowsOf(table, first, count) {
  const columns = Object.entries(table);
  return Object.fromEntries(
    columns.map(([name, all]) => [name, all.subarray(first, first + count)]),
  );
}

/** The root's own call is added if it is missing. */
function framesOfCalls(calls, timeline, rootFunction) {
  const skipped = calls.depth[0] === 0 ? 1 : 0;
  const afterRoot = (first, rest) => {
    const column = new Float64Array(1 + rest.length - skipped).fill(first, 0, 1);
    column.set(rest.subarray(skipped), 1);
    return column;
  };
  const [start, width] = [
    afterRoot(0, calls.start),
    afterRoot(timeline.duration_ns, calls.duration),
  ];
  const [depth, fn] = [afterRoot(0, calls.depth), afterRoot(rootFunction, calls.function)];
  // A call that was not timed is missing, so a deeper call need not lie in the one before.
  const holds = (outer, inner) => !outer || start[inner] < start[outer] + width[outer];
  return new Frames({ start, width, depth, function: fn, ...linked(depth, holds) });
}

/** Below the invocation's own calls, each thread that had a part in it gets rows of its own. */
function withTracks(own, timeline, parts) {
  const threads = Map.groupBy(parts, (part) => part.timeline.tid);
  const names = ["start", "width", "depth", "function", "parent", "end"];
  const all = Object.fromEntries(names.map((name) => [name, [...own[name]]]));
  all.track = all.start.map(() => timeline);
  let row = own.rows;
  for (const track of threads.values()) {
    for (const { timeline: part, frames } of track) {
      const [first, offset] = [all.start.length, part.start_ns - timeline.start_ns];
      for (let i = 0; i < frames.size; i++) {
        all.start.push(frames.start[i] + offset);
        all.width.push(frames.width[i]);
        all.depth.push(frames.depth[i] + row);
        all.function.push(frames.function[i]);
        all.parent.push(i ? frames.parent[i] + first : 0);
        all.end.push(frames.end[i] + first);
        all.track.push(part);
      }
    }
    row += Math.max(...track.map(({ frames }) => frames.rows));
  }
  all.end[0] = all.start.length;
  return new Frames(all);
}

const keptOf = (facts, root) =>
  facts.timelines.filter((one) => one.root === root.node && one.kept_as[0] !== "part");

class Timelines {
  /** The one that the user chose, while it is listed. Otherwise the slowest is shown. */
  picked = null;

  constructor(data) {
    const { facts } = data;
    this.data = data;
    let [calls, switches] = [0, 0];
    for (const timeline of facts.timelines) {
      timeline.calls = rowsOf(data.calls, calls, timeline.call_count);
      const own = (timeline.switches = rowsOf(data.switches, switches, timeline.switch_count));
      calls += timeline.call_count;
      switches += timeline.switch_count;
      const off = [0, 0];
      own.duration.forEach((ns, i) => (off[own.preempted[i] ? 1 : 0] += ns));
      timeline.times = [Math.max(timeline.duration_ns - off[0] - off[1], 0), ...off];
    }
    const events = (this.events = new EventList(facts));
    const overlay = (this.lane = new WaitLane(facts, events));
    const [box, reset] = [byId("timeline"), byId("timeline-reset")];
    this.chart = new Chart({
      box,
      reset,
      facts,
      overlay,
      describe: (call) => this.#describe(call),
    });
    onKeys(box, { w: () => overlay.step(this.chart, 1), W: () => overlay.step(this.chart, -1) });
    onKeys(box, { e: () => events.step(1), E: () => events.step(-1) });
  }

  /** `bands` holds the numbers of the first and the last, or is null. */
  show(root, bands) {
    const own = keptOf(this.data.facts, root);
    const listed = own.filter(({ band }) => !bands || (band >= bands[0] && band <= bands[1]));
    const kept = counted(own.length, "kept invocation");
    byId("timelines-scope").textContent = bands
      ? `${whole(listed.length)} of ${kept} in this range`
      : kept;
    byId("timelines").hidden = byId("timeline-reset").hidden = !listed.length;
    byId("no-timelines").hidden = listed.length > 0;
    byId("no-timelines").textContent =
      `No timeline was kept ${own.length ? "in this range" : "for this root"}.`;
    fill(
      byId("kept"),
      listed.map((timeline) => (timeline.item ??= this.#item(timeline))),
    );
    this.listed = listed;
    this.#pick(this.picked);
  }

  /** Its part of the address. */
  get view() {
    if (!this.listed.length) return {};
    const number = this.picked && String(this.data.facts.timelines.indexOf(this.picked));
    return { timeline: number, "timeline-zoom": this.chart.view };
  }

  set view(view) {
    this.#pick(this.data.facts.timelines[numbersIn(view.timeline)[0]]);
    if (this.listed.length) this.chart.view = view["timeline-zoom"];
  }

  #pick(wanted) {
    this.picked = this.listed.includes(wanted) ? wanted : null;
    const timeline = this.picked ?? this.listed[0];
    if (!timeline) return;
    if (timeline !== this.chosen) this.#choose(timeline);
    const [list, { control, offsetTop, offsetHeight }] = [byId("kept"), timeline.item];
    control.checked = true;
    // Unlike scrollIntoView, this leaves the page where it is.
    list.scrollTop = clamp(list.scrollTop, offsetTop + offsetHeight - list.clientHeight, offsetTop);
  }

  #item(timeline) {
    const input = element("input", { type: "radio", name: "kept" });
    input.addEventListener("change", () => this.#pick(timeline));
    const values = timeline.captured.map(([name, value]) => `${name}=${value}`);
    const words = [timeline.tag, timeline.key, ...values].filter(Boolean).join(" ");
    const stripes = timeline.waits_known ? stateStripes(timeline.times) : [];
    return element(
      "label",
      {},
      input,
      element("b", {}, duration(timeline.duration_ns)),
      element("span", { class: "split" }, ...stripes),
      quiet(timeline.kept_as[0]),
      words && element("span", { class: "tag", title: words }, words),
    );
  }

  #choose(timeline) {
    this.chosen = timeline;
    const cpus = [...new Set([timeline.cpu, ...timeline.switches.cpu])].filter((cpu) => cpu >= 0);
    const shortest = timeline.shortest_ns;
    showDetails(
      byId("timeline-facts"),
      [
        element("code", {}, timeline.thread),
        quiet(`thread ${timeline.tid} of process ${timeline.pid}`),
        timeline.tag && element("span", {}, "tag ", element("code", {}, timeline.tag)),
        timeline.parts.length && quiet(`below it, ${counted(timeline.parts.length, "part")} by thread`),
        timeline.host && quiet(`on ${timeline.host}`),
        quiet(cpus.length ? `CPU ${cpus.join(", ")}` : "CPU unknown"),
        quiet(`${duration(timeline.start_ns)} into the run`),
      ],
      [
        ...(timeline.waits_known ? stateFigures(timeline.times) : [quiet("Waiting is not known.")]),
        shortest && quiet(`without calls under ${duration(shortest)}`),
      ],
    );
    const values = [...(timeline.key === null ? [] : [[this.data.facts.by, timeline.key]]), ...timeline.captured];
    const rows = values.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value || "''")]);
    fill(byId("captured"), rows).hidden = !rows.length;
    this.events.show(timeline, this.chart);
    this.lane.show(timeline, timeline.switches);
    const framesOf = (one) => framesOfCalls(one.calls, one, this.data.nodes.function[one.root]);
    const parts = timeline.parts
      .map((number) => this.data.facts.timelines[number])
      .map((part) => ({ timeline: part, frames: framesOf(part) }));
    const own = framesOf(timeline);
    // Other threads lie below the deepest of its own calls, and would need scrolling to be seen.
    if (parts.length) this.chart.show(withTracks(own, timeline, parts), 0, 2 * MOST_ROWS);
    else this.chart.show(own);
  }

  #describe(call) {
    const { start, width, function: fn, track } = this.chart.frames;
    showDetails(byId("timeline-details"), functionLine(this.data.facts, fn[call]), [
      figure(percent(width[call] / (width[0] || 1)), ""),
      figure(duration(width[call]), "long"),
      figure(duration(start[call]), "after the start"),
      track && quiet(`on thread ${track[call].tid} (${track[call].thread})`),
    ]);
  }
}
