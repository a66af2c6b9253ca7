// The chosen root, range and search, and the parts of the page that follow them.

class Page {
  /** By its place, the view that each root was left in. */
  left = {};

  constructor(data) {
    const { facts, nodes } = data;
    this.data = data;
    facts.hues = Uint8Array.from(facts.names, hueOf);
    this.rootNames = facts.roots.map((root) => facts.names[nodes.function[root.node]]);
    this.histogram = new Histogram((range) => this.chooseRange(range));
    this.flame = new Flame(facts, () => this.#showCallers());
    this.timelines = new Timelines(data);
    this.search = new Search(facts, {
      changed: () => this.#showMatches(),
      step: (by) => this.flame.stepMatches(by),
      escape: () => this.#searchFor(-1),
    });
    const pick = (fn) => {
      this.#searchFor(fn);
      this.search.input.focus({ preventScroll: true });
      for (const id of ["flame", "subject"]) reveal(id);
    };
    this.functions = new FunctionTable(data, pick);
    this.callers = new Callers(facts, pick);
    offerRoots(data, (place) => this.chooseRoot(place));
    addEventListener("keydown", (event) => {
      if (event.key !== "Escape" || event.defaultPrevented) return;
      if (this.flame.chart.view) this.flame.chart.zoomTo(0);
      else this.#searchFor(-1);
      markCause(null);
    });
  }

  /** All that the address holds. */
  get view() {
    const { search, timelines } = this;
    const picked = search.picked >= 0;
    return {
      root: tokenOf(this.rootNames, this.place),
      range: this.bands?.join("_"),
      search: picked ? "" : search.input.value,
      function: picked && tokenOf(this.data.facts.names, search.picked),
      zoom: this.flame.chart.view,
      ...timelines.view,
    };
  }

  /** What makes no sense in `view` is left at its default. */
  show(view) {
    this.#showRoot(Math.max(placeOf(this.rootNames, view.root), 0));
    this.search.set(view.search ?? "", placeOf(this.data.facts.names, view.function));
    this.chooseRange(this.histogram.rangeOf(numbersIn(view.range)));
    this.flame.chart.view = view.zoom;
    this.timelines.view = view;
  }

  chooseRoot(place) {
    this.left = { ...this.left, [this.place]: this.view };
    this.show({ ...this.left[place], root: tokenOf(this.rootNames, place) });
  }

  #showRoot(place) {
    if (place === this.place) return;
    const { facts } = this.data;
    const root = facts.roots[place];
    Object.assign(this, { place, root, tree: new Tree(this.data, root.node) });
    showRoot(this.data, root);
    byId("roots").selectedIndex = place;
    showRelatives(facts, root, (other) => this.chooseRoot(other));
    showContents(facts, this.tree, root);
    document.querySelector(".pair").hidden = root.is_work;
    this.histogram.show(root);
    showExplanation(facts, this.tree, root.explanation, (node) => {
      this.chooseRange(root.explanation.slow);
      this.flame.zoomTo(node);
    });
  }

  chooseRange(range) {
    const within = this.histogram.within(range);
    this.bands = range && [within[0].band, within.at(-1).band];
    this.sums = this.tree.sums(this.bands);
    const sampled = this.root.recorded < this.root.invocations;
    const invocations = counted(this.sums.calls[0], sampled ? "recorded invocation" : "invocation");
    const all = this.sums.calls[0] > 1 ? `all ${invocations}` : invocations;
    this.scope = range ? `${invocations} from ${limitsOf(within)}` : all;
    byId("scope").textContent = this.scope;
    markCause(null);
    this.histogram.mark(range);
    this.flame.show(this.tree, this.sums);
    this.timelines.show(this.root, this.bands);
    this.#showMatches();
  }

  /** For one function, or with -1 for none, in the whole graph. */
  #searchFor(fn) {
    this.search.set("", fn);
    this.flame.chart.zoomTo(0);
    this.#showMatches();
  }

  #showMatches() {
    const { matches } = this.search;
    this.flame.highlight(this.search);
    this.timelines.chart.highlight(matches);
    this.functions.show(this.tree, this.sums, Boolean(this.bands), this.scope, matches);
    this.#showCallers();
  }

  /** Of the frame that is zoomed to, or else of the search's largest match, or else of the root. */
  #showCallers() {
    const { tree, flame, search } = this;
    const { zoomed } = flame.chart;
    const node = zoomed || (flame.found[0] ?? 0);
    const fn = !zoomed && search.picked >= 0 ? search.picked : tree.function[node];
    this.callers.show(tree, this.sums, this.scope, fn);
  }
}

async function start() {
  followTheme();
  const data = await unpack(byId("data").textContent);
  byId("data").remove();
  showRun(data.facts);
  if (!data.facts.roots.length) {
    byId("status").textContent = "This profile holds no calls.";
    return;
  }
  byId("status").hidden = true;
  byId("profile").hidden = false;
  new Address(new Page(data));
}

try {
  await start();
} catch (error) {
  byId("status").hidden = false;
  byId("status").textContent =
    `This page cannot be shown (${error.message}). Use a current browser, or export it again.`;
  throw error;
} finally {
  document.querySelector("main").setAttribute("aria-busy", false);
}
