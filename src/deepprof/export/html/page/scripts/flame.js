// The flame graph of the chosen root and range.

function caveatsOf(marks, folded) {
  return [
    marks & Mark.untimed && "estimated from a sample of the calls",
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

  #describe(node) {
    if (node === this.described) return;
    this.described = node;
    const { tree, sums } = this;
    const [marks, total, calls] = [tree.marks[node], sums.total[node], sums.calls[node]];
    const waits = STATES.slice(1).map(([state, word]) => {
      const ns = Math.min(sums[state][node], total);
      return ns && element("span", { class: `state ${state}` }, figure(duration(ns), word));
    });
    showDetails(byId("flame-details"), functionLine(this.facts, tree.function[node]), [
      figure(percent(total / (sums.total[0] || 1)), ""),
      figure(markedTime(total, marks, ESTIMATED_TOTAL), "total"),
      figure(markedTime(sums.self[node], marks, ESTIMATED_SELF), "self"),
      figure(whole(calls), calls === 1 ? "call" : "calls"),
      calls > 1 && figure(markedTime(total / calls, marks, ESTIMATED_TOTAL), "each"),
      ...waits,
      tree.depth[node] >= MOST_ROWS && figure(whole(tree.depth[node]), "deep"),
      ...caveatsOf(marks, tree.folded[node]),
    ]);
  }
}
