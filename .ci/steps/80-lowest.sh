# The oldest versions that pyproject.toml admits give a working ragci, judges included.
make .venv/.installed-lint
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

.venv/bin/uv venv --quiet --python .venv/bin/python "$work"
.venv/bin/uv pip install --quiet --python "$work" --resolution lowest-direct --editable '.[test]'
"$work/bin/pytest" -n auto -q tests/commands/test_first_steps.py tests/judges/test_scoring.py \
  tests/llm tests/store tests/report/test_files.py tests/config/test_hydra.py \
  tests/sweep/test_advice.py
