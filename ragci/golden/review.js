// The page of `golden review`. An edit is a field's new value, as a golden file holds it.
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

// So that a search finds a word whatever its marks, hamza, digits, quotes or spaces.
const SAME_LETTERS = { "ٱ": "ا", "ى": "ي", "ی": "ي", "ة": "ه", "ک": "ك", "ء": "", "ـ": "", "ß": "ss", "ς": "σ" };
const plainLetter = (letter) => letter.normalize("NFKD").toLowerCase()
  .replace(/[^\p{L}\p{N}]/gu, "")
  .replace(/[٠-٩۰-۹]/g, (digit) => digit.charCodeAt(0) % 16)
  .replace(/./gu, (each) => SAME_LETTERS[each] ?? each);

const plainLetters = new Map();
// The text's plain letters, and where each of them stands in it.
function plain(text) {
  let letters = "", at = 0;
  const offsets = [];
  for (const letter of text) {
    if (!plainLetters.has(letter)) plainLetters.set(letter, plainLetter(letter));
    letters += plainLetters.get(letter);
    while (offsets.length < letters.length) offsets.push(at);
    at += letter.length;
  }
  return { letters, offsets };
}

function placeAt({ doc, start, end }) {
  const whole = DOCUMENTS.get(doc), raw = whole.slice(start, end), text = raw.trim();
  const char_start = length(whole.slice(0, end - raw.trimStart().length));
  return text ? { doc_id: doc, char_start, char_end: char_start + length(text), text } : null;
}

// The document beside the question, in which a passage is selected by mouse or found by keyboard.
const reader = (() => {
  const made = (tag, id, fields, classes = "") => Object.assign(element(tag, classes), { id, ...fields });
  const box = made("div", "text", { tabIndex: 0, role: "document", ariaLabel: "The document" });
  const menu = made("select", "document", { ariaLabel: "Document" });
  const find = keyed("/", made("input", "find", { type: "search", placeholder: "Find words, then Enter", ariaLabel: "Find in the documents" }));
  const panel = made("section", "reader", { hidden: !DOCUMENTS.size }, "card");
  panel.append(element("div", "actions", menu, find),
    element("div", "actions",
      keyed("p", made("button", "use", { textContent: "Use the selection" }, "main")),
      keyed("w", made("button", "widen", { textContent: "Widen to a sentence" }))),
    made("p", "selection", {}, "faint"), box);
  byId("item").after(panel);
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
      const spans = ranges.filter((range) => range?.doc === doc && range.end > line.start && range.start < line.start + line.text.length)
        .map(({ start, end }) => [inLine(start), inLine(end)]);
      if (spans.length || line.node.children.length) line.node.replaceChildren(...highlighted(line.text, spans));
    }
    box.classList.toggle("finding", ranges[0] === selected);
    box.scrollTop = (box.querySelector("mark")?.offsetTop ?? 0) - box.clientHeight / 3;
  }

  function select(range, note = "Select the words that answer the question.") {
    const text = range && DOCUMENTS.get(range.doc).slice(range.start, range.end).trim();
    selected = text ? range : null;
    byId("use").disabled = !text || !use;
    byId("widen").disabled = !text;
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
    const wanted = plain(find.value).letters, names = [...DOCUMENTS.keys()], from = names.indexOf(doc);
    for (const [turn, name] of wanted ? [...names.slice(from), ...names.slice(0, from + 1)].entries() : []) {
      const text = DOCUMENTS.get(name), skipped = turn === 0 && selected ? selected.end : 0;
      const { letters, offsets } = plain(text.slice(skipped)), found = letters.indexOf(wanted);
      if (found < 0) continue;
      const last = skipped + offsets[found + wanted.length - 1];
      return mark({ doc: name, start: skipped + offsets[found], end: last + text.slice(last).match(/^.\p{M}*/u)[0].length });
    }
    select(null, FORM.absent
      ? `Not in the ${count(DOCUMENTS.size)} documents of this page. It had no room for ${count(FORM.absent)} more, which may have those words.`
      : "Those words are in none of the documents.");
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

  for (const name of DOCUMENTS.keys()) menu.append(new Option(printable(name), name));
  menu.onchange = () => (select(null), open(menu.value));
  find.oninput = () => directed(find);
  find.addEventListener("keydown", (event) => event.key === "Enter" && find.value.trim() && findNext());
  document.addEventListener("selectionchange", readSelection);
  byId("widen").onclick = widen;
  byId("use").onclick = () => use(placeAt(selected));
  return {
    show(place) {
      open(place.doc_id, [rangeOf(place)]);
      panel.scrollIntoView({ block: "nearest" });
    },
    reset(places, others, onUse) {
      use = onUse;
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

function textBox(label, name, value, onType, key) {
  const box = keyed(key, directed(Object.assign(element("textarea"), { value, rows: 1, name })));
  const grow = () => ((box.style.height = "auto"), (box.style.height = `${Math.max(box.scrollHeight + 2, 34)}px`));
  box.oninput = () => (directed(box), grow(), onType(box.value));
  queueMicrotask(grow);
  return element("label", "", element("h3", "", label), box);
}

function checkBox(label, name, checked, onChange) {
  const box = Object.assign(element("input"), { type: "checkbox", name, checked });
  box.onchange = () => onChange(box.checked);
  return element("label", "", box, ` ${label}`);
}

const isRelevant = (passage) => (passage.grade ?? 1) > 0;
const alternativesOf = (passage) => passage.alternatives ?? [];
const everyPassage = (row) => (row.required_passages ?? []).filter(isRelevant).flatMap((each) => [each, ...alternativesOf(each)]);
const spliced = (list, at, ...others) => [...list.slice(0, at), ...others, ...list.slice(at + 1)];
const wordsOf = (texts) => new Set(texts.join(" ").toLowerCase().match(/\p{Nd}+(?:[.,]\p{Nd}+)*|\p{L}{4,}/gu));
const showButton = (place) => DOCUMENTS.has(place.doc_id) && button("", () => reader.show(place), "Show");

// The passage at a new place, with its grade, its alternatives and the user's own fields.
const inPlaceOf = (old, place) => ({ ...Object.fromEntries(Object.entries(old).filter(([name]) => !FORM.ofAPlace.includes(name))), ...place });

// The words of the answer that a passage is expected to have, and that none has.
function unsupportedWords(item, row) {
  const now = wordsOf(everyPassage(row).map((passage) => passage.text ?? ""));
  const answer = wordsOf([row.reference_answer ?? "", ...(row.accepted_answers ?? []), ...(row.must_contain ?? [])]);
  return now.size ? item.expected.filter((word) => answer.has(word) && !now.has(word)) : [];
}

function sentencesOf(result) {
  const parts = [...new Intl.Segmenter(undefined, { granularity: "sentence" }).segment(result.text.replace(/\s/g, " "))];
  return parts.map(({ index, segment }) => {
    const text = result.text.slice(index, index + segment.length).trim();
    const char_start = result.char_start + length(result.text.slice(0, result.text.indexOf(text, index)));
    return { doc_id: result.doc_id, text, ...(char_start >= 0 && { char_start, char_end: char_start + length(text) }) };
  }).filter((place) => place.text);
}

function drawCase(item, state, { change, decide }) {
  const shown = item.entry.case, current = () => ({ ...shown, ...state().edit }), row = current();
  const passages = row.required_passages ?? [], isEditable = !item.entry.settles;
  const relevant = passages.map((passage, at) => ({ passage, at })).filter(({ passage }) => isRelevant(passage));
  const isSame = (one, other) => JSON.stringify(placeOf(one)) === JSON.stringify(placeOf(other));
  const doubtOf = (passage) => item.doubts.find((doubt) => isSame(shown.required_passages[doubt.passage], passage));
  const doubted = relevant.find(({ passage }) => doubtOf(passage));
  const remarks = new Map(item.remarks), remarkOn = (passage) => remarks.get(passage.text ?? null) ?? "your choice";

  // An acceptance stands through later edits. A rejection would discard them, so they reopen it.
  const amend = (fields, typing) => change({
    edit: { ...state().edit, ...fields }, decision: state().decision === "accepted" ? "accepted" : undefined,
  }, typing);
  const setPassages = (list) => amend({ required_passages: list, ...(list.some(isRelevant) && { unanswerable: false }) });
  const setPassage = (at, ...others) => setPassages(spliced(passages, at, ...others));

  // The page asks what a new place is for, unless it can only be the first or mend a lost one.
  function use(place, lost = doubted) {
    if (lost) return setPassage(lost.at, inPlaceOf(lost.passage, place));
    if (!relevant.length) return setPassages([...passages, place]);
    choose("How should it count?", [
      ...relevant.flatMap(({ passage, at }, index) => [
        [`As good as passage ${index + 1}: finding either is enough`, () => setPassage(at, { ...passage, alternatives: [...alternativesOf(passage), place] })],
        [`In place of passage ${index + 1}`, () => setPassage(at, inPlaceOf(passage, place))],
      ]),
      ["As one more passage, which must be found too", () => setPassages([...passages, place])],
    ]);
  }

  function usePartOf(result) {
    const parts = sentencesOf(result);
    if (parts.length < 2) return use(placeOf(result));
    choose("Which part answers the question?", [...parts.map((part) => [part.text, () => use(part)]), ["All of it", () => use(placeOf(result))]]);
  }

  let nextKey = 1;
  function option(place, pick, body = excerpt(place)) {
    const isTaken = everyPassage(row).some((each) => !doubtOf(each) && each.text && each.doc_id === place.doc_id
      && place.text?.includes(each.text) && !(each.char_start < place.char_start || each.char_end > place.char_end));
    const key = nextKey < 10 && `${nextKey++}`;
    return element("div", "option",
      element("div", "actions", keyed(key, button("", pick, "Pick")), element("bdi", "faint", place.doc_id), showButton(place),
        isTaken && element("b", "faint", "✓ answers it")),
      body);
  }

  function drawPassage({ passage, at }, index) {
    const doubt = doubtOf(passage), others = alternativesOf(passage);
    const heading = (label, each, remark) => element("p", "faint", `${label} `, element("bdi", "", each.doc_id), " ", element("b", "", remark));
    const actions = (each, remove) => element("div", "actions", showButton(each), isEditable && button("", remove, "Remove"));
    // Its first alternative takes the place of a passage that is removed.
    const heirs = others.slice(0, 1).map((heir) => ({ ...heir, grade: passage.grade, alternatives: others.slice(1) }));
    return element("div", `passage ${doubt ? "warning" : "good"}`,
      heading(`Passage ${index + 1}`, passage, doubt?.reason ?? remarkOn(passage)),
      doubt ? userText(passage.text) : excerpt(passage),
      actions(passage, () => setPassage(at, ...heirs)),
      ...(doubt?.suggestions ?? []).map((place) => option(place, () => use(placeOf(place), { passage, at }))),
      ...others.map((other, which) => element("div", "alternative",
        heading("Or, just as good:", other, remarkOn(other)), excerpt(other),
        actions(other, () => setPassage(at, { ...passage, alternatives: spliced(others, which) })))));
  }

  function drawRules() {
    const boxes = Object.entries(FORM.rules).map(([name, label]) => (name === "must_pass"
      ? checkBox(label, name, row[name] ?? false, (value) => amend({ [name]: value }, name))
      : textBox(`${label} (one a line)`, name, (row[name] ?? []).join("\n"),
        (text) => amend({ [name]: text.split("\n").map((line) => line.trim()).filter(Boolean) }, name))));
    const open = Object.keys(FORM.rules).some((name) => row[name]?.length || row[name] === true);
    return Object.assign(element("details", "", element("summary", "faint", "Other answers and rules"), ...boxes), { open });
  }

  const lostWords = () => unsupportedWords(item, current()).join(", ");
  const warning = () => `The answer has words that no passage has: ${lostWords()}.`;
  function rule(decision) {
    if (decision !== "accepted" || !lostWords()) return decide({ decision });
    choose(warning(), [
      ["Correct the answer", () => document.querySelector("[name=answer]").focus()],
      ["Accept it as it is", () => decide({ decision })],
    ]);
  }

  const { note, answer: offeredAnswer, passages: offered = [] } = item.suggested;
  reader.reset(everyPassage(row), [...item.doubts.flatMap((doubt) => doubt.suggestions), ...offered, ...item.results], isEditable && use);
  const wording = element("fieldset", "",
    textBox("Question", "question", row.question, (text) => amend({ question: text.trim() ? text : shown.question }, "question"), "e"),
    textBox("Answer", "answer", row.reference_answer ?? "", (text) => amend({ reference_answer: text }, "answer")),
    checkBox("The documents don't answer this question", "unanswerable", row.unanswerable ?? false,
      (unanswerable) => amend({ unanswerable, required_passages: unanswerable ? [] : shown.required_passages ?? [] })),
    drawRules());
  wording.disabled = !isEditable;
  return [
    element("p", "tags faint", element("bdi", "", shown.id), element("bdi", "", item.origin)),
    item.notes.length && element("div", "note warning", ...item.notes.map(([label, text]) => field(label, text))),
    ...item.context.map(([label, text]) => field(label, text)),
    wording,
    lostWords() && element("p", "note warning", warning()),
    ...relevant.map(drawPassage),
    !relevant.length && !row.unanswerable && element("p", "note warning", "It has no passage, so it can't test what is retrieved."),
    item.results.length && element("div", "passage", element("p", "", FORM.ratingNote),
      ...item.results.map((result) => option(result, () => usePartOf(result), userText(result.text)))),
    note && isEditable && element("div", "passage", element("p", "faint", note),
      field("Its answer", offeredAnswer),
      offeredAnswer && element("div", "", keyed("c", button("", () => amend({ reference_answer: offeredAnswer }), "Copy its answer"))),
      ...offered.map((place) => option(place, () => use(placeOf(place))))),
    element("div", `actions decide ${item.results.length ? "last" : ""}`,
      ...item.rulings.map(([key, decision, label]) => Object.assign(
        deciding(keyed(key, button(decision === "accepted" ? "good" : "bad", () => rule(decision), label)), decision !== "accepted" || !doubted),
        { ariaPressed: state().decision === decision })),
      keyed("s", button("", () => byId("next").click(), "Skip")),
      doubted && element("span", "faint", "First settle the passage that wasn't found.")),
  ];
}

startForm({
  draw: drawCase,
  verdict: (state) => state.decision,
  entry: (item, { decision, edit }) => (decision || edit) && { ...item.entry, decision: decision ?? "edited", edit },
});
