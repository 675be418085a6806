# ragci for GitLab CI (17.0 or newer): a gate, and a manual job that records the baseline.
# The gate is red on a regression or an error, and yellow when its result can't be trusted.
spec:
  inputs:
    install:
      description: What `pip install` takes to get ragci. Leave it empty if the image or `setup` has it.
      default: ""
    setup:
      description: Shell commands that prepare your pipeline, run in `directory` before the install.
      default: ""
    overrides:
      description: Config overrides, as on the command line.
      default: ""
    directory:
      description: The folder that holds ragci.yaml.
      default: "."
    baseline:
      description: The baseline file, from `directory`.
      default: .ragci/baseline.json
    name:
      description: The job's name. Include this file once for each name to have several gates.
      default: ragci
    stage:
      default: test
    image:
      description: It needs git, and Python 3.11 to 3.13.
      default: python:3.12
---
".$[[ inputs.name ]]":
  stage: $[[ inputs.stage ]]
  image: $[[ inputs.image ]]
  variables:
    # Without this, some runners report every failure as exit code 1.
    FF_USE_NEW_BASH_EVAL_STRATEGY: "true"
    RAGCI_NAME: $[[ inputs.name ]]
    RAGCI_INSTALL: $[[ inputs.install ]]
    RAGCI_DIRECTORY: $[[ inputs.directory ]]
    RAGCI_BASELINE: $[[ inputs.baseline ]]
    RAGCI_OVERRIDES:
      value: $[[ inputs.overrides ]]
      expand: false
  cache:
    # The model-call log: an answer that hasn't changed is not judged, or paid for, again.
    key: $[[ inputs.name ]]-calls
    paths: ["$[[ inputs.directory ]]/.ragci/calls.db*"]
    when: always
  before_script:
    # pip, make and others exit 2 too. Until ragci itself runs, any failure is red.
    - trap '[ $? -eq 0 ] || exit 70' EXIT
    - cd "$RAGCI_DIRECTORY"
    - ragci_project=$PWD
    - |
      # setup
      $[[ inputs.setup ]]
    - cd "$ragci_project"
    - |
      if [ -n "$RAGCI_INSTALL" ]; then
        python -m pip install --quiet --disable-pip-version-check -- "$RAGCI_INSTALL" || exit 70
      fi
    - ragci --version || { echo "ragci is not installed. Set the input 'install'."; exit 70; }
    - |
      # xargs splits words and honours quotes, and evaluates nothing.
      ragci_words=$(printf '%s\n' "${RAGCI_OVERRIDES:-}" | xargs printf '%s\n') || exit 70
      # These are set here so that a merge request's ragci.yaml can't turn the gate off with them.
      set -- "gate.baseline=$RAGCI_BASELINE" gate.run=null dry_run=false gate.count_failures=true
      while IFS= read -r ragci_word; do
        if [ -n "$ragci_word" ]; then set -- "$@" "$ragci_word"; fi
      done <<END
      $ragci_words
      END

"$[[ inputs.name ]]":
  extends: ".$[[ inputs.name ]]"
  rules:
    - if: $CI_MERGE_REQUEST_IID
    # GitLab compares a merge request's test and metrics reports with those of the target branch.
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  interruptible: true
  allow_failure:
    exit_codes: [2]
  script:
    - |
      if [ -n "${CI_MERGE_REQUEST_IID:-}" ]; then
        # Not from `origin`: in a fork, that is the author's own copy of the target branch.
        ragci_url="${CI_REPOSITORY_URL%"$CI_PROJECT_PATH.git"}$CI_MERGE_REQUEST_PROJECT_PATH.git"
        ragci_branch=$CI_MERGE_REQUEST_TARGET_BRANCH_NAME
        ragci_depth=$(git rev-parse --is-shallow-repository | sed -n 's/true/--depth=1/p')
        git fetch --quiet --no-tags $ragci_depth "$ragci_url" \
          "+refs/heads/$ragci_branch:refs/remotes/target/$ragci_branch" || exit 70
        set -- "gate.baseline_ref=target/$ragci_branch" "$@"
      fi
    - trap - EXIT
    - ragci gate "report=[junit,metrics,html,markdown,gitlab]" "report.gitlab.name=$RAGCI_NAME" "$@"
  artifacts:
    when: always
    paths:
      - $[[ inputs.directory ]]/.ragci/report.html
      - $[[ inputs.directory ]]/.ragci/report.md
      - $[[ inputs.directory ]]/.ragci/run.json
      - $[[ inputs.directory ]]/.ragci/junit.xml
      - $[[ inputs.directory ]]/.ragci/metrics.txt
    reports:
      junit: $[[ inputs.directory ]]/.ragci/junit.xml
      metrics: $[[ inputs.directory ]]/.ragci/metrics.txt

# Manual, because a baseline that followed every merge would let small drops pile up unseen.
"$[[ inputs.name ]]-baseline":
  extends: ".$[[ inputs.name ]]"
  rules:
    - if: $CI_MERGE_REQUEST_IID || $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: manual
      allow_failure: true
  script:
    - trap - EXIT
    - ragci baseline "$@"
    - echo "Download $RAGCI_BASELINE from this job's artifacts, and commit it."
  artifacts:
    paths:
      - $[[ inputs.directory ]]/$[[ inputs.baseline ]]
