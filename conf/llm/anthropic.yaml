_target_: ragci.llm.anthropic.Anthropic
max_cost: null
