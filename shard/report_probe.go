package shard

import (
	"context"

	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// probeKey holds the pool of a statement whose old numbers are worth looking up.
type probeKey struct{}

// probe reads beside a statement on that pool. It does nothing where that would leave a trace on the application's transaction.
func (r *Reporter) probe(ctx context.Context, pool dialect.Conn, read func(context.Context, dialect.Conn)) {
	if !r.cluster.dialect.RowLocks {
		read(ctx, pool)
	} else {
		r.cluster.home.aside(ctx, read)
	}
}

// findKeys is the imaginary cluster's FindOld. What it cannot read stays unknown.
func (r *Reporter) findKeys(ctx context.Context, table, column string, numbers []string) (map[string]string, error) {
	keys, t := map[string]string{}, r.cluster.tableNamed(table)
	if pool, wanted := ctx.Value(probeKey{}).(dialect.Conn); wanted && t.hasKey() {
		r.probe(ctx, pool, func(ctx context.Context, on dialect.Conn) {
			query, args := t.keysSQL(t.Columns[sqlplan.Fold(column)], numbers)
			found, _ := readKeys(ctx, on, query, args)
			for _, row := range found {
				if _, err := r.cluster.cfg.Layout.StringKeyGene(row[1]); err == nil {
					keys[row[0]] = row[1]
				}
			}
		})
	}
	return keys, nil
}

// alreadySaved tells an upsert of loaded associations that a Cluster would turn into a read. In doubt it is one.
func (r *Reporter) alreadySaved(db *gorm.DB) bool {
	fields := r.cluster.loadedFields(db.Statement)
	keys := loadedKeys(db.Statement, fields)
	if keys == nil {
		return false
	}
	found := int64(len(keys))
	count := matchingKeys(db, fields, keys).Session(&gorm.Session{DryRun: true, Logger: logger.Discard}).Count(new(int64)).Statement
	r.probe(count.Context, unprepared(db.Statement.ConnPool), func(ctx context.Context, on dialect.Conn) {
		_ = dialect.Each(ctx, on, count.SQL.String(), count.Vars, []any{&found}, func() error { return nil }) // on failure found stays
	})
	return found == int64(len(keys))
}
