// Fills the page, and filters the configurations.
const COMPARISONS = {
  "=": (a, b) => a === b, "<": (a, b) => a < b, ">": (a, b) => a > b,
  "<=": (a, b) => a <= b, ">=": (a, b) => a >= b, "!=": (a, b) => a !== b,
};
const methodNames = new Set(points.flatMap((each) => each.label.toLowerCase().split(" ")));
const METHOD = column("label", {
  head: "method", long: true,
  below: (row) => `${row.settings ?? ""}${row.step == null ? "" : ` at step ${row.step}`}`,
});
const TESTBED = data.panels.length > 1 ? [column("testbed", { long: data.panels.some(([name]) => name.length > 12) })] : [];
const FIGURES = data.headline.map((name) => column(name));

const state = (point) => (point.status !== "done" ? point.status : point.feasible ? "feasible" : "infeasible");

// Returns all that `key` may stand for: a parameter, a column, or a column of one of the point's trials.
function valuesOf(point, key) {
  const params = point.parsed ??= JSON.parse(point.params);
  const ofTrials = point.trial_ids.split(" ").map((id) => trials.get(id)[key]);
  const own = [params[key], params[`localizer.${key}`], point[key], key === "method" ? point.label : null];
  return [...own, ...ofTrials].filter((value) => value != null);
}

// Turns a word of the filter into a test: `key=value` and the like, a method's name, a state, or any text.
function matcher(word) {
  const [, key, sign, value] = word.match(/^([^<>=!]+)([<>!]?=|[<>])(.+)$/) ?? [];
  if (sign) {
    const typed = (text) => (isNaN(text) ? text.toLowerCase() : Number(text));
    const meets = (own) => COMPARISONS[sign](typed(String(own)), typed(value));
    return (point) => valuesOf(point, key)[sign === "!=" ? "every" : "some"](meets);
  }
  const lower = word.toLowerCase();
  if (["feasible", "infeasible", "failed", "diverged", "pruned"].includes(lower)) return (point) => state(point) === lower;
  if (methodNames.has(lower)) return (point) => point.label.toLowerCase().split(" ").includes(lower);
  return (point) => `${point.testbed} ${point.label} ${point.settings} ${point.verdict}`.toLowerCase().includes(lower);
}

function draw() {
  const tests = $("filter").value.replace(/\s*([<>!=]+)\s*/g, "$1").split(/[\s,]+/).filter(Boolean).map(matcher);
  const chosen = points.filter((each) => ($("show").value === "all" || each[$("show").value])
    && ["", each.label].includes($("method").value) && ["", each.testbed].includes($("testbed").value)
    && tests.every((test) => test(each)));
  const onFront = column("on_front", {
    text: (row) => (row.feasible ? shown(row.on_front) : state(row)),
    below: (row) => `${Math.round(100 * row.front_share)}%`,
  });
  const verdict = column("verdict", { below: (row) => (row.seeds > 1 ? `${row.seeds} seeds` : "") });
  table("points", chosen, [...TESTBED, METHOD, verdict, onFront, ...FIGURES], { empty: "No configuration matches.", choose });
  return drawPlot(chosen, choose);
}

function fillMenus() {
  const groups = Map.groupBy(Object.entries(data.metrics), ([, metric]) => metric.group);
  ["y", "x"].forEach((axis, at) => {
    for (const label of data.groups.filter((group) => groups.has(group))) {
      $(axis).append(element("optgroup", { label }, ...groups.get(label).map(([name, { title }]) => new Option(title, name))));
    }
    $(axis).value = data.axes[at];
  });
  for (const [id, key] of [["method", "label"], ["testbed", "testbed"]]) {
    $(id).append(...[...new Set(points.map((each) => each[key]))].sort().map((name) => new Option(name, name)));
  }
}

function fillTables() {
  const fill = (id, columns, empty) => table(id, unpack(data.tables[id]), [...TESTBED, ...columns], { empty });
  const plain = (...keys) => keys.map((key) => column(key));
  const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(2)}`;
  const differences = data.compared.map((name) => column(`${name}_difference`, {
    text: (row) => (row[`${name}_difference`] == null ? "–"
      : [signed(row[`${name}_difference`]), row[`${name}_outcome`]].filter(Boolean).join(", ")),
    below: (row) => (row[`${name}_outcome`] ? ["low", "high"].map((end) => signed(row[`${name}_difference_${end}`])).join(" to ") : ""),
  }));
  const tried = column("tried", { below: (row) => (row.chosen_on && row.tried > 1 ? `chosen on ${row.chosen_on}` : "") });
  const verdict = column("verdict", {
    text: (row) => shown(row.verdict ?? row.status),
    below: (row) => [row.feasible === false && "infeasible", row.note].filter(Boolean).join("; "),
  });
  const compared = data.compared.flatMap((name, at) => [column(name), differences[at]]);
  fill("comparison", [METHOD, tried, verdict, ...compared], "No trial has ended yet.");
  for (const id of Object.keys(data.tables).filter((name) => name.startsWith("ablation"))) fill(id, [METHOD, tried, verdict, ...compared], "");
  const counts = plain("trials", "infeasible", "failed", "diverged", "pruned", "on_front", "hypervolume");
  fill("methods", [METHOD, ...counts], "No trial has ended yet.");
  fill("matched", [column("utility_at_least"), METHOD, column("verdict"), ...FIGURES], "No configuration has a utility of 0.8 or more.");
  fill(
    "importance",
    [METHOD, ...plain("parameter", "metric", "configurations", "variance_explained", "rank_correlation")],
    "This sweep is too small to tell. A method needs more finished configurations than a parameter has values, "
      + "such as a grid over two parameters or a search of five samples, and figures that differ among them.",
  );
  const sizes = unpack(data.tables.sizes);
  $("by-size").hidden = !sizes.length;
  const weights = column("n_params", { head: "weights", text: (row) => row.n_params.toLocaleString("en") });
  table("sizes", sizes, [METHOD, weights, column("testbed"), verdict, ...FIGURES], { empty: "" });
  const unfinished = [...trials.values()].filter((each) => each.status !== "done");
  const columns = [...plain("trial_id", "testbed", "method", "seed", "status"), column("error", { long: true })];
  table("unfinished", unfinished, columns, { empty: "Every trial got to its end." });
}

function drawAll() {
  if (chosenPoint) drawTrial();
  if (searches.size) drawSearch();
  return draw();
}

function showView() {
  const view = restoreView();
  const [trial, step] = [view.get("trial"), view.get("step")];
  const point = points.find((each) => each.trial_ids.split(" ").includes(trial) && String(each.step ?? "") === (step ?? ""));
  if (points.length) choose(point ?? points[named[0]?.dataset.point ?? 0], { scroll: false, trial });
  return drawAll();
}

fillMenus();
fillTables();
fillSearches();
noteDefaults();
const named = [...document.querySelectorAll("[data-point]")];
for (const button of named) button.onclick = () => choose(points[button.dataset.point]);
$("controls").oninput = () => { keepView(); draw(); };
$("controls").onsubmit = (event) => event.preventDefault();
$("trial").onchange = () => { keepView(); drawTrial(); };
$("searched").onchange = $("measure").onchange = () => { keepView(); drawSearch(); };
onresize = drawAll;
onhashchange = showView;
showView().then(() => { document.body.dataset.ready = "yes"; });
