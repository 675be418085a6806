name: ragci
on:
  pull_request:
  merge_group:
  # A pull request can only use the cache of model calls that its target branch filled.
  push:
    branches: BRANCHES
  workflow_dispatch:
    inputs:
      reason:
        description: Why this branch's change is intended. The run uploads the files to commit.
        required: true
      target:
        description: The branch that it goes into, if not the default one.
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: ragci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}
jobs:
  gate:
    # A manual run has another name, so that it can't stand in for the required check.
    name: ${{ github.event_name == 'workflow_dispatch' && 'accept' || 'gate' }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # Install what your pipeline needs here.
      - uses: ./.github/actions/ragci
        with:
          accept: ${{ inputs.reason }}
          target: ${{ inputs.reason && (inputs.target || github.event.repository.default_branch) }}
