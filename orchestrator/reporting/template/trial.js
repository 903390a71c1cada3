// The chosen trial: its verdict, its command, its curves, and what happened to each person.
const CURVE_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000", "#56B4E9", "#999999"];

let chosenPoint = null;

function drawTrial() {
  const id = $("trial").value, seeds = $("trial").length;
  const { status, error, verdict, evidence, masked, seed } = trials.get(id);
  const isStep = chosenPoint.step != null;
  const command = isStep ? chosenPoint.commands?.split("\0")[$("trial").selectedIndex] : trials.get(id).command;
  const scope = isStep ? " The step has no verdict. All but the command is about the trial's end."
    : seeds > 1 ? ` This is seed ${seed} alone, whereas the tables have the means of ${seeds} seeds.` : "";
  $("about").lastChild.replaceChildren(
    ` Trial ${id}: ${status}${error ? `: ${error}` : "."}${scope}`, ...prose(verdict ? ` Verdict: ${verdict}. ${evidence}` : ""));
  $("masked").hidden = !masked;
  $("command").replaceChildren(
    ...command ? [element("code", {}, command), copyButton("Copy the command that repeats it", () => command),
      element("small", {}, " Run it in this page's folder.")] : []);
  const own = steps.get(id) ?? [];
  const curves = data.headline.filter((name) => own.some((row) => row[name] != null)).map((name) => ({
    name: escaped(name), x: own.map((row) => row.step), y: own.map((row) => row[name]),
    mode: "lines+markers", connectgaps: true, line: { color: CURVE_COLOURS[data.headline.indexOf(name) % CURVE_COLOURS.length] },
  }));
  const layout = {
    ...LAYOUT, width: $("curves").clientWidth, height: 340, margin: { t: 20, l: 40, r: 10 }, xaxis: { title: { text: "Training step" } },
    showlegend: true, legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
  };
  Plotly.react("curves", curves, layout, { ...CONFIG, displayModeBar: false });
  const asked = people.get(id) ?? [];
  const head = (row) => ({ none: "after unlearning", linkage: "linkage" })[row.attack] ?? `${row.attack} attack`;
  const rows = [...Map.groupBy(asked, (row) => row.person)].map(([person, tries]) =>
    Object.fromEntries([["person", person], ...tries.map((row) => [head(row), fate(row)])]));
  const columns = ["person", ...new Set(asked.map(head))].map((key) => column(key, { long: true }));
  table("people", rows, columns, { empty: "This trial has no results by person." });
}

function fate(row) {
  if (row.matched != null) return row.matched ? "matched to their secret" : "not matched";
  if (row.forgotten == null) return "never leaked";
  if (!row.forgotten) return "not forgotten";
  if (row.attack === "none") return "forgotten";
  return row.leaked ? `recovered: ${row.output ?? ""}` : "not recovered";
}

// `beside` holds the other points that lie at the same place of the plot.
function choose(point, { scroll = true, beside = [], trial } = {}) {
  chosenPoint = point;
  const ids = point.trial_ids.split(" ");
  $("trial").replaceChildren(...ids.map((id) => new Option(trials.get(id).seed, id, false, id === trial)));
  $("about").replaceChildren(element("b", {}, `${pointName(point)} on ${point.testbed}.`), element("span", {}));
  const other = (each) => element(
    "button", { onclick: () => choose(each, { scroll: false, beside: [point, ...beside.filter((own) => own !== each)] }) }, pointName(each));
  $("others").replaceChildren(...beside.length ? ["At the same place of the plot: ", ...beside.slice(0, 20).map(other)] : []);
  drawTrial();
  if (document.body.dataset.ready) keepView();
  if (scroll) $("chosen").scrollIntoView({ behavior: "smooth" });
}

