# Written by `pipeline workflow --config examples/tinyops/pipeline.toml`.
# Change [ci] in the configuration and run that again: edits here are lost.
name: pipeline

on:
  push:
    branches: ["main"]
  pull_request:
  merge_group:
  workflow_dispatch:

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  plan:
    name: plan
    runs-on: ["ubuntu-latest"]
    permissions:
      contents: read
    outputs:
      build: ${{ steps.matrix.outputs.build }}
      test: ${{ steps.matrix.outputs.test }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.12"
      - name: Install nox-pipeline
        env:
          NOX_PIPELINE: "."
        run: python -m pip install -- "${NOX_PIPELINE:?is not set. Set install under [ci] in pipeline.toml}"
      - uses: actions/cache/restore@0057852bfaa89a56745cba8c7296529d2fc39830 # v4.3.0
        with:
          path: ${{ runner.temp }}/report/test-durations.json
          key: pipeline-durations-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: pipeline-durations-
      - name: Resolve the refs and plan the jobs
        id: matrix
        env:
          BASE: ${{ github.base_ref }}
        run: >-
          exec nox -s matrix -- ${BASE:+--rebase-onto "origin/$BASE"}
          --durations "$RUNNER_TEMP/report/test-durations.json" --export "$RUNNER_TEMP/plan"
      - uses: actions/upload-artifact@330a01c490aca151604b8cf639adc76d48f6c5d4 # v5.0.0
        with:
          name: pipeline-plan
          path: ${{ runner.temp }}/plan
          overwrite: true

  build:
    name: build ${{ matrix.name }}
    needs: plan
    runs-on: ${{ matrix.runs-on }}
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.build) }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.12"
      - name: Install nox-pipeline
        env:
          NOX_PIPELINE: "."
        run: python -m pip install -- "${NOX_PIPELINE:?is not set. Set install under [ci] in pipeline.toml}"
      - uses: actions/cache/restore@0057852bfaa89a56745cba8c7296529d2fc39830 # v4.3.0
        with:
          path: ${{ runner.temp }}/cache
          key: pipeline-build/${{ matrix.target }}/${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: pipeline-build/${{ matrix.target }}/
      - name: Run
        env:
          PIPELINE_CI_JOB: ${{ matrix.name }}
          PIPELINE_CI_COMMAND: ${{ matrix.command }}
          PIPELINE_CACHE_DIR: ${{ runner.temp }}/cache
        run: |
          eval "set -- $PIPELINE_CI_COMMAND"
          exec "$@" --keep-going --export "$RUNNER_TEMP/export"
      - uses: actions/upload-artifact@330a01c490aca151604b8cf639adc76d48f6c5d4 # v5.0.0
        if: ${{ !cancelled() }}
        with:
          name: pipeline-results-${{ matrix.name }}
          path: ${{ runner.temp }}/export/results.tar
          overwrite: true
      - uses: actions/upload-artifact@330a01c490aca151604b8cf639adc76d48f6c5d4 # v5.0.0
        if: ${{ !cancelled() }}
        with:
          name: pipeline-run-${{ matrix.name }}
          path: ${{ runner.temp }}/export/run
          overwrite: true
      - uses: actions/cache/save@0057852bfaa89a56745cba8c7296529d2fc39830 # v4.3.0
        if: ${{ !cancelled() }}
        with:
          path: ${{ runner.temp }}/cache
          key: pipeline-build/${{ matrix.target }}/${{ github.run_id }}-${{ github.run_attempt }}

  test:
    name: ${{ matrix.name }}
    needs: [plan, build]
    # One target's failed build does not hold back the tests of another.
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.test != '[]' }}
    runs-on: ${{ matrix.runs-on }}
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.test) }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.12"
      - name: Install nox-pipeline
        env:
          NOX_PIPELINE: "."
        run: python -m pip install -- "${NOX_PIPELINE:?is not set. Set install under [ci] in pipeline.toml}"
      - uses: actions/download-artifact@018cc2cf5baa6db3ef3c5f8a56943fffe632ef53 # v6.0.0
        with:
          name: pipeline-plan
          path: ${{ runner.temp }}/plan
      - uses: actions/download-artifact@018cc2cf5baa6db3ef3c5f8a56943fffe632ef53 # v6.0.0
        with:
          name: pipeline-results-${{ matrix.target }}
          path: ${{ runner.temp }}/build
      - name: Run
        env:
          PIPELINE_CI_JOB: ${{ matrix.name }}
          PIPELINE_CI_COMMAND: ${{ matrix.command }}
        run: |
          eval "set -- $PIPELINE_CI_COMMAND"
          exec "$@" --import "$RUNNER_TEMP/build" --durations "$RUNNER_TEMP/plan/test-durations.json" --export "$RUNNER_TEMP/export"
      - uses: actions/upload-artifact@330a01c490aca151604b8cf639adc76d48f6c5d4 # v5.0.0
        if: ${{ !cancelled() }}
        with:
          name: pipeline-run-${{ matrix.name }}
          path: ${{ runner.temp }}/export/run
          overwrite: true

  # The one job to require. GitHub counts a skipped job as passed, so this one always runs.
  gate:
    name: gate
    needs: [plan, build, test]
    if: ${{ always() }}
    runs-on: ["ubuntu-latest"]
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.12"
      - name: Install nox-pipeline
        env:
          NOX_PIPELINE: "."
        run: python -m pip install -- "${NOX_PIPELINE:?is not set. Set install under [ci] in pipeline.toml}"
      - uses: actions/download-artifact@018cc2cf5baa6db3ef3c5f8a56943fffe632ef53 # v6.0.0
        with:
          name: pipeline-plan
          path: ${{ runner.temp }}/plan
      - uses: actions/download-artifact@018cc2cf5baa6db3ef3c5f8a56943fffe632ef53 # v6.0.0
        with:
          pattern: pipeline-run-*
          path: ${{ runner.temp }}/runs
      - name: Merge the reports, and look for lost jobs
        run: >-
          exec nox -s report -- "$RUNNER_TEMP/runs"
          --expect "$RUNNER_TEMP/plan/matrix.json" --output "$RUNNER_TEMP/report"
      - name: Require every job to have passed
        env:
          RESULTS: ${{ needs.plan.result }} ${{ needs.build.result }} ${{ needs.plan.outputs.test == '[]' && 'success' || needs.test.result }}
        run: test "$RESULTS" = "success success success"
      - uses: actions/cache/save@0057852bfaa89a56745cba8c7296529d2fc39830 # v4.3.0
        with:
          path: ${{ runner.temp }}/report/test-durations.json
          key: pipeline-durations-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@330a01c490aca151604b8cf639adc76d48f6c5d4 # v5.0.0
        if: ${{ !cancelled() }}
        with:
          name: pipeline-report
          path: ${{ runner.temp }}/report
          overwrite: true
