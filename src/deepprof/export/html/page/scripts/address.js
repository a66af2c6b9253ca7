// The view as the address holds it, after the "#". Each gesture that changes it is a step for Back.

const LONGEST_IN_ADDRESS = 120;
// Browsers refuse a page that changes its address some twenty times a second.
const REWRITE_MS = 100;
const WHEEL_PAUSE_MS = 700;

/** A name lasts when the page is made again, so a number only stands in where it must. */
function tokenOf(names, place) {
  const name = names[place];
  return name.length <= LONGEST_IN_ADDRESS && names.indexOf(name) === place ? name : `@${place}`;
}

/** Gives -1 for a token that names nothing. */
function placeOf(names, token) {
  const number = /^@\d+$/.test(token) ? Number(token.slice(1)) : Infinity;
  return number < names.length ? number : names.indexOf(token);
}

/** Reads "3_14_15". Anything else gives no numbers. */
const numbersIn = (text = "") => (/^\d+(_\d+)*$/.test(text) ? text.split("_").map(Number) : []);

class Address {
  #gesture = null;
  #timer = null;

  /** `page.view` is an object of strings. `page.left` may hold the views that other roots were left in. */
  constructor(page) {
    this.page = page;
    this.#read();
    addEventListener("popstate", () => this.#read());
    this.#followGestures();
  }

  #text() {
    const entries = Object.entries(this.page.view).filter(([, value]) => value);
    return `#${new URLSearchParams(entries)}`.replaceAll("%3A", ":");
  }

  #read() {
    clearTimeout(this.#timer);
    this.#timer = this.#gesture = null;
    this.page.left = history.state ?? this.page.left;
    this.page.show(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
    this.written = this.#text();
  }

  /** These listeners are on the window, so they run after those that change the view. */
  #followGestures() {
    const counts = { press: 0, key: 0, typing: 0, wheel: 0 };
    let turned = 0;
    const on = (types, work) => types.forEach((type) => addEventListener(type, work));
    const note = (kind) => this.#note(`${kind} ${counts[kind]}`);
    on(["focusin"], () => counts.typing++);
    on(["pointerdown"], () => (counts.press++, note("press")));
    on(["pointermove", "pointerup"], (event) => {
      if (event.buttons || event.type === "pointerup") note("press");
    });
    on(["keydown"], (event) => ((counts.key += !event.repeat), note("key")));
    on(["input"], () => note("typing"));
    on(["wheel"], ({ timeStamp }) => {
      counts.wheel += timeStamp - turned > WHEEL_PAUSE_MS;
      turned = timeStamp;
      note("wheel");
    });
    on(["click", "dblclick", "change"], () => this.#note(Symbol()));
  }

  #note(gesture) {
    const text = this.#text();
    if (text === this.written) return;
    if (gesture === this.#gesture) {
      this.#timer ??= setTimeout(() => this.#rewrite(), REWRITE_MS);
    } else {
      if (this.#timer) this.#rewrite();
      history.pushState(this.page.left, "", text);
    }
    [this.#gesture, this.written] = [gesture, text];
  }

  #rewrite() {
    clearTimeout(this.#timer);
    this.#timer = null;
    history.replaceState(history.state, "", this.written);
  }
}
