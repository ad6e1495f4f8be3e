package move

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/check"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/views"
)

// home returns home as the mover sees a shard.
func (m *Mover) home() *shardState {
	t := m.cluster.Topology
	own := m.cluster.Pool(t.Home)
	return &shardState{Name: pool.HomeName, pool: own, catalog: t.Catalog(own)}
}

// homeShard returns the shard that is home without a suffix, or nil. Home's own catalog tells, since DSNs can differ.
func (m *Mover) homeShard(ctx context.Context) (*shardState, error) {
	home := m.home()
	entries, err := home.catalog.Entries(ctx)
	if errors.Is(err, catalog.ErrMissing) || dialect.Unreachable(err) { // a shard in it could not have been read
		return nil, nil //nolint:nilnil // see above
	}
	for _, s := range m.shards {
		if s.Suffix == "" && slices.ContainsFunc(entries, func(e catalog.Entry) bool { return e.Name == s.Name && e.Seed == s.entry.Seed }) {
			return s, nil
		}
	}
	return nil, home.wrap(err)
}

// retiredName is what a table is called once its rows have left home.
func retiredName(name string) string {
	return fmt.Sprintf("_shardgene_left_%.30s_%s", name, shortHash(name))
}

// retireHome drops the emptied tables of a home that has given all its genes away. A program that still reads them there then gets
// an error, and not an empty result.
func (m *Mover) retireHome(ctx context.Context) error {
	s, err := m.homeShard(ctx)
	if s == nil {
		return err
	}
	return m.withShard(ctx, s.Name, func(held *session) error {
		if !s.needsFence() || s.anyGene(func(g catalog.Gene) bool { return g.Owner == s.Name || g.State != catalog.Steady }) {
			return nil
		}
		stored, err := m.dialect.Tables(ctx, s.pool)
		var renames, retired []string
		for _, t := range m.schema.Lineage {
			name, left := dialect.Quote(t.Name), dialect.Quote(retiredName(t.Name))
			if check.HasTable(stored, t.Name) {
				if rows, _ := texts(ctx, s.pool, "SELECT 1 FROM "+name+" LIMIT 1"); len(rows) > 0 {
					return refuse("home has no gene left, but its table %s has rows; "+
						"run shardgene move table if it was just listed, or else shardgene doctor", name)
				}
				renames = append(renames, name+" TO "+left)
			}
			if check.HasTable(stored, t.Name) || check.HasTable(stored, retiredName(t.Name)) {
				retired = append(retired, left)
			}
		}
		if err == nil && retired != nil {
			err = m.retireViews(ctx, "")
		}
		if err == nil && renames != nil {
			err = m.runDDL(ctx, s, "RENAME TABLE "+strings.Join(renames, ", "))
		}
		// No row can arrive any more. A table that holds one, or that move table has left, is kept.
		retired = slices.DeleteFunc(retired, func(name string) bool {
			rows, err := texts(ctx, s.pool, "SELECT 1 FROM "+name+" LIMIT 1")
			return err != nil || len(rows) > 0
		})
		if err == nil && len(retired) > 0 {
			err = held.exec(ctx, "DROP TABLE "+strings.Join(retired, ", "))
		}
		if dialect.TableDenied(err) {
			return refuse("home's emptied tables cannot be retired: %v; grant the mover's account ALTER, DROP and CREATE VIEW there", err)
		}
		return s.wrap(err)
	})
}

// retireViews retires home's views that reach that table, or with "" any sharded table.
func (m *Mover) retireViews(ctx context.Context, of string) error {
	home := m.home()
	reaching, err := (&views.Finder{Schema: m.schema}).Find(ctx, home.pool, nil)
	for _, r := range reaching {
		if err == nil && r.Query != "" && !r.Retired && (of == "" || r.Table == of) {
			err = m.runDDL(ctx, home, r.Retirement())
		}
	}
	return err
}
