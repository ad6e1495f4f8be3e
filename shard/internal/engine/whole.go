package engine

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// The legs of a read reach their shards at different times, and a transaction commits in its databases at different
// times. So a sum could count one half of a transfer. There are two remedies. The cheap one checks around the read that no
// transfer was under way. The other runs the read on snapshots that were taken together.

// mustBeWhole reports whether an admitted statement needs readWhole. A step is covered by its statement.
func (st *statement) mustBeWhole(ctx context.Context) bool {
	s, r := st.session, st.route
	switch {
	case s.Step != nil || s.Tied || r.Direct:
		return false
	case r.Plan.Aggregates && len(r.Legs) != 1:
		return s.Tx == nil || !r.Plan.LocksAll
	}
	return s.Tx == nil && r.Plan.ReadsSnapshot() && route.HintsOf(ctx).Consistent
}

// readWhole runs a read so that it shows each transaction whole or not at all.
func (e *Engine) readWhole(ctx context.Context, st *statement) (Outcome, error) {
	admitted, dbs := st.route, st.route.Databases()
	if st.session.Tx == nil && route.HintsOf(ctx).Consistent {
		return e.readConsistently(ctx, st, dbs)
	}
	// Its steps may reach databases that its route does not name, and must then be taken again.
	for {
		st.route = admitted
		out, err := e.readWholeOn(ctx, st, dbs)
		reached := st.record.Databases()
		all := pool.Distinct(slices.Concat(dbs, reached)...)
		if err != nil || len(reached) < 2 || len(all) == len(dbs) {
			return out, err
		}
		out.discard()
		dbs = all
	}
}

func (e *Engine) readConsistently(ctx context.Context, st *statement, dbs []*pool.Database) (Outcome, error) {
	r := st.route
	if r.InSteps && len(r.Legs) == 0 {
		dbs = e.Topology.InUse()
	}
	if r.Plan.HomeTable != "" || len(dbs) == 0 {
		dbs = e.Topology.WithHome(dbs)
	}
	if len(dbs) == 1 && e.Coordinator.On() {
		if err := e.Settle(ctx, dbs); err != nil {
			return Outcome{}, err
		}
	}
	if len(r.Legs) < 2 && !r.InSteps {
		return e.execute(ctx, st, st.session)
	}
	return e.readPaused(ctx, st, dbs)
}

// readWholeOn tries with one query in each database, if that may do. Two could show half of a transaction there, which leaves no mark.
func (e *Engine) readWholeOn(ctx context.Context, st *statement, dbs []*pool.Database) (Outcome, error) {
	r := st.route
	twice := len(dbs) > 0 && ((len(dbs) < len(r.Legs) && !send.Unites(r)) || (r.InSteps && r.Plan.ShardedTables() > 1))
	out, err := e.readChecked(ctx, st, dbs, twice)
	if errors.Is(err, send.ErrSeveralQueries) {
		st.route = r
		return e.readChecked(ctx, st, dbs, true)
	}
	return out, err
}

// readChecked checks around the read first, where it can be repeated. twice is true if it may query a database more than once.
func (e *Engine) readChecked(ctx context.Context, st *statement, dbs []*pool.Database, twice bool) (out Outcome, err error) {
	s, r := st.session, st.route
	spans := e.Coordinator.On() && len(dbs) > 1
	// What a function writes must be undone for a repeat.
	needsSnapshots := s.Hinted == nil && (twice || (spans && !r.Plan.PlainRead()))
	hasSnapshots := s.Tx != nil && !slices.ContainsFunc(dbs, func(db *pool.Database) bool { return !s.Tx.Repeatable(db) })
	if !twice && !needsSnapshots && s.Hinted == nil && (s.Tx == nil || (e.Coordinator.On() && !hasSnapshots)) {
		once := *s
		once.OneQueryEach, s = true, &once
	}
	read := func(via *send.Session) (Outcome, error) {
		if st.route = r; !spans {
			return e.executeToEnd(ctx, st, via)
		}
		return e.readAndCheck(ctx, st, via, dbs)
	}
	switch {
	case s.Tx == nil && needsSnapshots:
		out, err = e.inOwnSnapshots(ctx, st, nil, read)
	case s.Tx != nil && twice && !hasSnapshots && e.Coordinator.On():
		if e.mustStayInside(s.Tx, r, dbs, (*pool.Database).Full) {
			return st.refuse(tornBy(r, "may commit between its queries to one database, since this transaction has no snapshot"))
		}
		if err = e.Settle(ctx, e.readBy(r, dbs)); err == nil {
			out, err = e.inOwnSnapshots(ctx, st, nil, read)
		}
	case !spans:
		return e.execute(ctx, st, s)
	case hasSnapshots:
		if aligned, err := s.Tx.Align(ctx, dbs); !aligned {
			return st.refuse(cmp.Or(err, tornBy(r, "has committed since this transaction first read one of them")))
		}
		return e.execute(ctx, st, s)
	case s.Tx != nil && e.mustStayInside(s.Tx, r, dbs, (*pool.Database).Limited):
		out, err = read(s)
		if (errors.Is(err, errTorn) || errors.Is(err, topology.ErrNoSpare)) && r.Plan.PlainRead() {
			st.route = r
			out, err = e.readDuringPause(ctx, st, dbs)
		}
		if errors.Is(err, errTorn) {
			return st.refuse(tornBy(r, "was committing during the read"))
		}
	default:
		out, err = read(s)
	}
	if errors.Is(err, errTorn) {
		st.route = r
		return e.readPaused(ctx, st, dbs)
	}
	return out, err
}

// mustStayInside reports whether a read needs its transaction's own connections: others would not see what it has changed,
// or are scarce.
func (e *Engine) mustStayInside(tx *txn.Tx, r *route.Route, dbs []*pool.Database, scarce func(*pool.Database) bool) bool {
	return !r.Plan.PlainRead() || tx.ChangedSettings() ||
		slices.ContainsFunc(e.readBy(r, dbs), func(db *pool.Database) bool { return tx.HasChanged(db) || scarce(db) })
}

// readBy adds home to the shards' databases if the statement reads a table there. It keeps two pools to one
// database apart, since either may be full.
func (e *Engine) readBy(r *route.Route, dbs []*pool.Database) []*pool.Database {
	if r.Plan.HomeTable == "" {
		return dbs
	}
	return append([]*pool.Database{e.Topology.Home}, dbs...)
}

func tornBy(r *route.Route, when string) error {
	return fault.Refuse(fault.ErrCannotMerge, r.Table(),
		"the aggregate could show half of a transaction on several shards, which "+when,
		"begin the transaction with shard.Consistent(ctx), or read the figure outside it")
}

var errTorn = errors.New("shard: a transfer was under way")

// readAndCheck returns errTorn if a transfer was under way.
func (e *Engine) readAndCheck(ctx context.Context, st *statement, s *send.Session, dbs []*pool.Database) (Outcome, error) {
	untouched, err := e.WatchTransfers(ctx, s, dbs, s.Tx != st.session.Tx)
	if err != nil {
		return Outcome{}, err
	}
	out, err := e.executeToEnd(ctx, st, s)
	if err != nil {
		return out, err
	}
	if ok, err := untouched(); !ok || err != nil {
		out.discard()
		return Outcome{}, cmp.Or(err, errTorn)
	}
	return out, nil
}

// readDuringPause runs the whole read during a pause, for a transaction whose statements each take new snapshots. It
// returns errTorn if the read outlasts the pause.
func (e *Engine) readDuringPause(ctx context.Context, st *statement, dbs []*pool.Database) (out Outcome, err error) {
	missed, stopped := e.Coordinator.Paused(ctx, dbs, false, func() { out, err = e.executeToEnd(ctx, st, st.session) })
	if err == nil && (stopped != nil || len(missed) > 0) {
		out.discard()
		return Outcome{}, cmp.Or(stopped, errTorn)
	}
	return out, err
}

// readPaused runs the read on snapshots that are taken during a pause.
func (e *Engine) readPaused(ctx context.Context, st *statement, dbs []*pool.Database) (Outcome, error) {
	var moment []*pool.Database
	if route.HintsOf(ctx).Consistent {
		moment = dbs
	}
	return e.inOwnSnapshots(ctx, st, moment, func(own *send.Session) (Outcome, error) {
		if _, err := own.Tx.Align(ctx, dbs); err != nil {
			return Outcome{}, err
		}
		return e.executeToEnd(ctx, st, own)
	})
}

// inOwnSnapshots runs a read in a transaction of its own. That has a moment in the given databases, if any.
func (e *Engine) inOwnSnapshots(ctx context.Context, st *statement,
	moment []*pool.Database, read func(*send.Session) (Outcome, error)) (Outcome, error) {
	own, opts := *st.session, &sql.TxOptions{ReadOnly: st.route.Plan.PlainRead()}
	if e.Schema.Dialect.RowLocks {
		opts.Isolation = sql.LevelRepeatableRead
	}
	hints := route.HintsOf(ctx)
	hints.NonAtomic = true // as outside a transaction, each database commits what a function has written
	own.Hinted = nil
	e.Begin(hints.In(ctx), opts, &own, new(txn.Tx))
	own.Tx.LimitMoment(moment...)
	out, err := read(&own)
	if err = endOwnTransaction(own.Tx, err); err != nil {
		out.discard()
		return Outcome{}, err
	}
	return out, nil
}

// executeToEnd is execute for a caller who needs all queries to be over. A stream's rows then wait in a file.
func (e *Engine) executeToEnd(ctx context.Context, st *statement, s *send.Session) (Outcome, error) {
	out, err := e.execute(ctx, st, s)
	if err != nil || out.Rows == nil || (len(st.route.Legs) > 1 && !route.HintsOf(ctx).Stream) {
		return out, err
	}
	kept, err := rows.Keep(out.Rows)
	if err != nil {
		return Outcome{}, err
	}
	return e.deliverCursor(ctx, kept, st.want)
}
