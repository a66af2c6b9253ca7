// The sortable table of functions.

const FIRST_ROWS = 50;
const MORE_ROWS = 500;
const compare = (a, b) => (a < b ? -1 : a > b ? 1 : 0);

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
    const source = ranged ? tree.byFunction(sums) : totals;
    this.rows = [];
    for (let i = totals.root.indexOf(tree.first); totals.root[i] === tree.first; i++) {
      const fn = totals.function[i];
      const at = ranged ? fn : i;
      const [calls, total, self] = [source.calls[at], source.total[at], source.self[at]];
      if (!(calls || total) || (matches && !matches[fn])) continue;
      this.rows.push({
        fn,
        calls,
        total,
        self,
        each: total / (calls || 1),
        marks: totals.marks[i],
      });
    }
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

  #measure(ns, marks, estimated) {
    const share = ns / this.whole;
    return element(
      "td",
      { class: "measure", style: { "--share": `${100 * share}%` } },
      element("data", { value: ns }, markedTime(ns, marks, estimated)),
      element("small", {}, percent(share)),
    );
  }

  #row({ fn, calls, total, self, each, marks }) {
    const { facts } = this.data;
    const name = element(
      "button",
      { title: facts.signatures[fn], onclick: () => this.pick(fn) },
      facts.names[fn],
    );
    return element(
      "tr",
      {},
      element("th", { scope: "row" }, name),
      element("td", {}, element("data", { value: calls }, whole(calls))),
      this.#measure(total, marks, ESTIMATED_TOTAL),
      this.#measure(self, marks, ESTIMATED_SELF),
      element("td", {}, markedTime(each, marks, ESTIMATED_TOTAL)),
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
