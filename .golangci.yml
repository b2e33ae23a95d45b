version: "2"
run:
  timeout: 30m
linters:
  default: standard
  enable: [bodyclose, copyloopvar, durationcheck, errorlint, gocritic, misspell, nilerr, noctx, nolintlint, revive, unconvert, usestdlibvars, usetesting]
  settings:
    errcheck:
      # What is written goes through package durable, or joins the error of Close.
      exclude-functions: [crypto/rand.Read, fmt.Fprintf, fmt.Fprintln, os.RemoveAll]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: strict
    rules:
      - linters: [errcheck]
        text: "Error return value of `.*\\.Close` is not checked"
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
