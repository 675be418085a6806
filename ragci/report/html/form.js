// Steps through a form's items, keeps what each person decided, and saves it as a file.

const FORM = read(document, "form");
const byId = (id) => document.getElementById(id);
const keyed = (key, node) => (key && (node.dataset.key = key), node);

function tell(message) {
  Object.assign(byId("message"), { textContent: message, hidden: !message });
}

// Nothing can be decided for a moment after an item appears, or after a key that means nothing
// here. So a double tap, or a word typed in the wrong place, decides nothing unseen.
const pause = (() => {
  let timer = null;
  const apply = () => document.querySelectorAll("[data-decides]").forEach((node) => {
    node.disabled = timer !== null || node.dataset.decides === "never";
  });
  function start() {
    clearTimeout(timer);
    timer = setTimeout(() => ((timer = null), apply()), 600);
    apply();
  }
  return { start, apply, isOn: () => timer !== null };
})();

function deciding(node, isPossible = true) {
  node.dataset.decides = isPossible ? "" : "never";
  return node;
}

// Asks for one of `choices`, each a label and what to do.
function choose(question, choices) {
  const dialog = byId("choice"), closing = (act) => () => (dialog.close(), act());
  const buttons = choices.map(([label, act], at) => keyed(at < 9 && `${at + 1}`, button("", closing(act), userText(label))));
  dialog.replaceChildren(element("h2", "", question),
    element("div", "choices", ...buttons.map((node) => deciding(node)), button("", () => dialog.close(), "Go back")));
  dialog.showModal();
  pause.start();
}

function stored(key, fallback) {
  try {
    return JSON.parse(localStorage.getItem(`ragci.${key}`)) ?? fallback;
  } catch {
    return fallback;
  }
}

function keep(key, value) {
  try {
    localStorage.setItem(`ragci.${key}`, JSON.stringify(value));
  } catch {
    tell("This browser won't keep your work over a reload. Save it before you close the page.");
  }
}

// The page asks who is there each time that it opens, since people share browsers.
function startForm(form) {
  const names = stored("reviewers", []), same = (one, other) => one.toLowerCase() === other.toLowerCase();
  function enter(typed) {
    const name = names.find((known) => same(known, typed)) ?? typed;
    if (!name) return byId("name").focus();
    keep("reviewers", [...new Set([...names, name])]);
    byId("welcome").hidden = true;
    byId("work").hidden = false;
    work(form, name);
  }
  byId("start").onclick = () => enter(byId("name").value.trim());
  byId("name").onkeydown = (event) => event.key === "Enter" && (event.preventDefault(), byId("start").click());
  byId("names").append(...names.map((name) => button("", () => enter(name), `Go on as ${name}`)));
  byId("name").focus();
}

// `draw` gives an item's nodes, `verdict` names what its state decides, and `entry` is its line in
// the file. With `inOrder`, no item can be passed before it is decided.
function work({ draw, verdict, entry, inOrder = false }, reviewer) {
  const { items } = FORM, steps = [];
  const keyOf = (item) => `${item.key}.${reviewer}`, load = () => items.map((item) => stored(keyOf(item), {}));
  const file = FORM.file.replace(".json", () => `-${reviewer.replace(/[^\p{L}\p{N}]+/gu, "_")}.json`);
  const firstOpen = () => states.findIndex((state) => !verdict(state));
  const last = () => (inOrder && firstOpen() >= 0 ? firstOpen() : items.length - 1);
  let at, states = load(), wasSaved = false;

  function store(state) {
    states[at] = state;
    tell(wasSaved ? "You have changed something since you saved. Save again when you are done." : "");
    keep(keyOf(items[at]), state);
  }

  // While someone types, the item is not drawn again, and all of it is one step to undo.
  function change(fields, typing = false) {
    if (!typing || steps.at(-1)?.typing !== typing || steps.at(-1).at !== at) {
      steps.push({ at, state: states[at], typing });
    }
    store({ ...states[at], ...fields });
    typing ? showProgress() : show(at);
  }

  function decide(fields) {
    change(fields);
    const later = states.findIndex((state, position) => position > at && !verdict(state));
    if (firstOpen() >= 0) return show(later >= 0 ? later : firstOpen());
    tell("That was the last one. Now save your decisions.");
    byId("save").focus();
  }

  function showProgress() {
    byId("position").replaceChildren(...states.slice(0, last() + 1).map((state, position) => {
      const label = `${count(position + 1)} of ${count(items.length)}`;
      return new Option(verdict(state) ? `${label}: ${verdict(state)}` : label, position, false, position === at);
    }));
    byId("progress").textContent = `${count(states.filter(verdict).length)} of ${count(items.length)} decided`;
    byId("previous").disabled = at === 0;
    byId("next").disabled = at >= last();
    byId("undo").disabled = !steps.length;
  }

  function show(position) {
    const from = at, card = byId("item");
    at = Math.max(0, Math.min(position, last()));
    setAddress(at + 1);
    card.replaceChildren(...draw(items[at], () => states[at], { change, decide }).filter(Boolean));
    from === at ? pause.apply() : pause.start();
    showProgress();
    if (document.activeElement !== byId("position")) card.focus({ preventScroll: true });
    if (from !== undefined && from !== at && card.getBoundingClientRect().top < 60) card.scrollIntoView();
  }

  function undo() {
    const step = steps.pop();
    at = step.at;
    store(step.state);
    show(at);
  }

  function save() {
    const decisions = items.map((item, position) => entry(item, states[position])).filter(Boolean);
    const blob = new Blob([JSON.stringify({ ...FORM.header, reviewer, decisions }, null, 1)], { type: "application/json" });
    Object.assign(element("a"), { href: URL.createObjectURL(blob), download: file }).click();
    const decided = states.filter(verdict).length, edited = decisions.length - decided;
    wasSaved = true;
    tell(`Saved to ${file}, among your downloads: ${count(decided)} of ${count(items.length)} decided`
      + `${edited ? `, and ${count(edited)} edited but not decided` : ""}. Send that file back.`);
  }

  function pressed(event) {
    // On an Arabic or Cyrillic keyboard, a key counts by its place.
    const key = /^[a-z\d]$/i.test(event.key) || !/^(Key|Digit)/.test(event.code) ? event.key : event.code.at(-1);
    if (event.ctrlKey || event.metaKey || event.altKey) {
      if (!event.altKey && key.toLowerCase() === "s") event.preventDefault(), save();
      return;
    }
    if (key === "Escape") return byId("item").focus({ preventScroll: true });
    if (event.target.matches("textarea, select, input:not([type=checkbox])")) return;
    if (key === " " || (key.startsWith("Arrow") && event.shiftKey)) return;
    const scope = byId("choice").open ? byId("choice") : document;
    const target = [...scope.querySelectorAll("[data-key]")].find((node) => node.dataset.key.toLowerCase() === key.toLowerCase());
    if (key.length === 1 && (!target || event.repeat || pause.isOn())) return pause.start();
    if (!target) return;
    event.preventDefault();
    // A key decides only once all that comes before its button has been on the screen.
    const isBelow = target.getBoundingClientRect().top > innerHeight;
    if (isBelow && scope === document && "decides" in target.dataset) return scrollBy(0, innerHeight * 0.7);
    target.matches("button") ? target.click() : target.focus();
  }

  byId("previous").onclick = () => show(at - 1);
  byId("next").onclick = () => show(at + 1);
  byId("position").onchange = (event) => show(Number(event.target.value));
  byId("undo").onclick = undo;
  byId("save").onclick = save;
  byId("leave").onclick = () => (setAddress(""), location.reload());
  byId("leave").textContent = printable(`Not ${reviewer}?`);
  document.querySelector(".commands").textContent = FORM.command.replace(FORM.file, () => file);
  // Another tab with the same page has decided something.
  addEventListener("storage", () => ((states = load()), show(at)));
  addEventListener("keydown", pressed);
  // The second click of a double click lands on whatever has taken the button's place.
  addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest("#item button")) event.stopPropagation();
  }, true);
  const isResumed = /^#\d+$/.test(location.hash) && states.some((state) => Object.keys(state).length);
  show(isResumed ? location.hash.slice(1) - 1 : Math.max(0, firstOpen()));
}
