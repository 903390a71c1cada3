// One method's search: its ranges, a metric against each parameter, the front's growth, and the scale's curve.
const searchName = (row) => `${row.label} on ${row.testbed}, ${row.field}`;
const [searches, searchRanges, scaleCurves] = ["search", "ranges", "scales"].map((name) =>
  Map.groupBy(unpack(data.tables[name]), searchName));

function drawSearch() {
  const name = $("searched").value, metric = $("measure").value;
  const tried = searches.get(name), ranges = searchRanges.get(name) ?? [];
  const valueOf = (row, key) => (key === "scale" ? row.scale : (row.parsed ??= JSON.parse(row.params))[key]);
  const ties = tried.filter((row) => row.best).length;
  $("tuned").textContent = `It tried ${tried.length} configuration${tried.length > 1 ? "s" : ""} in ${tried.at(-1).minutes.toFixed(1)} minutes, on `
    + `${tried[0].validation ? "other facts than the reported ones" : "the reported people"}. `
    + `${ties > 1 ? `${ties} tie for the best, and are` : "The best is"} orange. Hollow points are infeasible.`;
  const marker = {
    size: 9, color: tried.map((row) => CURVE_COLOURS[+row.best]),
    symbol: tried.map((row) => (row.feasible ? "circle" : "circle-open")),
  };
  const varied = Object.keys({ ...JSON.parse(tried[0].params), scale: 1 }).filter((key) =>
    new Set(tried.map((row) => JSON.stringify(valueOf(row, key)))).size > 1);
  const plots = varied.map((key) => {
    const range = ranges.find((each) => each.parameter === key);
    const isNumber = range || key === "scale";
    const x = tried.map((row) => (isNumber ? valueOf(row, key) : escaped(JSON.stringify(valueOf(row, key)))));
    const text = tried.map((row) => escaped(row.settings));
    const ends = range ? [{ x: [range.low, range.high], y: [null, null], hoverinfo: "skip" }] : [];
    return [key, metric, [{ x, y: tried.map((row) => row[metric]), text, mode: "markers", marker }, ...ends],
      { type: !isNumber ? "category" : range?.log ? "log" : "linear", exponentformat: "e" }];
  });
  const growth = { x: tried.map((row) => row.minutes), y: tried.map((row) => row.hypervolume), line: { shape: "hv" }, mode: "lines+markers" };
  plots.push(["minutes of trials", "hypervolume so far", [growth], {}]);
  const curve = scaleCurves.get(name);
  if (curve) {
    const lines = ["forgetting", "retain", "bystanders", "utility"].map((key, at) => ({
      name: key, showlegend: true, x: curve.map((row) => row.scale), y: curve.map((row) => row[key]),
      mode: "lines+markers", line: { color: CURVE_COLOURS[at] }, marker: { size: curve.map((row) => (row.chosen ? 12 : 5)) },
    }));
    plots.push(["scale in the best try (large: chosen)", "", lines, {}]);
  }
  for (const old of $("tries").children) Plotly.purge(old);
  $("tries").replaceChildren(...plots.map(() => element("div", {})));
  plots.forEach(([across, up, traces, axis], at) => Plotly.react(
    $("tries").children[at], traces.map((trace) => ({ showlegend: false, ...trace })),
    {
      ...LAYOUT, height: 260, margin: { t: 20, l: 50, r: 10, b: 45 }, showlegend: true,
      legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
      xaxis: { ...axis, title: { text: escaped(across) } }, yaxis: { title: { text: escaped(up) } },
    },
    { ...CONFIG, displayModeBar: false },
  ));
  const number = (value) => (value == null ? "–" : String(+value.toPrecision(4)));
  const span = (low, high) => (low === high ? number(low) : `${number(low)} to ${number(high)}`);
  table("ranges", ranges, [
    column("parameter"), column("low", { head: "range", text: (row) => span(row.low, row.high) }), column("values", { head: "values tried" }),
    column("best_low", { head: "best", text: (row) => span(row.best_low, row.best_high), below: (row) => (row.edge ? `at the ${row.edge} edge` : "") }),
  ], { empty: "No number was varied." });
  const outcome = column("best", { head: "outcome", text: (row) => (row.best && row.feasible ? (ties > 1 ? "tied for best" : "best") : state(row)) });
  const figures = data.headline.filter((key) => key in tried[0]).map((key) => column(key));
  table("tried", tried, [column("number"), column("settings", { long: true }), outcome, ...figures], {});
}

function fillSearches() {
  $("search").hidden = !searches.size;
  if (!searches.size) return;
  $("searched").append(...[...searches.keys()].map((name) => new Option(name, name)));
  const measured = Object.keys(data.metrics).filter((name) => name in data.tables.search);
  $("measure").append(...measured.map((name) => new Option(data.metrics[name].title, name)));
}

