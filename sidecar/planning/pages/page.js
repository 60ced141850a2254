// Draws each chart in the page's colours, and again when those change.
function draw() {
  const style = getComputedStyle(document.body);
  const colour = (name) => style.getPropertyValue(name).trim();
  const opacity = { color: "", fillcolor: "26" };
  const resolve = (key, value) => (Object.hasOwn(opacity, key) ? colour(value) + opacity[key] : value);
  const lines = { gridcolor: colour("--line"), zerolinecolor: colour("--line") };
  for (const chart of document.querySelectorAll(".chart")) {
    const { data, layout } = JSON.parse(chart.dataset.figure, resolve);
    Plotly.react(chart, data, {
      ...layout,
      xaxis: { ...layout.xaxis, ...lines },
      // A reader on a phone must be able to scroll past a chart.
      yaxis: { ...layout.yaxis, ...lines, fixedrange: true },
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      font: { family: style.fontFamily, size: 12, color: colour("--quiet") },
      paper_bgcolor: colour("--panel"),
      plot_bgcolor: colour("--panel"),
      margin: { l: 50, r: 12, t: 12, b: 40 },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
      hovermode: "x unified",
      hoverlabel: { namelength: -1, font: { color: colour("--text") } },
    }, { responsive: true, displayModeBar: false });
  }
}

draw();
matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", draw);
