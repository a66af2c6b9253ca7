// The page of a comparison: for each root its verdict, histograms, causes and flame graph.

const BINS = 48;
const ROW = 22;
const signedShare = (share) => `${share < 0 ? "-" : "+"}${percent(Math.abs(share))}`;
const signedTime = (ns) => `${ns < 0 ? "-" : "+"}${duration(Math.abs(ns))}`;
const card = (title, help, ...children) =>
  element(
    "section",
    { class: "card" },
    element("div", { class: "bar" }, element("h2", {}, title), element("span", { class: "scope" }, help)),
    ...children,
  );

function verdictOf(root) {
  const within = root.low === null ? "" : ` (${signedShare(root.low)} to ${signedShare(root.high)})`;
  const words =
    root.verdict === "unchanged"
      ? "no change beyond noise"
      : `${percent(Math.abs(root.change))} ${root.verdict}`;
  return element("h1", { class: "verdict" }, element("code", {}, root.name), `: ${words}${within}`);
}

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
      `p50 ${duration(root[side].p50_ns)}, p99 ${duration(root[side].p99_ns)}, `,
      counted(root[side].invocations, "invocation"),
    ),
    element("div", { class: `bins ${side}`, role: "img", "aria-label": `${side} durations` }, ...sides[i].map(bar)),
  ]);
  const ticks = [0, (count - 1) / 2, count - 1].map((bin) => element("span", {}, at(bin)));
  return card("Durations", "Both axes are logarithmic.", ...shown, element("div", { class: "axis" }, ...ticks));
}

function causesOf(root) {
  const item = (change) =>
    element(
      "li",
      {},
      element("b", {}, signedShare(change.share)),
      element(
        "div",
        {},
        element("code", { title: change.path }, change.path.split(";").slice(-4).join(" › ")),
        quiet(`${change.kind}: ${change.detail}`),
      ),
    );
  const items = root.causes.largest.slice(0, 8).map(item);
  const none = !items.length && element("p", { class: "empty" }, "No path changed beyond noise.");
  return card("What changed the time", "", element("ol", { class: "changes" }, ...items), none);
}

function colourOf({ ns: [before, after] }) {
  const doublings = clamp(Math.log2((after + 1) / (before + 1)), -1, 1);
  const hue = doublings > 0 ? "--slower" : "--faster";
  return `color-mix(in srgb, var(${hue}) ${100 * Math.abs(doublings)}%, var(--faded))`;
}

function flameOf({ frames }) {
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
      figure(`${duration(ns[0])} → ${duration(ns[1])}`, "an invocation"),
      figure(`${before} → ${after}`, "calls"),
      found && figure(signedTime(found), "is put down to this path"),
    ]);
  };
  const draw = (zoomed) => {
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
  const help = "Red is slower and blue faster, as measured. An outline marks a change beyond noise. Click to zoom; Esc resets.";
  return card("Flame graph", help, box, details);
}

function showDiff({ command, figures, notes, roots }) {
  byId("command").textContent = command;
  byId("figures").textContent = figures;
  const notices = notes.map((note) => element("li", { class: "notice" }, sentence(note)));
  fill(byId("notices"), notices).hidden = !notes.length;
  const parts = (root) => [
    verdictOf(root),
    element("div", { class: "pair" }, histogramsOf(root), causesOf(root)),
    flameOf(root),
  ];
  fill(byId("profile"), roots.flatMap(parts)).hidden = false;
  byId("status").hidden = true;
  document.querySelector("main").setAttribute("aria-busy", false);
}

followTheme();
showDiff(JSON.parse(new TextDecoder().decode(await inflated(byId("data").textContent))));
