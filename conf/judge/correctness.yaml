# @package judge.correctness
_target_: ragci.judges.rubric.Rubric
prompt: |
  Does the answer say what the reference says? Take the reference as true. Wording, language and
  extra detail that doesn't conflict with it make no difference.

  {{ question }}
  {{ reference }}
  {{ answer }}
scale:
  0: Wrong. It conflicts with the reference or misses its point, declines though there is an answer, or answers though there is none.
  1: Partly right. It has some of the reference's essential facts, and conflicts with none.
  2: Right. It has all the essential facts, or declines where the question has no answer.
criteria: {}
examples: []
model: null
