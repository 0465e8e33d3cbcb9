name: Evals

on:
  pull_request:
  schedule: [{cron: "17 3 * * *"}]
  workflow_dispatch:

permissions:
  contents: read

env:
  # pytest-stageflow is not on PyPI, so never install it by name. Write git+https://...@COMMIT.
  STAGEFLOW_SOURCE: @source@

defaults:
  run:
    working-directory: @project@

jobs:
  # Replays the committed recordings, and compares with the base branch's baselines. It gets no
  # key, so it is safe for anyone's pull request.
  replay:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false, fetch-depth: 0} # with the base branch
      @install@
      - run: @replay@

  # Asks the models again, and compares with the committed baselines.
  live:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      @install@
      - run: @live@
        env: # keep those that your suites need
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: report
          path: @report@
