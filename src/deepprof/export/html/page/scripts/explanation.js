// What `deepprof explain` says of the chosen root.

const SMALLEST_SHARE = 0.05;

const detailLine = (title, parts) =>
  element("span", { class: "quiet" }, element("em", {}, title), ": ", ...parts);

function meanwhileLine({ path, thread_name: name, share }) {
  const thread = name ? `thread '${name}'` : "another thread";
  const words = `for ${percent(share, 0)} of the wait, ${thread} ran `;
  const line = detailLine("meanwhile", [words, ...pathParts(path, path.length - 1)]);
  line.title = `${path.map(elided).join(" › ")}\nThis is a coincidence in time, not a proof.`;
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
  const { names, origin, sampled } = cause;
  const aside = sampled ? "found by samples, so it has no counts" : sourceOf(facts, cause.function);
  // The root goes without saying, unless the words are about it.
  const first = origin === 0 ? 0 : 1;
  const callers = names.slice(first, -1);
  const inside = cause.inside.flatMap((part, i) => [
    `${i ? ", " : ""}+${duration(part.self_ns)} in `,
    nameElement("span", part.label, 1),
  ]);
  const under = ["under ", ...pathParts(callers, origin - first)];
  const lines = [
    element("span", {}, nameElement("code", names.at(-1)), " ", quiet(aside)),
    callers.length && element("span", { class: "quiet" }, ...under),
    detailLine(cause.kind, prose(facts, cause.detail)),
    inside.length && detailLine("inside", inside),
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
    explanation.alike_share,
    "Every function slower alike",
    "interrupts, a hypervisor, or cold caches; no function is to blame",
  );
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
    notes.map((note) => element("li", {}, "Note: ", ...prose(facts, note))),
  );
}
