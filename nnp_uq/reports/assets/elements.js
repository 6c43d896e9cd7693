"use strict";
// Building the page. Text reaches it as text nodes alone, so it is never markup.

const byId = (id) => document.getElementById(id);

function add(parent, tag, text = "", className = "") {
  return write(parent.appendChild(Object.assign(document.createElement(tag), { className })), text);
}

// A line never breaks inside "0.1 eV/Å".
function write(element, text) {
  const unbroken = (part) => Object.assign(document.createElement("span"), { textContent: part, className: "unbroken" });
  element.replaceChildren(...text.split(/((?:[\d.e+-]+ )?m?eV\/Å)/).map((part, i) => (i % 2 ? unbroken(part) : part)));
  return element;
}

// A whole part is never rounded, so that 3349 stays 3349.
function figureOf(value, digits = 3) {
  if (value === Infinity) return "∞";
  return String(Math.abs(value) >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
}

const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const titleOf = ({ name, unit }) => (unit ? `${name} (${unit})` : name);
const withUnit = (text, unit) => (unit ? `${text} ${unit}` : text);

// A cleared canvas that is drawn on in the page's pixels, and has enough of its own for print.
function penOf(canvas) {
  const sharpness = Math.max(window.devicePixelRatio, 2);
  canvas.width = canvas.clientWidth * sharpness;
  canvas.height = canvas.clientHeight * sharpness;
  const pen = canvas.getContext("2d");
  pen.scale(sharpness, sharpness);
  pen.textBaseline = "middle";
  return pen;
}
