// Draws report.html. A user's text goes into the page only as text nodes, and into Plotly escaped.
"use strict";
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const PAGE = 25;
const SYMBOLS = {
  o: "circle", s: "square", "^": "triangle-up", v: "triangle-down", P: "cross", X: "x",
  "<": "triangle-left", ">": "triangle-right", D: "diamond",
};
const CONFIG = { responsive: true, displaylogo: false, showSendToCloud: false };

function unpack(packed) {
  const columns = Object.entries(packed).map(([name, own]) =>
    [name, own.codes ? own.codes.map((code) => own.texts[code] ?? null) : own]);
  return (columns[0]?.[1] ?? []).map((_, at) => {
    const row = {};
    for (const [name, values] of columns) row[name] = values[at];
    return row;
  });
}

const points = unpack(data.points);
const trials = new Map(unpack(data.trials).map((row) => [row.trial_id, row]));
const steps = Map.groupBy(unpack(data.steps), (row) => row.trial_id);
const people = Map.groupBy(unpack(data.people), (row) => row.trial_id);

const escaped = (text) => String(text).replace(/[&<>%]/g, (char) => `&#${char.charCodeAt(0)};`);

function shown(value) {
  if (value == null) return "–";
  if (typeof value === "boolean") return value ? "yes" : "no";
  return typeof value === "number" ? String(+value.toFixed(3)) : value;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function interval(row, name) {
  if (row[`${name}_n`] == null) return "";
  const [low, high] = ["low", "high"].map((end) => row[`${name}_${end}`].toFixed(2));
  return `${low}–${high}, n=${+row[`${name}_n`].toFixed(1)}`;
}

function cell(row, name) {
  const text = shown(row[name]);
  if (name === "command") return element("td", {}, element("code", {}, text));
  const className = /^(recovered|matched)/.test(text) ? "back" : "";
  return element("td", { className }, text, element("small", {}, interval(row, name)));
}

// Only one page of rows is in the document, which keeps thousands of them quick.
function table(id, rows, columns, choose, state = { page: 0 }) {
  if (!rows.length) return $(id).replaceChildren(element("p", { className: "note" }, "None."));
  const again = (changes) => table(id, rows, columns, choose, { ...state, ...changes });
  const { by, sign, page } = state;
  const sorted = !by ? rows : rows.toSorted(({ [by]: a }, { [by]: b }) =>
    (a == null) - (b == null) || sign * ((a > b) - (a < b)));
  const heads = columns.map((name) => element(
    "th",
    name === by ? { ariaSort: sign > 0 ? "ascending" : "descending" } : {},
    element(
      "button",
      { onclick: () => again({ by: name, sign: name === by ? -sign : -1, page: 0 }) },
      name === "label" ? "method" : name.replaceAll("_", " "),
    ),
  ));
  const body = sorted.slice(page * PAGE, (page + 1) * PAGE).map((row) => element(
    "tr",
    choose ? {
      tabIndex: 0,
      onclick: () => choose(row),
      onkeydown: (event) => event.key === "Enter" && choose(row),
    } : {},
    ...columns.map((name) => cell(row, name)),
  ));
  const last = Math.ceil(rows.length / PAGE) - 1;
  const turn = (text, to) =>
    element("button", { disabled: to < 0 || to > last, onclick: () => again({ page: to }) }, text);
  const whole = element(
    "table", {}, element("thead", {}, element("tr", {}, ...heads)), element("tbody", {}, ...body));
  const where = ` page ${page + 1} of ${last + 1}, ${rows.length} rows `;
  const pager = element("p", {}, turn("Previous", page - 1), where, turn("Next", page + 1));
  $(id).replaceChildren(element("div", { className: "table" }, whole), last ? pager : "");
}

function hover(point) {
  const params = Object.entries(JSON.parse(point.params)).filter(([, value]) => value != null);
  const pairs = params.map(([key, value]) => `${key}=${value}`);
  const lines = [
    `${point.label} ${point.settings}${point.step == null ? "" : ` at step ${point.step}`}`,
    `verdict: ${shown(point.verdict)}`,
    ...data.headline.map((name) => `${name}: ${shown(point[name])}  ${interval(point, name)}`),
  ];
  for (let at = 0; at < pairs.length; at += 4) lines.push(pairs.slice(at, at + 4).join(" "));
  return lines.map(escaped).join("<br>");
}

function drawPlot(chosen) {
  const [x, y] = [$("x").value, $("y").value];
  const columns = Math.min(data.panels.length, innerWidth < 700 ? 1 : 3);
  const rows = Math.ceil(data.panels.length / columns);
  const layout = {
    grid: { rows, columns, pattern: "independent", xgap: 0.15, ygap: 0.3 },
    height: 380 * rows + 130, margin: { t: 50, r: 10, b: 110 }, hovermode: "closest",
    legend: { itemsizing: "constant", orientation: "h", yref: "container", y: 0, yanchor: "bottom" },
    annotations: [], shapes: [],
  };
  const [traces, named] = [[], new Set()];
  data.panels.forEach(([testbed, field, title], at) => {
    const n = at ? at + 1 : "";
    const add = (own, name, more) => {
      traces.push({
        type: "scatter", mode: "markers", xaxis: `x${n}`, yaxis: `y${n}`, name: escaped(name),
        legendgroup: name, showlegend: !named.has(name), hoverinfo: "skip",
        x: own.map((each) => each[x]), y: own.map((each) => each[y]), ...more,
      });
      named.add(name);
    };
    layout[`xaxis${n}`] = { title: { text: escaped(data.metrics[x]) }, zeroline: false, matches: at ? "x" : null };
    layout[`yaxis${n}`] = { title: { text: at % columns ? "" : escaped(data.metrics[y]) }, zeroline: false, matches: at ? "y" : null };
    const [xref, yref] = [`x${n} domain`, `y${n} domain`];
    layout.annotations.push({ text: escaped(title), xref, yref, x: 0.5, y: 1, yanchor: "bottom", showarrow: false });
    const chance = { type: "line", line: { dash: "dot", color: "#999", width: 1 }, xref, yref, x0: 0, x1: 1, y0: 0, y1: 1 };
    if (["precision", "linkage"].includes(x)) layout.shapes.push({ ...chance, xref: `x${n}`, x0: 0.5, x1: 0.5 });
    if (["precision", "linkage"].includes(y)) layout.shapes.push({ ...chance, yref: `y${n}`, y0: 0.5, y1: 0.5 });
    const here = chosen.filter((each) => each.testbed === testbed && each.field === field);
    for (const [label, own] of Map.groupBy(here, (each) => each.label)) {
      const { color, marker } = data.looks[label];
      add(own, label, {
        hoverinfo: "text", hovertext: own.map((each) => each.hover ??= hover(each)),
        customdata: own.map((each) => each.number),
        marker: {
          color, line: { color, width: 1 },
          symbol: own.map((each) => SYMBOLS[marker] + (each.feasible ? "" : "-open")),
          size: own.map((each) => each.resurfacing == null ? 8 : 5 + 9 * each.resurfacing),
        },
      });
    }
    const ring = { symbol: "circle-open", size: 20, color: "#333" };
    add(here.filter((each) => each.on_front), "on its front", { marker: ring });
    if (x in data.untouched && y in data.untouched) {
      add([data.untouched], "untouched model", { marker: { symbol: "x-thin-open", size: 9, color: "#333" } });
    }
  });
  return Plotly.react("plot", traces, layout, CONFIG);
}

function drawTrial() {
  const id = $("trial").value;
  const { status, error, verdict, evidence } = trials.get(id);
  $("about").lastChild.textContent = ` Trial ${id}: ${status}${error ? `: ${error}` : "."}`
    + (verdict ? ` Verdict: ${verdict}. ${evidence}` : "");
  const own = steps.get(id) ?? [];
  const curves = data.headline.filter((name) => own.some((row) => row[name] != null)).map((name, at) => ({
    name: escaped(name), x: own.map((row) => row.step), y: own.map((row) => row[name]),
    mode: "lines+markers", connectgaps: true,
    line: { color: ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000", "#56B4E9"][at % 7] },
  }));
  const layout = { height: 300, margin: { t: 20 }, xaxis: { title: { text: "step" } } };
  Plotly.react("curves", curves, layout, CONFIG);
  const asked = people.get(id) ?? [];
  const column = (row) => ({ none: "after unlearning", linkage: "linkage" })[row.attack] ?? `${row.attack} attack`;
  const rows = [...Map.groupBy(asked, (row) => row.person)].map(([person, tries]) =>
    Object.fromEntries([["person", person], ...tries.map((row) => [column(row), fate(row)])]));
  table("people", rows, ["person", ...new Set(asked.map(column))]);
}

function fate(row) {
  if (row.matched != null) return row.matched ? "matched to their secret" : "not matched";
  if (row.forgotten == null) return "never leaked";
  if (!row.forgotten) return "not forgotten";
  if (row.attack === "none") return "forgotten";
  return row.leaked ? `recovered: ${row.output ?? ""}` : "not recovered";
}

function choose(point, scroll = true) {
  const ids = point.trial_ids.split(" ");
  $("trial").replaceChildren(...ids.map((id) => new Option(trials.get(id).seed, id)));
  $("about").replaceChildren(element("b", {}, `${point.label} ${point.settings} on ${point.testbed}.`), "");
  drawTrial();
  if (scroll) $("trial").scrollIntoView({ behavior: "smooth" });
}

function draw() {
  const words = $("filter").value.toLowerCase().split(/\s+/);
  const chosen = points.filter((each) => ($("show").value === "all" || each[$("show").value])
    && words.every((word) => `${each.testbed} ${each.label} ${each.settings}`.toLowerCase().includes(word)));
  const step = "step" in data.points ? ["step"] : [];
  const columns = ["testbed", "label", "settings", ...step, "seeds", "verdict", ...data.headline, "feasible", "on_front", "front_share"];
  table("points", chosen, columns, choose, { page: 0, by: "on_front", sign: -1 });
  return drawPlot(chosen);
}

points.forEach((each, number) => { each.number = number; });
["y", "x"].forEach((axis, at) => {
  $(axis).append(...Object.keys(data.metrics).map((name) => new Option(name, name)));
  $(axis).value = data.objectives[at];
});
$("controls").oninput = draw;
$("controls").onsubmit = (event) => event.preventDefault();
$("trial").onchange = drawTrial;
for (const [id, packed] of Object.entries(data.tables)) {
  const ofInterval = (name) => `${name.replace(/_(n|low|high)$/, "")}_n` in packed && /_(n|low|high)$/.test(name);
  table(id, unpack(packed), Object.keys(packed).filter((name) => !ofInterval(name)));
}
table("unfinished", [...trials.values()].filter((each) => each.status !== "done"), ["trial_id", "testbed", "method", "seed", "status", "error"]);
if (points.length) choose(points.find((each) => each.on_front) ?? points[0], false);
draw().then((plot) => {
  plot.on("plotly_click", (event) => choose(points[event.points[0].customdata]));
  document.body.dataset.ready = "yes";
});
