// The flame graph of the chosen root and range.

const PARTS_LISTED = 3;

function basisOf(marks) {
  if (marks & Mark.rough) return "rough: under 10 samples";
  if (marks & Mark.sampled) return "estimated from stack samples";
  if (marks & Mark.unsampled) return "a lower bound: untimed calls' time is in the caller's";
  return "estimated from a sample of the calls";
}

function caveatsOf(marks, folded) {
  return [
    marks & Mark.inside && "a part of the self time above it, not a counted call",
    marks & (Mark.untimed | Mark.inside) && basisOf(marks),
    marks & Mark.inferred && "some ends were inferred",
    marks & Mark.mostlyOverhead && "mostly overhead, so rough",
    folded && `self includes ${counted(folded, "folded path")}`,
  ].map(quiet);
}

class Flame {
  /** The paths that the search matches, largest first, and the place of the last one stepped to. */
  found = [];
  visited = -1;

  constructor(facts, onZoom) {
    this.facts = facts;
    const describe = (node) => this.#describe(node);
    const moved = () => {
      this.#showPlace();
      onZoom();
    };
    const [box, reset] = [byId("flame"), byId("flame-reset")];
    this.chart = new Chart({ box, reset, facts, describe, moved });
  }

  /** Another range of the same tree keeps the zoom. */
  show(tree, sums) {
    const zoomed = tree === this.tree ? this.chart.zoomed : 0;
    Object.assign(this, { tree, sums, described: -1, found: [], visited: -1 });
    this.chart.show(Frames.ofTree(tree, sums), zoomed);
  }

  zoomTo(node) {
    this.chart.zoomTo(this.chart.frames.visible(node));
    reveal("flame");
  }

  /** A match inside another adds nothing to the matched share. */
  highlight({ matches, fault }) {
    const { tree, sums } = this;
    this.chart.highlight(matches);
    const found = (this.found = []);
    let [ns, coveredUntil] = [0, 0];
    for (let node = 0; matches && node < tree.size; node++) {
      if (!matches[tree.function[node]] || !(sums.calls[node] || sums.total[node])) continue;
      found.push(node);
      if (node < coveredUntil) continue;
      ns += sums.total[node];
      coveredUntil = tree.end[node];
    }
    found.sort((a, b) => sums.total[b] - sums.total[a]);
    const share = percent(ns / (sums.total[0] || 1));
    const words = found.length ? `${share} matched, in ${counted(found.length, "path")}` : "no match";
    byId("matched").textContent = matches ? words : fault;
    this.visited = -1;
    this.#showPlace();
  }

  /** Zooms to the next match, or the one before, from the largest down. */
  stepMatches(step) {
    const { found } = this;
    if (!found.length) return;
    const next = this.visited < 0 && step < 0 ? -1 : this.visited + step;
    this.visited = (next + found.length) % found.length;
    this.zoomTo(found[this.visited]);
  }

  /** A match without a width is shown by its caller, so the zoom alone does not tell the place. */
  #showPlace() {
    const { found, chart } = this;
    if (this.visited < 0 || chart.frames.visible(found[this.visited]) !== chart.zoomed) {
      this.visited = found.indexOf(chart.zoomed);
    }
    byId("match-steps").hidden = !found.length;
    byId("match-place").textContent = `${whole(this.visited + 1)} of ${whole(found.length)}`;
  }

  #partsOfSelf(node) {
    const { tree, sums, facts } = this;
    const parts = tree.insideOf(node).filter((leaf) => sums.total[leaf]);
    parts.sort((a, b) => sums.total[b] - sums.total[a]);
    const words = (leaf) => {
      const time = markedTime(sums.total[leaf], tree.marks[leaf], ESTIMATED_TOTAL);
      return `${time} in ${elided(facts.names[tree.function[leaf]])}`;
    };
    return parts.length && quiet(`of self: ${parts.slice(0, PARTS_LISTED).map(words).join(", ")}`);
  }

  #describe(node) {
    if (node === this.described) return;
    this.described = node;
    const { tree, sums } = this;
    const [marks, total, calls] = [tree.marks[node], sums.total[node], sums.calls[node]];
    const waits = STATES.slice(1).map(([state, word]) => {
      const ns = Math.min(sums[state][node], total);
      return ns && element("span", { class: `state ${state}` }, figure(duration(ns), word));
    });
    const each = (ns) => markedTime(ns / calls, marks, ESTIMATED_TOTAL);
    const preempted = notablePreemption(sums.preempted[node], total);
    const isCall = !(marks & Mark.inside);
    showDetails(byId("flame-details"), functionLine(this.facts, tree.function[node]), [
      figure(percent(total / (sums.total[0] || 1)), ""),
      isCall && figure(markedTime(total, marks, ESTIMATED_TOTAL), "total"),
      figure(markedTime(sums.self[node], marks, ESTIMATED_SELF), "self"),
      isCall && figure(whole(calls), calls === 1 ? "call" : "calls"),
      calls > 1 && figure(each(total), preempted ? "each with pre-emption," : "each"),
      calls > 1 && preempted && figure(each(total - preempted), "without"),
      ...waits,
      tree.depth[node] >= MOST_ROWS && figure(whole(tree.depth[node]), "deep"),
      ...caveatsOf(marks, tree.folded[node]),
      this.#partsOfSelf(node),
    ]);
  }
}
