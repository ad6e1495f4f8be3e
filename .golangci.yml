version: "2"
linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
  exclusions:
    presets:
      - std-error-handling
    rules:
      - path: examples/
        linters: [revive]
        text: "^exported:"
      - path: (examples/|example_test\.go)
        linters: [gocritic]
        text: exitAfterDefer
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
