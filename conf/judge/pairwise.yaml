# @package judge.pairwise
_target_: ragci.judges.pairwise.Pairwise
prompt: |
  Which answer serves the person who asked better? Truth counts most, then giving all that was
  asked, then clarity. Neither an answer's length nor its position earns anything.

  {{ question }}
  {{ answer_a }}
  {{ answer_b }}
scale:
  A: Answer A is better.
  B: Answer B is better.
  tie: Neither is better in a way that would matter to the person.
examples: []
model: null
