package lookupindex

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// source looks for a search's missing numbers in one place.
type source func(context.Context, *search) error

func transaction(tx *txn.Tx) source {
	return func(_ context.Context, s *search) error {
		for number := range s.missing {
			if gene, ok := tx.StoredGene(route.OldNumber{Table: s.table.Name, Column: s.column.Name, Number: number}); ok {
				s.foundGene(number, gene)
			}
		}
		return nil
	}
}

func application(find FindFunc) source {
	return func(ctx context.Context, s *search) error {
		// The function's own statements must not call it again, nor inherit the hints of the statement being resolved.
		if find == nil || route.HintsOf(ctx).Resolving {
			return nil
		}
		numbers := slices.Sorted(maps.Keys(s.missing))
		keys, err := find(route.Hints{Resolving: true}.In(ctx), s.table.Name, s.column.Name, slices.Clone(numbers))
		if err != nil {
			return fmt.Errorf("shard: table %q: Config.FindOld: %w", s.table.Name, err)
		}
		for _, number := range numbers {
			key, ok := keys[number]
			if !ok {
				continue
			}
			if err := s.foundKey(number, key); err != nil {
				return fmt.Errorf("shard: Config.FindOld returned %.40q: %w", key, err)
			}
		}
		return nil
	}
}

// indexOrShards uses the column's index if that covers all the numbers, and otherwise searches all shards. An
// entry may be an orphan, so its shard is queried too, unless the statement itself will find that out.
func indexOrShards(x *Indexes, session *send.Session, inside bool) source {
	everywhere := shards(x.Sender, session.Tx, nil, inside)
	return func(ctx context.Context, s *search) error {
		if !s.column.Lookup {
			return everywhere(ctx, s)
		}
		var values []driver.Value
		for _, arg := range KeysQuery(s.table, s.column, slices.Collect(maps.Keys(s.missing))).Args {
			values = append(values, arg)
		}
		entries, record, err := x.Find(ctx, session, s.column, values)
		if err != nil {
			return err
		}
		var genes sqlplan.Genes
		unknown := maps.Clone(s.missing)
		for _, e := range entries {
			genes.Add(e.Gene)
			delete(unknown, placement.ScalarOf(e.Value).String())
		}
		maps.DeleteFunc(unknown, func(number string, _ bool) bool { return record != nil && HasAll(record, s.column, number) })
		switch {
		case len(unknown) > 0:
			return everywhere(ctx, s)
		case genes.Len() == 0:
			return nil
		case !s.approximate || !s.last || (s.plan.Writes() && genes.Len() > 1):
			return shards(x.Sender, session.Tx, &genes, inside)(ctx, s)
		}
		s.genes.Unite(genes)
		return nil
	}
}

// shards searches all shards, or only the owners of the genes in within. It needs an answer from each, unless
// the column is unique and all numbers have been found.
func shards(e *send.Sender, tx *txn.Tx, within *sqlplan.Genes, inside bool) source {
	return func(ctx context.Context, s *search) error {
		query := KeysQuery(s.table, s.column, slices.Collect(maps.Keys(s.missing)))
		if len(query.Args) == 0 {
			return nil
		}
		var mu sync.Mutex
		var invalid error
		err := e.Search(ctx, tx, send.Search{
			Statement: query, Within: within, Lock: lockOf(s.plan), Inside: inside,
			Read: func(ctx context.Context, conn dialect.Conn, stmt sqlplan.Statement) error {
				return ReadKeys(ctx, conn, stmt, func(number, key string) {
					mu.Lock()
					defer mu.Unlock()
					invalid = cmp.Or(invalid, s.foundKey(number, key))
				})
			},
			Satisfied: func() bool { return s.column.UniqueAlone && len(s.missing) == 0 },
		})
		return cmp.Or(invalid, err)
	}
}

// lockOf returns a locking clause as strong as the statement's own, since two look-ups that both had to
// upgrade their locks would deadlock.
func lockOf(plan *sqlplan.Plan) string {
	switch {
	case plan.Kind == sqlplan.Write || plan.LocksExclusively:
		return " FOR UPDATE"
	case plan.Locks:
		return shareLock
	}
	return ""
}

// KeysQuery returns the query for the numbers and keys of the rows that have these numbers. It has no
// arguments if no row can.
func KeysQuery(t *table.Table, column *table.Column, numbers []string) (query sqlplan.Statement) {
	for _, number := range numbers {
		if column.Text {
			query.Args = append(query.Args, number)
		} else if n, err := strconv.ParseInt(number, 10, 64); err == nil {
			query.Args = append(query.Args, n)
		} else if n, err := strconv.ParseUint(number, 10, 64); err == nil {
			query.Args = append(query.Args, n)
		}
	}
	name := dialect.Quote(column.Name)
	query.SQL = fmt.Sprintf("SELECT %s, %s FROM %s WHERE %s IN (%s)", name, dialect.Quote(t.Carriers[0].Name), dialect.Quote(t.Name), name,
		strings.TrimPrefix(strings.Repeat(",?", len(query.Args)), ","))
	return query
}

// ReadKeys runs a KeysQuery. A key that is NULL comes back empty.
func ReadKeys(ctx context.Context, conn dialect.Conn, query sqlplan.Statement, found func(number, key string)) error {
	var number, key sql.NullString
	return dialect.Each(ctx, conn, query.SQL, query.Args, []any{&number, &key}, func() error {
		found(number.String, key.String)
		return nil
	})
}
