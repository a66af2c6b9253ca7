// One root's tree, and its sums over a range of bands. Nodes are in depth-first order.
// The leaves that are marked `inside` are no calls: their time stays in their parent's self time.

// As in `explain`: a band this long had samples of its own, even if it has no `inside` rows.
const SURELY_SAMPLED_NS = 1e6;

const between = (low, high) => (band) => band >= low && band <= high;

/** As in `explain`: pre-emption is told apart from a call's time if it adds a twentieth. */
const notablePreemption = (ns, total) => (ns >= 0.05 * (total - ns) ? Math.min(ns, total) : 0);

function firstRows(counts) {
  const first = new Int32Array(counts.length + 1);
  for (let i = 0; i < counts.length; i++) first[i + 1] = first[i] + counts[i];
  return first;
}

/** Each node's parent, and where its subtree ends. `holds` can deny that a node lies in another. */
function linked(depth, holds = () => true) {
  const parent = new Int32Array(depth.length);
  const end = new Int32Array(depth.length).fill(depth.length);
  for (let node = 0; node < depth.length; node++) {
    let above = node - 1;
    for (
      ;
      above >= 0 && (depth[above] >= depth[node] || !holds(above, node));
      above = parent[above]
    ) {
      end[above] = node;
    }
    parent[node] = above;
  }
  return { parent, end };
}

class Tree {
  constructor(data, first) {
    const { nodes } = data;
    const next = nodes.depth.indexOf(0, first + 1);
    this.size = (next < 0 ? nodes.depth.length : next) - first;
    this.first = first;
    this.data = data;
    for (const name of ["depth", "function", "calls", "total", "marks", "folded"]) {
      this[name] = nodes[name].subarray(first, first + this.size);
    }
    this.rows = {};
    for (const table of ["cells", "waits", "inside"]) this.rows[table] = firstRows(nodes[table]);
    Object.assign(this, linked(this.depth));
  }

  /** `chosen` tests the number of a band. */
  #sum(table, column, chosen) {
    const { band, [column]: values } = this.data[table];
    const rows = this.rows[table].subarray(this.first);
    const sums = new Float64Array(this.size);
    for (let node = 0; node < this.size; node++) {
      for (let row = rows[node]; row < rows[node + 1]; row++) {
        if (chosen(band[row])) sums[node] += values[row];
      }
    }
    return sums;
  }

  #ofChildren(values) {
    const sums = new Float64Array(this.size);
    for (let node = 1; node < this.size; node++) {
      if (!(this.marks[node] & Mark.inside)) sums[this.parent[node]] += values[node];
    }
    return sums;
  }

  insideOf(node) {
    const leaves = [];
    for (let child = node + 1; child < this.end[node]; child = this.end[child]) {
      if (this.marks[child] & Mark.inside) leaves.push(child);
    }
    return leaves;
  }

  #addUpward(values) {
    for (let node = this.size - 1; node > 0; node--) values[this.parent[node]] += values[node];
    return values;
  }

  #covering(values) {
    const total = values.slice();
    const below = new Float64Array(this.size);
    for (let node = this.size - 1; node >= 0; node--) {
      total[node] = Math.max(total[node], below[node]);
      if (node) below[this.parent[node]] += total[node];
    }
    return total;
  }

  /** As `tree.fitted` in Python: measured times stand, and estimates share the room that is left. */
  #fitted(wanted) {
    const least = wanted.slice();
    for (let node = 0; node < this.size; node++)
      if (this.marks[node] & Mark.untimed) least[node] = 0;
    const [total, extra] = [this.#covering(least), this.#covering(wanted)];
    for (let node = 0; node < this.size; node++) {
      extra[node] = wanted[node] > least[node] ? Math.max(extra[node] - total[node], 0) : 0;
    }
    const [leastBelow, extraBelow] = [this.#ofChildren(total), this.#ofChildren(extra)];
    for (let node = 1; node < this.size; node++) {
      if (!extra[node]) continue;
      const above = this.parent[node];
      const room = (total[above] - leastBelow[above]) / extraBelow[above];
      total[node] += Math.trunc(extra[node] * clamp(room, 0, 1));
    }
    return this.#covering(total);
  }

  /** No path takes longer in a range than in the whole run. Old files keep the times they had. */
  #withinWhole(values) {
    if (!(this.marks[0] & (Mark.sampled | Mark.unsampled))) return values;
    return values.map((ns, node) => Math.min(ns, this.total[node]));
  }

  #selfOf(total) {
    return this.#ofChildren(total).map((below, node) => total[node] - below);
  }

  /** The bands that have no samples of their own. */
  #shortBands() {
    const { cells, inside } = this.data;
    const [short, { first, rows }] = [new Set(), this];
    for (let row = rows.cells[first]; row < rows.cells[first + 1]; row++) {
      if (cells.total[row] < SURELY_SAMPLED_NS * cells.calls[row]) short.add(cells.band[row]);
    }
    for (let row = rows.inside[first]; row < rows.inside[first + this.size]; row++) {
      short.delete(inside.band[row]);
    }
    return short;
  }

  /** What no band's rows hold is shared among the short bands, by the parent's self time there. */
  #insideTimes(chosen) {
    const all = this.data.facts.all_bands;
    const sums = (test) => ["total", "blocked"].map((column) => this.#sum("inside", column, test));
    const wholes = sums((band) => band === all);
    if (!chosen) return wholes;
    const short = this.#shortBands();
    const selfIn = (test) => this.#selfOf(this.#sum("cells", "total", test));
    const part = selfIn((band) => short.has(band) && chosen(band));
    const ofShort = selfIn((band) => short.has(band));
    const shares = part.map((ns, node) => clamp(ns / Math.max(ofShort[node], 1), 0, 1));
    const banded = sums((band) => band !== all);
    return sums(chosen).map((own, i) =>
      own.map((ns, node) => {
        const left = Math.max(wholes[i][node] - banded[i][node], 0);
        return left ? ns + left * shares[this.parent[node]] : Math.min(ns, wholes[i][node]);
      }),
    );
  }

  /** Gives the `inside` leaves their times, as far as their parents' self times have room. */
  #addInside({ total, self, blocked }, chosen) {
    if (this.rows.inside[this.first] === this.rows.inside[this.first + this.size]) return;
    const [wanted, waited] = this.#insideTimes(chosen);
    const together = new Float64Array(this.size);
    for (let node = 1; node < this.size; node++) together[this.parent[node]] += wanted[node];
    for (let node = 1; node < this.size; node++) {
      if (!wanted[node]) continue;
      const fits = Math.min(self[this.parent[node]] / together[this.parent[node]], 1);
      total[node] = self[node] = Math.trunc(wanted[node] * fits);
      blocked[node] = Math.min(waited[node] * fits, total[node]);
    }
  }

  /** `bands` holds the numbers of the first and the last. Null takes in open invocations too. */
  sums(bands) {
    const chosen = between(...(bands ?? [0, Infinity]));
    const total = bands
      ? this.#fitted(this.#withinWhole(this.#sum("cells", "total", chosen)))
      : this.total.slice();
    const self = this.#selfOf(total);
    const waited = (column) => this.#addUpward(this.#sum("waits", column, chosen));
    const calls = bands ? this.#sum("cells", "calls", chosen) : this.calls;
    const sums = { calls, total, self, blocked: waited("blocked"), preempted: waited("preempted") };
    this.#addInside(sums, bands && chosen);
    return sums;
  }

  /** The sums for each function. Time inside a recursive call counts once. */
  byFunction(sums) {
    const zeros = () => new Float64Array(this.data.facts.names.length);
    const [calls, total, self, preempted, coveredUntil] = Array.from({ length: 5 }, zeros);
    for (let node = 0; node < this.size; node++) {
      const fn = this.function[node];
      calls[fn] += sums.calls[node];
      self[fn] += sums.self[node];
      if (node < coveredUntil[fn]) continue;
      total[fn] += sums.total[node];
      preempted[fn] += sums.preempted[node];
      coveredUntil[fn] = this.end[node];
    }
    return { calls, total, self, preempted };
  }
}
