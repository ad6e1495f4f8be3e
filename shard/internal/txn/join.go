package txn

import (
	"cmp"
	"context"
	"database/sql"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// Join returns the connection on which the next statement reaches the target, and begins a participant there
// if need be.
func (t *Tx) Join(ctx context.Context, to pool.Target) (pool.Conn, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done {
		return nil, sql.ErrTxDone
	}
	p, err := t.joinLocked(ctx, to)
	if err != nil {
		return nil, err
	}
	p.disturbed, p.unused = false, false
	return &p.conn, nil
}

func (t *Tx) joinLocked(ctx context.Context, to pool.Target) (*participant, error) {
	if p := t.ledger.serving(to.DB); p != nil {
		return p, nil
	}
	if t.wantsHomeFirst(ctx, to) {
		if err := t.view.HomeProblem(); err != nil {
			return nil, err
		}
		if _, err := t.joinLocked(ctx, t.view.Home.Target()); err != nil {
			return nil, fault.OnShard(pool.HomeName, err)
		}
	}
	p := t.newParticipant(to)
	if err := t.begin(ctx, p, len(t.ledger.participants) == 0); err != nil {
		t.failedToBegin(to.DB, err)
		return nil, err
	}
	t.enter(p)
	for _, savepoint := range t.ledger.savepoints {
		if _, err := p.conn.ExecContext(ctx, savepoint.plan.SQL); err != nil {
			err = p.named(err)
			t.doomLocked(err)
			return nil, err
		}
	}
	return p, nil
}

// DoWithout forgives a failed BEGIN in a database whose genes turned out to be elsewhere, so the transaction
// can still commit.
func (t *Tx) DoWithout(db *pool.Database) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.doomedBy == db {
		t.doomed, t.doomedBy = nil, nil
	}
}

// JoinAll joins the targets. It takes their connections in that order, so that two transactions seldom wait for each
// other's. Pools without a limit keep nobody waiting, and are joined at once.
func (t *Tx) JoinAll(ctx context.Context, targets []pool.Target) error {
	err := t.joinAtOnce(ctx, targets)
	for i := 0; i < len(targets) && err == nil; i++ {
		_, err = t.Join(ctx, targets[i])
		err = fault.OnShard(targets[i].Name, err)
	}
	return err
}

func (t *Tx) joinAtOnce(ctx context.Context, targets []pool.Target) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var missing []pool.Target
	for _, to := range targets {
		if t.ledger.serving(to.DB) == nil && !slices.ContainsFunc(missing, func(other pool.Target) bool { return other.DB.SameAs(to.DB) }) {
			missing = append(missing, to)
		}
	}
	if t.done || len(missing) < 2 || !t.view.Dialect.Networked || len(t.ledger.savepoints) > 0 || t.wantsHomeFirst(ctx, missing[0]) ||
		slices.ContainsFunc(missing, func(to pool.Target) bool { return to.DB.SQL == nil || to.DB.Limited() }) {
		return nil
	}
	before, point, awaitsHome := len(t.ledger.participants), t.point, t.awaitsHome
	errs := make([]error, len(missing))
	for i, to := range missing {
		p := t.newParticipant(to)
		if errs[i] = t.name(ctx, to.DB, p.plain); errs[i] != nil {
			break
		}
		t.enter(p)
	}
	added := t.ledger.participants[before:]
	if len(added) == len(missing) {
		atOnce(added, func(i int, p *participant) { errs[i] = t.begin(ctx, p, before+i == 0) })
	}
	failed := slices.IndexFunc(errs, func(err error) bool { return err != nil })
	if failed < 0 {
		return nil
	}
	for _, p := range added {
		if p.conn.Conn != nil {
			_, _ = t.await(p.DB, p.rollBack) // it has done nothing
		}
	}
	t.ledger.participants, t.point, t.awaitsHome = t.ledger.participants[:before], point, awaitsHome
	t.failedToBegin(missing[failed].DB, errs[failed])
	return fault.OnShard(missing[failed].Name, errs[failed])
}

// failedToBegin dooms the transaction, since on one database its Begin would have failed.
func (t *Tx) failedToBegin(db *pool.Database, err error) {
	if t.doomed == nil {
		t.doomed, t.doomedBy = err, db
	}
}

// newParticipant returns the next one, which has not begun yet.
func (t *Tx) newParticipant(to pool.Target) *participant {
	p := &t.first.participant
	if len(t.ledger.participants) > 0 || p.DB != nil {
		p = &participant{}
	}
	if p.Target, p.began, p.plain = to, t.view.RefreshSeq(), t.beginsPlainly(to.DB); !p.plain {
		t.branches++
		p.place = t.branches
	}
	return p
}

func (t *Tx) enter(p *participant) {
	if len(t.ledger.participants) == 0 || p.plain {
		t.point, t.awaitsHome = p, t.awaitsHome && !p.plain
	}
	t.ledger.participants = append(t.ledger.participants, p)
}

func (t *Tx) begin(ctx context.Context, p *participant, isFirst bool) (err error) {
	if endless := t.ctx.Done() == nil; isFirst && p.plain && ctx.Done() == t.ctx.Done() && (endless || !t.view.HasStamps()) {
		p.clock.stoppable = endless
		p.tx, p.release, err = p.DB.Begin(t.ctx, t.opts)
	} else {
		err = t.beginBounded(ctx, p, isFirst)
	}
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	p.conn = pool.Watched{Conn: p.tx, DB: p.DB}
	p.DB.NoteServed(ctx)
	return nil
}

// beginBounded begins a participant, and gives up if the statement's context ends before the transaction's does.
func (t *Tx) beginBounded(ctx context.Context, p *participant, isFirst bool) (err error) {
	life, release := t.lifeOf(p)
	defer context.AfterFunc(ctx, release)()
	stopWatching := func() error { return nil }
	if !isFirst {
		stopWatching = t.view.WatchWait(p.Target, t.ledger.databases(), t.deadlocks.Ties, release)
	}
	p.release = release
	if err = t.name(life, p.DB, p.plain); err == nil && p.plain {
		p.tx, _, err = p.DB.Begin(life, t.opts) // release ends it
	} else if err == nil {
		p.tx, err = t.beginBranch(life, p)
	}
	if err = cmp.Or(stopWatching(), err); err != nil {
		release()
	}
	return err
}
