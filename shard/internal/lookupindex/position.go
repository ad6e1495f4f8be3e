package lookupindex

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// position is how far a scan in value order has got. A build keeps one per gene, so that it survives a move.
type position struct {
	// after is nil at the start.
	after driver.Value
	done  bool
}

// cleanerGene is the gene under which the cleaners of all instances share a position.
const cleanerGene = -1

func (p position) equals(other position) bool {
	return p.done == other.done && Entry{Value: p.after}.identity() == Entry{Value: other.after}.identity()
}

// nextPage calls read for the column's values after p, and returns the next position. read returns the last
// value that its condition selects, and the number of rows. A page never ends between equal values.
func (i *index) nextPage(p position, column string, size int,
	read func(where sqlplan.Statement) (last driver.Value, n int, err error)) (position, error) {
	column = dialect.Quote(column)
	where := sqlplan.Statement{SQL: column + " IS NOT NULL"}
	if p.after != nil {
		where = sqlplan.Statement{SQL: column + " > ?", Args: []any{p.after}}
	}
	where.SQL += fmt.Sprintf(" ORDER BY %s LIMIT %d", column, size)
	last, n, err := read(where)
	if err == nil && n == size && !i.record.Unique {
		_, _, err = read(sqlplan.Statement{SQL: column + " = ?" + dialect.NoLimit, Args: []any{last}})
	}
	if n < size {
		return position{done: true}, err
	}
	return position{after: last}, err
}

func (i *index) positionsName() string { return i.name() + "_at" }

func (i *index) positions(ctx context.Context) (map[int]position, error) {
	all, query := map[int]position{}, "SELECT gene, `value`, done FROM "+i.positionsName()+dialect.NoLimit
	var gene int
	var after any
	var done bool
	err := i.atHome(ctx, query, func(ctx context.Context, conn dialect.Conn) error {
		return dialect.Each(ctx, conn, query, nil, []any{&gene, &after, &done}, func() error {
			all[gene] = position{i.Schema.Dialect.EntryValue(i.record.Type, after), done}
			return nil
		})
	})
	return all, err
}

func (i *index) savePosition(ctx context.Context, genes []int, p position) error {
	for batch := range slices.Chunk(genes, entriesPerWrite) {
		var args []any
		for _, gene := range batch {
			args = append(args, gene, p.after, p.done)
		}
		if _, err := i.write(ctx, "REPLACE INTO "+i.positionsName()+" (gene, `value`, done) VALUES "+
			strings.Repeat(",(?,?,?)", len(batch))[1:], args...); err != nil {
			return err
		}
	}
	return nil
}

func (i *index) forgetPositions(ctx context.Context) error {
	_, err := i.write(ctx, "DELETE FROM "+i.positionsName()+" WHERE gene >= ?", cleanerGene)
	return err
}
