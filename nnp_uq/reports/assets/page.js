"use strict";
// The result at the top, and the wiring of charts to the player.

function showResult({ tone, headline, figures, details, calls, next_step: next, terms, reason, bound, is_finished: isFinished }) {
  byId("result").className = isFinished ? tone : `${tone} unfinished`;
  write(byId("headline"), headline);
  write(byId("reason"), reason).hidden = !reason;
  add(Object.assign(byId("bound"), { hidden: !bound }), "p", bound);
  if (!isFinished) byId("reason").after(byId("next"));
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
  byId("to-paste").hidden = !next.command;
  // The newer clipboard interface is refused in a notebook's frame.
  byId("copy").onclick = () => {
    getSelection().selectAllChildren(byId("command"));
    byId("copy").textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  };
}

function showTable(id, { headings, rows, title, notes }, onPick) {
  const card = add(byId("charts"), "div", "", "card wide");
  if (title) add(card, "h2", title);
  const table = Object.assign(add(add(card, "div", "", "rows"), "table"), { id });
  const head = add(table, "tr");
  const kinds = headings.map((_, column) => (rows.some(({ cells }) => /^[-−+<]?\d/.test(cells[column])) ? "" : "words"));
  headings.forEach((text, column) => add(head, "th", text, kinds[column]));
  for (const { cells, shot } of rows) {
    const row = Object.assign(add(table, "tr"), shot && { onclick: () => onPick(shot), title: `Show ${shot}` });
    row.dataset.shot = shot;
    cells.forEach((text, column) => add(row, "td", text, kinds[column]));
  }
  notes.forEach((text) => add(card, "p", text, "note"));
  return card;
}

(async () => {
  const data = JSON.parse(byId("data").textContent);
  for (const { columns } of data.shots) {
    for (const [name, values] of Object.entries(columns)) columns[name] = values.map((value) => (value === "Infinity" ? Infinity : value));
  }
  document.title = `${data.title} · nnp-uq`;
  byId("title").textContent = data.title;
  showResult(data.result);
  byId("structure").hidden = !data.opening;
  write(byId("opening"), data.opening?.sentence ?? "");
  data.dropped.forEach((text) => add(byId("dropped"), "p", text));
  for (const [library, text] of Object.entries(data.licences)) {
    add(byId("licences"), "h2", library);
    add(byId("licences"), "pre", text);
  }

  const follow = (link) => {
    if (!window.player) return;
    window.player.open(link);
    for (const id of ["shown", "stage"]) byId(id).scrollIntoView({ block: "nearest" });
  };
  const showNamed = (name) => follow({ name, shot: data.shots.findIndex((shot) => shot.name === name) });
  const cardOf = (chart) => Object.assign(add(byId("charts"), "div", "", "card"), { id: chart.key });
  if (data.result.table) showTable("table", data.result.table, showNamed);
  // All the cards first: a chart takes its width from the finished grid.
  const plots = data.charts.map((chart) => new Plot(cardOf(chart), chart, data.title, follow));
  if (data.result.handoffs) byId("timeline").after(showTable("handoffs", data.result.handoffs, showNamed));
  if (data.shots[0]?.mode) byId("charts").prepend(byId("timeline")); // A spectrum, before its table.
  await Promise.all(plots.map((plot) => plot.draw()));
  const onMove = (shot) => {
    const { name, at } = data.shots[shot];
    plots.forEach((plot) => plot.follow(shot, at));
    for (const row of document.querySelectorAll("tr[data-shot]")) row.classList.toggle("shown", row.dataset.shot === name);
  };
  window.player = data.opening && new Player(data, onMove);
})();
