# Copy this to .gitlab-ci.yml, and gitlab_jobs.py to ci/.
variables:
  GIT_DEPTH: "0"
  GIT_SUBMODULE_STRATEGY: recursive

plan:
  stage: build
  variables:
    EVENT: push
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      variables: { EVENT: pull-request }
    - if: $CI_PIPELINE_SOURCE == "schedule"
      variables: { EVENT: nightly }
    - if: $CI_COMMIT_TAG =~ /^v/
      variables: { EVENT: release }
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - BASE=${CI_MERGE_REQUEST_TARGET_BRANCH_NAME:-}
    - pipeline matrix --event "$EVENT" ${BASE:+--rebase-onto "origin/$BASE"} --export .pipeline/ci/plan
    - python3 ci/gitlab_jobs.py .pipeline/ci/plan/matrix.json > .pipeline/ci/jobs.yml
  artifacts:
    paths: [.pipeline/ci]

jobs:
  stage: test
  needs: [plan]
  rules: !reference [plan, rules]
  variables:
    PARENT_PIPELINE_ID: $CI_PIPELINE_ID
  trigger:
    strategy: depend
    include:
      - artifact: .pipeline/ci/jobs.yml
        job: plan
