package send

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/shardgene/shardgene/shard/internal/definitions"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/merge"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// reading is one read of a route's legs. It may take several rounds.
type reading struct {
	*Sender
	s *Session
	r *route.Route
	// view has the definitions that decide which legs are united.
	view *definitions.View
	// page is the part of the legs' merged rows that is wanted. usual is the variant that gets all that it may need from a leg.
	page  merge.Page
	usual sqlplan.Variant
}

// variants gives the variant for the leg with an index.
type variants func(leg int) sqlplan.Variant

// sink runs a query on a connection, and takes its rows. It may be called again for the same legs, after a failure.
type sink func(context.Context, dialect.Conn, query) error

func (e *Sender) beginReading(ctx context.Context, s *Session, r *route.Route) (rd *reading, err error) {
	rd = &reading{Sender: e, s: s, r: r, view: s.Definitions}
	if len(r.Legs) > 1 && (!r.Apart || r.Plan.Merge.Leads()) {
		if rd.page, err = merge.PageOf(e.Schema.Dialect, r.Plan.Merge.Limit, r.Plan.Merge.Offset, r.Args); err != nil {
			return nil, r.MergeFailed(err)
		}
		rd.usual = sqlplan.Variant{Paged: true, Limit: rd.page.PerShard(r.Plan.Merge), Hidden: !r.Apart}
	}
	if s.Tx != nil {
		err = joinAll(ctx, s, r)
	}
	return rd, err
}

func (rd *reading) asUsual(int) sqlplan.Variant { return rd.usual }

func (rd *reading) allLegs() []int {
	all := make([]int, len(rd.r.Legs))
	for i := range all {
		all[i] = i
	}
	return all
}

// readAcross reads the rows of each leg into memory.
func (e *Sender) readAcross(ctx context.Context, s *Session, r *route.Route) (Answer, error) {
	rd, err := e.beginReading(ctx, s, r)
	if err != nil {
		return Answer{}, err
	}
	parts := make([]rows.Result, len(r.Legs))
	err = rd.round(ctx, rd.allLegs(), rd.asUsual, e.newBuffer(s, r, "").into(parts))
	return Answer{Parts: parts, Page: rd.page}, err
}

// round asks some legs, at once as far as it may.
func (rd *reading) round(ctx context.Context, legs []int, variant variants, take sink) error {
	queries, err := rd.queriesOf(ctx, legs, variant)
	if err != nil {
		return err
	}
	return rd.eachQuery(ctx, queries, func(ctx context.Context, q query) error { return rd.ask(ctx, q, take) })
}

func (rd *reading) eachQuery(ctx context.Context, queries []query, do func(context.Context, query) error) error {
	// One shard's failure cancels the others' reads, except in a transaction: that would close their connections, and so end it.
	group, readCtx := new(errgroup.Group), ctx
	if rd.s.Tx == nil {
		group, readCtx = errgroup.WithContext(ctx)
	}
	group.SetLimit(rd.MaxFanOut)
	for _, queue := range rd.queuesOf(queries) {
		group.Go(func() (err error) {
			for n := 0; n < len(queue) && err == nil; n++ {
				err = rd.onDatabase(rd.shardOf(queue[n]).Name, do(readCtx, queue[n]))
			}
			return err
		})
	}
	return group.Wait()
}

func (rd *reading) shardOf(q query) *topology.Shard { return rd.r.Legs[q.legs[0]].Shard }

// waits reports whether the legs may wait for locks. All such reads take them in one order.
func (rd *reading) waits() bool {
	return rd.s.Tx != nil && rd.s.Tx.TakesLocks(rd.r) && !rd.r.Plan.SkipsLocks
}

// queuesOf groups the queries that must run one after another. A transaction has one connection to each database.
func (rd *reading) queuesOf(queries []query) [][]query {
	if rd.waits() {
		return [][]query{queries}
	}
	return groupsOf(queries, func(a, b query) bool { return rd.s.Tx != nil && rd.shardOf(a).DB == rd.shardOf(b).DB })
}

// ask runs a query on the connection that the session has for its database.
func (rd *reading) ask(ctx context.Context, q query, take sink) error {
	read := func(ctx context.Context, conn dialect.Conn) error { return rd.askOn(ctx, conn, q, take) }
	if rd.s.Tx != nil {
		return rd.s.Tx.Send(ctx, rd.shardOf(q).DB, rd.r, func(conn dialect.Conn) error { return read(ctx, conn) })
	}
	if answered, err := rd.tryReplica(ctx, q, read); answered {
		return err
	}
	return rd.askPrimary(ctx, q, take)
}

// askPrimary is ask outside a transaction, and without a replica.
func (rd *reading) askPrimary(ctx context.Context, q query, take sink) error {
	read := func(ctx context.Context, conn dialect.Conn) error { return rd.askOn(ctx, conn, q, take) }
	switch db := rd.shardOf(q).DB; {
	case rd.s.Beside != nil:
		return beside(ctx, rd.s, rd.shardOf(q).Target(), read)
	case rd.Schema.Dialect.LoadSchema != "":
		return db.WithConn(ctx, func(conn dialect.Conn) error { return read(ctx, conn) })
	default:
		return read(ctx, rd.poolFor(q, db))
	}
}

// poolFor keeps a variant out of the cache of prepared statements, since few of them recur.
func (rd *reading) poolFor(q query, db *pool.Database) dialect.Conn {
	if len(q.legs) > 1 || q.varies {
		return db.ForApplication()
	}
	return poolOf(rd.s, db)
}

// askOn asks each leg by itself if the server cannot unite them.
func (rd *reading) askOn(ctx context.Context, conn dialect.Conn, q query, take sink) (err error) {
	// SQLite must notice schema changes first. Otherwise a new column would be mistaken for one that the merge has added.
	if query := rd.Schema.Dialect.LoadSchema; query != "" {
		if _, err := conn.ExecContext(ctx, query); err != nil {
			return err
		}
	}
	if err = take(ctx, conn, q); len(q.legs) == 1 || !dialect.FailsUnited(err) {
		return err
	}
	if rd.Definitions.Forget(rd.shardOf(q).DB); rd.s.OneQueryEach {
		return ErrSeveralQueries
	}
	for _, leg := range q.legs {
		if err := take(ctx, conn, rd.queryOf([]int{leg}, q.variant, q.known)); err != nil {
			return rd.onDatabase(rd.r.Legs[leg].Shard.Name, err)
		}
	}
	return nil
}
