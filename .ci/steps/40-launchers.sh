# Sweeps through joblib, submitit and a Dask cluster. Apart, because Hydra loads every plugin it finds.
make .venv/.installed-lint
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

.venv/bin/uv venv --quiet --python .venv/bin/python "$work"
.venv/bin/uv pip install --quiet --compile-bytecode --python "$work" \
  --editable '.[test,dask,joblib,submitit]'
"$work/bin/pytest" -q -m slow tests/sweep/test_launchers.py
