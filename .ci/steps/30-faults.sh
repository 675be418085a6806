# The slow tests of the core: a kill at every step.
make .venv/.installed-test
.venv/bin/pytest -n auto -q -m slow tests/test_faults.py
