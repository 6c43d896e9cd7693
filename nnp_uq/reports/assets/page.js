"use strict";

(async () => {
  const data = JSON.parse(byId("data").textContent);
  document.title = `${data.title} · nnp-uq`;
  byId("verdict").className = data.tone;
  for (const name of ["title", "headline", "licences"]) byId(name).textContent = data[name];
  for (const name of ["details", "dropped"]) data[name].forEach((text) => add(byId(name), "p", text));
  // All the cards first: a chart takes its width from the finished grid.
  const cards = data.charts.map(() => add(byId("charts"), "div"));
  await Promise.all(data.charts.map((chart, i) => drawChart(cards[i], chart)));
  await drawTimeline(data.timeline, (x) => window.player.showNearest(x));
  window.player = new Player(data, markTimeline);
})();
