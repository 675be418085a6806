# ragci for GitLab CI (17.0 or newer): a gate, and manual jobs that accept a change or record a baseline.
# The gate is red on a regression, an error or a result that can't be trusted.
# It is yellow on a warning, which may merge.
# It starts merge request pipelines. Without `workflow:rules`, your other jobs are left out of them.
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
    against:
      description: Run the merge base's pipeline too, and compare with that. No baseline is needed.
      type: boolean
      default: false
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
    # Logged model calls and the runs of merge bases, so that neither is paid for twice.
    key: $[[ inputs.name ]]-calls
    paths:
      - $[[ inputs.directory ]]/.ragci/calls.db*
      - $[[ inputs.directory ]]/.ragci/against/
    when: always
  before_script:
    # pip, make and others exit 3 too. Until ragci itself runs, any failure is red.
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
      set -- "gate.baseline=$RAGCI_BASELINE" gate.run=null dry_run=false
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
    exit_codes: [3]
  script:
    - &choose_what_to_compare_with |
      ragci_ref=null ragci_against=HEAD^
      ragci_is_shallow() { [ "$(git rev-parse --is-shallow-repository)" = true ]; }
      ragci_deepen() { git fetch --quiet --no-tags "$1" origin "$(git rev-parse HEAD)" || exit 70; }
      if [ -n "${CI_MERGE_REQUEST_IID:-}" ]; then
        ragci_branch=${CI_MERGE_REQUEST_TARGET_BRANCH_NAME:?is not set}
        # The commands that a report suggests name this ref, so it is one that an author has too.
        ragci_ref=origin/$ragci_branch ragci_against=origin/$ragci_branch ragci_remote=origin
        if [ "${CI_MERGE_REQUEST_PROJECT_PATH:-}" != "${CI_PROJECT_PATH:-}" ]; then
          # In a fork, `origin` holds the author's own copy of the target branch.
          ragci_remote=${CI_REPOSITORY_URL:?is not set}
          ragci_remote=${ragci_remote%"${CI_PROJECT_PATH:?is not set}.git"}
          ragci_remote=$ragci_remote${CI_MERGE_REQUEST_PROJECT_PATH:?is not set}.git
        fi
        # Fetch the target branch, and enough of both histories to find the merge base.
        for ragci_depth in --depth=50 --depth=1000 --depth=2147483647; do
          if ragci_is_shallow; then ragci_deepen "$ragci_depth"; else ragci_depth=; fi
          git fetch --quiet --no-tags $ragci_depth "$ragci_remote" \
            "+refs/heads/$ragci_branch:refs/remotes/$ragci_ref" || {
            echo "Can't fetch $ragci_branch. A fork must be on the target's job token allowlist."
            exit 70
          }
          # A commit whose parents were cut off may hide a nearer merge base.
          if [ -z "$(git rev-list --max-parents=0 "$ragci_ref...HEAD")" ]; then break; fi
        done
      fi
      if [ "$[[ inputs.against ]]" != true ]; then
        ragci_against=null
      elif [ "$ragci_ref" = null ]; then
        if ragci_is_shallow; then ragci_deepen --depth=2; fi
        # A repository's first commit has only itself to compare with.
        if [ -z "$(git rev-parse --quiet --verify HEAD^)" ]; then ragci_against=HEAD; fi
      fi
      set -- "gate.baseline_ref=$ragci_ref" "gate.against=$ragci_against" "$@"
    - trap - EXIT
    - >-
      ragci gate "report=[junit,metrics,html,markdown,gitlab]" "report.gitlab.name=$RAGCI_NAME"
      gate.warn_code=3 "$@"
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

# For an intended change. Give the reason on a line that starts with `ragci-reason:`, in the merge
# request's description or in one of its commits. Without one, the reason is the title.
"$[[ inputs.name ]]-accept":
  extends: ".$[[ inputs.name ]]"
  rules:
    - if: $CI_MERGE_REQUEST_IID
      when: manual
      allow_failure: true
  script:
    - *choose_what_to_compare_with
    - |
      # A project may forbid variables on a manual job, so RAGCI_REASON can't be the only way.
      ragci_reason=$(
        { printf '%s\n' "${CI_MERGE_REQUEST_DESCRIPTION:-}"; git log --format=%B "$ragci_ref..HEAD"; } |
          awk 'tolower($0) ~ /^ *ragci-reason:[ \t]*[^ \t\r]/ && !found++ { sub(/[^:]*:/, ""); print }'
      )
    - trap - EXIT
    - ragci accept "reason=${RAGCI_REASON:-${ragci_reason:-${CI_MERGE_REQUEST_TITLE:-}}}" "$@"
    - echo "Unzip this job's artifacts at the top of your checkout, and commit them."
  artifacts:
    paths:
      - $[[ inputs.directory ]]/$[[ inputs.baseline ]]
      - $[[ inputs.directory ]]/.ragci/.gitignore
      - $[[ inputs.directory ]]/**/*.acceptance.json

# For the first baseline, and to keep a gain.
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
