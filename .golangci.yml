version: "2"
linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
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
    depguard: # the two tables of docs/contribute/architecture.md
      rules:
        row0:
          files: ["**/shard/internal/callsite/*.go", "**/shard/internal/carry/*.go", "**/shard/internal/formats/*.go", "!$test"]
          list-mode: lax
          deny: &lower
            - {pkg: github.com/shardgene/shardgene/shard, desc: a package imports only the rows above its own}
        row1:
          files: ["**/shard/internal/dialect/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/shardgene/shardgene/shard/internal/carry
          deny: *lower
        row2:
          files: ["**/shard/internal/fault/*.go", "**/shard/internal/lineage/*.go", "**/shard/internal/replay/*.go", "**/shard/internal/sqlplan/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/shardgene/shardgene/shard/internal/dialect
            - github.com/shardgene/shardgene/shard/internal/formats
          deny: *lower
        row3:
          files: ["**/shard/internal/catalog/*.go", "**/shard/internal/xa/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/shardgene/shardgene/shard/internal/dialect
            - github.com/shardgene/shardgene/shard/internal/formats
            - github.com/shardgene/shardgene/shard/internal/fault
            - github.com/shardgene/shardgene/shard/internal/lineage
            - github.com/shardgene/shardgene/shard/internal/replay
            - github.com/shardgene/shardgene/shard/internal/sqlplan
          deny: *lower
        row4:
          files: ["**/shard/internal/schema/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/shardgene/shardgene/shard/internal/dialect
            - github.com/shardgene/shardgene/shard/internal/formats
            - github.com/shardgene/shardgene/shard/internal/fault
            - github.com/shardgene/shardgene/shard/internal/lineage
            - github.com/shardgene/shardgene/shard/internal/replay
            - github.com/shardgene/shardgene/shard/internal/sqlplan
            - github.com/shardgene/shardgene/shard/internal/catalog
            - github.com/shardgene/shardgene/shard/internal/xa
          deny: *lower
        row5:
          files: ["**/shard/internal/merge/*.go", "**/shard/internal/topology/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/shardgene/shardgene/shard/internal/dialect
            - github.com/shardgene/shardgene/shard/internal/formats
            - github.com/shardgene/shardgene/shard/internal/fault
            - github.com/shardgene/shardgene/shard/internal/lineage
            - github.com/shardgene/shardgene/shard/internal/replay
            - github.com/shardgene/shardgene/shard/internal/sqlplan
            - github.com/shardgene/shardgene/shard/internal/catalog
            - github.com/shardgene/shardgene/shard/internal/xa
            - github.com/shardgene/shardgene/shard/internal/schema
          deny: *lower
        row6:
          files: ["**/shard/internal/check/*.go", "**/shard/internal/replica/*.go", "**/shard/internal/stage/*.go", "**/shard/internal/views/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/shardgene/shardgene/shard/internal/dialect
            - github.com/shardgene/shardgene/shard/internal/formats
            - github.com/shardgene/shardgene/shard/internal/fault
            - github.com/shardgene/shardgene/shard/internal/lineage
            - github.com/shardgene/shardgene/shard/internal/replay
            - github.com/shardgene/shardgene/shard/internal/sqlplan
            - github.com/shardgene/shardgene/shard/internal/catalog
            - github.com/shardgene/shardgene/shard/internal/xa
            - github.com/shardgene/shardgene/shard/internal/schema
            - github.com/shardgene/shardgene/shard/internal/merge
            - github.com/shardgene/shardgene/shard/internal/topology
          deny: *lower
        row7:
          files: ["**/shard/internal/coordinator/*.go", "**/shard/internal/migrate/*.go", "**/shard/internal/numbering/*.go", "**/shard/internal/route/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/shardgene/shardgene/shard/internal/dialect
            - github.com/shardgene/shardgene/shard/internal/formats
            - github.com/shardgene/shardgene/shard/internal/fault
            - github.com/shardgene/shardgene/shard/internal/lineage
            - github.com/shardgene/shardgene/shard/internal/replay
            - github.com/shardgene/shardgene/shard/internal/sqlplan
            - github.com/shardgene/shardgene/shard/internal/catalog
            - github.com/shardgene/shardgene/shard/internal/xa
            - github.com/shardgene/shardgene/shard/internal/schema
            - github.com/shardgene/shardgene/shard/internal/merge
            - github.com/shardgene/shardgene/shard/internal/topology
            - github.com/shardgene/shardgene/shard/internal/replica
            - github.com/shardgene/shardgene/shard/internal/stage
            - github.com/shardgene/shardgene/shard/internal/check
            - github.com/shardgene/shardgene/shard/internal/views
          deny: *lower
        row8:
          files: ["**/shard/internal/guard/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/shardgene/shardgene/shard/internal/dialect
            - github.com/shardgene/shardgene/shard/internal/formats
            - github.com/shardgene/shardgene/shard/internal/fault
            - github.com/shardgene/shardgene/shard/internal/lineage
            - github.com/shardgene/shardgene/shard/internal/replay
            - github.com/shardgene/shardgene/shard/internal/sqlplan
            - github.com/shardgene/shardgene/shard/internal/catalog
            - github.com/shardgene/shardgene/shard/internal/xa
            - github.com/shardgene/shardgene/shard/internal/schema
            - github.com/shardgene/shardgene/shard/internal/merge
            - github.com/shardgene/shardgene/shard/internal/topology
            - github.com/shardgene/shardgene/shard/internal/replica
            - github.com/shardgene/shardgene/shard/internal/stage
            - github.com/shardgene/shardgene/shard/internal/check
            - github.com/shardgene/shardgene/shard/internal/views
            - github.com/shardgene/shardgene/shard/internal/coordinator
            - github.com/shardgene/shardgene/shard/internal/migrate
            - github.com/shardgene/shardgene/shard/internal/route
          deny: *lower
        row9:
          files: ["**/shard/internal/txn/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/shardgene/shardgene/shard/internal/dialect
            - github.com/shardgene/shardgene/shard/internal/formats
            - github.com/shardgene/shardgene/shard/internal/fault
            - github.com/shardgene/shardgene/shard/internal/lineage
            - github.com/shardgene/shardgene/shard/internal/replay
            - github.com/shardgene/shardgene/shard/internal/sqlplan
            - github.com/shardgene/shardgene/shard/internal/catalog
            - github.com/shardgene/shardgene/shard/internal/xa
            - github.com/shardgene/shardgene/shard/internal/schema
            - github.com/shardgene/shardgene/shard/internal/merge
            - github.com/shardgene/shardgene/shard/internal/topology
            - github.com/shardgene/shardgene/shard/internal/replica
            - github.com/shardgene/shardgene/shard/internal/stage
            - github.com/shardgene/shardgene/shard/internal/check
            - github.com/shardgene/shardgene/shard/internal/views
            - github.com/shardgene/shardgene/shard/internal/coordinator
            - github.com/shardgene/shardgene/shard/internal/migrate
            - github.com/shardgene/shardgene/shard/internal/route
            - github.com/shardgene/shardgene/shard/internal/guard
          deny: *lower
        row10:
          files: ["**/shard/internal/exec/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/shardgene/shardgene/shard/internal/dialect
            - github.com/shardgene/shardgene/shard/internal/formats
            - github.com/shardgene/shardgene/shard/internal/fault
            - github.com/shardgene/shardgene/shard/internal/lineage
            - github.com/shardgene/shardgene/shard/internal/replay
            - github.com/shardgene/shardgene/shard/internal/sqlplan
            - github.com/shardgene/shardgene/shard/internal/catalog
            - github.com/shardgene/shardgene/shard/internal/xa
            - github.com/shardgene/shardgene/shard/internal/schema
            - github.com/shardgene/shardgene/shard/internal/merge
            - github.com/shardgene/shardgene/shard/internal/topology
            - github.com/shardgene/shardgene/shard/internal/replica
            - github.com/shardgene/shardgene/shard/internal/stage
            - github.com/shardgene/shardgene/shard/internal/check
            - github.com/shardgene/shardgene/shard/internal/views
            - github.com/shardgene/shardgene/shard/internal/coordinator
            - github.com/shardgene/shardgene/shard/internal/migrate
            - github.com/shardgene/shardgene/shard/internal/route
            - github.com/shardgene/shardgene/shard/internal/guard
            - github.com/shardgene/shardgene/shard/internal/txn
          deny: *lower
        row11:
          files: ["**/shard/internal/index/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/shardgene/shardgene/shard/internal/dialect
            - github.com/shardgene/shardgene/shard/internal/formats
            - github.com/shardgene/shardgene/shard/internal/fault
            - github.com/shardgene/shardgene/shard/internal/lineage
            - github.com/shardgene/shardgene/shard/internal/replay
            - github.com/shardgene/shardgene/shard/internal/sqlplan
            - github.com/shardgene/shardgene/shard/internal/catalog
            - github.com/shardgene/shardgene/shard/internal/xa
            - github.com/shardgene/shardgene/shard/internal/schema
            - github.com/shardgene/shardgene/shard/internal/merge
            - github.com/shardgene/shardgene/shard/internal/topology
            - github.com/shardgene/shardgene/shard/internal/replica
            - github.com/shardgene/shardgene/shard/internal/stage
            - github.com/shardgene/shardgene/shard/internal/check
            - github.com/shardgene/shardgene/shard/internal/views
            - github.com/shardgene/shardgene/shard/internal/coordinator
            - github.com/shardgene/shardgene/shard/internal/migrate
            - github.com/shardgene/shardgene/shard/internal/route
            - github.com/shardgene/shardgene/shard/internal/guard
            - github.com/shardgene/shardgene/shard/internal/txn
            - github.com/shardgene/shardgene/shard/internal/exec
          deny: *lower
        row12:
          files: ["**/shard/internal/lookup/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/shardgene/shardgene/shard/internal/dialect
            - github.com/shardgene/shardgene/shard/internal/formats
            - github.com/shardgene/shardgene/shard/internal/fault
            - github.com/shardgene/shardgene/shard/internal/lineage
            - github.com/shardgene/shardgene/shard/internal/replay
            - github.com/shardgene/shardgene/shard/internal/sqlplan
            - github.com/shardgene/shardgene/shard/internal/catalog
            - github.com/shardgene/shardgene/shard/internal/xa
            - github.com/shardgene/shardgene/shard/internal/schema
            - github.com/shardgene/shardgene/shard/internal/merge
            - github.com/shardgene/shardgene/shard/internal/topology
            - github.com/shardgene/shardgene/shard/internal/replica
            - github.com/shardgene/shardgene/shard/internal/stage
            - github.com/shardgene/shardgene/shard/internal/check
            - github.com/shardgene/shardgene/shard/internal/views
            - github.com/shardgene/shardgene/shard/internal/coordinator
            - github.com/shardgene/shardgene/shard/internal/migrate
            - github.com/shardgene/shardgene/shard/internal/route
            - github.com/shardgene/shardgene/shard/internal/guard
            - github.com/shardgene/shardgene/shard/internal/txn
            - github.com/shardgene/shardgene/shard/internal/exec
            - github.com/shardgene/shardgene/shard/internal/index
          deny: *lower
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
