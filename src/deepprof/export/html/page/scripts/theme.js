// Light or dark: the system's choice, until the button is pressed.

// Cool hues only: the warm ones mean waiting, or a match.
const HUES = [158, 174, 188, 200, 212, 224, 238, 254, 270];
const CANVAS_COLOURS = "card line text quiet running blocked preempted match faded tiny".split(" ");
const palette = {};

function readPalette(dark) {
  const probe = document.body.appendChild(element("i"));
  for (const name of CANVAS_COLOURS) {
    probe.style.color = `var(--${name})`;
    palette[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  palette.frames = HUES.map((hue) =>
    dark
      ? `hsl(${hue} 38% ${hue < 205 ? 28 : 37}%)`
      : `hsl(${hue} ${hue < 195 ? 52 : 78}% ${hue < 195 ? 77 : 84}%)`,
  );
  palette.hatch = dark ? "rgb(0 0 0 / 0.22)" : "rgb(255 255 255 / 0.5)";
  palette.font = `12px ${getComputedStyle(document.body).fontFamily}`;
}

/** The same for a name in every profile. */
function hueOf(name) {
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = (Math.imul(hash, 31) + name.charCodeAt(i)) >>> 0;
  return hash % HUES.length;
}

function followTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const { dataset } = document.documentElement;
  const isDark = () => (dataset.theme ? dataset.theme === "dark" : system.matches);
  const apply = () => {
    byId("theme").setAttribute("aria-pressed", isDark());
    readPalette(isDark());
    dispatchEvent(new Event("themechange"));
  };
  byId("theme").addEventListener("click", () => {
    dataset.theme = isDark() ? "light" : "dark";
    apply();
  });
  system.addEventListener("change", apply);
  apply();
}
