// What a chart draws: boxes in depth-first order, each with a start, a width and a depth.

class Frames {
  /** Takes the columns start, width, depth, function, parent and end. Frame 0 spans the rest. */
  constructor(columns) {
    Object.assign(this, columns);
    this.size = this.depth.length;
    this.rows = this.rowsWith(0);
  }

  /** How many rows there are, down to the last frame that has over this share of the width. */
  rowsWith(share) {
    let rows = 1;
    for (let i = 0; i < this.size; i++) {
      if (this.width[i] > share * this.width[0]) rows = Math.max(rows, this.depth[i] + 1);
    }
    return rows;
  }

  /** Siblings end to end, from the start of their parent. */
  static ofTree(tree, { total, blocked, preempted }) {
    const { parent, end, depth, marks } = tree;
    const [start, used] = [new Float64Array(tree.size), new Float64Array(tree.size)];
    for (let node = 1; node < tree.size; node++) {
      start[node] = start[parent[node]] + used[parent[node]];
      used[parent[node]] += total[node];
    }
    const columns = { start, width: total, depth, function: tree.function, parent, end };
    return new Frames({ ...columns, marks, blocked, preempted });
  }

  /** The frame at a depth and a time, or -1. */
  at(depth, time) {
    for (let i = 0; i < this.size;) {
      const within = time >= this.start[i] && time < this.start[i] + this.width[i];
      if (within && this.depth[i] === depth) return i;
      i = within && this.depth[i] < depth ? i + 1 : this.end[i];
    }
    return -1;
  }

  /** The next frame of the same depth, to the right (1) or left (-1). These stay put at an edge. */
  beside(frame, step) {
    for (let i = frame + step; i >= 0 && i < this.size; i += step) {
      if (this.depth[i] === this.depth[frame] && this.width[i]) return i;
    }
    return frame;
  }

  above(frame) {
    return Math.max(this.parent[frame], 0);
  }

  /** Its widest callee. */
  below(frame) {
    let widest = frame;
    for (let i = frame + 1, most = 0; i < this.end[frame]; i = this.end[i]) {
      if (this.width[i] > most) [widest, most] = [i, this.width[i]];
    }
    return widest;
  }

  /** The frame itself, or its closest ancestor that has any width. */
  visible(frame) {
    while (frame > 0 && !this.width[frame]) frame = this.parent[frame];
    return Math.max(frame, 0);
  }
}
