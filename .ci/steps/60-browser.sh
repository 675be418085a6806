# The HTML report and the review pages in headless Chromium.
make .venv/.installed-test
if ! command -v "${CHROMIUM:-chromium}" >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends chromium >/dev/null
fi
# Not as the extra, which would install ragci again while another step uses it.
.venv/bin/python -m pip install --quiet playwright
.venv/bin/pytest -q -m slow tests/report/test_page.py tests/golden/test_review_page.py
