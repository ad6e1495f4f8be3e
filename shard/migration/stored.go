package migration

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// These checks compare a statement with the databases, before any step has run.

// checkIsNew refuses the CREATE TABLE of a table that exists. Its script is then most likely part of a history
// that another tool has applied, and running that again could drop tables or columns that are in use.
func (r *run) checkIsNew(ctx context.Context, s *statement, before []*statement) error {
	renamesIt := func(b *statement) bool {
		return (b.is(0, "RENAME", "TABLE") || (b.is(0, "ALTER", "TABLE") && b.is(3, "RENAME", "TO"))) &&
			len(b.words) > 2 && strings.EqualFold(b.words[2].Name, s.tableName())
	}
	if !s.is(0, "CREATE", "TABLE") || s.tableAt < 0 || slices.ContainsFunc(before, renamesIt) ||
		(isRepeatable(s.script) && s.is(2, "IF")) || r.inRedo(s.name()) {
		return nil
	}
	for _, target := range r.targets(s) {
		_, begun := r.journal.entries[s.placeOn(target.Name)]
		if begun || r.skips(s, target.Name) || r.journal.entries[s.leftoverOn(target.Name)].checksum != "" {
			continue
		}
		table := s.tableName() + target.Suffix
		definition, err := r.definition(ctx, s, target)
		if err != nil {
			return on(target.Name, err)
		}
		if definition != "" {
			return s.refuse("it creates "+table+", which "+target.Name+" has already",
				"add --skip with each file that was applied by other means; to make the table anew, add --redo "+s.name())
		}
	}
	return nil
}

func (r *run) definition(ctx context.Context, s *statement, target *topology.Shard) (string, error) {
	definition, err := r.dialect.Definition(ctx, r.cluster.Pool(target.DB), s.tableName()+target.Suffix)
	return definition, dialect.WithRemedy(err)
}

// haveSameColumns compares the statement's table on the shards that have it.
func (r *run) haveSameColumns(ctx context.Context, s *statement) (bool, error) {
	var lists []string
	for _, target := range r.targets(s) {
		columns, err := r.columns(ctx, target, s.tableName()+target.Suffix)
		if err != nil && !dialect.NoSuchTable(err) {
			return false, on(target.Name, err)
		}
		if err == nil {
			lists = append(lists, strings.Join(slices.Sorted(slices.Values(columns)), ","))
		}
	}
	return len(slices.Compact(lists)) <= 1, nil
}

func (r *run) columns(ctx context.Context, target *topology.Shard, table string) ([]string, error) {
	rows, err := r.cluster.Pool(target.DB).QueryContext(ctx, "SELECT * FROM "+dialect.Quote(table)+" LIMIT 0") //nolint:gosec // it is quoted
	if err != nil {
		return nil, dialect.WithRemedy(err)
	}
	defer rows.Close()
	columns, err := rows.Columns()
	return columns, cmp.Or(err, rows.Err())
}

// checkIsAtHome refuses a statement that would run only at home because the config does not list its sharded
// table. It finds that out from the catalog of a shard that shares home's DSN, if there is one.
func (r *run) checkIsAtHome(ctx context.Context, s *statement) error {
	i := slices.IndexFunc(r.cluster.Topology.Shards, func(own *topology.Shard) bool {
		return own.DB.SameSource(r.cluster.Topology.Home) && own.Suffix == ""
	})
	if s.table != nil || i < 0 {
		return nil
	}
	// Before the first set-up there is no catalog to ask.
	recorded, _ := catalog.DB{Conn: r.held}.CompareTables(ctx, r.cluster.Topology.Shards[i].Name, nil)
	if slices.ContainsFunc(recorded, func(t catalog.TableDifference) bool {
		return strings.EqualFold(t.Name, s.tableName()) ||
			(s.tableAt < 0 && r.sharded(t.Name) == nil && slices.ContainsFunc(s.words, identifier(t.Name)))
	}) {
		return s.refuse("its table is sharded, but the config does not list it", "add it to the config's tables")
	}
	return nil
}
