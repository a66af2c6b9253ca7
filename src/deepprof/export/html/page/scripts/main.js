// The chosen root, range and search, and the parts of the page that follow them.

class Page {
  constructor(data) {
    const { facts } = data;
    this.data = data;
    facts.hues = Uint8Array.from(facts.names, hueOf);
    this.histogram = new Histogram((range) => this.chooseRange(range));
    this.flame = new Flame(facts);
    this.timelines = new Timelines(data);
    this.search = new Search(facts.names, {
      changed: () => this.#showMatches(),
      step: (by) => this.flame.stepMatches(by),
    });
    this.functions = new FunctionTable(data, (fn) => {
      this.search.pick(fn);
      this.flame.zoomTo(0);
    });
    offerRoots(data, (root) => this.chooseRoot(root));
  }

  chooseRoot(root) {
    this.root = root;
    this.tree = new Tree(this.data, root.node);
    showRoot(this.data, root);
    const { roots } = this.data.facts;
    byId("roots").selectedIndex = roots.indexOf(root);
    showKeys(this.data.facts, root, (place) => this.chooseRoot(roots[place]));
    document.querySelector(".pair").hidden = root.is_work;
    this.histogram.show(root);
    showExplanation(this.data.facts, this.tree, root.explanation, (node) => {
      this.chooseRange(root.explanation.slow);
      this.flame.zoomTo(node);
    });
    this.chooseRange(null);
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

  #showMatches() {
    const { matches } = this.search;
    this.flame.highlight(this.search);
    this.timelines.chart.highlight(matches);
    this.functions.show(this.tree, this.sums, Boolean(this.bands), this.scope, matches);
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
  new Page(data).chooseRoot(data.facts.roots[0]);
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
