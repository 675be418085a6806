# @package judge.rater
_target_: ragci.judges.rater.Rater
prompt: |
  Does one of these chunks answer the question? A chunk that is only on the same subject does not.
  Go by what the chunks say, and leave aside what you know.

  {{ question }}
  {{ context }}
scale:
  0: No chunk answers the question. Leave the quote empty.
  1: A chunk answers it. Quote from that chunk, letter for letter, the one to three consecutive sentences that do.
examples: []
model: null
