// Names of any length: cut to a line or two until they are opened.

const LONG_NAME = 80;
const CALLERS_SHOWN = 3;
const LIBRARY = /^((std|core|alloc)::|__)/;

/** The name without its hint. */
const bareName = ({ names, hints }, fn) => names[fn].slice(0, names[fn].length - hints[fn].length);

/** For where a style cannot cut it. */
const elided = (text) =>
  text.length > 2 * LONG_NAME ? `${text.slice(0, LONG_NAME)}…${text.slice(-LONG_NAME / 2)}` : text;

// Only a name that is really cut becomes a control, and none does inside another control.
const cutNames = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (!target.isConnected) cutNames.unobserve(target);
    if (target.hasAttribute("role") || target.scrollHeight <= target.clientHeight + 2) continue;
    target.title = target.textContent;
    if (target.closest("button")) continue;
    const toggle = () => {
      target.setAttribute("aria-expanded", target.getAttribute("aria-expanded") === "false");
    };
    target.setAttribute("role", "button");
    target.setAttribute("aria-expanded", false);
    Object.assign(target, { tabIndex: 0, title: "Click to show or hide the rest" });
    target.addEventListener("click", () => getSelection().isCollapsed && toggle());
    onKeys(target, { Enter: toggle, " ": toggle });
  }
});

function nameElement(tag, text, lines = 2) {
  const node = element(tag, { class: "name", style: { "--lines": lines } }, text);
  cutNames.observe(node);
  return node;
}

/** Samples find functions that no tree has. */
const namesInCauses = ({ roots }) =>
  roots
    .flatMap((root) => root.explanation.causes)
    .flatMap((cause) => [...cause.names, ...cause.inside.map((part) => part.name)]);

/** The parts of a sentence, in which each long name or signature takes one line. */
function prose(facts, text) {
  facts.longNames ??= [...facts.names, ...facts.signatures, ...namesInCauses(facts)]
    .filter((name) => name.length > LONG_NAME)
    .sort((a, b) => b.length - a.length);
  const name = facts.longNames.find((one) => text.includes(one));
  if (!name) return [text];
  return text
    .split(name)
    .flatMap((part, i) => [i && nameElement("span", name, 1), ...prose(facts, part)]);
}

/** Keeps `subject`, which is a place in `names`, and then the innermost of the program's own. */
function pathParts(names, subject) {
  const rank = (i) => (i === subject ? 0 : LIBRARY.test(names[i]) ? 2 : 1);
  const wanted = [...names.keys()].sort((a, b) => rank(a) - rank(b) || b - a);
  const kept = wanted.slice(0, CALLERS_SHOWN + (subject in names)).sort((a, b) => a - b);
  const parts = [];
  let next = 0;
  for (const place of [...kept, names.length]) {
    if (place - next > 1) parts.push(`… ${whole(place - next)} more`);
    else if (place > next) parts.push(nameElement("span", names[next], 1));
    if (place in names) parts.push(nameElement(place === subject ? "em" : "span", names[place], 1));
    next = place + 1;
  }
  return parts.flatMap((part, i) => [i && " › ", part]);
}
