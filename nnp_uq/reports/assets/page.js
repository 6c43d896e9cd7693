"use strict";
// The result at the top, and the wiring of charts to the player.

function showResult({ tone, headline, figures, details, calls, next_step: next, terms }) {
  byId("result").className = tone;
  write(byId("headline"), headline);
  write(byId("terms"), terms);
  for (const figure of figures) {
    const tile = add(byId("figures"), "div", "", "figure");
    add(tile, "p", figure.name);
    add(tile, "p", figure.value, "value");
    add(tile, "p", figure.meaning, "note");
  }
  details.forEach((text) => add(byId("details"), "p", text));
  byId("calls").hidden = !calls.length;
  for (const { count, name, meaning, is_total: isTotal } of calls) {
    const row = add(byId("calls"), "tr", "", isTotal ? "total" : "");
    add(row, "td", count.toLocaleString("en"));
    add(add(row, "td", `${name} `), "span", meaning && `(${meaning})`, "note");
  }
  if (!next) return;
  byId("next").hidden = false;
  byId("why").textContent = next.why;
  byId("command").textContent = next.command;
  // The newer clipboard interface is refused in a notebook's frame.
  byId("copy").onclick = () => {
    getSelection().selectAllChildren(byId("command"));
    byId("copy").textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  };
}

function showTable({ headings, rows, title, notes }, onPick) {
  const card = add(byId("charts"), "div", "", "card wide");
  if (title) add(card, "h2", title);
  const table = Object.assign(add(card, "table"), { id: "table" });
  const head = add(table, "tr");
  headings.forEach((text) => add(head, "th", text));
  for (const { cells, shot } of rows) {
    const row = Object.assign(add(table, "tr"), shot && { onclick: () => onPick(shot), title: `Show ${shot}` });
    cells.forEach((text) => add(row, "td", text));
  }
  notes.forEach((text) => add(card, "p", text, "note"));
}

(async () => {
  const data = JSON.parse(byId("data").textContent);
  document.title = `${data.title} · nnp-uq`;
  byId("title").textContent = data.title;
  showResult(data.result);
  write(byId("opening"), data.opening.sentence);
  data.dropped.forEach((text) => add(byId("dropped"), "p", text));
  for (const [library, text] of Object.entries(data.licences)) {
    add(byId("licences"), "h2", library);
    add(byId("licences"), "pre", text);
  }

  const follow = (link) => {
    window.player.open(link);
    for (const id of ["shown", "stage"]) byId(id).scrollIntoView({ block: "nearest" });
  };
  if (data.result.table) showTable(data.result.table, (name) => follow({ name, shot: data.shots.findIndex((shot) => shot.name === name) }));
  // All the cards first: a chart takes its width from the finished grid.
  const plots = data.charts.map((chart) => new Plot(Object.assign(add(byId("charts"), "div", "", "card"), { id: chart.key }), chart, data.title, follow));
  await Promise.all(plots.map((plot) => plot.draw()));
  window.player = new Player(data, (shot) => plots.forEach((plot) => plot.follow(shot, data.shots[shot].at)));
})();
