# Written by `pipeline workflow --config examples/tinyops/pipeline.toml`.
# Do not edit it. Change [ci] in the configuration, or its `template`, and run that again.
# Checksum: 55f8c73c26ea359b

name: "pipeline"

on:
  push:
    branches: ["main", "master"]
  pull_request:
    types: [opened, synchronize, reopened, labeled]
  merge_group:
  workflow_dispatch:
    inputs:
      sessions:
        description: Sessions, with spaces between them. If empty, every default step runs.
        type: string
      select:
        description: Cells, as AXIS=VALUE with spaces between them
        type: string
      options:
        description: Options, as NAME=VALUE with spaces between them
        type: string

permissions: {}

concurrency:
  group: nox-pipeline-pipeline-${{ github.workflow }}-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: >-
    ${{ github.event.action != 'labeled' || github.event.label.name == format('approved-{0}', github.event.pull_request.head.sha) }}

defaults:
  run:
    shell: bash

jobs:
  plan:
    name: plan
    runs-on: ["ubuntu-latest"]
    timeout-minutes: 60
    permissions:
      contents: read
    outputs:
      build: ${{ steps.matrix.outputs.build }}
      test: ${{ steps.matrix.outputs.test }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - name: Let git reach GitHub over HTTPS
        run: | # The file holds no token: git asks the environment of the step that fetches.
          cat >"$RUNNER_TEMP/gitconfig" <<END
          [url "$GITHUB_SERVER_URL/"]
          insteadOf = git@${GITHUB_SERVER_URL#*//}:
          insteadOf = ssh://git@${GITHUB_SERVER_URL#*//}/
          [credential "$GITHUB_SERVER_URL"]
          helper =
          helper = "!echo username=x-access-token; echo password=\$PIPELINE_GIT_TOKEN; true"
          END
          git config --local include.path "$RUNNER_TEMP/gitconfig"
      - name: Look for the runner's own Python
        id: python
        if: ${{ runner.environment != 'github-hosted' }}
        run: |
          for name in python3.12 python3; do
            if "$name" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
              echo "name=$name" >>"$GITHUB_OUTPUT"
              exit
            fi
          done
          if ! grep -qx ID=ubuntu /etc/os-release; then
            echo "::error::Install Python 3.11 or newer, with venv, on this runner. setup-python works only on Ubuntu."
            exit 1
          fi
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        if: ${{ !steps.python.outputs.name }}
        with:
          python-version: "3.12"
      - name: Install nox-pipeline
        env:
          PYTHON: ${{ steps.python.outputs.name || 'python' }}
          NOX_PIPELINE: "."
        run: | # A new environment in each job, or a self-hosted runner would keep the first version that it got.
          "$PYTHON" -m venv --clear "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/python" -m pip install -- "$NOX_PIPELINE"
          echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
      - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/report/test-durations.json
          key: pipeline-durations-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: pipeline-durations-
      - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        if: ${{ github.event.action == 'labeled' }}
        with:
          path: ${{ runner.temp }}/verdict
          key: >-
            pipeline-verdict/${{ github.base_ref }}/${{ github.event.pull_request.head.sha }}/${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: >-
            pipeline-verdict/${{ github.base_ref }}/${{ github.event.pull_request.head.sha }}/
      - name: Resolve the refs and plan the jobs
        id: matrix
        env:
          BASE: ${{ github.base_ref }}
          SESSIONS: ${{ inputs.sessions }}
          SELECT: ${{ inputs.select }}
          OPTIONS: ${{ inputs.options }}
          EVENT: >-
            ${{ github.event_name == 'pull_request' && 'pull-request'
            || 'push' }}
          UNAPPROVED: >-
            ${{ github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name != github.repository && !contains(github.event.pull_request.labels.*.name, format('approved-{0}', github.event.pull_request.head.sha)) && 'yes' || '' }}
          PIPELINE_GIT_TOKEN: ${{ github.token }}
        run: |
          set -f --
          for word in $SESSIONS; do set -- "$@" "--session=$word"; done
          for word in $SELECT; do set -- "$@" "--select=$word"; done
          for word in $OPTIONS; do set -- "$@" "--set=$word"; done
          if grep -qsx success "$RUNNER_TEMP/verdict"; then set -- "$@" --already-passed; fi
          exec nox -s matrix -- --event "$EVENT" ${BASE:+--rebase-onto "origin/$BASE"} "$@" \
            ${UNAPPROVED:+--unapproved} \
            --durations "$RUNNER_TEMP/report/test-durations.json" --export "$RUNNER_TEMP/plan"
      - name: Stop if this file lacks a label or a job
        if: >-
          ${{ steps.matrix.outputs.build && (steps.matrix.outputs.labels != '["approved-{0}"]' || steps.matrix.outputs.prepare != '[]' || steps.matrix.outputs.finish != '[]' || steps.matrix.outputs.publish != '[]') }}
        run: |
          echo "::error::This workflow is older than its configuration. Run the command in its first line, and commit it."
          exit 1
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: pipeline-plan
          path: ${{ runner.temp }}/plan
          overwrite: true

  build:
    name: build ${{ matrix.name }}
    needs: plan
    if: ${{ needs.plan.outputs.build != '[]' }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.build) }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - name: Let git reach GitHub over HTTPS
        run: | # The file holds no token: git asks the environment of the step that fetches.
          cat >"$RUNNER_TEMP/gitconfig" <<END
          [url "$GITHUB_SERVER_URL/"]
          insteadOf = git@${GITHUB_SERVER_URL#*//}:
          insteadOf = ssh://git@${GITHUB_SERVER_URL#*//}/
          [credential "$GITHUB_SERVER_URL"]
          helper =
          helper = "!echo username=x-access-token; echo password=\$PIPELINE_GIT_TOKEN; true"
          END
          git config --local include.path "$RUNNER_TEMP/gitconfig"
      - name: Look for the runner's own Python
        id: python
        if: ${{ runner.environment != 'github-hosted' }}
        run: |
          for name in python3.12 python3; do
            if "$name" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
              echo "name=$name" >>"$GITHUB_OUTPUT"
              exit
            fi
          done
          if ! grep -qx ID=ubuntu /etc/os-release; then
            echo "::error::Install Python 3.11 or newer, with venv, on this runner. setup-python works only on Ubuntu."
            exit 1
          fi
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        if: ${{ !steps.python.outputs.name }}
        with:
          python-version: "3.12"
      - name: Install nox-pipeline
        env:
          PYTHON: ${{ steps.python.outputs.name || 'python' }}
          NOX_PIPELINE: "."
        run: | # A new environment in each job, or a self-hosted runner would keep the first version that it got.
          "$PYTHON" -m venv --clear "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/python" -m pip install -- "$NOX_PIPELINE"
          echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
      - name: Make the base image that the lock file names
        if: ${{ matrix.bootstrap }}
        run: pipeline setup --bootstrap || sudo --non-interactive --preserve-env "$(command -v pipeline)" setup --bootstrap
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: pipeline-plan
          path: ${{ runner.temp }}/plan
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        if: ${{ matrix.imports }}
        with:
          pattern: pipeline-results-${{ matrix.imports }}
          path: ${{ runner.temp }}/imports
      - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/${{ github.event.repository.private && 'cache' || 'public-cache' }}
          key: pipeline-build/${{ matrix.name }}/${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: pipeline-build/${{ matrix.name }}/
      - name: Run
        env:
          PIPELINE_CI_JOB: ${{ matrix.name }}
          PIPELINE_CI_COMMAND: ${{ matrix.command }}
          PIPELINE_CI_IMPORTS: ${{ matrix.imports }}
          PIPELINE_GIT_TOKEN: ${{ github.token }}
          PIPELINE_CACHE_DIR: ${{ runner.temp }}/cache
          PIPELINE_CI_PUBLIC: ${{ !github.event.repository.private && 'yes' || '' }}
        run: |
          if [ -d "$RUNNER_TEMP/public-cache" ]; then # The run starts from the restored cache, and exports a new one.
            mv -T "$RUNNER_TEMP/public-cache" "$PIPELINE_CACHE_DIR" || rm -rf "$RUNNER_TEMP/public-cache"
          fi
          eval "set -- $PIPELINE_CI_COMMAND"
          exec "$@" --keep-going ${PIPELINE_CI_IMPORTS:+--import "$RUNNER_TEMP/imports"} \
            ${PIPELINE_CI_PUBLIC:+--export-cache "$RUNNER_TEMP/public-cache"} \
            --durations "$RUNNER_TEMP/plan/test-durations.json" --export "$RUNNER_TEMP/export"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: pipeline-results-${{ matrix.name }}
          path: ${{ runner.temp }}/export/results.tar
          overwrite: true
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: pipeline-run-${{ matrix.name }}
          path: ${{ runner.temp }}/export/run
          overwrite: true
      - name: Shrink the cache to this job's share of GitHub's quota
        id: shrink
        # A job that is cancelled or times out saves its compiled files too, so that the next try gets further.
        if: ${{ always() }}
        continue-on-error: true # If the run left no cache, the last one stays.
        env:
          PIPELINE_CACHE_DIR: ${{ runner.temp }}/${{ github.event.repository.private && 'cache' || 'public-cache' }}
          SIZE: ${{ matrix.cache-size }}
        run: test -d "$PIPELINE_CACHE_DIR" && pipeline clean --max-size "$SIZE"
      - uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        if: ${{ always() && steps.shrink.outcome == 'success' }}
        with:
          path: ${{ runner.temp }}/${{ github.event.repository.private && 'cache' || 'public-cache' }}
          key: pipeline-build/${{ matrix.name }}/${{ github.run_id }}-${{ github.run_attempt }}

  test:
    name: ${{ matrix.name }}
    needs: [plan, build]
    # One target's failed build does not hold back the tests of another.
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.test != '[]' }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.test) }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - name: Let git reach GitHub over HTTPS
        run: | # The file holds no token: git asks the environment of the step that fetches.
          cat >"$RUNNER_TEMP/gitconfig" <<END
          [url "$GITHUB_SERVER_URL/"]
          insteadOf = git@${GITHUB_SERVER_URL#*//}:
          insteadOf = ssh://git@${GITHUB_SERVER_URL#*//}/
          [credential "$GITHUB_SERVER_URL"]
          helper =
          helper = "!echo username=x-access-token; echo password=\$PIPELINE_GIT_TOKEN; true"
          END
          git config --local include.path "$RUNNER_TEMP/gitconfig"
      - name: Look for the runner's own Python
        id: python
        if: ${{ runner.environment != 'github-hosted' }}
        run: |
          for name in python3.12 python3; do
            if "$name" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
              echo "name=$name" >>"$GITHUB_OUTPUT"
              exit
            fi
          done
          if ! grep -qx ID=ubuntu /etc/os-release; then
            echo "::error::Install Python 3.11 or newer, with venv, on this runner. setup-python works only on Ubuntu."
            exit 1
          fi
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        if: ${{ !steps.python.outputs.name }}
        with:
          python-version: "3.12"
      - name: Install nox-pipeline
        env:
          PYTHON: ${{ steps.python.outputs.name || 'python' }}
          NOX_PIPELINE: "."
        run: | # A new environment in each job, or a self-hosted runner would keep the first version that it got.
          "$PYTHON" -m venv --clear "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/python" -m pip install -- "$NOX_PIPELINE"
          echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
      - name: Make the base image that the lock file names
        if: ${{ matrix.bootstrap }}
        run: pipeline setup --bootstrap || sudo --non-interactive --preserve-env "$(command -v pipeline)" setup --bootstrap
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: pipeline-plan
          path: ${{ runner.temp }}/plan
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        if: ${{ matrix.imports }}
        with:
          pattern: pipeline-results-${{ matrix.imports }}
          path: ${{ runner.temp }}/imports
      - name: Run
        env:
          PIPELINE_CI_JOB: ${{ matrix.name }}
          PIPELINE_CI_COMMAND: ${{ matrix.command }}
          PIPELINE_CI_IMPORTS: ${{ matrix.imports }}
          PIPELINE_GIT_TOKEN: ${{ github.token }}
        run: |
          eval "set -- $PIPELINE_CI_COMMAND"
          exec "$@" --keep-going ${PIPELINE_CI_IMPORTS:+--import "$RUNNER_TEMP/imports"} \
            --durations "$RUNNER_TEMP/plan/test-durations.json" --export "$RUNNER_TEMP/export"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() && matrix.is-needed }}
        with:
          name: pipeline-results-${{ matrix.name }}
          path: ${{ runner.temp }}/export/results.tar
          overwrite: true
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: pipeline-run-${{ matrix.name }}
          path: ${{ runner.temp }}/export/run
          overwrite: true

  # The one job to require. GitHub counts a skipped job as passed, so this one always runs.
  gate:
    name: "gate"
    needs: ["plan", "build", "test"]
    if: ${{ always() }}
    runs-on: ["ubuntu-latest"]
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - name: Look for the runner's own Python
        id: python
        if: ${{ runner.environment != 'github-hosted' }}
        run: |
          for name in python3.12 python3; do
            if "$name" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
              echo "name=$name" >>"$GITHUB_OUTPUT"
              exit
            fi
          done
          if ! grep -qx ID=ubuntu /etc/os-release; then
            echo "::error::Install Python 3.11 or newer, with venv, on this runner. setup-python works only on Ubuntu."
            exit 1
          fi
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        if: ${{ !steps.python.outputs.name }}
        with:
          python-version: "3.12"
      - name: Install nox-pipeline
        env:
          PYTHON: ${{ steps.python.outputs.name || 'python' }}
          NOX_PIPELINE: "."
        run: | # A new environment in each job, or a self-hosted runner would keep the first version that it got.
          "$PYTHON" -m venv --clear "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/python" -m pip install -- "$NOX_PIPELINE"
          echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: pipeline-plan
          path: ${{ runner.temp }}/plan
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: pipeline-run-*
          path: ${{ runner.temp }}/runs
      - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/history
          key: pipeline-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: pipeline-history-
      - name: Merge the reports, and look for lost jobs
        run: >-
          exec nox -s report -- "$RUNNER_TEMP/runs"
          --expect "$RUNNER_TEMP/plan/matrix.json" --output "$RUNNER_TEMP/report"
          --history "$RUNNER_TEMP/history/history.sqlite"
      - name: Require every job to have passed
        id: verdict
        env:
          RESULTS: >-
            plan=${{ needs.plan.result }}
            build=${{ needs.plan.outputs.build == '[]' && 'success' || needs.build.result }}
            test=${{ needs.plan.outputs.test == '[]' && 'success' || needs.test.result }}
        run: |
          for result in $RESULTS; do
            [ "${result#*=}" = success ] || { echo "::error::$result"; exit 1; }
          done
      - uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        # A pull request's file is saved after a failure too, so that its next run starts with the failed tests.
        if: >-
          ${{ !cancelled() && (steps.verdict.outcome == 'success' || github.event_name == 'pull_request')
          && needs.plan.outputs.test != '[]' }}
        with:
          path: ${{ runner.temp }}/report/test-durations.json
          key: pipeline-durations-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        if: ${{ !cancelled() && github.event_name != 'pull_request' }}
        with:
          path: ${{ runner.temp }}/history
          key: pipeline-history-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: pipeline-report
          path: ${{ runner.temp }}/report
          overwrite: true
      - name: Note the verdict, for a run that a label starts
        if: ${{ always() }}
        env:
          STATUS: ${{ job.status }}
        run: echo "$STATUS" >"$RUNNER_TEMP/verdict"
      - uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        if: ${{ always() && github.event_name == 'pull_request' }}
        with:
          path: ${{ runner.temp }}/verdict
          key: >-
            pipeline-verdict/${{ github.base_ref }}/${{ github.event.pull_request.head.sha }}/${{ github.run_id }}-${{ github.run_attempt }}
