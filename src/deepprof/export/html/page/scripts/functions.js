// The sortable table of functions.

const FIRST_ROWS = 50;
const MORE_ROWS = 500;
const compare = (a, b) => (a < b ? -1 : a > b ? 1 : 0);

/** A time, with its share of `all`. */
function measureCell(ns, all, marks, estimated) {
  return element(
    "td",
    { class: "measure", style: { "--share": `${(100 * ns) / all}%` } },
    element("data", { value: ns }, markedTime(ns, marks, estimated)),
    element("small", {}, percent(ns / all)),
  );
}

function functionButton(facts, fn, pick) {
  const name = element("span", { class: "name" }, facts.names[fn]);
  return element("button", { title: facts.signatures[fn], onclick: () => pick(fn) }, name);
}

class FunctionTable {
  key = "self";
  descending = true;
  limit = FIRST_ROWS;

  constructor(data, pick) {
    Object.assign(this, { data, pick, table: byId("functions") });
    byId("no-sources").hidden = data.facts.files.some(Boolean);
    this.headers = [...this.table.tHead.rows[0].cells];
    for (const header of this.headers) {
      header.addEventListener("click", () => {
        const { key } = header.dataset;
        this.descending = key === this.key ? !this.descending : !["name", "source"].includes(key);
        this.key = key;
        this.#render();
      });
    }
    byId("more").addEventListener("click", () => {
      const shown = this.limit;
      this.limit += MORE_ROWS;
      this.#render();
      this.table.tBodies[0].rows[shown].querySelector("button").focus();
    });
  }

  /** The totals over all bands come ready made, since they take in the folded paths too. */
  show(tree, sums, ranged, scope, matches) {
    const { totals } = this.data;
    const summed = tree.byFunction(sums);
    const source = ranged ? summed : totals;
    let preempted = false;
    this.rows = [];
    for (let i = totals.root.indexOf(tree.first); totals.root[i] === tree.first; i++) {
      const fn = totals.function[i];
      const at = ranged ? fn : i;
      const [calls, total, self] = [source.calls[at], source.total[at], source.self[at]];
      preempted ||= notablePreemption(summed.preempted[fn], total) > 0;
      if (!(calls || total) || (matches && !matches[fn])) continue;
      this.rows.push({
        fn,
        calls,
        total,
        self,
        each: total / (calls || 1),
        unpreempted: Math.max(total - summed.preempted[fn], 0) / (calls || 1),
        marks: totals.marks[i],
      });
    }
    this.table.classList.toggle("with-preemption", preempted);
    this.whole = sums.total[0] || 1;
    this.limit = FIRST_ROWS;
    const partial = ranged && tree.folded.some(Boolean) ? ", without the folded paths" : "";
    const which = matches ? "matching " : "";
    byId("functions-scope").textContent =
      `${whole(this.rows.length)} ${which}in ${scope}${partial}`;
    this.#render();
  }

  #order() {
    const { key } = this;
    const { names, files, lines } = this.data.facts;
    if (key === "name") return (a, b) => compare(names[a.fn], names[b.fn]);
    if (key !== "source") return (a, b) => a[key] - b[key];
    const base = (row) => (row.base ??= files[row.fn].split("/").at(-1));
    return (a, b) => compare(base(a), base(b)) || lines[a.fn] - lines[b.fn];
  }

  #row({ fn, calls, total, self, each, unpreempted, marks }) {
    const { facts } = this.data;
    return element(
      "tr",
      {},
      element("th", { scope: "row" }, functionButton(facts, fn, this.pick)),
      element("td", {}, element("data", { value: calls }, whole(calls))),
      measureCell(total, this.whole, marks, ESTIMATED_TOTAL),
      measureCell(self, this.whole, marks, ESTIMATED_SELF),
      element("td", {}, markedTime(each, marks, ESTIMATED_TOTAL)),
      element("td", { class: "preemption" }, markedTime(unpreempted, marks, ESTIMATED_TOTAL)),
      element("td", { class: "quiet", title: facts.files[fn] }, sourceOf(facts, fn)),
    );
  }

  #render() {
    const [order, sign] = [this.#order(), this.descending ? -1 : 1];
    this.rows.sort((a, b) => sign * order(a, b) || a.fn - b.fn);
    fill(
      this.table.tBodies[0],
      this.rows.slice(0, this.limit).map((row) => this.#row(row)),
    );
    for (const header of this.headers) {
      if (header.dataset.key !== this.key) header.removeAttribute("aria-sort");
      else header.setAttribute("aria-sort", this.descending ? "descending" : "ascending");
    }
    const left = this.rows.length - this.limit;
    byId("more").hidden = left <= 0;
    byId("more").textContent = `Show more (${whole(left)} left)`;
  }
}
