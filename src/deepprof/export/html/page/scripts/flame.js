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
  constructor(facts) {
    this.facts = facts;
    const describe = (node) => this.#describe(node);
    this.chart = new Chart({ box: byId("flame"), reset: byId("flame-reset"), facts, describe });
  }

  /** Another range of the same tree keeps the zoom. */
  show(tree, sums) {
    const zoomed = tree === this.tree ? this.chart.zoomed : 0;
    Object.assign(this, { tree, sums, described: -1 });
    this.chart.show(Frames.ofTree(tree, sums), zoomed);
  }

  zoomTo(node) {
    this.chart.zoomTo(this.chart.frames.visible(node));
    this.chart.box.parentElement.scrollIntoView({ block: "nearest" });
  }

  /** A match inside another adds nothing to the matched share. */
  highlight({ matches, fault }) {
    const { tree, sums } = this;
    this.chart.highlight(matches);
    this.outermost = [];
    this.visited = -1;
    let [paths, ns, coveredUntil] = [0, 0, 0];
    for (let node = 0; matches && node < tree.size; node++) {
      if (!matches[tree.function[node]] || !(sums.calls[node] || sums.total[node])) continue;
      paths++;
      if (node < coveredUntil) continue;
      if (sums.total[node]) this.outermost.push(node);
      ns += sums.total[node];
      coveredUntil = tree.end[node];
    }
    const found = `${percent(ns / (sums.total[0] || 1))} matched, in ${counted(paths, "path")}`;
    byId("matched").textContent = matches ? (paths ? found : "no match") : fault;
  }

  /** Zooms to the next match, or the one before, from the largest down. */
  stepMatches(step) {
    const { outermost, sums } = this;
    if (!outermost.length) return;
    if (this.visited < 0) outermost.sort((a, b) => sums.total[b] - sums.total[a]);
    const next = this.visited < 0 && step < 0 ? -1 : this.visited + step;
    this.visited = (next + outermost.length) % outermost.length;
    this.chart.zoomTo(outermost[this.visited]);
  }

  #partsOfSelf(node) {
    const { tree, sums, facts } = this;
    const parts = tree.insideOf(node).filter((leaf) => sums.total[leaf]);
    parts.sort((a, b) => sums.total[b] - sums.total[a]);
    const words = (leaf) => {
      const time = markedTime(sums.total[leaf], tree.marks[leaf], ESTIMATED_TOTAL);
      return `${time} in ${facts.names[tree.function[leaf]]}`;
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
    const isCall = !(marks & Mark.inside);
    showDetails(byId("flame-details"), functionLine(this.facts, tree.function[node]), [
      figure(percent(total / (sums.total[0] || 1)), ""),
      isCall && figure(markedTime(total, marks, ESTIMATED_TOTAL), "total"),
      figure(markedTime(sums.self[node], marks, ESTIMATED_SELF), "self"),
      isCall && figure(whole(calls), calls === 1 ? "call" : "calls"),
      calls > 1 && figure(markedTime(total / calls, marks, ESTIMATED_TOTAL), "each"),
      ...waits,
      tree.depth[node] >= MOST_ROWS && figure(whole(tree.depth[node]), "deep"),
      ...caveatsOf(marks, tree.folded[node]),
      this.#partsOfSelf(node),
    ]);
  }
}
