// What the pointer and the keys do in a chart.

const LEAST_DRAG = 4;

function followPointer(chart) {
  const { canvas } = chart;
  let press = null;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    press = { x: event.clientX, from: chart.from, dragged: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!press) {
      const { time, frame, inHead } = chart.under(event);
      chart.point(frame);
      if (inHead) chart.overlay?.point(time);
    } else if ((press.dragged ||= Math.abs(event.clientX - press.x) >= LEAST_DRAG)) {
      const moved = ((event.clientX - press.x) / canvas.clientWidth) * chart.span;
      chart.look(press.from - moved, chart.span);
    }
  });
  canvas.addEventListener("pointerup", (event) => {
    const { frame } = chart.under(event);
    if (press && !press.dragged && frame >= 0) chart.zoomTo(frame);
    press = null;
  });
  canvas.addEventListener("pointercancel", () => (press = null));
  canvas.addEventListener("pointerleave", () => chart.point(-1));
}

/** The plain wheel is left to scroll. A pinch on a touchpad arrives as the wheel with Ctrl. */
function followWheel(chart) {
  const turn = (event) => {
    const sideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (event.ctrlKey || event.metaKey) {
      chart.zoomBy(2 ** (-clamp(event.deltaY, -40, 40) / 60), chart.under(event).time);
    } else if (sideways) {
      const share = (event.deltaX || event.deltaY) / chart.canvas.clientWidth;
      chart.look(chart.from + share * chart.span, chart.span);
    } else {
      return;
    }
    event.preventDefault();
  };
  chart.canvas.addEventListener("wheel", turn, { passive: false });
}

function followKeys(chart) {
  const sideways = (step) => (event) => {
    if (event.shiftKey) chart.look(chart.from + (step * chart.span) / 4, chart.span);
    else chart.moveTo(chart.frames.beside(chart.cursor, step));
  };
  const vertically = (way, rows) => () => {
    let frame = chart.cursor;
    for (let row = 0, last = -1; row < rows && frame !== last; row++) {
      [last, frame] = [frame, chart.frames[way](frame)];
    }
    chart.moveTo(frame);
  };
  const zoom = (factor) => () => {
    const middle = chart.frames.start[chart.cursor] + chart.frames.width[chart.cursor] / 2;
    chart.zoomBy(factor, clamp(middle, chart.from, chart.from + chart.span));
  };
  onKeys(chart.box, {
    ArrowLeft: sideways(-1),
    ArrowRight: sideways(1),
    ArrowUp: vertically("above", 1),
    ArrowDown: vertically("below", 1),
    PageUp: vertically("above", MOST_ROWS),
    PageDown: vertically("below", MOST_ROWS),
    Home: vertically("above", Infinity),
    End: vertically("below", Infinity),
    Enter: () => chart.zoomTo(chart.cursor),
    " ": () => chart.zoomTo(chart.cursor),
    Backspace: () => chart.zoomTo(chart.frames.above(chart.zoomed)),
    Escape: () => chart.zoomTo(0),
    "+": zoom(2),
    "=": zoom(2),
    "-": zoom(1 / 2),
  });
}

function followGestures(chart) {
  followPointer(chart);
  followWheel(chart);
  followKeys(chart);
}
