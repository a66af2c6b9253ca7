// The run, its warnings, and the chosen root's figures.

function showRun(facts) {
  const { heading, warnings, notes } = facts;
  document.title = `${heading.command || "profile"} · deepprof`;
  byId("command").textContent = heading.command;
  byId("figures").textContent = heading.figures.join(" · ");
  const notice = (kind, label) => (text) =>
    element("li", { class: `notice ${kind}` }, element("b", {}, `${label}: `), ...prose(facts, text));
  const notices = [...warnings.map(notice("warning", "Warning")), ...notes.map(notice("", "Note"))];
  fill(byId("notices"), notices).hidden = !notices.length;
}

function offerRoots({ facts, nodes }, choose) {
  const select = byId("roots");
  const label = (root) =>
    `${elided(facts.names[nodes.function[root.node]])} (${duration(nodes.total[root.node])})`;
  fill(
    select,
    facts.roots.map((root) => element("option", {}, label(root))),
  );
  select.addEventListener("change", () => choose(select.selectedIndex));
  byId("root-choice").hidden = facts.roots.length < 2;
}

/** Buttons that lead to what lies below the first screen, and say what this root has there. */
function showContents(facts, tree, root) {
  const kept = keptOf(facts, root);
  const has = (test, words) => (kept.some(test) ? [words] : []);
  const inTimelines = [
    ...has((timeline) => timeline.captured.length, "captured values"),
    ...has((timeline) => timeline.parts.length, "other threads"),
    ...has((timeline) => timeline.events.length, "events"),
    ...has((timeline) => timeline.tag, "tags"),
  ];
  const inside = tree.marks.some((marks) => marks & Mark.inside);
  const link = (id, title, more) =>
    element("button", { onclick: () => byId(id).closest(".card").scrollIntoView() }, title, quiet(more));
  fill(byId("contents"), [
    root.keys.length && link("keys", counted(root.keys.length, "key"), ` by ${facts.by}`),
    link("flame", "Flame graph", inside && " with inlined and library code"),
    link("subject", "Callers and callees"),
    kept.length &&
      link("kept", "Timelines", inTimelines.length && ` with ${inTimelines.join(", ")}`),
    link("functions", "Functions"),
  ]);
}

function correctionOf(heading, { overhead }) {
  if (!heading.corrected) return "Times are raw: they include the hooks' own cost.";
  const measured = heading.sampled ? ", as samples measured it for each path" : "";
  const how = overhead <= 0.1 ? "" : heading.cost_measured ? measured : ", which is only modelled";
  return `Times leave out the hooks' own cost, ${percent(overhead, 0)} of the raw time${how}.`;
}

function showRoot({ facts, nodes }, root) {
  fill(byId("root-name"), [nameElement("span", facts.names[nodes.function[root.node]])]);
  byId("correction").textContent = root.is_work
    ? "What other threads did for this root. None of it is in the root's own time."
    : correctionOf(facts.heading, root);
  byId("spread").hidden = root.is_work;
  const tile = (label, value) =>
    element("div", {}, element("dt", {}, label), element("dd", {}, value));
  const times = ["mean", "min", "p50", "p90", "p99", "max"];
  fill(byId("spread"), [
    tile("invocations", whole(root.invocations)),
    root.timed !== root.invocations && tile("timed", whole(root.timed)),
    root.recorded !== root.invocations && tile("recorded", whole(root.recorded)),
    ...times.map((name) => tile(name, duration(root.spread[`${name}_ns`]))),
  ]);
}
