name: macos
on:
  pull_request:
  push: {branches: [main]}
permissions: {contents: read}
jobs:
  test:
    runs-on: macos-15 # Apple Silicon
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: brew install llama.cpp python
      - run: make test PYTHON="$(brew --prefix python)/libexec/bin/python"
