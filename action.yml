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
  target:
    description: The branch to fetch and compare with. By default, the pull request's target.
    default: ""
  against:
    description: With `true`, run the merge base's pipeline too, and compare with that.
    default: "false"
  accept:
    description: A reason. With one, run `ragci accept` in place of the gate, and upload its files.
    default: ""
  on-untrustworthy:
    description: What exit code 2 does to the job, `fail` or `warn`. With `warn`, a broken pipeline can merge.
    default: fail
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
    description: pass, improved, accepted, inconclusive, regression, untrustworthy or error.
    value: ${{ steps.gate.outputs.verdict }}
  exit-code:
    description: The exit code of `ragci gate`. 3 is a warning, which doesn't fail the job.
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
        AGAINST: ${{ inputs.against }}
      run: |
        fail() { echo "::error title=ragci::$1"; exit 1; }
        [[ $ON_UNTRUSTWORTHY =~ ^(warn|fail)$ ]] || fail "on-untrustworthy must be warn or fail."
        [[ $COMMENT =~ ^(true|false)$ ]] || fail "comment must be true or false."
        [[ $AGAINST =~ ^(true|false)$ ]] || fail "against must be true or false."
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

    - id: fetch
      shell: bash
      working-directory: ${{ inputs.directory }}
      env:
        REF: ${{ inputs.baseline-ref }}
        TARGET: ${{ inputs.target || github.base_ref || github.event.merge_group.base_ref }}
        AGAINST: ${{ inputs.against }}
      run: |
        fetch() {
          git fetch --quiet --no-tags "$@" && return
          echo "::error title=ragci::Can't fetch history. actions/checkout must keep its credentials."
          exit 1
        }
        is_shallow() { [[ $(git rev-parse --is-shallow-repository) == true ]]; }
        # The target branch, with enough history to find the merge base.
        if [[ -z $REF && -n $TARGET ]]; then
          REF=origin/${TARGET#refs/heads/}
          refspec=+refs/heads/${TARGET#refs/heads/}:refs/remotes/$REF
          if ! is_shallow; then fetch origin "$refspec"; fi
          for depth in 50 1000 2147483647; do
            is_shallow || break
            fetch --depth=$depth origin "$refspec" "$(git rev-parse HEAD)"
            # A commit whose parents were cut off may hide a nearer merge base.
            [[ -n $(git rev-list --max-parents=0 "$REF...HEAD") ]] || break
          done
        elif [[ -z $REF && $AGAINST == true ]]; then
          if is_shallow; then fetch --depth=2 origin "$(git rev-parse HEAD)"; fi
          # A repository's first commit has only itself to compare with.
          [[ -n $(git rev-parse --quiet --verify HEAD^) ]] || REF=HEAD
        fi
        echo "ref=$REF" >> "$GITHUB_OUTPUT"

    # Logged model calls and the runs of merge bases, so that neither is paid for twice.
    - uses: actions/cache/restore@v5
      with:
        path: |
          ${{ inputs.directory }}/.ragci/calls.db*
          ${{ inputs.directory }}/.ragci/against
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
        RAGCI_REF: ${{ steps.fetch.outputs.ref }}
        RAGCI_AGAINST: ${{ inputs.against }}
        RAGCI_REASON: ${{ inputs.accept }}
      run: |
        # These are set here so that a pull request's ragci.yaml can't turn the gate off with them.
        words=(gate gate.warn_code=3)
        if [[ -n $RAGCI_REASON ]]; then words=(accept "reason=$RAGCI_REASON"); fi
        words+=("gate.baseline=$RAGCI_BASELINE" gate.run=null dry_run=false)
        words+=("gate.baseline_ref=${RAGCI_REF:-null}" gate.against=null)
        if [[ $RAGCI_AGAINST == true ]]; then words+=("gate.against=${RAGCI_REF:-HEAD^}"); fi
        words+=("report=[markdown,json,html,junit]")
        words+=(report.markdown.path=.ragci/report.md report.json.path=.ragci/report.json)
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
        "$RAGCI_PYTHON" -P -m ragci "${words[@]}" 2>&1 || code=$?
        printf '\n::%s::\n' "$resume"

        if [[ -f .ragci/report.md ]]; then
          cat .ragci/report.md >> "$GITHUB_STEP_SUMMARY"
        else
          echo "### ragci ended without a result. See the log." >> "$GITHUB_STEP_SUMMARY"
        fi
        "$RAGCI_PYTHON" -P -X utf8 - "$code" >> "$GITHUB_OUTPUT" <<'END'
        import json, os, pathlib, sys
        report = pathlib.Path(".ragci/report.json").absolute()
        decided = sys.argv[1] in ("0", "1", "2", "3") and report.is_file()
        result = json.loads(report.read_bytes())["result"] if decided else {}
        if decided and os.environ["RAGCI_REASON"]:
            result["verdict"] = "accepted" if sys.argv[1] == "0" else "error"
        primary = (result.get("comparisons") or [{}])[0]
        outputs = {name: primary.get(name, "") for name in ("metric", "baseline", "candidate", "delta")}
        outputs |= {"verdict": result.get("verdict", "error"), "exit-code": sys.argv[1]}
        for name, value in {**outputs, "reports": report.parent}.items():
            print(f"{name}={' '.join(str(value).splitlines())}")
        END
        if [[ -f .ragci/calls.db || -d .ragci/against ]]; then
          echo "has-cache=true" >> "$GITHUB_OUTPUT"
        fi
        if [[ -n $RAGCI_REASON && $code == 0 ]]; then
          echo "has-accepted=true" >> "$GITHUB_OUTPUT"
        fi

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

    - if: steps.gate.outputs.has-cache == 'true'
      uses: actions/cache/save@v5
      with:
        path: |
          ${{ inputs.directory }}/.ragci/calls.db*
          ${{ inputs.directory }}/.ragci/against
        key: ${{ inputs.name }}-calls-${{ github.run_id }}-${{ github.run_attempt }}

    - uses: actions/upload-artifact@v6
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

    - if: steps.gate.outputs.has-accepted == 'true'
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.name }}-accept
        path: |
          ${{ inputs.directory }}/${{ inputs.baseline }}
          ${{ inputs.directory }}/.ragci/.gitignore
          ${{ inputs.directory }}/**/*.acceptance.json
        include-hidden-files: true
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
          3:*) echo "::warning title=ragci::Not blocked, but read the job summary before you merge." ;;
          2:*:warn) echo "::warning title=ragci::$doubt" ;;
          2:*) echo "::error title=ragci::$doubt"; exit 2 ;;
          *) echo "::error title=ragci::Blocked. The job summary says what broke."; exit 1 ;;
        esac
