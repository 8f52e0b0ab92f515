// The helpers that all views share. A name from a profile is always set as text, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);

// What the user has chosen in each view. It is kept when the user picks another rank.
const kept = new Map();

function add(parent, tag, properties = {}) {
  const element = parent.appendChild(document.createElement(tag));
  return Object.assign(element, typeof properties === "string" ? { textContent: properties } : properties);
}

const addFaint = (parent, text) => add(parent, "p", { className: "faint", textContent: text });
const addButton = (parent, text, onclick) => add(parent, "button", { type: "button", textContent: text, onclick });
const addReadout = (parent) => add(parent, "p", { className: "readout", ariaLive: "polite" });

// `onChange` gets the text without outer spaces. The box starts with the text that it had for the last rank.
function addSearch(parent, what, onChange) {
  const key = `search ${what}`;
  const input = add(parent, "input", { type: "search", placeholder: "Search", ariaLabel: `Search ${what}` });
  input.value = kept.get(key) ?? "";
  input.oninput = () => {
    kept.set(key, input.value);
    onChange(input.value.trim());
  };
  return input;
}

function addCheckbox(parent, text, checked, onChange) {
  const label = add(parent, "label", { className: "faint" });
  const box = add(label, "input", { type: "checkbox", checked, onchange: () => onChange(box.checked) });
  label.append(` ${text}`);
  return box;
}

function addChoice(parent, label, texts, onChoice) {
  const select = add(add(parent, "label", `${label} `), "select", { ariaLabel: label });
  texts.forEach((text) => add(select, "option", text));
  select.onchange = () => onChoice(select.selectedIndex);
  return select;
}

function addLegendEntry(legend, colour, text) {
  const entry = add(legend, "li");
  add(entry, "span", { className: "swatch" }).style.background = colour;
  entry.append(text);
}

function onKeys(element, actions) {
  element.onkeydown = (event) => {
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    if (!Object.hasOwn(actions, key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[key](event);
  };
}

// The next three functions round as units.py does: an exact tie goes to the even digit.
function fixed(value, digits) {
  const isTie = Number.isInteger(value * 2 ** (digits + 1)) && !Number.isInteger(value * 2 ** digits);
  return (isTie ? (2 * Math.round((value * 10 ** digits) / 2)) / 10 ** digits : value).toFixed(digits);
}

function time(us) {
  const [divisor, unit] = us >= 1e6 ? [1e6, "s"] : us >= 1e3 ? [1e3, "ms"] : [1, "us"];
  return fixed(us / divisor, 3) + unit;
}

function size(bytes) {
  const power = [3, 2, 1].find((exponent) => Math.abs(bytes) >= 1024 ** exponent);
  return power ? `${fixed(bytes / 1024 ** power, 2)} ${["KB", "MB", "GB"][power - 1]}` : `${bytes} B`;
}

const share = (part, whole) => `${fixed((100 * part) / (whole || 1), 2)}%`;
const count = (number) => number.toLocaleString("en");
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const largestOf = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const contains = (text, wanted) => text.toLowerCase().includes(wanted.toLowerCase());
const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

// Returns a name for a narrow box. The part that differs most from the neighbours' names comes first.
function shortName(name) {
  const [, file, line, functionName] = name.slice(-300).match(/([^/]*)\((\d+)\): (.*)$/) ?? [];
  return file ? `${functionName} ${file}:${line}` : name.replace(/^(autograd::engine::evaluate_function: |nn\.Module: |void )/, "");
}

// A search finds a name both as it is and as it is drawn.
const isFound = (name, wanted) => contains(name, wanted) || contains(shortName(name), wanted);

function colourOf(name, isKernel = false) {
  const shade = [...name.slice(0, 60)].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 997, 0);
  let hue = 135;
  if (isKernel) hue = /ccl/i.test(name) ? 335 : 265;
  else if (/Backward|autograd::/.test(name)) hue = 18;
  else if (/^\w+::|^(cuda|hip)/.test(name)) hue = 204;
  else if (/\(\d+\): |^<built-in|^nn\.Module/.test(name)) hue = 42;
  return `hsl(${hue + (shade % 16)} ${hue === 135 ? 45 : 78}% ${75 + (shade % 9)}%)`;
}
