defaults:
  - _self_
  - adapter: builtin
  - golden: default
  - corpus: default
  - metrics: default
  - stats: default
  - gate: default
  - runner: default
  - sweep: default
  - llm: anthropic
  - judge: []
  - calibrate: default
  - review: default
  - compare: default
  - log: default
  - report: []
  - diff: default
  - blame: default
  - power: default
  - init: default
  # For a sweep's launcher: the project's composed config.
  - ragci_project
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

judge: {}
report: {}
seed: 0
format: text
dry_run: false
config_dir: null
reason: null

hydra:
  output_subdir: null
  run:
    dir: .
  job:
    chdir: false
