// One function's callers and callees, in the chosen root and range.

const FIRST_NEIGHBOURS = 6;
// A sum has these marks only if all its paths have them.
const ONLY_IF_ALL = Mark.rough | Mark.roughSelf | Mark.notTimed | Mark.mostlyOverhead;

const isPart = (row) => row.marks & Mark.inside;

/** As `report --callers` counts: the time of a call inside another of the same function is not
 * counted again. Gives maps from functions to sums. A root's caller is -1. */
function neighboursOf(tree, sums, fn) {
  const [callers, callees, own] = [new Map(), new Map(), new Map()];
  const coveredUntil = new Int32Array(tree.data.facts.names.length);
  const add = (rows, key, node, outermost) => {
    const marks = tree.marks[node];
    if (!rows.has(key)) rows.set(key, { fn: key, calls: 0, total: 0, self: 0, marks });
    const row = rows.get(key);
    row.calls += sums.calls[node];
    row.self += sums.self[node];
    row.total += outermost ? sums.total[node] : 0;
    row.marks = ((row.marks | marks) & ~ONLY_IF_ALL) | (row.marks & marks);
  };
  for (let node = 0; node < tree.size; node++) {
    const [callee, caller] = [tree.function[node], node ? tree.function[tree.parent[node]] : -1];
    const outermost = node >= coveredUntil[callee];
    if (outermost) coveredUntil[callee] = tree.end[node];
    if (!(sums.calls[node] || sums.total[node])) continue;
    if (caller === fn) add(callees, callee, node, outermost);
    if (callee !== fn) continue;
    add(callers, caller, node, outermost);
    add(own, fn, node, outermost);
  }
  return { callers, callees, own: own.get(fn) };
}

class Callers {
  constructor(facts, pick) {
    Object.assign(this, { facts, pick });
  }

  show(tree, sums, scope, fn) {
    if (sums === this.sums && fn === this.fn) return;
    Object.assign(this, { sums, fn });
    const { facts } = this;
    const [name, signature] = [facts.names[fn], facts.signatures[fn]];
    fill(byId("subject"), [
      element("p", {}, nameElement("code", name), " ", quiet(sourceOf(facts, fn))),
      signature !== name && element("p", { class: "quiet" }, nameElement("span", signature)),
    ]);
    const { callers, callees, own } = neighboursOf(tree, sums, fn);
    const partial = tree.folded.some(Boolean) ? ", without the folded paths" : "";
    byId("neighbours-scope").textContent = `${own ? "in" : "not called in"} ${scope}${partial}`;
    byId("neighbours").hidden = !own;
    if (!own) return;
    this.whole = own.total || 1;
    const sorted = (rows) => [...rows.values()].sort((a, b) => b.total - a.total);
    const parts = sorted(callees).filter(isPart);
    const called = sorted(callees).filter((row) => !isPart(row));
    const self = { label: "(self)", total: own.self, marks: own.marks, parts };
    this.#list(byId("callers"), sorted(callers), FIRST_NEIGHBOURS);
    this.#list(byId("callees"), sorted([self, ...called]), FIRST_NEIGHBOURS);
  }

  #row({ fn = -1, label = "(as a root)", calls, total, marks, parts }) {
    const name = fn < 0 ? quiet(label) : functionButton(this.facts, fn, this.pick);
    return element(
      "tr",
      !parts && isPart({ marks }) ? { class: "part" } : {},
      element("th", { scope: "row" }, name),
      element("td", {}, calls && element("data", { value: calls }, whole(calls))),
      measureCell(total, this.whole, marks, parts ? ESTIMATED_SELF : ESTIMATED_TOTAL),
    );
  }

  #list(table, rows, limit) {
    const most = limit > FIRST_NEIGHBOURS ? limit : PARTS_LISTED;
    const shown = rows.slice(0, limit).flatMap((row) => [row, ...(row.parts ?? []).slice(0, most)]);
    const left = rows.reduce((sum, row) => sum + 1 + (row.parts?.length ?? 0), -shown.length);
    fill(
      table.tBodies[0],
      shown.map((row) => this.#row(row)),
    );
    const more = table.nextElementSibling;
    more.hidden = !left;
    more.textContent = `Show more (${whole(left)} left)`;
    more.onclick = () => {
      this.#list(table, rows, limit + MORE_ROWS);
      table.tBodies[0].rows[shown.length].querySelector("button")?.focus();
    };
  }
}
