// A root's keys, and the way to its other trees.

/** `choose` takes a tree's place among the roots. */
function showRelatives(facts, root, choose) {
  const all = root.keys.reduce((ns, key) => ns + key.total_ns, 0) || 1;
  const row = (key) => {
    const text = key.key || "''";
    const pressed = { "aria-pressed": key.key === root.key, onclick: () => choose(key.tree) };
    const name = key.tree === null ? element("code", {}, text) : element("button", pressed, text);
    const times = [key.p50_ns, key.p99_ns, key.max_ns].map(duration);
    const figures = [whole(key.invocations), ...times, percent(key.total_ns / all)];
    const cells = figures.map((figure) => element("td", {}, figure));
    return element("tr", {}, element("th", { scope: "row" }, name), ...cells);
  };
  byId("keys-by").textContent = facts.by;
  fill(byId("key-rows"), root.keys.map(row));
  byId("keys").hidden = !root.keys.length;
  byId("all-keys").hidden = root.key === null;
  byId("threads").hidden = root.work === null;
  byId("own").setAttribute("aria-pressed", !root.is_work);
  byId("work").setAttribute("aria-pressed", root.is_work);
  byId("all-keys").onclick = () => choose(root.whole);
  byId("own").onclick = () => root.is_work && choose(root.whole);
  byId("work").onclick = () => choose(root.work);
}
