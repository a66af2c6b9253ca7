// The search box, which picks functions by name.

class Search {
  /** A flag for each function; null while nothing is searched for. */
  matches = null;
  fault = "";

  constructor(names, { changed, step }) {
    const input = (this.input = byId("search"));
    Object.assign(this, { names, changed });
    input.addEventListener("input", () => this.#read());
    onKeys(input, {
      Enter: (event) => step(event.shiftKey ? -1 : 1),
      Escape: () => {
        input.value = "";
        this.#read();
      },
    });
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target === input || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      input.focus();
      input.select();
    });
  }

  /** Searches for this function alone. */
  pick(fn) {
    this.input.value = this.names[fn];
    this.input.focus();
    this.#set((_, index) => index === fn);
  }

  #read() {
    const text = this.input.value.trim();
    if (!text.startsWith("re:")) {
      const wanted = text.toLowerCase();
      return this.#set(text && ((name) => name.toLowerCase().includes(wanted)));
    }
    let expression;
    try {
      expression = new RegExp(text.slice(3));
    } catch {
      return this.#set(null, "not a regular expression");
    }
    return this.#set((name) => expression.test(name));
  }

  #set(test, fault = "") {
    this.matches = test ? Uint8Array.from(this.names, test) : null;
    this.fault = fault;
    this.input.setAttribute("aria-invalid", Boolean(fault));
    this.changed();
  }
}
