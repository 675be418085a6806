# The tests that depend most on Python's version, on a newer one, in the plainest locale and with
# another hash seed. All of them would take CI past 20 minutes.
# RAGCI_PYTHONS="3.12 3.13" runs those instead.
make .venv/.installed-lint
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for version in ${RAGCI_PYTHONS:-3.14}; do
  # PYENV_VERSION lets pyenv's shim find it, and harms no other install.
  if ! python=$(PYENV_VERSION=$version "python$version" -c 'import sys; print(sys.executable)'); then
    micromamba create --yes --quiet --prefix "$work/python$version" -c conda-forge "python=$version"
    python="$work/python$version/bin/python"
  fi
  .venv/bin/uv venv --quiet --python "$python" "$work/$version"
  .venv/bin/uv pip install --quiet --compile-bytecode --python "$work/$version" --editable '.[test]'
  LC_ALL=C PYTHONHASHSEED=7 "$work/$version/bin/pytest" -n auto -q \
    tests/adapters tests/cli tests/commands tests/config tests/metrics tests/stats tests/store \
    tests/text tests/test_api.py tests/gate/test_rules.py tests/sweep/test_advice.py
done
