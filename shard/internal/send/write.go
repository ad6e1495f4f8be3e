package send

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// Each shard's tables need a write of their own, and the writes of one database take turns on its connection. The
// databases work at once if txn.Tx.WriteTogether allows it, and otherwise in the order of their locks.

const (
	// A write counts as waiting for a lock after leastPatience, if it has also taken twice as long as any other.
	leastPatience = 100 * time.Millisecond
	looksEvery    = leastPatience / 5
)

// queue is the legs of a write in one database.
type queue struct {
	legs []route.Leg
	// These are set by its goroutine before it reports.
	changed Affected
	err     error
	// began is when its current statement did, as the time since the write began.
	began atomic.Int64
	// These belong to the goroutine that waits for all.
	finished, yielded bool
}

func (q *queue) db() *pool.Database { return q.legs[0].Shard.DB }

// writing is one write to several shards.
type writing struct {
	*Sender
	s      *Session
	r      *route.Route
	queues []*queue
	began  time.Time
	// slowest is the time of the slowest statement that has ended.
	slowest atomic.Int64
	failed  atomic.Bool
}

func (e *Sender) execAcross(ctx context.Context, s *Session, r *route.Route) (Answer, error) {
	if err := joinAll(ctx, s, r); err != nil {
		return Answer{}, err
	}
	w := &writing{Sender: e, s: s, r: r, began: time.Now()}
	var dbs []*pool.Database
	inOrder := slices.SortedFunc(slices.Values(r.Legs), route.ByLockOrder)
	for _, legs := range runsOf(inOrder, func(a, b route.Leg) bool { return a.Shard.DB == b.Shard.DB }) {
		w.queues, dbs = append(w.queues, &queue{legs: legs}), append(dbs, legs[0].Shard.DB)
	}
	// An update of a few rows goes in order, since on a hot row it would often have to yield.
	large := r.Kind == route.Scatter || r.Plan.OnlyValues || len(r.Legs) > 2*len(dbs)
	if e.Schema.Dialect.RowLocks && large && len(dbs) > 1 && len(dbs) == len(pool.Distinct(dbs...)) {
		if how, end := s.Tx.WriteTogether(r, dbs, s.Step != nil && s.Step.Chosen != nil); how != txn.Never {
			w.together(ctx, how == txn.Yielding)
			end()
		}
	}
	var total Affected
	for _, q := range w.queues {
		if !q.finished || q.yielded {
			w.run(ctx, q)
		}
		total += q.changed
	}
	return Answer{Result: total}, w.firstError()
}

// firstError prefers the error that has ended the transaction to those that it has caused.
func (w *writing) firstError() (first error) {
	for _, q := range w.queues {
		if first = cmp.Or(first, q.err); errors.Is(q.err, fault.ErrDeadlock) {
			return q.err
		}
	}
	return first
}

func (w *writing) run(ctx context.Context, q *queue) {
	q.changed = 0
	for i := 0; i < len(q.legs) && !w.failed.Load(); i++ {
		began, stmt := time.Since(w.began), w.r.StatementOf(&q.legs[i])
		q.began.Store(int64(began))
		err := w.s.Tx.Send(ctx, q.db(), w.r, func(conn dialect.Conn) error {
			result, err := conn.ExecContext(ctx, stmt.SQL, stmt.Args...)
			if err != nil {
				return err
			}
			n, err := result.RowsAffected()
			q.changed += Affected(n)
			return err
		})
		if err != nil {
			q.err = w.onDatabase(q.legs[i].Shard.Name, err)
			w.failed.Store(true)
		}
		if took := int64(time.Since(w.began) - began); took > w.slowest.Load() {
			w.slowest.Store(took)
		}
	}
}

// together runs the queues at once. If one waits and yields is true, all later ones are undone, and left for afterwards.
func (w *writing) together(ctx context.Context, yields bool) {
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	done, looks := make(chan *queue), time.NewTicker(looksEvery)
	defer looks.Stop()
	// Only the queues before kept may hold their locks.
	kept := len(w.queues)
	for started, busy := 0, 0; started < kept || busy > 0; {
		for ; started < kept && busy < w.MaxFanOut; started, busy = started+1, busy+1 {
			go func(q *queue) {
				w.run(running, q)
				done <- q
			}(w.queues[started])
		}
		select {
		case q := <-done:
			if q.finished, busy = true, busy-1; errors.Is(q.err, fault.ErrDeadlock) {
				cancel() // the rollback that others wait for must not wait for these
			}
		case <-looks.C:
			if at := w.waiting(started); yields && at >= 0 {
				kept = min(kept, at+1)
			}
		}
		for _, q := range w.queues[kept:] {
			if q.finished && !q.yielded {
				if err := w.s.Tx.Yield(ctx, q.db()); err != nil {
					q.err = cmp.Or(q.err, w.onDatabase(q.legs[0].Shard.Name, err))
					w.failed.Store(true)
				}
				q.yielded = true
			}
		}
	}
}

// waiting returns the index of the first queue that seems to wait for a lock while a later one has finished, or -1.
func (w *writing) waiting(started int) int {
	patience := max(leastPatience, 2*time.Duration(w.slowest.Load()))
	for i, q := range w.queues[:started] {
		if !q.finished && time.Since(w.began)-time.Duration(q.began.Load()) > patience &&
			slices.ContainsFunc(w.queues[i:], func(later *queue) bool { return later.finished }) {
			return i
		}
	}
	return -1
}
