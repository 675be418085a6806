// The page of `golden review`. It only notes edits: `golden/decisions.py` says what they do.
// A place is `{doc_id, char_start, char_end, text}`, and its offsets count code points.

const DOCUMENTS = new Map(FORM.documents), CONTEXT = 150;
const length = (text) => Array.from(text).length;
const placeOf = ({ doc_id, char_start, char_end, text }) => ({ doc_id, char_start, char_end, text });

// Within this script, a range is `{doc, start, end}` in JavaScript's own units.
function rangeOf({ doc_id: doc, char_start: from, text: quote }) {
  const text = DOCUMENTS.get(doc);
  if (text === undefined || !quote) return null;
  // Characters past U+FFFF take two units, so the quote starts at its offset or later.
  let start = from ?? 0;
  for (const { index } of text.matchAll(/[\ud800-\udbff]/g)) if (index < start) start += 1; else break;
  if (!text.startsWith(quote, start)) start = text.indexOf(quote);
  return start < 0 ? null : { doc, start, end: start + quote.length };
}

function placeAt({ doc, start, end }) {
  const whole = DOCUMENTS.get(doc), raw = whole.slice(start, end), text = raw.trim();
  const char_start = length(whole.slice(0, end - raw.trimStart().length));
  return text ? { doc_id: doc, char_start, char_end: char_start + length(text), text } : null;
}

// The document beside the question, in which a passage is selected by mouse or found by keyboard.
const reader = (() => {
  const box = byId("text"), menu = byId("document"), find = byId("find");
  let doc, lines = [], selected = null, use;

  function open(name, ranges = []) {
    if (!DOCUMENTS.has(name)) return;
    if (name !== doc) {
      let start = 0;
      // One character stands for each control character, so that offsets hold.
      lines = DOCUMENTS.get((doc = menu.value = name)).replace(CONTROLS, "�").match(/[^\n]*\n|[^\n]+/g)?.map((text) =>
        ({ text, start: (start += text.length) - text.length, node: userText(text) })) ?? [];
      box.replaceChildren();
      for (const { node } of lines) box.append(node);
    }
    for (const line of lines) {
      const inLine = (at) => length(line.text.slice(0, Math.max(0, at - line.start)));
      const spans = ranges.filter((own) => own?.doc === doc && own.end > line.start && own.start < line.start + line.text.length)
        .map(({ start, end }) => [inLine(start), inLine(end)]);
      if (spans.length || line.node.children.length) line.node.replaceChildren(...highlighted(line.text, spans));
    }
    box.classList.toggle("finding", ranges[0] === selected);
    box.scrollTop = (box.querySelector("mark")?.offsetTop ?? 0) - box.clientHeight / 3;
  }

  function select(range, note = "Select the words that answer the question.") {
    const text = range && DOCUMENTS.get(range.doc).slice(range.start, range.end).trim();
    selected = text ? range : null;
    byId("use").disabled = byId("widen").disabled = !text;
    byId("selection").textContent = text ? `${count(length(text))} characters selected.` : note;
  }

  function offsetOf(node, offset) {
    const before = new Range();
    before.selectNodeContents(box);
    if (before.comparePoint(node, offset) < 0) return 0;
    if (box.contains(node)) before.setEnd(node, offset);
    return before.toString().length;
  }

  function readSelection() {
    const selection = getSelection();
    if (selection.isCollapsed || !box.contains(selection.anchorNode)) return;
    const ends = [offsetOf(selection.anchorNode, selection.anchorOffset), offsetOf(selection.focusNode, selection.focusOffset)];
    select({ doc, start: Math.min(...ends), end: Math.max(...ends) });
  }

  // On from the selection, then through the other documents, and round to the start again.
  function findNext() {
    const letter = (own) => (/['’]/.test(own) ? "['’]" : own.replace(/[\\^$.*+?()[\]{}|/]/, "\\$&")) + "\\p{M}*";
    const words = find.value.trim().split(/\s+/).map((word) => Array.from(word, letter).join(""));
    const pattern = new RegExp(words.join("\\s+"), "giu"), names = [...DOCUMENTS.keys()], from = names.indexOf(doc);
    for (const [turn, name] of [...names.slice(from), ...names.slice(0, from + 1)].entries()) {
      pattern.lastIndex = turn === 0 && selected ? selected.end : 0;
      const found = pattern.exec(DOCUMENTS.get(name));
      if (found) return mark({ doc: name, start: found.index, end: pattern.lastIndex });
    }
    select(null, "Those words were not found.");
  }

  // To whole sentences, and then by one more each time.
  function widen() {
    const text = DOCUMENTS.get(doc), { start, end } = selected;
    const stops = [...text.matchAll(/[.!?؟](?=\s)|[。！？]|\S(?=\s*\n)/gu)].map((found) => found.index + found[0].length);
    const from = stops.findLast((stop) => stop <= start) ?? 0;
    const isWhole = !text.slice(from, start).trim();
    mark({ doc, start: from, end: stops.find((stop) => stop >= end + isWhole) ?? text.length });
  }

  function mark(range) {
    select(range);
    open(range.doc, [range]);
  }

  byId("reader").hidden = !DOCUMENTS.size;
  for (const name of DOCUMENTS.keys()) menu.append(new Option(printable(name), name));
  menu.onchange = () => (select(null), open(menu.value));
  find.oninput = () => directed(find);
  find.addEventListener("keydown", (event) => event.key === "Enter" && find.value.trim() && findNext());
  document.addEventListener("selectionchange", readSelection);
  byId("widen").onclick = widen;
  byId("use").onclick = () => use(placeAt(selected));
  return {
    show: (place) => open(place.doc_id, [rangeOf(place)]),
    // `replaced` is the number of the passage that a selection will stand in for.
    reset(places, others, replaced, onUse) {
      use = onUse;
      byId("use").textContent = replaced ? `Use selection as passage ${replaced}` : "Add selection as a passage";
      select(null);
      const placed = places.map(rangeOf).filter(Boolean);
      const ranges = placed.length ? placed : others.map(rangeOf).filter(Boolean).slice(0, 1);
      open(ranges[0]?.doc ?? places.map((place) => place.doc_id).find((name) => DOCUMENTS.has(name)) ?? menu.value, ranges);
    },
  };
})();

function excerpt(place) {
  const range = rangeOf(place), text = DOCUMENTS.get(place.doc_id);
  if (!range) return userText(place.text ?? "The whole document.");
  const before = Array.from(text.slice(Math.max(0, range.start - 2 * CONTEXT), range.start)).slice(-CONTEXT).join("");
  const after = Array.from(text.slice(range.end, range.end + 2 * CONTEXT)).slice(0, CONTEXT).join("");
  const cut = (isCut) => (isCut ? "…" : "");
  return userText(cut(before.length < range.start) + before, element("mark", "", place.text),
    after + cut(range.end + after.length < text.length));
}

function textBox(label, key, value, onType) {
  const box = keyed(key, directed(Object.assign(element("textarea"), { value, rows: 1, name: label.toLowerCase() })));
  const grow = () => ((box.style.height = "auto"), (box.style.height = `${box.scrollHeight + 2}px`));
  box.oninput = () => (directed(box), grow(), onType(box.value));
  queueMicrotask(grow);
  return element("label", "", element("h3", "", label), box);
}

let replacing = {};

function drawCase(item, state, { change, decide }) {
  const own = item.case, originals = own.required_passages ?? [], { edit = {}, decision } = state();
  const changed = edit.passages ?? {}, unanswerable = edit.unanswerable ?? own.unanswerable ?? false;
  const amend = (fields, typing) => change({ edit: { ...state().edit, ...fields } }, typing);
  const positions = edit.unanswerable ? [] : Object.keys({ ...originals, ...changed }).map(Number)
    .filter((at) => (originals[at]?.grade ?? 1) > 0);
  const end = Math.max(originals.length, ...Object.keys(changed).map((at) => Number(at) + 1));
  const kept = positions.filter((at) => changed[at] !== null), now = (at) => changed[at] ?? originals[at];
  const doubts = item.doubts.filter(({ passage }) => positions.includes(passage) && !(passage in changed));

  function setPassage(at, place) {
    const { [at]: _, ...others } = changed;
    const passages = place === undefined ? others : { ...others, [at]: place };
    replacing = {};
    // An accepted question whose passages change is looked at again.
    change({ decision: undefined, edit: { ...state().edit, passages, ...(place && unanswerable && { unanswerable: false }) } });
  }

  const option = (at, isKeyed) => (place, number) => !kept.some((own) => own !== at && now(own).text === place.text && place.text) && element("div", "option",
    element("div", "actions",
      keyed(isKeyed && number < 9 && `${number + 1}`, button("", () => setPassage(at, placeOf(place)), "Pick")),
      element("bdi", "faint", place.doc_id),
      DOCUMENTS.has(place.doc_id) && button("", () => reader.show(place), "Show")),
    excerpt(place));

  function passage(at, number) {
    const place = now(at), doubt = doubts.find(({ passage }) => passage === at), isRemoved = changed[at] === null;
    const remark = isRemoved ? "removed" : doubt?.reason ?? (at in changed ? "your choice" : item.remarks[at]);
    return element("div", `passage ${isRemoved ? "removed" : doubt ? "warning" : "good"}`,
      element("p", "faint", `Passage ${number + 1} `, element("bdi", "", place.doc_id), " ", element("b", "", remark)),
      doubt ? userText(place.text) : excerpt(place),
      element("div", "actions",
        DOCUMENTS.has(place.doc_id) && button("", () => reader.show(place), "Show"),
        DOCUMENTS.size && button("", () => ((replacing = { item, at }), change({}), reader.show(place), byId("text").focus()), "Replace"),
        !isRemoved && button("", () => setPassage(at, at in originals ? null : undefined), "Remove"),
        at in changed && at in originals && button("", () => setPassage(at, undefined), "Restore")),
      ...(doubt?.suggestions ?? []).map(option(at, doubt === doubts[0])));
  }

  // A new passage replaces the first that is in doubt, only proposed or a whole document, or else is added.
  const isRough = (at) => now(at).anchor === "proposed" || !now(at).text;
  const target = (replacing.item === item ? replacing.at : doubts[0]?.passage) ?? kept.find(isRough) ?? end;
  const { note, answer: offeredAnswer, passages: offered = [] } = item.suggested;
  reader.reset(kept.map(now), [...doubts.flatMap((doubt) => doubt.suggestions), ...offered],
    positions.indexOf(target) + 1, (place) => setPassage(target, place));
  const choice = (key, tone, label, verdict) => Object.assign(
    keyed(key, button(tone, () => decide({ decision: verdict }), label)), { ariaPressed: decision === verdict });
  const none = Object.assign(element("input"), { type: "checkbox", checked: unanswerable });
  none.onchange = () => change({ decision: undefined, edit: { ...state().edit, unanswerable: none.checked } });
  return [
    element("p", "tags faint", element("bdi", "", own.id), element("bdi", "", item.origin)),
    ...item.context.map(([label, text]) => field(label, text)),
    textBox("Question", "e", edit.question ?? own.question, (question) => amend({ question }, "question")),
    textBox("Answer", "", edit.answer ?? own.reference_answer ?? "", (answer) => amend({ answer }, "answer")),
    element("label", "", none, " The documents don't answer this question"),
    ...item.notes.map(([label, text]) => field(label, text)),
    ...positions.map(passage),
    !kept.length && !unanswerable && element("p", "note warning", "It has no passage, so it can't test what is retrieved."),
    note && element("div", "passage", element("p", "faint", note),
      field("Its answer", offeredAnswer),
      offeredAnswer && element("div", "", keyed("c", button("", () => amend({ answer: offeredAnswer }), "Copy its answer"))),
      ...offered.map(option(target, !doubts.length))),
    element("div", "actions decide",
      Object.assign(choice("a", "good", "Accept", "accepted"), { disabled: doubts.length > 0 }),
      choice("r", "bad", "Reject", "rejected"),
      keyed("s", button("", () => byId("next").click(), "Skip")),
      element("span", "faint", doubts.length ? "First settle the passage that wasn't found." : "e edits, Esc stops editing")),
  ];
}

startForm({
  draw: drawCase,
  verdict: (state) => state.decision,
  entry: (item, { decision, edit }) => (decision || edit) && { case: item.case, decision: decision ?? "edited", edit },
});
