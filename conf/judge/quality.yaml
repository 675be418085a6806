# @package judge.quality
_target_: ragci.judges.rubric.Rubric
prompt: |
  Grade this answer on each criterion apart from the others. As the explanation, write feedback
  that its author could act on.

  {{ question }}
  {{ answer }}
scale:
  1: Fails entirely.
  2: Has serious faults.
  3: Usable, with clear faults.
  4: Good, with a small fault.
  5: No fault worth mending.
criteria:
  accuracy: What it states is true.
  completeness: It covers every part of the question.
  clarity: It is easy to follow on one reading.
  tone: It is courteous, and suits the question.
  overall: How good it is as a whole. A false or useless answer is bad however well it reads.
examples: []
model: null
