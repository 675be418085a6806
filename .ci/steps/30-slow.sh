# Slow tests that need no other program: a kill at every step, and judges on public data.
make .venv/.installed-test
.venv/bin/pytest -n auto -q -m slow tests/faults tests/judges
