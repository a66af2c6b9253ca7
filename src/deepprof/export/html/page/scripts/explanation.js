// What `deepprof explain` says of the chosen root.

const SMALLEST_SHARE = 0.05;
const CALLERS_SHOWN = 3;

function callersOf(facts, tree, node) {
  const names = [];
  for (let above = tree.parent[node]; above > 0; above = tree.parent[above]) {
    if (names.length === CALLERS_SHOWN) return `under … › ${names.join(" › ")}`;
    names.unshift(facts.names[tree.function[above]]);
  }
  return names.length ? `under ${names.join(" › ")}` : "";
}

function excessRow(share, excess, lines, onclick) {
  const amount = [
    element("span", { class: "share" }, percent(share, 0)),
    element("span", { class: "quiet" }, `+${duration(excess)}`),
  ];
  const parts = [amount, lines].map((children) => element("span", {}, ...children));
  return element(
    "li",
    {},
    element(onclick ? "button" : "div", { class: "cause", onclick }, ...parts),
  );
}

function markCause(button) {
  for (const other of byId("causes").querySelectorAll("button")) {
    other.setAttribute("aria-current", other === button);
  }
}

function causeRow(facts, tree, cause, choose) {
  const node = cause.node - tree.first;
  const name = element("code", {}, facts.names[cause.function]);
  const lines = [
    element("span", {}, name, " ", quiet(sourceOf(facts, cause.function))),
    quiet(callersOf(facts, tree, node)),
    element("span", { class: "quiet" }, element("em", {}, cause.kind), `: ${cause.detail}`),
  ];
  return excessRow(cause.share, cause.excess_ns, lines, (event) => {
    choose(node);
    markCause(event.currentTarget);
  });
}

function showExplanation(facts, tree, explanation, choose) {
  const { causes, excess_ns: excess, preempted_share: preempted } = explanation;
  const rows = causes.map((cause) => causeRow(facts, tree, cause, choose));
  let rest = explanation.slow ? causes.reduce((left, cause) => left - cause.share, 1) : 0;
  const unblamed = (share, what, why) => {
    if (share < SMALLEST_SHARE) return;
    rows.push(excessRow(share, share * excess, [element("span", {}, what), quiet(why)]));
    rest -= share;
  };
  unblamed(preempted, "Pre-empted", "another thread had the CPU; no function is to blame");
  unblamed(rest, "Spread thinly over other paths");
  byId("verdict").textContent = sentence(explanation.summary);
  fill(byId("causes"), rows);
  const notes = [...explanation.notes, ...facts.explanation_notes];
  fill(
    byId("why-notes"),
    notes.map((note) => element("li", {}, `Note: ${note}`)),
  );
}
