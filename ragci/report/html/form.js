// Steps through a form's items, keeps what was decided, and saves it as a file.

const FORM = read(document, "form");
const byId = (id) => document.getElementById(id);
const keyed = (key, node) => (key && (node.dataset.key = key), node);

function tell(message) {
  Object.assign(byId("message"), { textContent: message, hidden: !message });
}

// `draw` gives an item's nodes, `verdict` names what its state decides, and `entry` is its line in
// the file. With `inOrder`, no item can be passed before it is decided.
function startForm({ draw, verdict, entry, inOrder = false }) {
  const { items } = FORM, states = items.map(stored), steps = [];
  const firstOpen = () => states.findIndex((state) => !verdict(state));
  const last = () => (inOrder && firstOpen() >= 0 ? firstOpen() : items.length - 1);
  let at;

  function stored(item) {
    try {
      return JSON.parse(localStorage.getItem(`ragci.${item.key}`)) ?? {};
    } catch {
      return {};
    }
  }

  function store(state) {
    states[at] = state;
    try {
      localStorage.setItem(`ragci.${items[at].key}`, JSON.stringify(state));
    } catch {
      tell("This browser won't keep your work over a reload. Save it before you close the page.");
    }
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
    const file = new Blob([JSON.stringify({ ...FORM.header, decisions }, null, 1)], { type: "application/json" });
    Object.assign(element("a"), { href: URL.createObjectURL(file), download: FORM.file }).click();
    tell(`Saved ${count(decisions.length)} of ${count(items.length)} to ${FORM.file}, among your downloads. Send that file back.`);
  }

  byId("previous").onclick = () => show(at - 1);
  byId("next").onclick = () => show(at + 1);
  byId("position").onchange = (event) => show(Number(event.target.value));
  byId("undo").onclick = undo;
  byId("save").onclick = save;
  // Another tab with the same page has decided something.
  addEventListener("storage", () => (items.forEach((item, position) => (states[position] = stored(item))), show(at)));
  addEventListener("keydown", (event) => {
    // On an Arabic or Cyrillic keyboard, a key counts by its place.
    const key = /^[a-z\d]$/i.test(event.key) || !/^(Key|Digit)/.test(event.code) ? event.key : event.code.at(-1);
    if (event.ctrlKey || event.metaKey || event.altKey) {
      if (!event.altKey && key.toLowerCase() === "s") event.preventDefault(), save();
    } else if (event.key === "Escape") {
      byId("item").focus({ preventScroll: true });
    } else if (!event.repeat && !event.target.matches("textarea, [type=search]")) {
      if (key.startsWith("Arrow") && (event.shiftKey || event.target.matches("select"))) return;
      const target = key === "/" ? byId("find") : [...document.querySelectorAll("[data-key]")]
        .find((node) => node.dataset.key.toLowerCase() === key.toLowerCase());
      if (!target) return;
      event.preventDefault();
      target.matches("button") ? target.click() : target.focus();
    }
  });
  show(/^#\d+$/.test(location.hash) ? location.hash.slice(1) - 1 : Math.max(0, firstOpen()));
}
