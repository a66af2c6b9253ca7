// The page of a coverage profile: groups above, functions below.

const COVERAGE_STATES = ["hit", "never run", "not probed"];
const UNNAMED = { module: "", file: "(no debug information)", namespace: "(global)" };
const classOf = (state) => state.replace(" ", "-");
const shown = (number) => (number === null ? "" : number.toLocaleString("en-US"));

/** A table that sorts by any column, and draws a page of rows at a time. Gives its `show`. */
function listing(id, columns, pageSize, sortedBy) {
  let [rows, limit, direction] = [[], pageSize, -1];
  const more = byId(`more-${id}`);
  const heading = (column) => {
    const choose = () => {
      direction = column === sortedBy ? -direction : column.style === "number" ? -1 : 1;
      sortedBy = column;
      show(rows);
      byId(id).querySelector("[aria-sort] button").focus();
    };
    const order = column === sortedBy && { "aria-sort": direction > 0 ? "ascending" : "descending" };
    const title = element("button", { onclick: choose }, column.title);
    return element("th", { class: column.style, ...order }, title);
  };
  const draw = () => {
    const cells = (row) => columns.map((c) => element("td", { class: c.style }, c.cell(row)));
    const body = rows.slice(0, limit).map((row) => element("tr", {}, ...cells(row)));
    const head = element("thead", {}, element("tr", {}, ...columns.map(heading)));
    fill(byId(id), [head, fill(element("tbody"), body)]);
    more.hidden = rows.length <= limit;
    more.textContent = `Show more of ${shown(rows.length)}`;
  };
  const show = (wanted) => {
    const { key } = sortedBy;
    rows = wanted.sort((a, b) => direction * (key(a) < key(b) ? -1 : +(key(a) > key(b))));
    limit = pageSize;
    draw();
  };
  more.addEventListener("click", () => {
    limit += 4 * pageSize;
    draw();
  });
  return show;
}

/** Gives a function that shows which of the names is pressed. */
function segments(id, names, choose) {
  const buttons = names.map((name) => element("button", { onclick: () => choose(name) }, name));
  fill(byId(id), buttons);
  return (chosen) => buttons.forEach((button, i) => button.setAttribute("aria-pressed", names[i] === chosen));
}

const numberColumn = (title, value) => ({
  title,
  style: "number",
  key: (row) => value(row) ?? -1,
  cell: (row) => shown(value(row)),
});

function groupsOf(columns, by) {
  const groups = new Map();
  columns[by].forEach((name, i) => {
    if (!groups.has(name)) groups.set(name, { name, states: [0, 0, 0], size: 0, calls: null });
    const group = groups.get(name);
    group.states[COVERAGE_STATES.indexOf(columns.state[i])]++;
    group.size++;
    if (columns.calls[i] !== null) group.calls += columns.calls[i];
  });
  return [...groups.values()];
}

function groupListing(filter, hasCounts, refresh) {
  const share = ({ states: [hit, never] }) => (hit + never ? hit / (hit + never) : -1);
  const name = (group) => {
    const choose = ({ currentTarget }) => {
      filter.group = filter.group === group.name ? null : group.name;
      byId("groups").querySelector('[aria-pressed="true"]')?.setAttribute("aria-pressed", false);
      currentTarget.setAttribute("aria-pressed", filter.group !== null);
      refresh();
    };
    const attributes = { onclick: choose, "aria-pressed": filter.group === group.name };
    const text = element("bdi", {}, group.name || UNNAMED[filter.by]);
    const style = filter.by === "namespace" ? "" : "path";
    return element("button", attributes, element("code", { class: style, title: group.name }, text));
  };
  const stripe = (count, i) =>
    element("i", { class: classOf(COVERAGE_STATES[i]), style: { flex: `${count} 0 0` } });
  const meter = (group) => element("span", { class: "meter" }, ...group.states.map(stripe));
  const ran = (group) => (share(group) < 0 ? "-" : `${(Math.floor(share(group) * 1e3) / 10).toFixed(1)}%`);
  const size = numberColumn("functions", (group) => group.size);
  const columns = [
    { title: "name", style: "wide", key: (group) => group.name, cell: name },
    { title: "share", style: "share", key: share, cell: meter },
    { title: "ran", style: "number", key: share, cell: ran },
    size,
    ...COVERAGE_STATES.map((state, i) => numberColumn(state, (group) => group.states[i])),
    ...(hasCounts ? [numberColumn("calls", (group) => group.calls)] : []),
  ];
  return listing("groups", columns, 10, size);
}

function functionListing(all, hasCounts) {
  const place = (i) => (all.file[i] ? `${all.file[i]}:${all.line[i]}` : all.module[i]);
  const titled = (tag, text, title) => element(tag, { title }, text);
  const state = {
    title: "state",
    style: "narrow",
    key: (i) => -COVERAGE_STATES.indexOf(all.state[i]),
    cell: (i) => element("span", { class: `state ${classOf(all.state[i])}` }, all.state[i]),
  };
  const calls = numberColumn("calls", (i) => all.calls[i]);
  const columns = [
    {
      title: "function",
      style: "wide",
      key: (i) => all.name[i],
      cell: (i) => titled("code", all.name[i], all.signature[i]),
    },
    state,
    ...(hasCounts ? [calls] : []),
    {
      title: "where",
      style: "quiet",
      key: (i) => all.file[i] || all.module[i],
      cell: (i) => titled("span", place(i).split("/").pop(), place(i)),
    },
    {
      title: "reason",
      style: "quiet",
      key: (i) => all.reason[i],
      cell: (i) => titled("span", all.reason[i], all.reason[i]),
    },
  ];
  return listing("functions", columns, 100, hasCounts ? calls : state);
}

function showCoverage({ command, figures, title, warnings, columns: all }) {
  document.title = `${command} - deepprof coverage`;
  for (const [id, text] of Object.entries({ command, figures, title })) byId(id).textContent = text;
  const notices = warnings.map((text) => element("li", { class: "notice warning" }, text));
  fill(byId("notices"), notices).hidden = !warnings.length;

  const hasCounts = all.calls.some((calls) => calls !== null);
  const filter = { by: "module", group: null, state: "all" };
  const searched = [all.name, all.bare_name, all.signature, all.file];
  const showFunctions = functionListing(all, hasCounts);
  const refresh = oncePerFrame(() => {
    const { test, fault } = matcherOf(byId("search"));
    const fits = (i) =>
      (filter.group === null || all[filter.by][i] === filter.group) &&
      (filter.state === "all" || all.state[i] === filter.state) &&
      (!test || searched.some((column) => test(column[i])));
    const rows = [...all.name.keys()].filter(fits);
    const group = filter.group === null ? "" : `, in ${filter.group || UNNAMED[filter.by]}`;
    byId("scope").textContent = fault || `${shown(rows.length)} of ${shown(all.name.length)}${group}`;
    showFunctions(rows);
    document.querySelector("main").setAttribute("aria-busy", false);
  });
  const showGroups = groupListing(filter, hasCounts, refresh);
  const [groupings, states] = [Object.keys(UNNAMED), ["all", ...COVERAGE_STATES]];
  let groupNames = [];
  const page = {
    get view() {
      const place = groupNames.indexOf(filter.group);
      return {
        by: filter.by !== groupings[0] && filter.by,
        // An empty name would be left out of the address.
        group: place >= 0 && (tokenOf(groupNames, place) || `@${place}`),
        state: filter.state !== states[0] && filter.state,
        search: byId("search").value,
      };
    },
    show(view) {
      filter.by = groupings.includes(view.by) ? view.by : groupings[0];
      filter.state = states.includes(view.state) ? view.state : states[0];
      const groups = groupsOf(all, filter.by);
      groupNames = groups.map((group) => group.name);
      filter.group = groupNames[placeOf(groupNames, view.group)] ?? null;
      byId("search").value = view.search ?? "";
      markGrouping(filter.by);
      markState(filter.state);
      showGroups(groups);
      refresh();
    },
  };
  const markGrouping = segments("grouping", groupings, (by) => page.show({ ...page.view, by, group: null }));
  const markState = segments("states", states, (state) => {
    markState((filter.state = state));
    refresh();
  });
  byId("search").addEventListener("input", refresh);
  new Address(page);
  byId("status").hidden = true;
  byId("profile").hidden = false;
}

followTheme();
showCoverage(JSON.parse(new TextDecoder().decode(await inflated(byId("data").textContent))));
