// Drawing frames on a canvas. The work grows with the pixels, and hardly with the frames.

const ROW = 22;
const NARROWEST_FRAME = 3;
const NARROWEST_LABEL = 34;
const FEWEST_LETTERS = 4;

function hatching(context) {
  const tile = new OffscreenCanvas(8, 8).getContext("2d");
  tile.strokeStyle = palette.hatch;
  tile.lineWidth = 1.5;
  tile.stroke(new Path2D("M-1 9L9 -1M-1 1L1 -1M7 9L9 7"));
  return context.createPattern(tile.canvas, "repeat");
}

/** The hint goes first. Then the name is cut from the front, since its end says most. */
function fittedName(context, facts, fn, room) {
  const fits = (text) => text.length < room / 3 && context.measureText(text).width <= room;
  const longest = (most, cut) => {
    let kept = Math.min(most, Math.floor(room / 6));
    while (kept >= FEWEST_LETTERS && !fits(cut(kept))) kept -= Math.ceil(kept / 12);
    return kept >= FEWEST_LETTERS ? cut(kept) : "";
  };
  if (fits(facts.names[fn])) return facts.names[fn];
  const [bare, hint] = [bareName(facts, fn), facts.hints[fn]];
  if (fits(bare)) return longest(hint.length, (kept) => `${bare}${hint.slice(0, kept)}…`) || bare;
  const scopes = bare.split("::");
  const tail = [scopes.slice(-2).join("::"), scopes.at(-1)].find(fits);
  return tail ?? longest(bare.length, (kept) => `…${bare.slice(-kept)}`);
}

/** `scene` has the context, the frames, the facts, the matches, and what is in sight. */
function boxOf({ frames, from, scale, width, top }, i) {
  const left = (frames.start[i] - from) * scale;
  const [x, right] = [Math.max(left, 0), Math.min(left + frames.width[i] * scale, width)];
  return [x, top + frames.depth[i] * ROW, right - x];
}

function paintWaiting({ context, frames }, i, [x, y, w]) {
  let right = x + w - 1;
  for (const state of ["preempted", "blocked"]) {
    const length = Math.min(((w - 1) * frames[state][i]) / frames.width[i], right - x);
    if (length < 1) continue;
    context.fillStyle = palette[state];
    context.fillRect((right -= length), y + ROW - 4, length, 3);
  }
}

function paintLabel({ context, frames, facts }, i, [x, y, w], faded) {
  const name = fittedName(context, facts, frames.function[i], w - 10);
  context.fillStyle = faded ? palette.quiet : palette.text;
  context.fillText(name, x + 5, y + 14);
  if (w < 120) return;
  const time = signOf(frames.marks?.[i], ESTIMATED_TOTAL) + duration(frames.width[i]);
  const timeWidth = context.measureText(time).width;
  if (context.measureText(name).width + timeWidth + 26 > w) return;
  context.globalAlpha = 0.75;
  context.fillText(time, x + w - timeWidth - 7, y + 14);
  context.globalAlpha = 1;
}

function paintFrame(scene, i, box) {
  const { context, frames, matches, facts } = scene;
  const [[x, y, w], fn] = [box, frames.function[i]];
  const searched = matches && (matches[fn] ? palette.match : palette.faded);
  context.fillStyle = searched || palette.frames[facts.hues[fn]];
  // What is wider than the view is not drawn to scale.
  if (!matches && frames.width[i] * scene.scale > scene.width + 1) context.globalAlpha = 0.5;
  // A part of a self time is hollow, so that it is not taken for a call.
  const hollow = frames.marks?.[i] & Mark.inside;
  if (hollow && !matches) context.globalAlpha = 0.2;
  context.fillRect(x, y, w - 1, ROW - 1);
  context.globalAlpha = 1;
  if (hollow) {
    context.strokeStyle = palette.quiet;
    context.lineWidth = 1;
    context.setLineDash([2, 2]);
    context.strokeRect(x + 0.5, y + 0.5, w - 2, ROW - 2);
    context.setLineDash([]);
  } else if (frames.marks?.[i] & ESTIMATED_TOTAL && w > 8) {
    context.fillStyle = scene.hatch;
    context.fillRect(x, y, w - 1, ROW - 1);
  }
  if (frames.blocked) paintWaiting(scene, i, box);
  if (w >= NARROWEST_LABEL) paintLabel(scene, i, box, matches && !matches[fn]);
}

/** Frames too narrow to tell apart merge into strips, which light up if they hide a match. */
function paintFrames(scene) {
  const { context, frames, from, scale, width, height, top, matchesBefore } = scene;
  const { start, depth, end } = frames;
  const [firstRow, lastRow] = [Math.floor(-top / ROW), Math.floor((height - top) / ROW)];
  const strips = new Map();
  const paintStrip = ({ left, right, lit }, row) => {
    context.fillStyle = lit ? palette.match : palette.tiny;
    context.fillRect(left, top + row * ROW, Math.max(right - left - 0.5, 1), ROW - 1);
  };
  scene.hatch = hatching(context);
  for (let i = 0; i < frames.size;) {
    const [left, w, row] = [(start[i] - from) * scale, frames.width[i] * scale, depth[i]];
    if (!w || row > lastRow || left >= width || left + w <= 0) {
      i = end[i];
    } else if (row < firstRow) {
      i++;
    } else if (w >= NARROWEST_FRAME) {
      const box = boxOf(scene, i);
      if (box[2] > 1) paintFrame(scene, i, box);
      i++;
    } else {
      const lit = matchesBefore ? matchesBefore[end[i]] > matchesBefore[i] : false;
      const strip = strips.get(row);
      if (strip && left - strip.right < 1 && (strip.lit === lit || strip.right - strip.left < 1)) {
        strip.right = left + w;
        strip.lit ||= lit;
      } else {
        if (strip) paintStrip(strip, row);
        strips.set(row, { left, right: left + w, lit });
      }
      i = w >= 1 ? i + 1 : end[i];
    }
  }
  strips.forEach(paintStrip);
}

function paintOutline(scene, i, thickness) {
  const [x, y, w] = boxOf(scene, i);
  if (w < 0) return;
  const { context } = scene;
  context.strokeStyle = palette.text;
  context.lineWidth = thickness;
  const inset = thickness / 2;
  context.strokeRect(x + inset, y + inset, Math.max(w - 1 - thickness, 1), ROW - 1 - thickness);
}
