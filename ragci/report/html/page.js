// Fills the report's lists, and fits its tables and plots to the screen.

const FIRST_PAGE = 25, NEXT_PAGE = 200, MOST_BUTTONS = 12, TABLE_ROWS = 12;
const CHANGES = ["worse", "unscored", "better", "added", "same"];
const REBUILT = "The baseline's traces are absent, so these chunks were read from the corpus, and no answer is shown.";
const ROW_FIELDS = [
  "id", "question", "change", "metric", "before", "after", "ranksBefore", "ranksAfter",
  "cause", "detail", "said", "documents", "strata", "askedWith",
];

// One filter: buttons, or a menu where it has many values. Returns a function that updates it.
function filterControl(parent, { label, values }, choose) {
  const group = parent.appendChild(element("div", "filter", element("bdi", "faint", label)));
  Object.assign(group, { role: "group", ariaLabel: label });
  if (values.length > MOST_BUTTONS) {
    const menu = element("select");
    group.append(Object.assign(menu, { ariaLabel: label, onchange: () => choose(menu.value) }));
    return (chosen, counts) => {
      const commonest = values.filter((value) => counts.has(value)).sort((a, b) => counts.get(b) - counts.get(a));
      menu.replaceChildren(...[...new Set(["", ...commonest.slice(0, NEXT_PAGE), chosen])].map((value) =>
        new Option(printable(`${value || "all"} (${count(counts.get(value) ?? 0)})`), value)));
      menu.value = chosen;
    };
  }
  const buttons = ["", ...values].map((value) => Object.assign(
    button("", () => choose(value), element("bdi", "", value || "all"), element("b")), { value }));
  group.append(...buttons);
  return (chosen, counts) => buttons.forEach((own) => {
    own.setAttribute("aria-pressed", own.value === chosen);
    own.classList.toggle("empty", !counts.has(own.value));
    own.lastChild.textContent = count(counts.get(own.value) ?? 0);
  });
}

// Only the rows on show are in the document, and a row's body is built when it is opened.
// The address holds the search, the filters and the open rows, each under `prefix`.
function listing(section, rows, { prefix = "", filters = [], searched, summary, body }) {
  const items = section.querySelector(".items"), search = section.querySelector("input");
  const status = section.querySelector("[role=status]"), more = section.querySelector(".more button");
  const chosen = new Map(), controls = filters.map((filter) =>
    filterControl(section.querySelector(".filters"), filter, (value) => choose(filter.key, value)));
  let matching = rows, open = new Set(), remark = "";
  // The row that the page opened by itself stays out of the address.
  let unasked;

  function remember() {
    const address = new URLSearchParams(location.hash.slice(1));
    for (const key of ["search", "open", ...chosen.keys()]) address.delete(prefix + key);
    const shown = [...open].filter((id) => id !== unasked).map((id) => ["open", id]);
    for (const [key, value] of [["search", search.value], ...chosen, ...shown]) {
      if (value) address.append(prefix + key, value);
    }
    setAddress(address);
  }

  function item(row) {
    const node = element("details", row.change, element("summary", "", ...summary(row)));
    const fill = () => node.children[1] ?? node.append(element("div", "body", ...body(row)));
    if ((node.open = open.has(row.id))) fill();
    node.addEventListener("toggle", () => {
      if (node.open === open.has(row.id)) return;
      node.open ? open.add(row.id) : open.delete(row.id);
      if (row.id === unasked) unasked = undefined;
      fill();
      remember();
    });
    return node;
  }

  function extend(size) {
    const from = items.children.length;
    for (const row of matching.slice(from, from + size)) items.append(item(row));
    const shown = items.children.length;
    status.textContent = shown ? `${count(shown)} of ${count(matching.length)}${remark}` : "Nothing matches.";
    more.hidden = shown === matching.length;
    return items.children[from]?.firstChild;
  }

  // Each entry of `searched` is tried only if those before it find nothing.
  function found() {
    const terms = folded(search.value).split(/\s+/).filter(Boolean);
    remark = "";
    if (!terms.length) return rows;
    for (const [where, words] of Object.entries(searched)) {
      const text = (row) => ((row.folded ??= {})[where] ??= folded(words(row).join(" ")));
      const own = rows.filter((row) => terms.every((term) => text(row).includes(term)));
      remark = where;
      if (own.length) return own;
    }
    return [];
  }

  function show() {
    const candidates = found();
    const passing = (active) => candidates.filter((row) =>
      active.every(({ key, of }) => !chosen.get(key) || of(row).includes(chosen.get(key))));
    matching = passing(filters);
    filters.forEach((filter, at) => {
      const counts = new Map();
      for (const row of passing(filters.filter((other) => other !== filter))) {
        for (const value of new Set(["", ...filter.of(row)])) counts.set(value, (counts.get(value) ?? 0) + 1);
      }
      controls[at](chosen.get(filter.key), counts);
    });
    items.replaceChildren();
    extend(Math.max(FIRST_PAGE, matching.findLastIndex((row) => open.has(row.id)) + 1));
  }

  function change() {
    [open, unasked] = [new Set(), undefined];
    show();
    remember();
  }

  function choose(key, value) {
    chosen.set(key, chosen.get(key) === value ? "" : value);
    change();
  }

  function restore() {
    const address = new URLSearchParams(location.hash.slice(1));
    search.value = address.get(`${prefix}search`) ?? "";
    for (const { key, values } of filters) {
      chosen.set(key, values.find((value) => value === address.get(prefix + key)) ?? "");
    }
    open = new Set(address.getAll(`${prefix}open`));
    const latest = [...open].at(-1);
    unasked = !location.hash && rows[0]?.change === "worse" ? rows[0].id : undefined;
    if (unasked) open.add(unasked);
    show();
    items.children[matching.findIndex((row) => row.id === latest)]?.firstChild.focus();
  }

  search.addEventListener("input", () => (directed(search), change()));
  more.addEventListener("click", () => extend(NEXT_PAGE).focus());
  addEventListener("hashchange", restore);
  restore();

  // For a control elsewhere on the page: set this filter alone, and go to the first row that it leaves.
  return (key, value) => {
    search.value = "";
    for (const other of chosen.keys()) chosen.set(other, "");
    chosen.set(key, value);
    change();
    const first = items.querySelector("summary");
    first?.click();
    (first ?? search).focus({ preventScroll: true });
    section.scrollIntoView();
  };
}

function entries(section, number) {
  const rows = read(section, "rows").map((entry, at) => ({ ...entry, id: `${at + 1}` }));
  listing(section, rows, {
    prefix: `list${number + 1}.`,
    searched: { "": (entry) => [entry.summary, ...entry.fields.map(([, text]) => text)] },
    summary: (entry) => [userText(entry.summary)],
    body: (entry) => entry.fields.map(([label, text]) => field(label, text)),
  });
}

// `page.py` stores each stretch of text once, and refers to it by its place in that pool.
function traceReader(section, rebuilt) {
  let stored;
  const all = () => (stored ??= read(section, "traces"));
  const text = ([at, length, cuts]) =>
    (cuts & 1 ? "…" : "") + all().pool.slice(at, at + length) + (cuts & 2 ? "…" : "");
  const unpacked = (trace) => trace && {
    ...trace,
    passages: trace.passages.map((options) => options.map((option) => ({ ...option, text: text(option.text) }))),
    chunks: trace.chunks.map(([rank, doc, holds, place, spans]) =>
      ({ rank, doc: all().documents[doc], holds, text: text(place), spans })),
    answer: trace.answer && text(trace.answer),
    thinking: trace.thinking && text(trace.thinking),
  };
  return {
    of: (row, side) => unpacked(all().traces[row.at]?.[side]),
    whyAbsent: (row, side) =>
      all().absent[side] ? `Its chunks are not shown: ${all().absent[side]} is absent or holds another run.`
      : all().traces[row.at] ? (rebuilt && side === "before" ? "The baseline's traces are absent, and its chunks were not rebuilt." : "This run doesn't have the question.")
      : "Its chunks are left out for size. Raise report.html.max_trace_bytes to see them.",
  };
}

function passageOption(option, kind, fate) {
  const home = option.doc && element("bdi", "", option.doc);
  const lead = kind + (option.whole ? ", the whole of " : home ? " in " : "");
  return [
    element("div", "faint", lead, home, option.page && `, page ${option.page}`, fate && ": ", fate && element("b", "", fate)),
    userText(...highlighted(option.text, option.pieces)),
  ];
}

// A passage with its alternatives, any of which counts as finding it.
function passageBox([passage, ...alternatives], rank, cut) {
  const counts = rank && (!cut || rank <= cut.last);
  const fate = !rank ? "not found" : `found at rank ${rank}${counts ? "" : `, past ${cut.label}`}`;
  const others = alternatives.flatMap((option) => passageOption(option, "Or its alternative"));
  return element("div", `passage ${counts ? "good" : "bad"}`, ...passageOption(passage, "Passage", fate), ...others);
}

function chunkRow({ rank, doc, holds, text, spans }) {
  const shown = element("div", "text", doc && element("bdi", "doc", doc), doc && " ", ...highlighted(text, spans));
  const node = element("div", `chunk${holds ? " holds" : ""}`, element("span", "rank", `${rank}`), shown);
  const toggle = () => (node.ariaExpanded = node.ariaExpanded !== "true");
  shown.dir = direction(text);
  return Object.assign(node, {
    role: "button",
    tabIndex: 0,
    ariaExpanded: Boolean(holds),
    onclick: () => getSelection().isCollapsed && toggle(),
    onkeydown(event) {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      toggle();
    },
  });
}

function traceParts(trace, ranks) {
  const chunks = trace.chunks.map(chunkRow), { cut } = trace;
  const past = trace.chunks.findIndex(({ rank }) => cut && rank > cut.last);
  if (past >= 0) chunks.splice(past, 0, element("div", "cut", `the score covers ${cut.label}`));
  const hidden = (trace.count ?? 0) - trace.chunks.length;
  return [
    trace.error && element("div", "note warning", userText(trace.error)),
    ...trace.passages.map((passage, at) => passageBox(passage, ranks[at], cut)),
    ...chunks,
    trace.count === 0 && element("p", "faint", "No chunks came back."),
    hidden > 0 && element("p", "faint", `and ${count(hidden)} more`),
    trace.unsupported?.length
      ? element("div", "field unsupported", element("h3", "", "Answer · marked words are in no source"),
        userText(...highlighted(trace.answer, trace.unsupported)))
      : field("Answer", trace.answer),
    trace.thinking && element("details", "thinking faint", element("summary", "", "Thinking, which isn't scored"), userText(trace.thinking)),
    trace.declined && element("p", "faint", "The pipeline declined to answer."),
  ];
}

function questionFilters(rows, sides) {
  const names = [...new Set(rows.flatMap((row) => Object.keys(row.strata)))].sort();
  const slice = (name) => (row) => (Object.hasOwn(row.strata, name) ? [row.strata[name]] : []);
  const filters = [
    ["change", "change", (row) => (sides || row.change === "unscored" ? [row.change] : [])],
    ["cause", "cause", (row) => [row.cause]],
    ...names.map((name) => [`slice.${name}`, name, slice(name)]),
    ["document", "document", (row) => row.documents],
  ];
  return filters.map(([key, label, of]) => {
    const values = [...new Set(rows.flatMap(of))].filter(Boolean).sort(new Intl.Collator("en", { numeric: true }).compare);
    return { key, label, of, values: key === "change" ? CHANGES.filter((own) => values.includes(own)) : values };
  }).filter(({ values }) => values.length);
}

function questions(section) {
  const { titles: sides, rebuilt } = read(section, "sides"), traces = traceReader(section, rebuilt);
  const batches = [...section.querySelectorAll("script.rows")].map((script) => JSON.parse(script.textContent));
  const rows = batches.flat().map((values, at) =>
    Object.fromEntries([["at", at], ...ROW_FIELDS.map((name, position) => [name, values[position]])]));
  const tags = (row) => [...row.documents, ...Object.entries(row.strata).map((pair) => pair.join("="))];
  const both = (row) => ["before", "after"].map((name) => traces.of(row, name)).filter(Boolean);

  function side(row, name, title, score, ranks) {
    const trace = traces.of(row, name);
    const found = ranks.length ? `Passages at rank ${ranks.map((rank) => rank ?? "–").join(", ")}. ` : "";
    const parts = trace ? traceParts(trace, ranks) : [element("p", "faint", found + traces.whyAbsent(row, name))];
    const note = trace && rebuilt && name === "before" && element("p", "faint", REBUILT);
    return element("div", "side", element("h3", "", `${title}${row.metric} ${score}`), ...parts, note);
  }

  function body(row) {
    const reason = row.cause && element("b", "", row.cause, row.detail && ": ");
    const trace = both(row).at(-1);
    return [
      ...(trace?.context ?? []).map(([label, text]) => field(label, text)),
      (row.cause || row.detail) && element("p", "reason", reason, element("bdi", "", row.detail)),
      element("div", "sides",
        sides && side(row, "before", `${sides[0]} · `, row.before, row.ranksBefore),
        side(row, "after", sides ? `${sides[1]} · ` : "", row.after, row.ranksAfter)),
      field("Reference answer", trace?.reference),
      ...Object.entries(row.said).filter(([, text]) => text !== row.detail).map(([metric, text]) => field(`Why · ${metric}`, text)),
      element("p", "tags faint", ...[row.id, ...tags(row)].map((tag) => element("bdi", "", tag))),
    ];
  }

  const words = (row) => [
    row.id, row.question, row.cause, row.detail, ...tags(row), ...Object.values(row.said),
    ...both(row).flatMap((trace) => [trace.answer, trace.reference, ...trace.passages.flat().map(({ text }) => text)]),
  ];
  const filters = questionFilters(rows, sides);
  const jump = listing(section, rows, {
    filters,
    searched: {
      "": words,
      ", found in the retrieved chunks": (row) => both(row).flatMap((trace) => trace.chunks.map(({ text }) => text)),
    },
    summary: (row) => [
      element("bdi", "id faint", row.id),
      userText(row.question),
      row.cause && element("span", "cause", row.cause),
      element("span", "number", sides && `${row.before} → `, element("b", "", row.after)),
    ],
    body,
  });
  for (const own of document.querySelectorAll("button[data-filter]")) {
    for (const { key, label, values } of filters) {
      const value = values.find((value) => `${label}=${value}` === own.dataset.filter);
      if (value) Object.assign(own, { disabled: false, onclick: () => jump(key, value) });
    }
  }
}

// A long table shows its first rows, which are those that matter most, until it is asked for more.
function foldTable(frame) {
  const rest = [...frame.querySelectorAll("tbody tr")].slice(TABLE_ROWS);
  if (rest.length < TABLE_ROWS / 2) return;
  const hide = (hidden) => rest.forEach((row) => (row.hidden = hidden));
  const label = `Show all ${count(TABLE_ROWS + rest.length)} rows`;
  const more = element("p", "more", button("", () => (hide(false), more.remove(), fit()), label));
  hide(true);
  frame.after(more);
}

// A table too wide for the screen becomes a list, and ticks that would touch are thinned out.
function fit() {
  for (const frame of document.querySelectorAll(".table")) {
    frame.classList.remove("stacked");
    if (frame.scrollWidth <= frame.clientWidth) continue;
    frame.classList.add("stacked");
    const names = [...frame.querySelectorAll("th")].map((heading) => heading.textContent);
    for (const cell of frame.querySelectorAll("td")) cell.dataset.name = names[cell.cellIndex];
  }
  for (const ticks of document.querySelectorAll(".ticks")) {
    let edge = -Infinity;
    for (const tick of ticks.children) {
      const { left, right } = tick.getBoundingClientRect(), fits = left > edge + 6;
      tick.style.visibility = fits ? "" : "hidden";
      if (fits) edge = right;
    }
  }
}

document.querySelectorAll("[dir=auto]").forEach(directed);
document.querySelectorAll(".entries").forEach(entries);
document.querySelectorAll(".questions").forEach(questions);
document.querySelectorAll(".table").forEach(foldTable);
addEventListener("resize", fit);
fit();
