// Making elements. Strings only ever become text nodes or the values of attributes.

const byId = (id) => document.getElementById(id);
const STATES = [
  ["running", "running"],
  ["blocked", "blocked"],
  ["preempted", "pre-empted"],
];

/** Children that are false, null or empty are left out. */
function fill(node, children) {
  node.replaceChildren();
  for (const child of children) if (child) node.append(child);
  return node;
}

function element(tag, { style = {}, onclick, ...attributes } = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, value);
  if (onclick) node.addEventListener("click", onclick);
  return fill(node, children);
}

/** Scrolls as little as will bring the card that holds this element into sight. */
const reveal = (id) => byId(id).closest(".card").scrollIntoView({ block: "nearest" });

const quiet = (text) => text && element("span", { class: "quiet" }, text);
const figure = (value, label) => element("span", {}, element("b", {}, value), ` ${label} `);

/** The spaces keep the parts apart for a screen reader, and when they are copied. */
function showDetails(box, ...lines) {
  const paragraph = (parts) => element("p", {}, ...parts.flatMap((part) => [part, " "]));
  fill(box, lines.map(paragraph));
}

/** `times` are those running, blocked and pre-empted. */
function stateFigures(times) {
  const sum = times[0] + times[1] + times[2] || 1;
  return STATES.map(([state, word], i) =>
    element("span", { class: `state ${state}` }, figure(percent(times[i] / sum, 0), word)),
  );
}

function stateStripes(times) {
  const sum = times[0] + times[1] + times[2];
  return STATES.map(([state], i) =>
    element("i", { class: state, style: { flex: `${sum ? times[i] / sum : +!i} 0 0` } }),
  );
}

function functionLine(facts, fn) {
  const [name, signature] = [facts.names[fn], facts.signatures[fn]];
  return [
    element("code", {}, name),
    quiet(sourceOf(facts, fn)),
    signature !== name && element("span", { title: signature }, signature),
  ];
}

/** Runs the action that `actions` has for a key, and leaves the browser's shortcuts alone. */
function onKeys(node, actions) {
  node.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
    event.preventDefault();
    actions[event.key](event);
  });
}

/** However often the result is called, `work` runs once before the next paint. */
function oncePerFrame(work) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      work();
    });
  };
}
