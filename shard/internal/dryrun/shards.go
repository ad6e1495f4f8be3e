package dryrun

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"time"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/lookupindex"
	"github.com/shardgene/shardgene/shard/internal/models"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// A Reporter has no shards, so this file simulates them: each gene is a shard of its own, and rows are looked
// up in the one database.

// someShard stands for the shard of a row that could not be found.
const someShard = "a shard"

// shardPerGene is a Reporter's route.Owners.
type shardPerGene struct {
	shards []*topology.Shard
	some   *topology.Shard
}

func newShardPerGene(count int) *shardPerGene {
	owners := &shardPerGene{some: &topology.Shard{Name: someShard, DB: &pool.Database{}}}
	for gene := range count {
		s := &topology.Shard{Name: fmt.Sprint("gene ", gene), DB: &pool.Database{}, Index: gene}
		record := catalog.Record{Entry: catalog.Entry{Name: s.Name}, Genes: map[int]catalog.Gene{gene: {Owner: s.Name}}}
		// Routing does not ask for an Ownership's age.
		s.Publish(topology.NewOwnership(record, time.Time{}))
		owners.shards = append(owners.shards, s)
	}
	return owners
}

func (o *shardPerGene) Owner(_ context.Context, gene int) (*topology.Shard, *topology.Ownership, error) {
	return o.shards[gene], o.shards[gene].Ownership(), nil
}

func (o *shardPerGene) AnyShard(context.Context) (*topology.Shard, error) { return o.some, nil }

// Named always fails, since the application's shards are unknown. So a pinned statement is not checked.
func (o *shardPerGene) Named(string) (*topology.Shard, error) { return nil, fault.ErrUnknownShard }

func (o *shardPerGene) Pinned(_ context.Context, s *topology.Shard, _ []int, _ bool) (*topology.Ownership, error) {
	return s.Ownership(), nil
}

// probe runs an extra read for a statement on pool. With row locks it uses a second connection, so that the
// application's transaction is not affected, and skips the read if none is free.
func (r *Reporter) probe(ctx context.Context, pool dialect.Conn, read func(context.Context, dialect.Conn)) {
	if !r.schema.Dialect.RowLocks {
		read(ctx, pool)
		return
	}
	db, suffix := r.rows(ctx)
	db.Beside(ctx, func(ctx context.Context, on dialect.Conn) { read(ctx, suffixed{on, r.schema, suffix}) })
}

// rows returns the database and the suffix of the sharded tables. With a cluster, that is only the shard of gene 0.
func (r *Reporter) rows(ctx context.Context) (db *pool.Database, suffix string) {
	if r.cluster != nil {
		if s, _, err := r.cluster.View(nil).Owner(ctx, 0); err == nil {
			return s.DB, s.Suffix
		}
	}
	return r.home, ""
}

// suffixed gives the tables in a query a shard's suffix.
type suffixed struct {
	dialect.Conn
	schema *placement.Schema
	suffix string
}

func (s suffixed) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	stmt := s.schema.Plans().Plan(query).Render(sqlplan.Share{Suffix: s.suffix, Args: args})
	return s.Conn.QueryContext(ctx, stmt.SQL, stmt.Args...)
}

// findKeys returns a function that looks up old numbers for a statement on pool. What it cannot read stays unknown.
func (r *Reporter) findKeys(pool dialect.Conn) lookupindex.FindFunc {
	return func(ctx context.Context, table, column string, numbers []string) (map[string]string, error) {
		keys, t := map[string]string{}, r.schema.Named(table)
		sought := t.Columns[dialect.Fold(column)]
		query := lookupindex.OneOf(sought, lookupindex.ValuesOf(sought, numbers))
		query.SQL = fmt.Sprintf("SELECT %s, %s FROM %s AS shardgene_row WHERE %s", dialect.Quote(column),
			r.schema.KeySQL(t.Declared, "shardgene_row.", ""), dialect.Quote(table), query.SQL)
		var number, key sql.NullString
		r.probe(ctx, pool, func(ctx context.Context, on dialect.Conn) {
			_ = dialect.Each(ctx, on, query.SQL, query.Args, []any{&number, &key}, func() error {
				if _, err := r.schema.Layout.StringKeyGene(key.String); err == nil && key.Valid {
					keys[number.String] = key.String
				}
				return nil
			})
		})
		return keys, nil
	}
}

// alreadySaved reports whether the statement is an upsert of loaded associations that a Cluster would turn into
// a read. If the rows cannot be counted, it assumes that they are all stored.
func (r *Reporter) alreadySaved(db *gorm.DB) bool {
	count, all := models.CountOfSaved(r.schema, db)
	if count == nil {
		return false
	}
	found := all
	r.probe(count.Context, unprepared(db.Statement.ConnPool), func(ctx context.Context, on dialect.Conn) {
		_ = dialect.Each(ctx, on, count.SQL.String(), count.Vars, []any{&found}, func() error { return nil }) // on failure found stays
	})
	return found == all
}

// findValues returns a function that finds the genes of a look-up column's values, for a statement on conn. It
// does so only for a write, since a read is correct whatever its genes are.
func (r *Reporter) findValues(conn dialect.Conn) lookupindex.ValuesFunc {
	return func(ctx context.Context, plan *sqlplan.Plan, column *table.Column, values []driver.Value) (genes sqlplan.Genes) {
		if !plan.Writes() {
			return genes
		}
		rows := lookupindex.Rows{Schema: r.schema, Table: r.schema.Named(column.Table)}
		for _, where := range sqlplan.Among(column.Name, values) {
			r.probe(ctx, conn, func(ctx context.Context, on dialect.Conn) {
				// What it cannot read stays unknown.
				_ = rows.Read(ctx, on, rows.Query("", where), nil, func(_ []any, p placement.Placement) {
					if p.Gene >= 0 {
						genes.Add(p.Gene)
					}
				})
			})
		}
		return genes
	}
}
