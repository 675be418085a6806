# Runs the LangChain and LlamaIndex examples, and reads the objects of those two and of Haystack.
# It also has the real instrumentation write traces, and imports them.
export HAYSTACK_TELEMETRY_ENABLED=false HF_HUB_DISABLE_TELEMETRY=1 ORT_DISABLE_TELEMETRY=1
venv=.venv-examples
.venv/bin/python -m venv --without-pip "$venv"
# It borrows the packages of .venv, and so installs only the frameworks.
packages='import sysconfig; print(sysconfig.get_path("purelib"))'
printf '%s\n' "$("$PWD/.venv/bin/python" -c "$packages")" "$PWD" \
  > "$("$venv/bin/python" -c "$packages")/borrowed.pth"
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
  haystack-ai==3.4.1 langchain==1.7.1 langchain-classic==1.1.0 \
  -r examples/langchain/requirements.txt -r examples/llamaindex/requirements.txt \
  -r tests/golden/traces/requirements.txt
"$venv/bin/python" -m pytest -q -m slow tests/examples tests/adapters/test_frameworks.py \
  tests/golden/test_traffic.py
