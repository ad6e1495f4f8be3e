package check

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// The sample sizes, in rows. A sample finds a wrong config; only the doctor finds every wrong row. The large
// sample is taken once, when a table is first added to the config.
const (
	SmallSample = 200
	LargeSample = 10_000
)

// sample calls visit with the placement of up to limit rows. keyless is true if the row's key is NULL.
func (t *Table) sample(ctx context.Context, limit int, visit func(p placement.StoredPlacement, keyless bool) error) error {
	columns := t.Carriers
	if len(columns) == 0 {
		return nil
	}
	names := make([]string, len(columns))
	values, targets := make([]sql.NullString, len(names)), make([]any, len(names))
	for i, column := range columns {
		names[i], targets[i] = "NULL", &values[i]
		if t.Stored.Column(column.Name) != nil {
			names[i] = dialect.Quote(column.Name)
		}
	}
	query := fmt.Sprintf("SELECT %s FROM %s LIMIT %d", strings.Join(names, ", "), dialect.Quote(t.Name+t.Suffix), limit)
	return dialect.Each(ctx, t.Conn, query, nil, targets, func() error {
		return visit(t.Schema.PlaceStored(columns, values), columns[0].Role == table.Key && !values[0].Valid)
	})
}

// Sample reads up to limit rows and returns their genes. It refuses a row that routing by its gene columns
// would not find.
func (t *Table) Sample(ctx context.Context, limit int) ([]int, error) {
	var genes sqlplan.Genes
	err := t.sample(ctx, limit, func(p placement.StoredPlacement, keyless bool) error {
		switch wrong := cmp.Or(p.Unreadable, p.Clash); {
		case keyless:
			return t.Invalid(fmt.Sprintf("it has rows without a %s, by which they are placed", t.Carriers[0].Name),
				t.Schema.AddKey(t.Table, t.Stored.Columns))
		case wrong != nil:
			remedy := "set OldBelow above the numbers that were issued without one"
			if len(t.Schema.Formats.All) > 0 {
				remedy += ", and choose formats that no old number has"
			}
			return t.Invalid(fmt.Sprintf("on shard %q it has rows whose %s does not carry their gene", t.Shard, wrong.Name), remedy)
		case p.Gene >= 0:
			genes.Add(p.Gene)
		}
		return nil
	})
	return slices.Collect(genes.All()), err
}

func moveRemedy(table string) string {
	return "run shardgene move table " + table + ", or take it out of Tables again"
}

// strayRows refuses a table that was added to the config while it had rows of other shards' genes. That is
// most likely at home, so a shard at home is sampled every time.
func (c *Checker) strayRows(ctx context.Context, s *Shard) (err error) {
	for _, t := range c.TablesOf(s) {
		stray := func(gene int) error {
			if gene < 0 || s.Record.Owner(gene) == s.Name || s.Record.Genes[gene].State != catalog.Steady {
				return nil
			}
			return t.Invalid(fmt.Sprintf("on shard %q it has rows of gene %d, which would be sought on %q", s.Name, gene, s.Record.Owner(gene)),
				"shardgene doctor lists them; if the table was just added to Tables, "+moveRemedy(t.Name))
		}
		switch {
		case !s.Record.Ready:
		case s.IsNew(t.Table):
			genes, found := t.Sample(ctx, LargeSample)
			for _, gene := range genes {
				found = cmp.Or(stray(gene), found)
			}
			err = errors.Join(err, found)
		case s.IsHome:
			err = errors.Join(err, t.sample(ctx, SmallSample, func(p placement.StoredPlacement, _ bool) error { return stray(p.Gene) }))
		}
	}
	return err
}

// IsNew reports whether the shard's catalog has not recorded the table yet.
func (s *Shard) IsNew(t *table.Table) bool {
	return slices.ContainsFunc(s.Differences, func(d catalog.TableDifference) bool { return d.Name == t.Name && d.Recorded == "" })
}

// LeftAtHome refuses sharded tables that have rows at home, where no statement would look. It finds nothing if
// home's own catalog shows that home is one of the listed shards, without a suffix. setUp is false for a new
// cluster.
func (c *Checker) LeftAtHome(ctx context.Context, home dialect.Conn, listed func(name string) bool, setUp bool) error {
	names, err := c.Schema.Dialect.Tables(ctx, home)
	if err != nil {
		return err
	}
	if HasTable(names, "shardgene_shards") {
		entries, err := catalog.DB{Conn: home, Dialect: c.Schema.Dialect}.Entries(ctx)
		if err != nil || slices.ContainsFunc(entries, func(e catalog.Entry) bool { return e.Suffix == "" && listed(e.Name) }) {
			return err
		}
	}
	for _, t := range c.Schema.Tables() {
		remedy := moveRemedy(t.Name)
		if !setUp {
			remedy = "start with home as the only shard and split it with shardgene move, " +
				"as docs/operate/adopting.md shows; or if those rows were copied already, rename the table at home"
		}
		if !HasTable(names, t.Name) {
			continue
		}
		if found, readErr := hasRows(ctx, home, t.Name); readErr != nil {
			return readErr
		} else if !found {
			continue
		}
		programs, readErr := c.Schema.Dialect.Programs(ctx, home)
		if readErr != nil {
			return readErr
		}
		if !slices.ContainsFunc(programs, func(p dialect.Program) bool {
			return p.Kind == "view" && p.Database == "" && strings.EqualFold(p.Name, t.Name)
		}) {
			err = errors.Join(err, t.Invalid("it has rows at home, which is no shard, so no statement would find them", remedy))
		}
	}
	return err
}

// HasTable reports whether the table is among the names, ignoring case.
func HasTable(names []string, table string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, table) })
}

// hasRows reports whether the table exists and has a row.
func hasRows(ctx context.Context, conn dialect.Conn, table string) (found bool, err error) {
	if err = dialect.One(ctx, conn, "SELECT 1 FROM "+dialect.Quote(table)+" LIMIT 1", &found); dialect.NoSuchTable(err) {
		return false, nil
	}
	return found, err
}
