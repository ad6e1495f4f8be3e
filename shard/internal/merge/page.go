package merge

import (
	"cmp"
	"errors"
	"math"
	"strconv"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/schema"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Page is a statement's OFFSET and LIMIT.
type Page struct{ Offset, Limit int64 }

// PageOf reads them from the plan and its arguments.
func PageOf(d *dialect.Dialect, plan *sqlplan.Merge, args []any) (Page, error) {
	limit, limitErr := count(d, plan.Limit, args, math.MaxInt64)
	offset, offsetErr := count(d, plan.Offset, args, 0)
	return Page{Offset: offset, Limit: limit}, cmp.Or(limitErr, offsetErr)
}

// PerShard is the LIMIT for each shard. Any one may hold the whole page, and all that comes before it.
func (p Page) PerShard(plan *sqlplan.Merge) int64 {
	if plan.Aggregates != nil {
		return 1
	}
	return p.Offset + min(p.Limit, math.MaxInt64-p.Offset)
}

func count(d *dialect.Dialect, v sqlplan.Value, args []any, absent int64) (int64, error) {
	s := schema.Scalar{Kind: v.Kind}
	switch v.Kind {
	case sqlplan.Null:
		return absent, nil
	case sqlplan.Param:
		s = schema.ScalarOf(args[v.Arg])
	default:
		s.N, _ = strconv.ParseInt(v.Text, 10, 64) // saturates, as "no limit" is spelled in MySQL
	}
	switch {
	case s.Kind == sqlplan.Integer && s.N >= 0:
		return s.N, nil
	case s.Kind == sqlplan.Integer && d.NegativeLimit:
		return absent, nil
	}
	return 0, errors.New("its LIMIT or OFFSET is not an integer of 0 or more")
}
