"use strict";
// The charts. Plotly reads markup, so no user's text is given to it.

const DOUBLE_CLICK = 400; // ms
const SAME_PLACE = 4; // pixels, within which one point hides another
const PLOT_OPTIONS = { displayModeBar: false, doubleClick: "reset", doubleClickDelay: DOUBLE_CLICK, showTips: false };
const MARK_COLOUR = "#e6007e";
const MODES = { points: "markers", line: "lines", both: "lines+markers", dashes: "lines", sticks: "markers" };

// Room is left at both ends, so that no point lies on the edge.
function spanOf(values, isLogarithmic) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (value === null || (isLogarithmic && value <= 0)) continue;
    const place = isLogarithmic ? Math.log10(value) : value;
    [low, high] = [Math.min(low, place), Math.max(high, place)];
  }
  if (low > high) return [0, 1];
  const margin = isLogarithmic ? Math.max(0.06 * (high - low), (0.5 - high + low) / 2) : 0.05 * (high - low) || 0.5;
  return [low - margin, high + margin];
}

function axisOf(axis, values, mostTicks) {
  const range = spanOf(values, axis.is_logarithmic);
  const common = { title: { text: titleOf(axis), font: { size: 12 }, standoff: 6 }, range, zeroline: false, automargin: true, tickangle: 0 };
  const span = range[1] - range[0];
  if (axis.is_logarithmic) {
    // Plotly's own choice, every digit of a decade, makes the labels collide.
    const dtick = 3 * span <= mostTicks + 1 && span > 0.8 ? "D2" : span <= 0.8 ? undefined : Math.ceil(span / mostTicks);
    return { ...common, type: "log", tickformat: "~g", dtick, nticks: 4 };
  }
  return { ...common, nticks: mostTicks + 1, exponentformat: "none", ...(axis.is_count && { tickformat: ",d", ...(span < mostTicks && { dtick: 1 }) }) };
}

const rule = (x, line) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line });

class Plot {
  // `onPick` gets a point's link: its name, the frame to show, and why, if that is not its own.
  constructor(card, chart, runName, onPick) {
    Object.assign(this, { chart, onPick, ringed: "" });
    add(card, "h2", chart.title);
    if (chart.series.length) {
      this.addLegend(add(card, "div", "", "legend row"));
      this.element = add(card, "div", "", "chart");
      addSaveButtons(add(card, "div", "", "save"), () => `${runName} ${chart.title}`, {
        PNG: () => this.picture("png"),
        SVG: () => this.picture("svg"),
        CSV: () => csvAddress(this.rows()),
      });
    }
    card.classList.toggle("empty", !chart.series.length);
    add(card, "p", chart.series.length ? chart.meaning : chart.empty, "note");
  }

  get hasBars() {
    return this.chart.series[0].style === "bars";
  }

  // Plotly's own would take a third of a narrow chart.
  addLegend(legend) {
    for (const { name, mode, marker, line } of this.hasBars ? [] : this.traces()) {
      const entry = add(legend, "span", name);
      const sign = add(entry, "i", "", mode === "markers" ? "points" : "");
      Object.assign(sign.style, { color: (marker ?? line).color, borderTopStyle: { solid: "solid", dash: "dashed", dot: "dotted" }[line.dash] });
      entry.prepend(sign);
    }
  }

  async draw() {
    if (!this.element) return;
    const ring = { symbol: "circle-open", size: 15, color: MARK_COLOUR, line: { width: 2 } };
    const rings = { x: [], y: [], mode: "markers", marker: ring, hoverinfo: "skip" };
    await Plotly.newPlot(this.element, [...this.traces(), ...this.bands(), ...(this.hasBars ? [] : [rings])], this.layout(), PLOT_OPTIONS);
    this.whole = this.ranges;
    // A pick may scroll the chart away from the mouse, so in a zoomed one it waits for a second click.
    this.element.on("plotly_click", ({ points: [point] }) => {
      if (this.isZoomed) this.waiting = setTimeout(() => this.pick(point), DOUBLE_CLICK);
      else this.pick(point);
    });
    const press = () => {
      clearTimeout(this.waiting);
      this.isZoomed = this.ranges !== this.whole;
    };
    this.element.addEventListener("pointerdown", press, true);
    this.element.on("plotly_doubleclick", () => setTimeout(() => clearTimeout(this.waiting))); // Its second click comes after it.
    new ResizeObserver(() => this.fit()).observe(this.element);
  }

  get ranges() {
    const { xaxis, yaxis } = this.element.layout;
    return String([xaxis.range, yaxis.range]);
  }

  // Of points that hide each other, each click takes the next.
  pick({ curveNumber, pointNumber, xaxis, yaxis }) {
    const { series, has_twins: hasTwins } = this.chart;
    const own = series[curveNumber];
    if (!hasTwins) return this.onPick(own.links[pointNumber]);
    const gap = (x, y) => Math.hypot(xaxis.d2p(x) - xaxis.d2p(own.x[pointNumber]), yaxis.d2p(y) - yaxis.d2p(own.y[pointNumber]));
    const twins = series.flatMap(({ x, y, links }) => links.filter((_, i) => gap(x[i], y[i]) <= SAME_PLACE));
    const shown = twins.findIndex((link) => link.shot === this.shown && !link.stand_in);
    return this.onPick(shown < 0 ? own.links[pointNumber] : twins[(shown + 1) % twins.length]);
  }

  fit() {
    const width = this.element.clientWidth;
    if (width && width !== this.element.layout.width) Plotly.relayout(this.element, { width });
  }

  values(letter) {
    return this.chart.series.flatMap((series) => series[letter]);
  }

  traces() {
    const { chart } = this;
    const value = (axis, index) => `${axis.name}: ${withUnit(`%{customdata[${index}]}`, axis.unit)}`;
    const written = (axis, number) =>
      typeof number !== "number" ? "" : axis.is_count ? number.toLocaleString("en") : figureOf(number, axis.unit === "ps" ? 7 : 3);
    const traces = chart.series.map(({ name, x, y, links, style, colour, band }) => ({
      name,
      x,
      y,
      hovertext: links.map((link) => capitalised(link.name)),
      customdata: x.map((_, i) => [written(chart.x, x[i]), written(chart.y, y[i])]),
      ...(style === "sticks" && { error_y: { array: y.map(() => 0), arrayminus: y, symmetric: false, width: 0, thickness: 1.5, color: colour } }),
      marker: { color: colour, ...(style !== "bars" && { size: style === "line" ? 4 : 7 }) },
      ...(style === "bars"
        ? { type: "bar", hovertemplate: `%{hovertext}<br>${value(chart.y, 1)}<extra></extra>` }
        : {
            mode: style === "line" && x.length < 200 && !band.length ? MODES.both : MODES[style],
            line: { color: colour, width: style === "line" ? 1 : 1.5, dash: style === "dashes" ? "dash" : "solid" },
            hovertemplate: `<b>%{hovertext}</b>${chart.series.length > 1 ? `, ${name}` : ""}<br>${value(chart.x, 0)}<br>${value(chart.y, 1)}<extra></extra>`,
          }),
    }));
    const ends = spanOf(this.values("x"), chart.x.is_logarithmic).map((end) => (chart.x.is_logarithmic ? 10 ** end : end));
    const guides = chart.guides.map(({ name, height, slope }) => ({
      name,
      x: ends,
      y: ends.map((x) => height + slope * x),
      mode: "lines",
      hoverinfo: "skip",
      line: { color: "#555", width: 1.2, dash: slope ? "solid" : "dot" },
    }));
    return [...traces, ...guides];
  }

  bands() {
    return this.chart.series
      .filter(({ band }) => band.length)
      .map(({ x, y, band, colour }) => ({
        x: [...x, ...x.toReversed()],
        y: [...y.map((value, i) => value + band[i]), ...y.map((value, i) => Math.max(value - band[i], 0)).reverse()],
        mode: "none",
        fill: "toself",
        fillcolor: `${colour}40`,
        hoverinfo: "skip",
        showlegend: false,
      }));
  }

  layout() {
    const { chart } = this;
    const width = this.element.clientWidth;
    // Every guide is in view: a level one wholly, and a sloping one at its middle.
    const middle = 10 ** spanOf(this.values("x"), true).reduce((low, high) => (low + high) / 2);
    const tops = chart.series.flatMap(({ y, band }) => band.map((width, i) => y[i] + width));
    const heights = [...this.values("y"), ...tops, ...chart.guides.map(({ height, slope }) => height + slope * middle), 0];
    return {
      width,
      height: this.element.clientHeight,
      xaxis: this.hasBars ? { type: "category", automargin: true } : axisOf(chart.x, [...this.values("x"), ...chart.sections.map(([at]) => at)], 5),
      yaxis: axisOf(chart.y, heights, 7),
      ...this.sections(),
      margin: { l: 50, r: 12, t: chart.sections.length ? 20 : 8, b: 40 },
      font: { size: 11 },
      showlegend: false,
      hovermode: "closest",
      hoverdistance: 40,
      hoverlabel: { bgcolor: "white", font: { size: 11, color: "#1d2329" }, align: "left" },
    };
  }

  // A rule where each begins, and as many of their names as there is room for.
  sections() {
    const { sections } = this.chart;
    const every = Math.ceil((sections.length * Math.max(...sections.map(([, text]) => text.length), 1)) / 48);
    return {
      shapes: sections.map(([at]) => rule(at, { color: "#ccd2d8", width: 1 })),
      annotations: sections
        .filter((_, index) => index % every === 0)
        .map(([x, text]) => ({ x, text, y: 1, yref: "paper", xanchor: "left", yanchor: "bottom", showarrow: false })),
    };
  }

  // The timeline gets a cursor. Other charts ring the points that are this very frame.
  follow(shot, at) {
    this.shown = shot;
    if (!this.element || this.hasBars) return;
    if (this.chart.key === "timeline") {
      Plotly.relayout(this.element, { shapes: [...this.sections().shapes, rule(at, { color: MARK_COLOUR, width: 1.5 })] });
      return;
    }
    const own = this.chart.series.flatMap(({ x, y, links }) =>
      links.flatMap((link, i) => (link.shot === shot && !link.stand_in ? [[x[i], y[i]]] : [])),
    );
    if (String(own) === this.ringed) return;
    this.ringed = String(own);
    Plotly.restyle(this.element, { x: [own.map(([x]) => x)], y: [own.map(([, y]) => y)] }, this.element.data.length - 1);
  }

  // As it is zoomed now, without the cursor and rings.
  picture(format) {
    const { xaxis, yaxis, width } = this.element.layout;
    const legend = { orientation: "h", x: 0, y: 1, yanchor: "bottom" };
    const dressing = { title: { text: this.chart.title }, showlegend: !this.hasBars, legend, margin: { l: 60, r: 20, t: 80, b: 50 } };
    const layout = { ...this.layout(), xaxis, yaxis, ...dressing };
    const size = { width: Math.max(width, 600), height: 420, scale: format === "png" ? 3 : 1 };
    return Plotly.toImage({ data: [...this.traces(), ...this.bands()], layout: structuredClone(layout) }, { format, ...size });
  }

  rows() {
    const { chart } = this;
    const points = chart.series.flatMap(({ name, x, y, links }) => links.map((link, i) => [name, link.name, x[i], y[i]]));
    return [["series", "point", titleOf(chart.x), titleOf(chart.y)], ...points];
  }
}
