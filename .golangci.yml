version: "2"
linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - lll
    - misspell
    - nilerr
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
  settings:
    depguard: # see docs/contribute/architecture.md
      rules:
        no-orm:
          files:
            - "**/shard/**"
            - "!**/shard/*.go"
            - "!**/shard/config/**"
            - "!**/shard/lookup/*.go"
            - "!**/shard/shardtest/*.go"
            - "!**/shard/internal/models/*.go"
            - "!**/shard/internal/dryrun/*.go"
            - "!**/shard/internal/fixture/*.go"
            - "!$test"
          deny:
            - {pkg: gorm.io, desc: "only the fronts, models and dryrun know GORM"}
        no-gorm:
          files: ["**/orderno/*.go", "**/orderno/segment/*.go", "**/orderno/internal/buffer/*.go", "**/orderno/internal/setup/*.go", "**/router/*.go", "!$test"]
          deny:
            - {pkg: gorm.io, desc: numbers need no database}
            - {pkg: github.com/go-zookeeper, desc: only zkstore links it}
        no-plugin:
          files: ["**/orderno/**", "**/router/**", "!$test"]
          deny:
            - {pkg: github.com/shardgene/shardgene/shard, desc: numbers need no plugin}
        no-driver:
          files: ["**/orderno/**", "**/shard/*.go", "**/shard/internal/**", "!**/shard/internal/fixture/*.go", "!$test"]
          deny:
            - {pkg: gorm.io/driver, desc: &driver the application chooses its driver}
            - {pkg: github.com/go-sql-driver, desc: *driver}
            - {pkg: github.com/glebarez, desc: *driver}
            - {pkg: modernc.org, desc: *driver}
    lll:
      line-length: 140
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
