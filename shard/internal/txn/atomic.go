package txn

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/xa"
)

// In an atomic transaction, home's part is a plain transaction and the commit point. So a dead shard never keeps home's
// rows locked. A shard's part is a branch, even for a read or as the first, since a plain transaction cannot become one
// later. Without home, the first participant is the commit point.

// beginsPlainly reports whether the next participant, in that database, needs no branch.
func (t *Tx) beginsPlainly(db *pool.Database) bool {
	switch home := t.view.Home; {
	case !t.ledger.Atomic:
		return true
	case len(t.ledger.participants) > 0:
		return t.awaitsHome && db.SameAs(home)
	default:
		// Home cannot decide unless the branch's id names it.
		t.awaitsHome = !db.SameAs(home) && !t.staysOnShards && t.coordinator.IsFit(db) && t.coordinator.IsFit(home)
		return !t.awaitsHome
	}
}

// name gives the transaction its id before its first branch, which begins in next.
func (t *Tx) name(ctx context.Context, next *pool.Database, plain bool) error {
	first, home := next, t.view.Home
	if len(t.ledger.participants) > 0 {
		first = t.ledger.participants[0].DB
	} else {
		t.id = "" // an earlier first participant has failed
	}
	if plain || t.id != "" {
		return nil
	}
	site, err := t.coordinator.Fit(ctx, first)
	if err != nil {
		return err
	}
	point := site.ID()
	if t.awaitsHome || (!first.SameAs(home) && !next.SameAs(home) && t.coordinator.IsFit(home)) {
		point = xa.Joint(t.coordinator.Site(home).ID(), point)
	}
	t.id = xa.NewID(point, time.Now())
	return nil
}

func (t *Tx) beginBranch(ctx context.Context, p *participant) (pool.Tx, error) {
	site, err := t.coordinator.Fit(ctx, p.DB)
	if err != nil {
		return nil, err
	}
	conn, err := p.DB.Connect(ctx)
	if err != nil {
		return nil, err
	}
	branch, err := xa.Begin(ctx, xa.Start{Conn: conn, Site: site, ID: t.id, Place: p.place, Options: t.opts, Timeout: t.view.Timeout})
	if err != nil {
		return nil, err
	}
	return branch, nil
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
		case !p.unused:
			readers = append(readers, p)
		}
	}
	point, twoPhase := t.point, len(writers) > 1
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
		if _, err := p.conn.ExecContext(t.ctx, "DO 0"); err != nil {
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
	if err := t.prepare(point, writers, branches); err != nil {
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
		_, _ = t.await(nil, func() error { xa.Finish(branches, true); return nil })
		return nil
	}
	commitErr = fault.OnShard(point.Name, commitErr)
	ended, err := t.await(nil, func() error {
		committed, err := t.coordinator.Conclude(t.id, t.coordinator.Site(point.DB), branches, commitErr)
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
func (t *Tx) prepare(point *participant, writers []*participant, branches []*xa.Branch) error {
	ctx, cancel := context.WithTimeout(t.ctx, t.view.Timeout)
	defer cancel()
	// A stored procedure may have ended the transaction unnoticed. The decision would then be autocommitted.
	if point.ranRoutine && !t.view.Dialect.InTransaction(ctx, &point.conn) {
		return errors.New("a stored procedure has ended its transaction, and what that committed stays")
	}
	if err := xa.Mark(ctx, t.id, t.toMark(point, writers)); err != nil {
		return err
	}
	return cmp.Or(xa.Prepare(ctx, t.id, &point.conn, branches), t.ctx.Err())
}

// toMark returns the parts of a transfer. A checkout has none, since home's gate can pause it.
func (t *Tx) toMark(point *participant, writers []*participant) (parts []xa.Part) {
	for _, p := range append([]*participant{point}, writers...) {
		if p.changedShard || ((p.modified || p.called) && !point.DB.SameAs(t.view.Home)) {
			parts = append(parts, xa.Part{Site: t.coordinator.Site(p.DB), Conn: &p.conn})
		}
	}
	if len(parts) < 2 {
		return nil
	}
	return parts
}

// releaseIfEndedLocked rolls back an atomic or deadlocked transaction that can no longer commit, since others may be waiting
// for its locks.
func (t *Tx) releaseIfEndedLocked() {
	if t.ended != nil && !t.done && (t.ledger.Atomic || errors.Is(t.ended, fault.ErrDeadlock)) {
		_ = t.rollBackLocked() // the caller already has the error that ended it
	}
}
