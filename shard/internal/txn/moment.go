package txn

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/xa"
)

// Each participant's first plain read fixes its snapshot. A transaction has a moment if it fixes all its snapshots
// together, during a pause of the commits. A read-only or Consistent one does so at its first plain read, in all databases,
// since it cannot know which it will need.

// moment is the state of a transaction that wants one.
type moment struct {
	// mu is held while it is taken, and comes before Tx.mu.
	mu            sync.Mutex
	wanted, tried bool
	// within, unless nil, holds the only databases that it will read.
	within []*pool.Database
	// missed says why a database has no snapshot of that moment. It can then be read only if no other is.
	missed map[*pool.Database]error
}

// snapshot is the state of a participant's.
type snapshot struct {
	// taken is true once it is fixed. read is true if the caller has read it, and unused if it has not even been asked for.
	taken, read, unused bool
	// aligned is equal and not nil for snapshots between which no transfer is torn.
	aligned *alignment
}

type alignment struct{ _ byte }

func (t *Tx) wantMoment() {
	t.moment.wanted = true
	if t.view.Dialect.RowLocks {
		t.opts = &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: t.ledger.readOnly}
	}
}

// LimitMoment limits the transaction's moment to the databases, or with none, does without it. Call it before any read.
func (t *Tx) LimitMoment(dbs ...*pool.Database) {
	t.moment.wanted, t.moment.within = t.moment.wanted && dbs != nil, dbs
}

// enterMoment comes before a plain read. It takes the moment if that is due, and refuses a read that would leave it.
func (t *Tx) enterMoment(ctx context.Context, r *route.Route) error {
	t.moment.mu.Lock()
	defer t.moment.mu.Unlock()
	if !t.moment.wanted && !r.Direct && route.HintsOf(ctx).Consistent {
		if t.Databases() != nil {
			return fault.Refuse(fault.ErrUnsupported, r.Table(), "the statement has the Consistent hint, and its transaction has begun without it",
				"begin the transaction with shard.Consistent(ctx)")
		}
		t.wantMoment()
	}
	if !t.moment.wanted {
		return nil
	}
	if err := t.takeMomentLocked(ctx); err != nil {
		return err
	}
	return t.checkInMoment(r)
}

// TakeMoment takes the moment if that is due. It comes before the queries that route a plain read.
func (t *Tx) TakeMoment(ctx context.Context) error {
	t.moment.mu.Lock()
	defer t.moment.mu.Unlock()
	return t.takeMomentLocked(ctx)
}

func (t *Tx) takeMomentLocked(ctx context.Context) (err error) {
	if !t.moment.wanted || t.moment.tried {
		return nil
	}
	t.moment.tried = true
	dbs := t.moment.within
	if dbs == nil {
		dbs = t.view.WithHome(t.view.InUse())
	}
	t.moment.missed, err = t.takeSnapshots(ctx, dbs, true)
	return err
}

func (t *Tx) checkInMoment(r *route.Route) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var read []*pool.Database
	for _, p := range t.ledger.participants {
		if p.read {
			read = append(read, p.DB)
		}
	}
	for to := range r.Targets() {
		if !slices.ContainsFunc(read, to.DB.SameAs) {
			read = append(read, to.DB)
		}
	}
	for _, db := range read {
		if p := t.ledger.serving(db); len(read) == 1 || (p != nil && p.aligned != nil) {
			continue
		}
		for missed, why := range t.moment.missed {
			if missed.SameAs(db) {
				return why
			}
		}
		return fault.Moved("%q has gained a gene since the transaction's moment", db.Name)
	}
	return nil
}

// takeSnapshots fixes the snapshots of the databases during a pause; all is as in Coordinator.Paused. It returns the
// databases for which that has failed.
func (t *Tx) takeSnapshots(ctx context.Context, dbs []*pool.Database, all bool) (missed map[*pool.Database]error, err error) {
	missed = map[*pool.Database]error{}
	if len(dbs) < 2 {
		return missed, nil
	}
	var joined []*participant
	var reached []*pool.Database
	for _, db := range dbs {
		if p, err := t.joinAhead(ctx, db); err != nil {
			missed[db] = fault.OnShard(db.Name, err)
		} else {
			joined, reached = append(joined, p), append(reached, p.DB)
		}
	}
	errs := make([]error, len(joined))
	take := func() { atOnce(joined, func(i int, p *participant) { errs[i] = t.takeSnapshot(ctx, p) }) }
	var unpaused map[*pool.Database]error
	if t.coordinator.On() {
		unpaused, err = t.coordinator.Paused(ctx, reached, all, take)
	} else {
		take() // no transaction spans databases
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	together := &alignment{}
	for i, p := range joined {
		if p.taken {
			errs[i] = fault.Unavailable(p.Name, errors.New("its pool had no second connection, so it was read before the transaction's moment"))
		}
		if why := cmp.Or(err, fault.OnShard(p.Name, errs[i]), unpaused[p.DB]); why != nil {
			missed[p.DB] = why
		} else {
			p.aligned = together
		}
		if p.taken = true; all && p.aligned != nil {
			p.settledAt = t.locks
		}
	}
	return missed, cmp.Or(ctx.Err(), err)
}

// joinAhead joins a database that the caller may never use, so that its failure does not doom the transaction.
func (t *Tx) joinAhead(ctx context.Context, db *pool.Database) (*participant, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done {
		return nil, sql.ErrTxDone
	}
	isNew, doomed, doomedBy := t.ledger.serving(db) == nil, t.doomed, t.doomedBy
	p, err := t.joinLocked(ctx, db.Target())
	if t.doomed, t.doomedBy = doomed, doomedBy; err == nil && isNew {
		p.unused = true
	}
	return p, err
}

// takeSnapshot reads a table that is sure to be there. Home may have none.
func (t *Tx) takeSnapshot(ctx context.Context, p *participant) error {
	p.busy.Lock()
	defer p.busy.Unlock()
	query := "SELECT 1 FROM shardgene_shards LIMIT 1"
	switch {
	case t.coordinator.On():
		query = "SELECT 1 FROM shardgene_database"
	case p.DB != t.view.Home:
	case t.view.Dialect.RowLocks && (!p.unused || len(t.ledger.savepoints) > 0):
		query = "SELECT COUNT(*) FROM information_schema.schemata" // the statement below would commit the transaction
	default:
		if query = t.view.Dialect.TakeSnapshot; t.ledger.serverRefusesWrites {
			query += ", READ ONLY"
		}
	}
	_, err := p.conn.ExecContext(ctx, query)
	return err
}

func atOnce(participants []*participant, do func(int, *participant)) {
	var all sync.WaitGroup
	for i, p := range participants {
		all.Go(func() { do(i, p) })
	}
	all.Wait()
}

// Align makes sure that the transaction's snapshots of the databases show each transfer whole or not at all. If one of
// them is fixed already, it can only check that, and may return false.
func (t *Tx) Align(ctx context.Context, dbs []*pool.Database) (bool, error) {
	t.moment.mu.Lock()
	defer t.moment.mu.Unlock()
	if t.moment.wanted || t.serializable() || !t.coordinator.On() || len(dbs) < 2 {
		return true, nil
	}
	var joined []*participant
	for _, db := range dbs {
		_, err := t.Join(ctx, db.Target())
		if err == nil && t.unsettled(db) {
			err = t.Ask(db, func(conn dialect.Conn) error { return t.Settle(ctx, db, conn) })
		}
		if err != nil {
			return false, fault.OnShard(db.Name, err)
		}
		joined = append(joined, t.joined(db))
	}
	t.mu.Lock()
	fresh := !slices.ContainsFunc(joined, func(p *participant) bool { return p.taken })
	aligned := !slices.ContainsFunc(joined, func(p *participant) bool { return p.aligned == nil || p.aligned != joined[0].aligned })
	t.mu.Unlock()
	switch {
	case aligned:
		return true, nil
	case !fresh:
		return t.checkAligned(ctx, joined)
	}
	missed, err := t.takeSnapshots(ctx, dbs, false)
	for _, why := range missed {
		err = cmp.Or(err, why)
	}
	return err == nil, err
}

// checkAligned fixes the snapshots, and then checks that none lacks a transfer's mark.
func (t *Tx) checkAligned(ctx context.Context, joined []*participant) (bool, error) {
	seen, same, errs := make([]xa.Marks, len(joined)), make([]bool, len(joined)), make([]error, 2*len(joined))
	atOnce(joined, func(i int, p *participant) {
		errs[i] = fault.OnShard(p.Name, t.Ask(p.DB, func(conn dialect.Conn) (err error) {
			seen[i], err = xa.ReadMarks(ctx, conn)
			return err
		}))
	})
	atOnce(joined, func(i int, p *participant) {
		errs[len(joined)+i] = fault.OnShard(p.Name, t.view.Beside(ctx, p.Target, nil, func(ctx context.Context, conn dialect.Conn) (err error) {
			same[i], err = seen[i].Unchanged(ctx, conn)
			return err
		}))
	})
	err := errors.Join(errs...)
	t.mu.Lock()
	defer t.mu.Unlock()
	together, aligned := &alignment{}, err == nil && !slices.Contains(same, false)
	for _, p := range joined {
		if p.taken = true; aligned {
			p.aligned = together
		}
	}
	return aligned, err
}
