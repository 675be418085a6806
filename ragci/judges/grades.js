// The page of `judge label`. It holds no score of the judge's.

const spareKeys = [..."qwerty"], usedKeys = new Set(["u"]);
const gradeKeys = FORM.grades.map(([grade]) => {
  const initial = grade[0].toLowerCase(), key = usedKeys.has(initial) || /^.[\d.]/.test(grade) ? spareKeys.shift() : initial;
  usedKeys.add(key);
  return key;
});

startForm({
  inOrder: true,
  verdict: (state) => state.grade,
  entry: ({ id, shown, settles }, { grade }) => grade && { id, shown, settles, grade },
  draw: (item, state, { decide }) => [
    ...item.parts.map(([label, text]) => field(label, text || "(empty)")),
    element("div", "note warning", ...[...FORM.task, ...item.notes].map(([label, text]) => field(label, text))),
    element("div", "choices", ...FORM.grades.map(([grade, meaning], at) => Object.assign(
      deciding(keyed(gradeKeys[at], button("", () => decide({ grade }), element("b", "", grade), userText(meaning)))),
      { ariaPressed: state().grade === grade }))),
  ],
});
