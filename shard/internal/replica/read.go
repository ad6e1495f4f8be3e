package replica

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// Read is one statement that may use replicas. It is safe for concurrent use.
type Read struct {
	replicas *Replicas
	call     *Call
	writes   *Writes

	mu    sync.Mutex
	asked []Asked
}

// Asked is a replica that a statement was sent to. It mirrors shard.ReplicaRead.
type Asked struct {
	Name string
	Lag  time.Duration
	Err  error
}

// NewRead begins a statement. If call is nil, the statement gets a Call of its own.
func (r *Replicas) NewRead(call *Call, writes *Writes) *Read {
	if call == nil {
		call = new(Call)
	}
	return &Read{replicas: r, call: call, writes: writes}
}

// Never is a value for Try's since that no replica satisfies.
const Never = math.MaxInt64

// Try runs queries on a replica of the primary that is current as of the RefreshSeq since. The queries must
// read all their rows before they return. If answered is false, the caller runs them on the primary. Try
// accepts a nil Read.
func (r *Read) Try(ctx context.Context, primary *pool.Database, since int64,
	queries func(context.Context, *pool.Database) error) (answered bool, err error) {
	if r == nil {
		return false, nil
	}
	s := r.replicas.byPrimary[primary]
	if s == nil {
		return false, nil
	}
	s.hinted.Add(1)
	if r.writes.has(primary) {
		since = Never
	}
	now := time.Now()
	m := r.call.choose(s, func(m *member) bool {
		h := m.health.Load()
		return h.err == nil && h.lag(now) <= r.replicas.maxLag && h.asOf.RefreshSeq >= since
	})
	if m == nil {
		return false, nil
	}
	asked := Asked{Name: m.name, Lag: m.health.Load().lag(now)}
	err = m.watched(ctx, queries)
	// Any other error may be specific to the replica, such as a column that is not replicated yet, so the primary
	// is tried.
	if err == nil || ctx.Err() != nil || fault.IsRefusal(err) {
		m.reads.Add(1)
		r.note(asked)
		return true, err
	}
	m.failures.Add(1)
	if dialect.Unreachable(err) {
		m.fail(err)
	}
	r.call.leave(s, errors.Is(err, errSilent))
	asked.Err = err
	r.note(asked)
	return false, nil
}

// Spares reports whether the statement is using a replica instead of this primary. It accepts a nil Read.
func (r *Read) Spares(primary *pool.Database) bool {
	return r != nil && r.call.isOnReplica(r.replicas.byPrimary[primary])
}

func (r *Read) note(asked Asked) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.asked, func(a Asked) bool { return a.Name == asked.Name }); i < 0 {
		r.asked = append(r.asked, asked)
	} else if r.asked[i].Err == nil {
		r.asked[i] = asked
	}
}

// Asked lists each replica that the statement was sent to. It accepts a nil Read.
func (r *Read) Asked() []Asked {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(slices.Values(r.asked), func(a, b Asked) int { return strings.Compare(a.Name, b.Name) })
}
