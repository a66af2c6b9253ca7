// Quantities in words, as the terminal reports write them.

const Mark = {
  untimed: 1,
  inferred: 2,
  untimedCallees: 4,
  mostlyOverhead: 8,
  notTimed: 16,
  rough: 32,
  roughSelf: 64,
  // Whether samples gave untimed calls their time, or none could be taken. Old files have neither.
  sampled: 128,
  unsampled: 256,
  // A part of a self time, which is no call.
  inside: 512,
};
const ESTIMATED_TOTAL = Mark.untimed | Mark.inferred | Mark.inside;
const ESTIMATED_SELF = ESTIMATED_TOTAL | Mark.untimedCallees;
const UNITS = [
  ["ns", 1],
  ["us", 1e3],
  ["ms", 1e6],
  ["s", 1e9],
];

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 }).format;
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const unitOf = (ns) => UNITS.find(([, size]) => ns / size < 999.5) ?? UNITS.at(-1);

function duration(ns) {
  const [unit, size] = unitOf(ns);
  const value = ns / size;
  if (size === 1 || value >= 99.95) return `${whole(value)} ${unit}`;
  return `${value.toFixed(value >= 9.995 ? 1 : 2)} ${unit}`;
}

function percent(share, decimals = 1) {
  const text = (100 * share).toFixed(decimals);
  return share > 0 && !Number(text) ? `<${10 ** -decimals}%` : `${text}%`;
}

/** What stands before a time. `estimated` holds the marks that make this time an estimate. */
function signOf(marks, estimated) {
  const reasons = marks & estimated;
  if (marks & (estimated === ESTIMATED_SELF ? Mark.roughSelf : Mark.rough)) return "?";
  if (marks & Mark.unsampled && reasons & Mark.untimed && !(reasons & Mark.untimedCallees)) {
    return "≥";
  }
  return reasons ? "~" : "";
}

/** An estimate of nothing says only that the time is unknown. */
function markedTime(ns, marks, estimated) {
  const sign = signOf(marks, estimated);
  const unknown = sign && (ns < 0.5 || marks & Mark.notTimed);
  if (unknown && marks & Mark.sampled) return "?";
  if (marks & Mark.notTimed || (unknown && marks & Mark.unsampled)) return "-";
  return sign + duration(ns) + (marks & Mark.mostlyOverhead ? "!" : "");
}

function sourceOf(facts, fn) {
  const file = elided(facts.files[fn].split("/").at(-1));
  return file && facts.lines[fn] ? `${file}:${facts.lines[fn]}` : file;
}
