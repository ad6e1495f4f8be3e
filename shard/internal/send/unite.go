package send

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/definitions"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// The legs in one database are sent as one query: a UNION ALL with a branch for each, whose last column is the branch's
// number. That needs tables with the same columns. Any other leg gets a query of its own.

// A united query stays below the limits of any server.
const (
	mostBranches    = 256
	mostUnitedArgs  = 60_000
	mostUnitedBytes = 1 << 20
)

// ErrSeveralQueries means that a session with OneQueryEach would need more.
var ErrSeveralQueries = errors.New("shard: the read needs several queries in one database")

// query is one statement for one database.
type query struct {
	sqlplan.Statement
	// legs holds the indexes of its legs, in the order of their branches.
	legs []int
	// marked is true if each row ends with its branch's number. Otherwise all rows count as the first leg's.
	marked bool
	// varies is true if the text depends on more than the caller's.
	varies bool
	// variant and known are what it was made from.
	variant variants
	known   *definitions.Database
}

// Unites reports whether a read's legs may be united, as far as the statement and the servers show.
func Unites(r *route.Route) bool {
	plan := r.Plan
	// A function must not run twice. The check that a * needs would fix a snapshot before a lock is granted.
	return plan.Kind == sqlplan.Read && !plan.Calls && !plan.UsesConnection() && (!plan.Locks || !plan.SelectsStar()) &&
		(r.InSteps || plan.IsBranch()) && !slices.ContainsFunc(r.Legs, func(l route.Leg) bool { return !l.Shard.DB.Server().Unites() })
}

// checksTypes reports whether the session's statement is a step that relies on cached definitions.
func checksTypes(s *Session, r *route.Route) bool {
	return s.Step != nil && s.Step.Typed && s.Definitions.Cached && len(r.Legs) > 0 && r.Plan.HasVariants()
}

// queriesOf returns the queries for some legs, in the order in which they would take locks.
func (rd *reading) queriesOf(ctx context.Context, legs []int, variant variants) (queries []query, err error) {
	legs = slices.SortedFunc(slices.Values(legs), func(a, b int) int { return route.ByLockOrder(rd.r.Legs[a], rd.r.Legs[b]) })
	byDatabase := runsOf(legs, func(a, b int) bool { return rd.r.Legs[a].Shard.DB == rd.r.Legs[b].Shard.DB })
	unites := len(byDatabase) < len(legs) && Unites(rd.r)
	known := make([]*definitions.Database, len(legs))
	if unites || checksTypes(rd.s, rd.r) {
		if rd.view == nil {
			rd.view = rd.Definitions.NewView(ctx, true)
		}
		if known, err = rd.DescribeShards(ctx, rd.s, rd.view, rd.r.Plan, rd.shardsOf(legs), rd.r.Plan.Tables); err != nil {
			return nil, err
		}
	}
	for _, own := range byDatabase {
		groups := slices.Collect(slices.Chunk(own, 1))
		if unites {
			groups = rd.alike(own, known[0])
		}
		for _, group := range groups {
			queries = append(queries, rd.withinLimits(group, variant, known[0])...)
		}
		known = known[len(own):]
	}
	if rd.s.OneQueryEach && len(queries) > len(rd.databasesOf(queries)) {
		return nil, ErrSeveralQueries
	}
	return queries, nil
}

func (rd *reading) databasesOf(queries []query) []*pool.Database {
	dbs := make([]*pool.Database, len(queries))
	for i, q := range queries {
		dbs[i] = rd.shardOf(q).DB
	}
	return pool.Distinct(dbs...)
}

// runsOf divides a list wherever two neighbours do not belong together.
func runsOf[T any](list []T, together func(a, b T) bool) (runs [][]T) {
	for start, i := 0, 1; i <= len(list); i++ {
		if i == len(list) || !together(list[i-1], list[i]) {
			runs, start = append(runs, list[start:i:i]), i
		}
	}
	return runs
}

// groupsOf puts each item in the first group whose first item it belongs with, or else in a new one.
func groupsOf[T any](list []T, together func(a, b T) bool) (groups [][]T) {
	for _, item := range list {
		if at := slices.IndexFunc(groups, func(group []T) bool { return together(group[0], item) }); at >= 0 {
			groups[at] = append(groups[at], item)
		} else {
			groups = append(groups, []T{item})
		}
	}
	return groups
}

// alike groups one database's legs whose tables have the same columns, all of which pass through a UNION unchanged.
func (rd *reading) alike(legs []int, known *definitions.Database) [][]int {
	same := func(a, b int) bool {
		return !slices.ContainsFunc(rd.r.Plan.Tables, func(t *table.Table) bool {
			first := known.Tables[t.Name+rd.r.Legs[a].Shard.Suffix]
			return !first.Unitable || first.Shape != known.Tables[t.Name+rd.r.Legs[b].Shard.Suffix].Shape
		})
	}
	if rd.waits() {
		return runsOf(legs, same)
	}
	return groupsOf(legs, same)
}

// withinLimits returns the query for the legs, or several if that is too large.
func (rd *reading) withinLimits(legs []int, variant variants, known *definitions.Database) []query {
	if len(legs) <= mostBranches {
		q := rd.queryOf(legs, variant, known)
		if len(legs) == 1 || (len(q.Args) <= mostUnitedArgs && dialect.PacketSize(q.SQL, q.Args) <= min(mostUnitedBytes, known.MaxPacket)) {
			return []query{q}
		}
	}
	half := len(legs) / 2
	return append(rd.withinLimits(legs[:half], variant, known), rd.withinLimits(legs[half:], variant, known)...)
}

func (rd *reading) queryOf(legs []int, variant variants, known *definitions.Database) query {
	r, first := rd.r, variant(legs[0])
	q := query{legs: legs, variant: variant, known: known, varies: first.Among != nil || first.Limit != rd.usual.Limit}
	if checksTypes(rd.s, r) && !r.Probe {
		first.Check = known.Check(storedNames(rd.shardsOf(legs), r.Plan.Tables), dialect.AllSettings)
	} else if checksTypes(rd.s, r) || (len(legs) > 1 && r.Plan.SelectsStar() && !first.OnlyKeys) {
		first.Check = known.Check(storedNames(rd.shardsOf(legs), r.Plan.Tables), dialect.NoSettings) // a UNION matches columns by their positions
	}
	if l := &r.Legs[legs[0]]; len(legs) == 1 && !first.Paged && first.Check == "" {
		q.Statement = r.StatementOf(l)
		return q
	} else if len(legs) == 1 {
		q.Statement = r.PlanOf(l).RenderRead(r.ShareOf(l), first)
		return q
	}
	var regroup *sqlplan.Regroup
	if rd.s.Step != nil {
		regroup = rd.s.Step.Regroup
	}
	q.marked = regroup == nil
	branches := make([]sqlplan.Statement, len(legs))
	for i, leg := range legs {
		l, v := &r.Legs[leg], first
		if i > 0 {
			v = variant(leg)
		}
		v.Branch, v.Marked = i+1, q.marked
		branches[i] = r.PlanOf(l).RenderRead(r.ShareOf(l), v)
	}
	q.Statement = r.Plan.Unite(branches, regroup)
	return q
}

func (rd *reading) shardsOf(legs []int) []*topology.Shard {
	shards := make([]*topology.Shard, len(legs))
	for i, leg := range legs {
		shards[i] = rd.r.Legs[leg].Shard
	}
	return shards
}

var errMixedBranches = errors.New("shard: the server has mixed the rows of a UNION's branches")

// eachLeg passes each leg of a query the cursor over its own rows, which take must read to their end.
func (q query) eachLeg(all rows.Cursor, take func(leg int, own rows.Cursor) error) error {
	defer all.Close()
	b := &branch{Cursor: all, marked: q.marked}
	for i, leg := range q.legs {
		b.number = int64(i + 1)
		if err := take(leg, b); err != nil {
			return err
		}
	}
	if b.next != nil {
		return errMixedBranches
	}
	return nil
}

// branch is a cursor over the rows with one number. With the number 0 it has all rows.
type branch struct {
	rows.Cursor
	marked, ended bool
	number        int64
	// next was read already, and belongs to a later branch.
	next []driver.Value
}

func (b *branch) Columns() []*sql.ColumnType {
	columns := b.Cursor.Columns()
	if b.marked {
		return columns[:len(columns)-1]
	}
	return columns
}

func (b *branch) Next() (row []driver.Value, err error) {
	if row, b.next = b.next, nil; row == nil && !b.ended {
		row, err = b.Cursor.Next()
		b.ended = row == nil
	}
	if row == nil || !b.marked {
		return row, err
	}
	if number, _ := dialect.AsInteger(row[len(row)-1]); number != b.number && b.number > 0 {
		b.next = row
		return nil, nil
	}
	return row[:len(row)-1], nil
}

// Close leaves the other branches open, unless it has all rows.
func (b *branch) Close() {
	if b.number == 0 {
		b.Cursor.Close()
	}
}
