package migration

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// A folder may have scripts that another migration tool has applied. That tool's history table at home lists
// them, and they are not run again.

// otherTool is another program that applies scripts.
type otherTool struct {
	name string
	// owns reports whether a script is written for this tool.
	owns func(Script) bool
	// query reads the tool's history, oldest first. Its columns are a script's version, name or checksum; whether
	// the row also covers all earlier versions; and the outcome.
	query string
}

// The outcomes in a tool's query.
const (
	undone = iota
	applied
	halfApplied
)

func tools() []otherTool {
	has := func(mark string) func(Script) bool {
		pattern := regexp.MustCompile(`(?i)--\s*` + mark + `\s*up\b`)
		return func(s Script) bool { return pattern.MatchString(s.SQL) }
	}
	forGoose := has(`\+goose`)
	return []otherTool{
		{"goose", func(s Script) bool { return forGoose(s) || strings.HasSuffix(s.Name, ".go") },
			"SELECT version_id, 0, is_applied FROM goose_db_version ORDER BY id"},
		{"golang-migrate", func(s Script) bool { return strings.HasSuffix(s.Name, ".up.sql") },
			"SELECT version, 1, 1 + dirty FROM schema_migrations"},
		{"dbmate", has("migrate:"), "SELECT version, 0, 1 FROM schema_migrations"},
		{"Flyway", func(s Script) bool { return flyway.MatchString(s.Name) && !isRepeatable(s.Name) },
			"SELECT version, type LIKE '%BASELINE%', CASE WHEN NOT success THEN 2 WHEN type LIKE 'UNDO%' OR type = 'DELETE' THEN 0 ELSE 1 END " +
				"FROM flyway_schema_history ORDER BY installed_rank"},
		{"Flyway", func(s Script) bool { return isRepeatable(s.Name) },
			"SELECT checksum, 0, success FROM flyway_schema_history WHERE installed_rank IN " +
				"(SELECT MAX(installed_rank) FROM flyway_schema_history WHERE version IS NULL GROUP BY description)"},
		{"Prisma", func(s Script) bool { return isForPrisma(s.Name) },
			"SELECT migration_name, 0, CASE WHEN rolled_back_at IS NOT NULL THEN 0 WHEN finished_at IS NULL THEN 2 ELSE 1 END " +
				"FROM _prisma_migrations ORDER BY started_at"},
	}
}

// record is a row of a tool's query.
type record struct {
	name       sql.NullString
	andEarlier bool
	outcome    int
}

// outcomeOf returns what a tool's records say of a script.
func outcomeOf(s Script, records []record) (outcome int) {
	name, own := s.Name, versionOf(s.Name)
	if !flyway.MatchString(name) {
		own = own[:min(len(own), 1)] // to the other tools, what follows the first number is a title
	}
	for _, r := range records {
		theirs := versionOf(r.name.String)
		switch order := own.compare(theirs); {
		case isRepeatable(name):
			if r.name.String == flywayChecksum(s.SQL) {
				outcome = r.outcome
			}
		case isForPrisma(name):
			if strings.HasPrefix(name, r.name.String+"/") {
				outcome = r.outcome
			}
		case own == nil || theirs == nil || strings.HasPrefix(r.name.String, "-"):
		case order == 0:
			outcome = r.outcome
		case order < 0 && r.andEarlier:
			outcome = applied
		}
	}
	return outcome
}

// flywayChecksum is the CRC-32 of the lines without their ends, as a signed number.
func flywayChecksum(text string) string {
	lines := strings.NewReplacer("\r", "", "\n", "", "\ufeff", "").Replace(text)
	return fmt.Sprint(int32(crc32.ChecksumIEEE([]byte(lines)))) //nolint:gosec // it is meant to wrap
}

// readHistories marks the scripts that their own tool has applied, or has left half applied.
func (r *run) readHistories(ctx context.Context, scripts []*script) error {
	known := r.journal.scripts()
	for _, t := range tools() {
		own := slices.DeleteFunc(slices.Clone(scripts), func(s *script) bool { return !t.owns(s.Script) })
		if len(own) == 0 {
			continue
		}
		var row record
		var records []record
		err := dialect.Each(ctx, r.held, t.query+dialect.NoLimit, nil, []any{&row.name, &row.andEarlier, &row.outcome}, func() error {
			records = append(records, row)
			return nil
		})
		if err != nil && !dialect.NoSuchTable(err) && !dialect.NoSuchColumn(err) { // several tools have a schema_migrations
			return err
		}
		for _, s := range own {
			_, isKnown := known[s.Name]
			switch outcome := outcomeOf(s.Script, records); {
			case isKnown || outcome == undone || r.isAnswered(s):
			case outcome == halfApplied:
				s.problem = refuse(s.Name, 0, t.name+" has begun it and not finished, so which of its statements ran cannot be told",
					"finish it by hand, and add --skip "+s.Name)
			case mayBeForeign(s, records, own[len(own)-1], known):
				s.problem = refuse(s.Name, 0, "the table of "+t.name+" at home has its version as applied, but may be the history of other files",
					fmt.Sprintf("add --skip %s if it was applied, or else --redo %[1]s, or drop that table", s.Name))
			default:
				s.appliedBy = t.name
			}
		}
	}
	return nil
}

// mayBeForeign reports whether the tool's history may be about other files, as when the numbering was
// restarted. The signs are a version after the last script's, or one up to s that this package has applied
// itself.
func mayBeForeign(s *script, records []record, last *script, ranHere map[string]bool) bool {
	if isRepeatable(s.Name) || isForPrisma(s.Name) {
		return false // those are not identified by a version
	}
	for name, ran := range ranHere {
		if ran && compareVersions(name, s.Name) <= 0 && outcomeOf(Script{Name: name}, records) == applied {
			return true
		}
	}
	return slices.ContainsFunc(records, func(r record) bool {
		return r.outcome == applied && compareVersions(r.name.String, last.Name) > 0
	})
}

// checkToolReachedAll refuses to trust another tool's history if a table that it has changed has different
// columns on different shards. The tool may have run on only one of them.
func (r *run) checkToolReachedAll(ctx context.Context, scripts []*script) error {
	checked := map[*table.Declared]bool{nil: true}
	for _, script := range slices.Backward(scripts) {
		for _, s := range script.statements {
			if script.appliedBy != "" && !checked[s.table] {
				if alike, err := r.haveSameColumns(ctx, s); err != nil || !alike {
					return cmp.Or(err, s.refuse(script.appliedBy+" has applied it, but the shards' tables have different columns",
						"first migrate only the files that some shards lack, with --redo FILE, and --skip FILE:LINE:SHARD for every step that was done"))
				}
			}
			checked[s.table] = checked[s.table] || script.appliedBy != ""
		}
	}
	return nil
}
