name: ragci
description: Blocks a pull request when a RAG pipeline gets worse by more than noise.
branding:
  icon: check-circle
  color: blue

inputs:
  adapter:
    description: Your adapter's Python file, or a kind such as `http`. By default, as in ragci.yaml.
    default: ""
  golden:
    description: The golden set. By default, as in ragci.yaml.
    default: ""
  corpus:
    description: The documents. By default, as in ragci.yaml.
    default: ""
  overrides:
    description: Config overrides, as on the command line.
    default: ""
  directory:
    description: The folder that holds ragci.yaml. Other paths start there.
    default: "."
  baseline:
    description: The baseline file.
    default: .ragci/baseline.json
  baseline-ref:
    description: A fetched git ref to read the baseline from. By default, the target branch.
    default: ""
  on-untrustworthy:
    description: What exit code 2 does to the job, `warn` or `fail`.
    default: warn
  comment:
    description: Whether to keep a comment on the pull request, `true` or `false`.
    default: "true"
  token:
    description: The token that writes the comment.
    default: ${{ github.token }}
  name:
    description: Names the comment, the artifact and the cache. Each gate in a workflow needs its own.
    default: ragci
  install:
    description: What `pip install` takes to get ragci, or `none`. By default, this action's own copy.
    default: ""

outputs:
  verdict:
    description: pass, improved, inconclusive, regression, untrustworthy or error.
    value: ${{ steps.gate.outputs.verdict }}
  exit-code:
    description: The exit code of `ragci gate`.
    value: ${{ steps.gate.outputs.exit-code }}
  metric:
    description: The primary metric's name. This and the next three are empty without a comparison.
    value: ${{ steps.gate.outputs.metric }}
  baseline:
    description: Its mean in the baseline.
    value: ${{ steps.gate.outputs.baseline }}
  candidate:
    description: Its mean in this run.
    value: ${{ steps.gate.outputs.candidate }}
  delta:
    description: Candidate minus baseline.
    value: ${{ steps.gate.outputs.delta }}
  reports:
    description: The folder with report.md, report.html, report.json and junit.xml.
    value: ${{ steps.gate.outputs.reports }}

# Inputs reach the scripts only as environment variables, so none of them is read as code.
runs:
  using: composite
  steps:
    - id: install
      shell: bash
      working-directory: ${{ inputs.directory }}
      env:
        INSTALL: ${{ inputs.install }}
        ON_UNTRUSTWORTHY: ${{ inputs.on-untrustworthy }}
        COMMENT: ${{ inputs.comment }}
      run: |
        fail() { echo "::error title=ragci::$1"; exit 1; }
        [[ $ON_UNTRUSTWORTHY =~ ^(warn|fail)$ ]] || fail "on-untrustworthy must be warn or fail."
        [[ $COMMENT =~ ^(true|false)$ ]] || fail "comment must be true or false."
        python=$(command -v python || command -v python3) || fail "ragci needs Python 3.11 to 3.13."
        if [[ $INSTALL != none ]]; then
          [[ -n $INSTALL || -f $GITHUB_ACTION_PATH/pyproject.toml ]] ||
            fail "Set the input 'install' to ragci's source, or to none if ragci is installed."
          # The adapter needs the packages of this Python, which itself may be the system's.
          if "$python" -c 'import sys; sys.exit(sys.prefix != sys.base_prefix)'; then
            "$python" -m venv --system-site-packages "$RUNNER_TEMP/ragci"
            python=$(PATH="$RUNNER_TEMP/ragci/bin:$RUNNER_TEMP/ragci/Scripts" command -v python)
          fi
          "$python" -m pip install --quiet --disable-pip-version-check -- \
            "${INSTALL:-$GITHUB_ACTION_PATH}"
        fi
        "$python" -P -m ragci --version
        echo "python=$python" >> "$GITHUB_OUTPUT"

    # The model-call log: an answer that hasn't changed is not judged, or paid for, again.
    - uses: actions/cache/restore@v4
      with:
        path: ${{ inputs.directory }}/.ragci/calls.db*
        key: ${{ inputs.name }}-calls-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ inputs.name }}-calls-

    - id: gate
      shell: bash
      working-directory: ${{ inputs.directory }}
      env:
        RAGCI_PYTHON: ${{ steps.install.outputs.python }}
        RAGCI_ADAPTER: ${{ inputs.adapter }}
        RAGCI_GOLDEN: ${{ inputs.golden }}
        RAGCI_CORPUS: ${{ inputs.corpus }}
        RAGCI_OVERRIDES: ${{ inputs.overrides }}
        RAGCI_BASELINE: ${{ inputs.baseline }}
        RAGCI_REF: ${{ inputs.baseline-ref }}
        RAGCI_TARGET: ${{ github.base_ref || github.event.merge_group.base_ref }}
      run: |
        # These are set here so that a pull request's ragci.yaml can't turn the gate off with them.
        words=("gate.baseline=$RAGCI_BASELINE" gate.run=null dry_run=false gate.count_failures=true)
        words+=("report=[markdown,json,html,junit]")
        words+=(report.markdown.path=.ragci/report.md report.json.path=.ragci/report.json)
        if [[ -z $RAGCI_REF && -n $RAGCI_TARGET ]]; then
          branch=${RAGCI_TARGET#refs/heads/}
          fetch=(git fetch --quiet --no-tags)
          if [[ $(git rev-parse --is-shallow-repository) == true ]]; then fetch+=(--depth=1); fi
          "${fetch[@]}" origin "+refs/heads/$branch:refs/remotes/origin/$branch"
          RAGCI_REF=origin/$branch
        fi
        if [[ -n $RAGCI_REF ]]; then words+=("gate.baseline_ref=$RAGCI_REF"); fi
        if [[ -n $RAGCI_GOLDEN ]]; then words+=("golden.path=$RAGCI_GOLDEN"); fi
        if [[ -n $RAGCI_CORPUS ]]; then words+=("corpus.path=$RAGCI_CORPUS"); fi
        case $RAGCI_ADAPTER in
          *.py) words+=("--adapter=$RAGCI_ADAPTER") ;;
          ?*) words+=("adapter=$RAGCI_ADAPTER") ;;
        esac
        # xargs splits words and honours quotes, and evaluates nothing.
        split=$(xargs printf '%s\n' <<< "$RAGCI_OVERRIDES")
        while IFS= read -r word; do
          if [[ -n $word ]]; then words+=("$word"); fi
        done <<< "$split"

        rm -f .ragci/report.md .ragci/report.json
        # A question or a document in the log must not be taken for a workflow command.
        resume=$("$RAGCI_PYTHON" -P -c 'import secrets; print(secrets.token_hex())')
        echo "::stop-commands::$resume"
        code=0
        "$RAGCI_PYTHON" -P -m ragci gate "${words[@]}" 2>&1 || code=$?
        printf '\n::%s::\n' "$resume"

        if [[ -f .ragci/report.md ]]; then
          cat .ragci/report.md >> "$GITHUB_STEP_SUMMARY"
        else
          echo "### ragci ended without a result. See the log." >> "$GITHUB_STEP_SUMMARY"
        fi
        "$RAGCI_PYTHON" -P -X utf8 - "$code" >> "$GITHUB_OUTPUT" <<'END'
        import json, pathlib, sys
        report = pathlib.Path(".ragci/report.json").absolute()
        decided = sys.argv[1] in ("0", "1", "2") and report.is_file()
        result = json.loads(report.read_bytes())["result"] if decided else {}
        primary = (result.get("comparisons") or [{}])[0]
        outputs = {name: primary.get(name, "") for name in ("metric", "baseline", "candidate", "delta")}
        outputs |= {"verdict": result.get("verdict", "error"), "exit-code": sys.argv[1]}
        for name, value in {**outputs, "reports": report.parent}.items():
            print(f"{name}={' '.join(str(value).splitlines())}")
        END
        if [[ -f .ragci/calls.db ]]; then echo "has-calls=true" >> "$GITHUB_OUTPUT"; fi

    # A step of its own, so that the pipeline under test is not handed the token.
    - id: comment
      if: inputs.comment == 'true'
      shell: bash
      working-directory: ${{ inputs.directory }}
      env:
        RAGCI_PYTHON: ${{ steps.install.outputs.python }}
        RAGCI_NAME: ${{ inputs.name }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        "$RAGCI_PYTHON" -P -m ragci report report=github report.github.token_env=GITHUB_TOKEN \
          "report.github.name=$RAGCI_NAME" dry_run=false > /dev/null ||
          echo "::warning title=ragci::No comment was posted."

    - if: steps.gate.outputs.has-calls == 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ inputs.directory }}/.ragci/calls.db*
        key: ${{ inputs.name }}-calls-${{ github.run_id }}-${{ github.run_attempt }}

    - uses: actions/upload-artifact@v4
      continue-on-error: true
      with:
        name: ${{ inputs.name }}
        path: |
          ${{ steps.gate.outputs.reports }}/report.html
          ${{ steps.gate.outputs.reports }}/junit.xml
          ${{ steps.gate.outputs.reports }}/run.json
        include-hidden-files: true
        if-no-files-found: ignore
        overwrite: true

    - id: verdict
      shell: bash
      env:
        CODE: ${{ steps.gate.outputs.exit-code }}
        VERDICT: ${{ steps.gate.outputs.verdict }}
        ON_UNTRUSTWORTHY: ${{ inputs.on-untrustworthy }}
      run: |
        doubt="The result can't be trusted. The job summary says why."
        case $CODE:$VERDICT:$ON_UNTRUSTWORTHY in
          *:error:*) echo "::error title=ragci::ragci ended without a result (exit $CODE)."; exit 70 ;;
          0:*) ;;
          2:*:warn) echo "::warning title=ragci::$doubt" ;;
          2:*) echo "::error title=ragci::$doubt"; exit 2 ;;
          *) echo "::error title=ragci::A regression. The job summary says what broke."; exit 1 ;;
        esac
