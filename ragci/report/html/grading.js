// The page of `judge label`. It holds no score of the judge's.

const spareKeys = [..."qwerty"], usedKeys = new Set(["u"]);
const gradeKeys = FORM.grades.map(([grade]) => {
  const own = grade[0].toLowerCase(), key = usedKeys.has(own) || /^.[\d.]/.test(grade) ? spareKeys.shift() : own;
  usedKeys.add(key);
  return key;
});

startForm({
  inOrder: true,
  verdict: (state) => state.grade,
  entry: ({ id, shown }, { grade }) => grade && { id, shown, grade },
  draw: (item, state, { decide }) => [
    ...item.parts.map(([label, text]) => field(label, text || "(empty)")),
    element("div", "decide", ...FORM.grades.map(([grade, meaning], at) => Object.assign(
      keyed(gradeKeys[at], button("", () => decide({ grade }), element("b", "", grade), userText(meaning))),
      { ariaPressed: state().grade === grade }))),
  ],
});
