"use strict";
// The timeline and the small charts.

const PLOT_OPTIONS = { responsive: true, displaylogo: false, displayModeBar: false };
const SERIES_COLOURS = { "hand-offs": "#d55e00", "spot checks": "#009e73", audit: "#cc79a7", "error over the tolerance": "#d55e00" };
const MARGIN = { l: 70, r: 10, t: 10, b: 45 };

// Plotly's own choice, every digit of a decade, makes the labels collide.
function logarithmicTicks(values) {
  const sorted = Float64Array.from(values.filter((value) => value > 0)).sort();
  const span = sorted.at(-1) / sorted[0];
  return span > 100 ? { dtick: 1 } : span > 4 ? { dtick: "D2" } : { nticks: 4 };
}

function layoutOf(axes, traces, logarithmic = []) {
  const axis = (i) => ({
    title: { text: axes[i], font: { size: 12 } },
    zeroline: false,
    ...(logarithmic[i] && { type: "log", tickformat: "~g", ...logarithmicTicks(traces.flatMap((trace) => trace["xy"[i]])) }),
  });
  return {
    xaxis: axis(0),
    yaxis: { ...axis(1), rangemode: "tozero" },
    margin: MARGIN,
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    colorway: ["#0072b2", "#333333"],
  };
}

// A click picks the nearest point.
async function drawTimeline(timeline, onPick) {
  const { x, uncertainty, threshold, marks } = timeline;
  const mode = x.length < 200 ? "lines+markers" : "lines";
  const traces = [{ x, y: uncertainty, name: "largest atom", mode, line: { width: 1 }, marker: { size: 4 } }];
  if (threshold.some((value) => value > 0)) {
    traces.push({ x, y: threshold, name: "threshold", mode: "lines", hoverinfo: "skip", line: { width: 1, dash: "dash" } });
  }
  for (const [name, [xs, ys]] of Object.entries(marks).filter(([, [xs]]) => xs.length)) {
    traces.push({ x: xs, y: ys, name, mode: "markers", marker: { color: SERIES_COLOURS[name], size: 7 } });
  }
  const layout = layoutOf([timeline.axis, "epistemic (eV/Å)"], traces, [false, true]);
  const plot = await Plotly.newPlot("timeline", traces, { ...layout, hovermode: "closest", hoverdistance: -1 }, PLOT_OPTIONS);
  plot.on("plotly_click", (event) => onPick(event.points[0].x));
}

function markTimeline(x) {
  const cursor = { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: "#6a3d9a", width: 2 } };
  Plotly.relayout("timeline", { shapes: [cursor] });
}

function drawChart(card, chart) {
  add(card, "h2", chart.title);
  if (!chart.traces.length) return add(card, "p", chart.empty, "empty");
  const traces = chart.traces.map((trace) => ({ ...trace, marker: { color: SERIES_COLOURS[trace.name] } }));
  if (chart.tolerance) {
    const xs = traces.flatMap((trace) => trace.x).filter((value) => value !== null);
    const [x, y] = [[Math.min(...xs), Math.max(...xs)], [chart.tolerance, chart.tolerance]];
    traces.push({ x, y, name: "tolerance", mode: "lines", line: { color: "#888", dash: "dot" } });
  }
  const layout = { ...layoutOf(chart.axes, traces, chart.logarithmic), showlegend: traces[0].type !== "bar" };
  return Plotly.newPlot(add(card, "div", "", "chart"), traces, layout, PLOT_OPTIONS);
}
