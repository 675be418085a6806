# The slow tests that need no other program or extra. The folders left out have steps of their own.
make .venv/.installed-test
.venv/bin/pytest -n auto -q -m slow tests --ignore tests/promises --ignore tests/hosts \
  --ignore tests/examples --ignore tests/adapters/test_frameworks.py \
  --ignore tests/sweep/test_launchers.py --ignore tests/report \
  --ignore tests/golden/test_review_page.py
