// What `deepprof explain` says of the chosen root.

const SMALLEST_SHARE = 0.05;
const CALLERS_SHOWN = 3;

/** The innermost of these names. */
function pathText(names) {
  const shown = names.slice(-CALLERS_SHOWN);
  return (shown.length < names.length ? ["…", ...shown] : shown).join(" › ");
}

/** Without the root, and no more than `pathText` needs. */
function callersOf(facts, tree, node) {
  const names = [];
  let above = tree.parent[node];
  for (; above > 0 && names.length <= CALLERS_SHOWN; above = tree.parent[above]) {
    names.unshift(facts.names[tree.function[above]]);
  }
  return names;
}

const detailLine = (title, text) =>
  element("span", { class: "quiet" }, element("em", {}, title), `: ${text}`);

function meanwhileLine({ path, thread_name: thread, share }) {
  const words = `for ${percent(share, 0)} of the wait, thread '${thread}' ran ${pathText(path)}`;
  const line = detailLine("meanwhile", words);
  line.title = `${path.join(" › ")}\nThis is a coincidence in time, not a proof.`;
  return line;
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
  const path = cause.sampled_path;
  const name = element("code", {}, path ? path.at(-1) : facts.names[cause.function]);
  const aside = path ? "found by samples, so it has no counts" : sourceOf(facts, cause.function);
  const callers = path ? path.slice(1, -1) : callersOf(facts, tree, node);
  const inside = cause.inside.map((part) => `+${duration(part.self_ns)} in ${part.label}`);
  const lines = [
    element("span", {}, name, " ", quiet(aside)),
    callers.length && quiet(`under ${pathText(callers)}`),
    detailLine(cause.kind, cause.detail),
    inside.length && detailLine("inside", inside.join(", ")),
    ...cause.meanwhile.map(meanwhileLine),
  ];
  return excessRow(cause.share, cause.excess_ns, lines, (event) => {
    choose(node);
    markCause(event.currentTarget);
  });
}

function showExplanation(facts, tree, explanation, choose) {
  const { causes, excess_ns: excess, preempted_share: preempted } = explanation;
  const rows = causes.map((cause) => causeRow(facts, tree, cause, choose));
  let rest = excess ? causes.reduce((left, cause) => left - cause.share, 1) : 0;
  const unblamed = (share, what, why) => {
    if (share < SMALLEST_SHARE) return;
    rows.push(excessRow(share, share * excess, [element("span", {}, what), quiet(why)]));
    rest -= share;
  };
  unblamed(preempted, "Pre-empted", "another thread had the CPU; no function is to blame");
  unblamed(
    explanation.unsampled_share,
    "In untraced invocations, where no sample fell",
    "they were pre-empted, or too short to be sampled; no function is to blame",
  );
  unblamed(rest, "Spread thinly over other paths");
  byId("verdict").textContent = sentence(explanation.summary);
  fill(byId("causes"), rows);
  const notes = [...explanation.notes, ...facts.explanation_notes];
  fill(
    byId("why-notes"),
    notes.map((note) => element("li", {}, `Note: ${note}`)),
  );
}
