// What the text in a search box asks for.

/** Few keyboards have the "…" of a shortened name. */
const asTyped = (text) => text.toLowerCase().replaceAll("…", "...");

/** `test` takes a string, and is null if nothing is asked for, or if there is a fault. */
function matcherOf(input) {
  const text = input.value.trim();
  const wanted = asTyped(text);
  let [test, fault] = [text ? (name) => asTyped(name).includes(wanted) : null, ""];
  if (text.startsWith("re:")) {
    try {
      const expression = new RegExp(text.slice(3));
      test = (name) => expression.test(name);
    } catch {
      [test, fault] = [null, "not a regular expression"];
    }
  }
  input.setAttribute("aria-invalid", Boolean(fault));
  return { test, fault };
}
