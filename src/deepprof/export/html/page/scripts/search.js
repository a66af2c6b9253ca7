// The search box, which picks functions by name or signature.

class Search {
  /** A flag for each function; null while nothing is searched for. */
  matches = null;
  fault = "";
  /** The one function that was chosen from a table, or -1. */
  picked = -1;

  constructor(facts, { changed, step, escape }) {
    const input = (this.input = byId("search"));
    this.facts = facts;
    input.addEventListener("input", () => {
      this.set(input.value);
      changed();
    });
    onKeys(input, { Enter: (event) => step(event.shiftKey ? -1 : 1), Escape: escape });
    byId("match-before").addEventListener("click", () => step(-1));
    byId("match-next").addEventListener("click", () => step(1));
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target === input || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      input.focus();
      input.select();
    });
  }

  /** Searches for the text or, if `picked` is a function, for that alone. */
  set(text, picked = -1) {
    const { facts, input } = this;
    const shown = picked < 0 ? text : facts.names[picked];
    if (input.value !== shown) input.value = shown;
    const { test, fault } = matcherOf(input);
    const fits = (name, fn) =>
      picked < 0
        ? test(name) || test(bareName(facts, fn)) || test(facts.signatures[fn])
        : fn === picked;
    const matches = test || picked >= 0 ? Uint8Array.from(facts.names, fits) : null;
    Object.assign(this, { matches, fault, picked });
  }
}
