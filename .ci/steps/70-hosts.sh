# Executes the GitLab template with gitlab-ci-local, and lints and runs the GitHub action.
tools=$PWD/.venv-hosts
export PATH=$tools/bin:$PATH
if [ ! -x "$tools/bin/gitlab-ci-local" ]; then
  micromamba create --quiet --yes --prefix "$tools" --channel conda-forge \
    'nodejs>=22' rsync actionlint shellcheck
  npm install --global --prefix "$tools" --no-audit --no-fund --no-update-notifier \
    gitlab-ci-local@4.75.1
fi
.venv/bin/pytest -q -n "${WORKERS:-2}" -m slow tests/hosts
