# @package judge.faithfulness
_target_: ragci.judges.faithfulness.Faithfulness
prompt: |
  List each factual claim that the answer makes, once, as a sentence that stands alone, in the
  answer's language. A bare word or phrase claims that it answers the question. Then check each
  claim against the numbered chunks alone, leaving aside what you know, and give the numbers of
  all the chunks that support it. Set `declines` if the answer only says that it can't answer.

  {{ question }}
  {{ context }}
  {{ answer }}
scale:
  supported: The chunks state it, or it follows directly from them.
  contradicted: The chunks state something that rules it out.
  unsupported: The chunks don't settle it.
examples: []
model: null
