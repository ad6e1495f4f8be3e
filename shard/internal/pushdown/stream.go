package pushdown

import (
	"cmp"
	stdsql "database/sql"
	"database/sql/driver"
	"math"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/merge"
	"github.com/shardgene/shardgene/shard/internal/rows"
)

// Stream is Read for any number of rows. If each result row comes from one fetched row, the finish runs in
// batches. Any other result is read whole.
func Stream(job Job) (rows.Cursor, error) { return despiteUnevenColumns(job, (*planner).stream) }

func (p *planner) stream() (rows.Cursor, error) {
	if s, ok := p.asSort(); ok {
		return s.stream()
	}
	if err := p.plan(); err != nil {
		return nil, err
	}
	if f := p.streamable(); f != nil {
		return p.streamBatches(f)
	}
	result, err := p.read()
	return result.Cursor(), err
}

// streamable returns the only fetch, if each row of the result comes from one of its rows, and in their order.
func (p *planner) streamable() *fetch {
	if len(p.fetches) != 1 || p.fetches[0].of != p.Top {
		return nil
	}
	_, err := p.pageOf(p.Top)
	if _, ok := p.sortKeys(p.fetches[0]); !ok || err != nil {
		return nil
	}
	return p.fetches[0]
}

// batchRows is how many rows one finish takes.
func (p *planner) batchRows() int { return max(min(5000, p.MaxRows/4), 1) }

// batchBytes limits the size of a batch. It leaves room for the encoding, which can take seven bytes for one.
func (p *planner) batchBytes() int {
	return min(dialect.MaxShipped, cmp.Or(p.finisher().MaxPacket, dialect.MaxShipped)) / 8
}

func (s *sorter) stream() (rows.Cursor, error) {
	step, err := s.step(math.MaxInt64)
	if err != nil {
		return nil, err
	}
	parts, err := s.Databases.Stream(step)
	if err != nil {
		return nil, err
	}
	return s.page.Of(merge.ByBatches(parts, len(s.fetch.columns), s.batchRows(), s.order)), nil
}

func (p *planner) streamBatches(f *fetch) (rows.Cursor, error) {
	page, _ := p.pageOf(p.Top) // stream has checked the LIMIT already
	types, err := p.resultTypes()
	if err != nil {
		return nil, err
	}
	if !p.Top.Limit.Empty() {
		p.replace(p.Top.Limit, sql(" "))
	}
	keys, _ := p.sortKeys(f)
	query := join("", f.query(p, p.carriers(f)), clause("ORDER BY", ", ", p.orderBy(keys)))
	if f.limit > 0 && !f.grows {
		query = fill("%s LIMIT %s", query, placeholders(f.limit))
	}
	parts, err := p.Databases.Stream(Step{Statement: query, Typed: true})
	if err != nil {
		return nil, err
	}
	b := &batches{Cursor: parts[0], planner: p, fetch: f, types: types}
	if err := b.advance(); err != nil {
		b.Close()
		return nil, err
	}
	return page.Of(b), nil
}

// batches finishes the rows of a cursor, a batch at a time.
type batches struct {
	rows.Cursor
	planner *planner
	fetch   *fetch
	types   resultTypes
	// result holds the finished rows that are not read yet.
	result rows.Result
	ended  bool
}

func (b *batches) Columns() []*stdsql.ColumnType { return b.result.Columns }

func (b *batches) advance() (err error) {
	b.fetch.rows = nil
	for size := 0; len(b.fetch.rows) < b.planner.batchRows() && size < b.planner.batchBytes() && !b.ended; {
		row, err := b.Cursor.Next()
		if err != nil {
			return err
		}
		if b.ended = row == nil; !b.ended {
			b.fetch.rows, size = append(b.fetch.rows, row), size+dialect.Size(row)
		}
	}
	b.result, err = b.planner.finish((*writer).whole)
	b.result = b.types.apply(b.result)
	return err
}

func (b *batches) Next() ([]driver.Value, error) {
	for len(b.result.Rows) == 0 {
		if b.ended {
			return nil, nil
		}
		if err := b.advance(); err != nil {
			return nil, err
		}
	}
	row := b.result.Rows[0]
	b.result.Rows = b.result.Rows[1:]
	return row, nil
}
