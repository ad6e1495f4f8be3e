package merge

import (
	"database/sql"
	"database/sql/driver"
	"math"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Any one shard may hold a whole page and all rows before it, but seldom does. So each is asked for its likely share of
// those rows, and again for more if they run out before the page ends.

// Share returns how many rows to ask of a shard that has that part of the genes. If rows are spread at random, it has more in
// about one case of a hundred.
func (p Page) Share(part float64) int64 {
	expected := float64(p.End()) * part
	likely := math.Ceil(expected+2.5*math.Sqrt(expected)) + 1
	return min(int64(min(likely, math.MaxInt64/2)), p.End())
}

// Found is a page that was cut from the first rows of each shard.
type Found struct {
	// Columns and Rows include the hidden columns.
	Columns []*sql.ColumnType
	Rows    [][]driver.Value
	// From has the index of each row's shard.
	From []int

	page Page
	keys [][]sortable
	// taken counts each shard's rows up to the page's end. lastAt is the position of the last of those among all, from 1.
	taken, lastAt []int64
}

// Find merges sorted cursors up to the page's end, and closes them.
func (p Page) Find(d *dialect.Dialect, plan *sqlplan.Merge, cursors []rows.Cursor) (Found, error) {
	defer rows.CloseAll(cursors)
	if err := Align(cursors); err != nil {
		return Found{}, err
	}
	f := Found{Columns: cursors[0].Columns(), page: p, taken: make([]int64, len(cursors)), lastAt: make([]int64, len(cursors))}
	m, err := interleave(d, plan, cursors)
	for at := int64(1); err == nil && at <= p.End() && len(m.heads) > 0; at++ {
		h := m.heads[0]
		if f.taken[h.part], f.lastAt[h.part] = f.taken[h.part]+1, at; at > p.Offset {
			f.Rows, f.From, f.keys = append(f.Rows, h.row), append(f.From, h.part), append(f.keys, slices.Clone(h.keys))
		}
		_, err = m.Next()
	}
	return f, err
}

// Needs returns how many rows a shard must be asked for, after it was asked for that many. The page is right once no
// shard needs more.
func (f Found) Needs(shard int, asked int64) int64 {
	rest := f.page.End() - f.lastAt[shard]
	if f.taken[shard] < asked || rest == 0 {
		return asked
	}
	// All of the rest may be its own, but twice its rate so far should do.
	likely := 2*float64(asked)*float64(f.page.End())/float64(f.lastAt[shard]) + 20
	return min(asked+rest, int64(min(likely, math.MaxInt64/2)))
}

// SameKeys reports whether two pages have rows with the same sort keys.
func (f Found) SameKeys(other Found) bool {
	same := func(a, b sortable) bool { return compare(&a, &b, false) == 0 }
	return slices.EqualFunc(f.keys, other.keys, func(a, b []sortable) bool { return slices.EqualFunc(a, b, same) })
}
