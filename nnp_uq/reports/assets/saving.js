"use strict";
// Pictures and tables as files.

// Each maker gives the address of its file. `name` is asked at the click, as the frame may change.
function addSaveButtons(parent, name, makers) {
  parent.append("Save");
  for (const [format, make] of Object.entries(makers)) {
    const button = add(parent, "button", format);
    button.type = "button";
    button.onclick = async () => {
      const stem = name().replace(/(?<=\d),/g, "").replace(/[^\p{L}\p{N}]+/gu, "-").toLowerCase();
      const download = `${stem.slice(-150)}.${format.toLowerCase()}`;
      Object.assign(document.createElement("a"), { href: await make(), download }).click();
    };
  }
}

function csvAddress(rows) {
  const text = rows.map((row) => `${row.map(csvField).join(",")}\r\n`).join("");
  // Without the byte order mark, Excel garbles the Å.
  return URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
}

function csvField(value) {
  if (typeof value !== "string") return value ?? "";
  // A spreadsheet would run text that starts like a formula.
  const text = /^\s*[=+\-@]|^[\t\r]/.test(value) ? `'${value}` : value;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
