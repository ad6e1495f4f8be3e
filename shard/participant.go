package shard

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"sync"
	"time"
)

// participant is a transaction's part in one database.
type participant struct {
	target
	tx        databaseTx
	release   context.CancelFunc
	committed bool
	// began is the cluster's count of answers before its snapshot.
	began int64
	// busy is held while a merge reads: a connection has room for one open result.
	busy sync.Mutex
}

func (t *transaction) joinedLocked(db *database) *participant {
	for _, p := range t.participants {
		if p.db.sameAs(db) {
			return p
		}
	}
	return nil
}

func (t *transaction) joined(db *database) *participant {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.joinedLocked(db)
}

// join returns the transaction on the target's database, and begins it if need be.
func (t *transaction) join(ctx context.Context, to target) (*participant, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done {
		return nil, sql.ErrTxDone
	}
	if p := t.joinedLocked(to.db); p != nil {
		return p, nil
	}
	p, err := t.beginOn(ctx, to)
	if err == nil {
		t.participants = append(t.participants, p)
		for i := 0; i < len(t.savepoints) && err == nil; i++ {
			_, err = p.tx.ExecContext(ctx, t.savepoints[i].SQL)
		}
	}
	if err != nil && t.doomed == nil {
		t.doomed = err // on one database, Begin would have failed
	}
	return p, err
}

func (t *transaction) beginOn(ctx context.Context, to target) (p *participant, err error) {
	if p = &t.first.participant; len(t.participants) > 0 {
		p = &participant{}
	}
	p.target, p.began = to, t.cluster.answers.Load()
	if len(t.participants) == 0 && ctx.Done() == t.ctx.Done() {
		p.release = func() {}
		p.tx, err = to.db.begin(t.ctx, t.opts)
	} else {
		err = t.beginBounded(ctx, p)
	}
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return p, nil
}

// beginBounded gives up when ctx ends, although the transaction's own context may not.
func (t *transaction) beginBounded(ctx context.Context, p *participant) (err error) {
	life, release := context.WithCancel(t.ctx)
	defer context.AfterFunc(ctx, release)()
	stopTimer := func() bool { return true }
	if len(t.participants) > 0 {
		// Two transactions that hold each other's last connection would wait for ever.
		stopTimer = time.AfterFunc(t.cluster.cfg.ConnectTimeout, release).Stop
	}
	p.release = release
	if p.tx, err = p.db.begin(life, t.opts); !stopTimer() {
		err = &DatabaseError{Shard: p.name, unavailable: true, Err: fmt.Errorf(
			"no connection within %v for a transaction that holds another; retry it, or raise Pool.MaxOpen", t.cluster.cfg.ConnectTimeout)}
	}
	if err != nil {
		release()
	}
	return err
}
