# Holds today's code to each release: what its user docs show, and the files that it stored.
releases=(de98195 c27baa9)
make .venv/.installed-lint
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for commit in "${releases[@]}"; do
  if ! git cat-file -e "$commit^{commit}" 2> /dev/null; then
    echo "This checkout lacks $commit, so only the samples in tests/formats hold it to that release."
    continue
  fi
  export RELEASE="$work/$commit"
  mkdir "$RELEASE"
  git archive "$commit" | tar -x -C "$RELEASE"
  .venv/bin/uv venv --quiet --python .venv/bin/python "$RELEASE/venv"
  .venv/bin/uv pip install --quiet --python "$RELEASE/venv" "$RELEASE"
  .venv/bin/pytest -q -m "" tests/promises
  if [ "$commit" = de98195 ]; then
    # Its baselines are of format 1, and are migrated: the broken and sound pipelines run on them.
    RELEASED_PYTHON="$RELEASE/venv/bin/python" .venv/bin/pytest -q -m slow \
      tests/gate/test_pipelines.py -k "target or traces or edited or mistake"
  fi
done
