// The page of a comparison: for each root its verdict, histograms, causes and flame graph.

const BINS = 48;
const ROW = 22;
const MOST_LISTED = 8;
const LISTS = {
  causes: "What changed the time",
  new_paths: "New paths",
  vanished_paths: "Vanished paths",
  changed_counts: "Changed counts",
};
const signedShare = (share) => `${share < 0 ? "-" : "+"}${(100 * Math.abs(share)).toFixed(1)}%`;
const signedTime = (ns) => `${ns < 0 ? "-" : "+"}${duration(Math.abs(ns))}`;
const card = (title, help, ...children) =>
  element(
    "section",
    { class: "card" },
    element("div", { class: "bar" }, element("h2", {}, title), element("span", { class: "scope" }, help)),
    ...children,
  );

const verdictOf = (root) => element("h1", { class: "verdict" }, element("code", {}, root.label), `: ${root.headline}`);

/** Both on the same logarithmic axes, as shares of their side's invocations. */
function histogramsOf(root) {
  const logs = root.histograms.flat().map(([ns]) => Math.log(Math.max(ns, 1)));
  const low = logs.reduce((a, b) => Math.min(a, b));
  // A band is a quarter of an octave: narrower bins would show gaps that are not there.
  const step = Math.max((logs.reduce((a, b) => Math.max(a, b)) - low) / (BINS - 1), Math.LN2 / 4);
  const count = Math.floor((logs.reduce((a, b) => Math.max(a, b)) - low) / step + 0.5) + 1;
  const sides = root.histograms.map((rows) => {
    const [bins, all] = [Array(count).fill(0), rows.reduce((sum, row) => sum + row[1], 0)];
    for (const [ns, n] of rows) bins[Math.round((Math.log(Math.max(ns, 1)) - low) / step)] += n / all;
    return bins;
  });
  const least = Math.min(...sides.flat().filter(Boolean)) / 3;
  const at = (bin) => duration(Math.exp(low + bin * step));
  const bar = (share, bin) =>
    element("i", {
      title: `about ${at(bin)}: ${percent(share, 2)}`,
      style: { height: `${share && 100 * (1 - Math.log(share) / Math.log(least))}%` },
    });
  const shown = ["old", "new"].flatMap((side, i) => [
    element(
      "p",
      { class: "quiet" },
      element("b", {}, `${side} `),
      `p50 ${duration(root[side].p50_ns)}, mean ${duration(root[side].mean_ns)}, p99 ${duration(root[side].p99_ns)}, `,
      counted(root[side].invocations, "invocation"),
    ),
    element("div", { class: `bins ${side}`, role: "img", "aria-label": `${side} durations` }, ...sides[i].map(bar)),
  ]);
  const ticks = [0, (count - 1) / 2, count - 1].map((bin) => element("span", {}, at(bin)));
  return card("Durations", "Both axes are logarithmic.", ...shown, element("div", { class: "axis" }, ...ticks));
}

function changeItem({ label: path, share, change_ns: ns, low_ns: low, high_ns: high, kind, detail, certain }) {
  const doubt = certain ? "" : "; may be chance, so not counted";
  const within = low === null ? "" : `; ${signedTime(low)} to ${signedTime(high)} an invocation`;
  return element(
    "li",
    {},
    element("div", {}, element("b", {}, signedShare(share)), " ", quiet(signedTime(ns))),
    element(
      "div",
      {},
      element("code", { title: path }, path.split(";").slice(-4).join(" › ")),
      quiet(`${kind}: ${detail}${doubt}${within}`),
    ),
  );
}

/** A card for the causes, and one for each other list that has a change not yet shown. */
function changesOf(root) {
  const shown = new Set();
  const keyOf = ({ kind, path }) => `${kind} ${path}`;
  return Object.entries(LISTS).map(([list, title]) => {
    const { largest, left_out: leftOut } = root[list];
    const fresh = largest.filter((change) => !shown.has(keyOf(change)));
    if (!fresh.length) {
      return list === "causes" && card(title, "", element("p", { class: "empty" }, "No path's time changed beyond noise."));
    }
    const listed = fresh.slice(0, MOST_LISTED);
    for (const change of listed) shown.add(keyOf(change));
    const more = leftOut + fresh.length - listed.length;
    return card(
      title,
      fresh.length < largest.length && "Besides those above.",
      element("ol", { class: "changes" }, ...listed.map(changeItem)),
      more && element("p", { class: "quiet" }, `And ${whole(more)} more.`),
    );
  });
}

function colourOf({ ns: [before, after] }) {
  const doublings = clamp(Math.log2((after + 1) / (before + 1)), -1, 1);
  const hue = doublings > 0 ? "--slower" : "--faster";
  return `color-mix(in srgb, var(${hue}) ${100 * Math.abs(doublings)}%, var(--faded))`;
}

/** `zoom` is the place of the frame that fills the width. */
function flameOf({ frames, measured }) {
  const next = [];
  for (const [i, frame] of frames.entries()) {
    const above = frames[frame.parent];
    frame.depth = above ? above.depth + 1 : 0;
    next[i] = frame.left = above ? next[frame.parent] : 0;
    if (above) next[frame.parent] += frame.width;
  }
  const box = element("div", { class: "frames" });
  const details = element("div", { class: "details", role: "status" });
  const describe = ({ name, ns, calls, found_ns: found }) => {
    const [before, after] = calls.map((rate) => Number(rate.toPrecision(4)).toLocaleString("en-US"));
    showDetails(details, [element("code", {}, name)], [
      figure(`${duration(ns[0])} → ${duration(ns[1])}`, measured ? "an invocation" : "an invocation, with noise"),
      figure(`${before} → ${after}`, "calls"),
      found && figure(signedTime(found), "is put down to this path"),
    ]);
  };
  let zoom = 0;
  const draw = (zoomed) => {
    zoom = frames.indexOf(zoomed);
    const share = (ns) => clamp((100 * (ns - zoomed.left)) / (zoomed.width || 1), 0, 100);
    const buttons = frames.map((frame) => {
      const [left, right] = [share(frame.left), frame === zoomed ? 100 : share(frame.left + frame.width)];
      if (right - left < 0.1) return null;
      const style = { left: `${left}%`, width: `${right - left}%`, top: `${ROW * frame.depth}px` };
      style.background = colourOf(frame);
      const button = element("button", { class: frame.found_ns ? "found" : "", style }, frame.name);
      button.addEventListener("click", () => draw(frame));
      for (const kind of ["pointerenter", "focus"]) button.addEventListener(kind, () => describe(frame));
      if (frame === zoomed && box.isConnected) queueMicrotask(() => button.focus());
      return button;
    });
    fill(box, buttons);
    describe(zoomed);
  };
  box.style.height = `${ROW * (1 + Math.max(...frames.map((frame) => frame.depth)))}px`;
  onKeys(box, { Escape: () => draw(frames[0]) });
  draw(frames[0]);
  const help = "Red is slower and blue faster, without the machine's part. An outline marks a change beyond noise. Click to zoom; Esc resets.";
  return {
    card: card("Flame graph", help, element("div", {}, box, details)),
    get zoom() {
      return zoom;
    },
    set zoom(place) {
      if (place !== zoom) draw(frames[place] ?? frames[0]);
    },
  };
}

function showDiff({ command, figures, failures, doubts, notes, roots }) {
  byId("command").textContent = command;
  byId("figures").textContent = figures;
  const notices = [
    ["failure", "Gate failed", failures],
    ["warning", "Warning", doubts],
    ["note", "Note", notes],
  ].flatMap(([kind, label, texts]) =>
    texts.map((text) => element("li", { class: `notice ${kind}` }, element("b", {}, `${label}: `), text)),
  );
  fill(byId("notices"), notices).hidden = !notices.length;
  const flames = roots.map(flameOf);
  const parts = (root, place) => [
    verdictOf(root),
    element("div", { class: "pair" }, histogramsOf(root), element("div", { class: "lists" }, ...changesOf(root))),
    flames[place].card,
  ];
  fill(byId("profile"), roots.flatMap(parts)).hidden = false;
  byId("status").hidden = true;
  new Address({
    get view() {
      const zooms = flames.map((flame) => flame.zoom);
      return { zoom: zooms.some(Boolean) && zooms.join("_") };
    },
    show(view) {
      const zooms = numbersIn(view.zoom);
      flames.forEach((flame, place) => (flame.zoom = zooms[place] ?? 0));
    },
  });
  document.querySelector("main").setAttribute("aria-busy", false);
}

followTheme();
showDiff(JSON.parse(new TextDecoder().decode(await inflated(byId("data").textContent))));
