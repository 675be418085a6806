// What every page does with users' text. It only ever becomes text nodes.
"use strict";

const CONTROLS = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/;

const count = (amount) => amount.toLocaleString("en");
const read = (section, name) => JSON.parse(section.querySelector(`script.${name}`).textContent);

function printable(text) {
  return text.replace(CONTROLS, (letter) => {
    const code = letter.charCodeAt(0);
    return (code < 256 ? "\\x" : "\\u") + code.toString(16).padStart(2, "0");
  });
}

// So that a search finds a word however its accents, vowel marks, quotes or dashes were typed.
const folded = (text) => text.replace(/[‘’‚ʼ´`′]/g, "'").replace(/[“”„«»]/g, '"')
  .normalize("NFKD").replace(/[\p{M}\p{Cf}ـ]/gu, "").replace(/\p{Pd}/gu, "-").toLowerCase();

// By the share of words. A browser goes by the first letter, which may be a product's name.
function direction(text) {
  if (!RIGHT_TO_LEFT.test(text)) return "ltr";
  const words = text.match(/[\p{L}\p{M}]+/gu) ?? [];
  const share = words.filter((word) => RIGHT_TO_LEFT.test(word)).length / words.length;
  return share >= 0.4 || text.trimEnd().endsWith("؟") ? "rtl" : "ltr";
}

const directed = (node) => Object.assign(node, { dir: direction(node.value ?? node.textContent) });

function element(tag, classes, ...children) {
  const node = document.createElement(tag);
  if (classes) node.className = classes;
  node.append(...children.filter(Boolean).map((c) => (typeof c === "string" ? printable(c) : c)));
  return node;
}

function button(classes, onclick, ...children) {
  return Object.assign(element("button", classes, ...children), { onclick });
}

const userText = (...children) => directed(element("div", "text", ...children));

function field(label, text) {
  return text ? element("div", "field", element("h3", "", label), userText(text)) : null;
}

// Spans count code points, as Python does, and may overlap.
function highlighted(text, spans) {
  const letters = Array.from(text), parts = [];
  let at = 0;
  for (const [start, end] of [...spans].sort((a, b) => a[0] - b[0])) {
    if (end <= at) continue;
    const from = Math.max(at, start);
    parts.push(letters.slice(at, from).join(""));
    parts.push(element("mark", "", letters.slice(from, end).join("")));
    at = end;
  }
  return [...parts, letters.slice(at).join("")];
}

function setAddress(hash) {
  try {
    history.replaceState(null, "", `#${hash}`);
  } catch {
    // A sandboxed preview forbids it, and the page works without.
  }
}
