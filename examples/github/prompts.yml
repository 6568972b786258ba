# Checks each pull request that changes prompts/, posts the result as a comment, and proposes the change once it is merged.
# Copy it to .github/workflows/. Set the variable GEPA_URL, the secret GEPA_TOKEN (a proposer's), and the variable
# GEPA_CLIENT, which is what `pip install` takes for the client. Pull requests from forks get no secret, and are skipped.
name: prompts
on:
  pull_request:
    paths: ["prompts/**"]
  push:
    branches: [main]
    paths: ["prompts/**"]
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: prompts-${{ github.ref }}
  cancel-in-progress: true
env:
  GEPA_URL: ${{ vars.GEPA_URL }}
jobs:
  prompts:
    if: ${{ !github.event.pull_request.head.repo.fork }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # so that every commit's author is known
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: pip install "$GEPA_CLIENT"
        env:
          GEPA_CLIENT: ${{ vars.GEPA_CLIENT }}
      - name: Check
        if: ${{ github.event_name == 'pull_request' }}
        run: gepa-web-client check tickets prompts/ --markdown > report.md
        env:
          GEPA_TOKEN: ${{ secrets.GEPA_TOKEN }}
      - name: Report
        if: ${{ !cancelled() && hashFiles('report.md') != '' }}
        run: gh pr comment "$NUMBER" --body-file report.md
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
      - name: Propose
        if: ${{ github.event_name == 'push' }}
        run: gepa-web-client propose tickets prompts/ --key "$GITHUB_REF_NAME" --commit "$GITHUB_SHA"
        env:
          GEPA_TOKEN: ${{ secrets.GEPA_TOKEN }}
