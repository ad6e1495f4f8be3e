package shard

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// participant is a transaction's part in one database.
type participant struct {
	target
	// sharedWith holds the other pools that were found to reach the same database.
	sharedWith []*database
	tx         databaseTx
	release    context.CancelFunc
	// began is the cluster's count of answers before its snapshot.
	began int64
	// busy is held while a merge reads: a connection has room for one open result.
	busy sync.Mutex

	// failure is the error of a statement, until it is known whether that ended the transaction.
	failure error
	// rows is the last result, which may yet fail.
	rows *sql.Rows
	// called tells that a SELECT may have written, through a stored function.
	called bool
	// unseen tells that the caller holds a prepared statement, whose failures are not seen.
	unseen bool
	// disturbed tells that the last statement on the connection was the plugin's own.
	disturbed bool
	// committedEarly tells that the caller has committed it with a statement, such as DDL.
	committedEarly bool
	committed      bool
}

// note keeps the error of a statement that was sent through the participant, if there is one.
func (p *participant) note(err error) {
	if err != nil {
		p.failure = err
	}
}

// aside returns the connection for a query of the plugin's own.
func (p *participant) aside() databaseTx {
	p.disturbed = true
	return p.tx
}

// ask runs queries of the plugin's own in a participant.
func (t *transaction) ask(p *participant, queries func(dialect.Conn) error) error {
	p.busy.Lock()
	err := queries(p.tx)
	p.busy.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if p.disturbed = true; !errors.Is(err, errStale) {
		p.note(err)
	}
	return err
}

func (t *transaction) joined(db *database) *participant {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.serving(db)
}

func (t *transaction) wrote(db *database) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.written(t.serving(db)) != nil
}

// join returns the transaction on the target's database for the next statement, and begins it if need be.
func (t *transaction) join(ctx context.Context, to target) (*participant, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done {
		return nil, sql.ErrTxDone
	}
	if p := t.serving(to.db); p != nil {
		p.disturbed = false
		return p, nil
	}
	p, err := t.beginOn(ctx, to)
	if err == nil {
		t.participants = append(t.participants, p)
		for i := 0; i < len(t.savepoints) && err == nil; i++ {
			_, err = p.tx.ExecContext(ctx, t.savepoints[i].plan.SQL)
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
