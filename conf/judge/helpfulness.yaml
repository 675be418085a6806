# @package judge.helpfulness
_target_: ragci.judges.rubric.Rubric
prompt: |
  How well does this answer serve the person who asked? Length earns nothing by itself.

  {{ question }}
  {{ answer }}
scale:
  1: No help. It is empty, off the subject, plainly false, or declines and offers nothing.
  2: Little help. It is on the subject, but doesn't give what was asked.
  3: Some help. It gives part of what was asked, and the person must ask again for the rest.
  4: Helpful. It gives what was asked, with a small gap or needless matter.
  5: Fully helpful. It gives all that was asked, directly and clearly.
criteria: {}
examples: []
model: null
