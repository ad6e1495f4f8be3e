package txn

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/xa"
)

// In an atomic transaction the first participant is the commit point, and each
// later one is a branch, even for a read: a plain transaction cannot become one later.

// open begins a participant's transaction in its database.
func (t *Tx) open(ctx context.Context, db *pool.Database) (pool.Tx, error) {
	if !t.ledger.Atomic || len(t.ledger.participants) == 0 {
		return db.Begin(ctx, t.opts)
	}
	if t.id == "" {
		point, err := t.coordinator.Fit(ctx, t.ledger.participants[0].DB)
		if err != nil {
			return nil, err
		}
		t.id = xa.NewID(point.ID(), time.Now())
	}
	site, err := t.coordinator.Fit(ctx, db)
	if err != nil {
		return nil, err
	}
	conn, err := db.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return xa.Begin(ctx,
		xa.Start{Conn: conn, Site: site, ID: t.id, Place: len(t.ledger.participants), Options: t.opts, Timeout: t.view.Timeout})
}

// wantsHomeFirst reports whether home must be joined before the target, to become the commit point.
func (t *Tx) wantsHomeFirst(ctx context.Context, to pool.Target) bool {
	return t.ledger.Atomic && len(t.ledger.participants) == 0 && !to.DB.SameAs(t.view.Home) &&
		(route.HintsOf(ctx).CommitAtHome || route.HintsOf(t.ctx).CommitAtHome)
}

// commitAtomically commits an atomic transaction. Participants that only read commit first, as in any commit.
// Those that only hold locks commit after the writers. They are not prepared, since that would release their
// locks.
func (t *Tx) commitAtomically() error {
	var readers, lockers, writers []*participant
	for _, p := range t.ledger.participants {
		switch {
		case p.modified || p.called:
			writers = append(writers, p)
		case p.holdsLocks:
			lockers = append(lockers, p)
		default:
			readers = append(readers, p)
		}
	}
	point, twoPhase := t.ledger.participants[0], len(writers) > 1
	if twoPhase {
		isPoint := func(p *participant) bool { return p == point }
		readers, lockers, writers = slices.DeleteFunc(readers, isPoint), slices.DeleteFunc(lockers, isPoint), slices.DeleteFunc(writers, isPoint)
	}
	for _, p := range readers {
		if err := t.commit(p); err != nil {
			return rolledBack(p, err)
		}
		p.committed = true
	}
	for _, p := range lockers {
		// Ping it: if the connection is lost, so are its locks.
		if _, err := p.tx.ExecContext(t.ctx, "DO 0"); err != nil {
			return rolledBack(p, err)
		}
	}
	var err error
	if twoPhase {
		err = t.commitInTwoPhases(point, writers)
	} else {
		err = t.commitInOrder(writers)
	}
	if err != nil {
		return err
	}
	for _, p := range lockers {
		p.committed = t.commit(p) == nil // it has written nothing, so a failure does not matter
	}
	return nil
}

func (t *Tx) commitInTwoPhases(point *participant, writers []*participant) error {
	branches := make([]*xa.Branch, len(writers))
	for i, p := range writers {
		branches[i], _ = p.tx.(*xa.Branch)
	}
	if err := t.prepare(point, branches); err != nil {
		return rolledBack(point, err)
	}
	commitErr := t.commit(point)
	//nolint:errorlint // database/sql returns the context's error unwrapped only if it has sent nothing
	if commitErr != nil && (errors.Is(commitErr, sql.ErrTxDone) || commitErr == t.ctx.Err()) {
		return rolledBack(point, cmp.Or(t.ctx.Err(), commitErr))
	}
	// From here on only the decision may end the branches.
	for _, p := range append(writers, point) {
		p.committed = true
	}
	if commitErr == nil {
		_, _ = t.withinDeadline(func() error { xa.Finish(branches, true); return nil })
		return nil
	}
	commitErr = fault.OnShard(point.Name, commitErr)
	ended, err := t.withinDeadline(func() error {
		committed, err := t.coordinator.Conclude(t.id, branches, commitErr)
		if err == nil && !committed {
			return rolledBack(point, commitErr)
		}
		return err
	})
	if !ended {
		return &fault.OutcomeUnknownError{ID: string(t.id), Err: commitErr}
	}
	return err
}

// prepare runs the first phase under a timeout, since a hung server would keep the other participants' rows locked.
func (t *Tx) prepare(point *participant, branches []*xa.Branch) error {
	ctx, cancel := context.WithTimeout(t.ctx, t.view.Timeout)
	defer cancel()
	// A stored procedure may have ended the transaction unnoticed. The decision would then be autocommitted.
	if point.ranRoutine && !t.view.Dialect.InTransaction(ctx, point.tx) {
		return errors.New("a stored procedure has ended its transaction, and what that committed stays")
	}
	return cmp.Or(xa.Prepare(ctx, t.id, point.tx, branches), t.ctx.Err())
}

// MayDeadlock reports whether the statement could wait for a lock while the transaction holds one in another
// database.
func (t *Tx) MayDeadlock(ctx context.Context, r *route.Route) bool {
	locks := r.Writes() || r.Plan.Calls || t.serializable()
	if !t.ledger.Atomic || !locks || t.Patient(ctx) {
		return false
	}
	first := r.Target().DB
	return t.locksOutside(first) || slices.ContainsFunc(r.Legs, func(l route.Leg) bool { return !l.Shard.DB.SameAs(first) })
}

// serializable reports whether every read locks its rows.
func (t *Tx) serializable() bool { return t.opts != nil && t.opts.Isolation == sql.LevelSerializable }

func (t *Tx) locksOutside(db *pool.Database) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	own := t.ledger.serving(db)
	return slices.ContainsFunc(t.ledger.participants, func(p *participant) bool { return p != own && (p.holdsLocks || t.serializable()) })
}

func (t *Tx) watched(p *participant, statements func(dialect.Conn) error) error {
	gaveUp, err := t.coordinator.Site(p.DB).Watch(p.tx, t.coordinator.DeadlockTimeout, statements)
	if !gaveUp {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = cmp.Or(t.ended,
		fmt.Errorf("%w: %w: a statement on %q has waited for a lock while the transaction held others elsewhere; nothing of it is committed, "+
			"so retry it from its start; if the statement is merely slow, use shard.Patient(ctx)", fault.ErrDeadlock, fault.ErrRolledBack, p.Name))
	return t.ended
}

// releaseIfEndedLocked rolls back an atomic transaction that can no longer commit, since others may be waiting
// for its locks.
func (t *Tx) releaseIfEndedLocked() {
	if t.ledger.Atomic && t.ended != nil && !t.done {
		_ = t.rollBackLocked() // the caller already has the error that ended it
	}
}
