package pool

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// A probe is a small query that waits for no lock. It shows whether a database hangs, and whether its address has
// come to lead to another server. A database hangs if it answers neither probes nor statements. So a slow
// statement is no hang.

const (
	// HangTime is the least time within which a hang is noticed. A shorter one would cut writes during a hiccup.
	HangTime = 5 * time.Second
	// ticksPerHang is the number of probes in that time.
	ticksPerHang = 5
	// Lifetime is the default for the connections of a pool that is opened here.
	Lifetime = 3 * time.Minute
)

// health is the state of a database on a server. A side pool shares that of its main pool.
type health struct {
	// awake is done, with ErrUnavailable as its cause, while the database hangs.
	awake atomic.Pointer[span]
	// answered is set by each answer, and cleared at each tick.
	answered atomic.Bool
	// probes counts those in flight.
	probes  atomic.Int32
	probing sync.Once
	closed  atomic.Bool
	// findsSockets is true once the driver is known to show them.
	findsSockets atomic.Bool

	mu sync.Mutex
	// ours holds the pools to this database that were opened here.
	ours []*sql.DB
	// sockets has those of the tracked pools.
	sockets map[*net.Conn]bool
	// last is the answer to the last probe.
	last dialect.Role
	// movedAt, unless zero, is the time before which a connection may lead to a former primary.
	movedAt time.Time
}

// span is a time during which a database does not hang.
type span struct {
	context.Context
	end context.CancelCauseFunc
}

func newHealth() *health {
	h := &health{sockets: map[*net.Conn]bool{}}
	h.wake()
	return h
}

func (h *health) wake() {
	ctx, end := context.WithCancelCause(context.Background())
	h.awake.Store(&span{ctx, end})
}

// Awake returns a context that is done once the database hangs. It accepts a nil Database.
func (d *Database) Awake() context.Context {
	if d == nil || d.health == nil {
		return context.Background()
	}
	return d.health.awake.Load().Context
}

// KeepProbing probes home and each shard's database in the background, unless that is under way already. A hang is
// noticed within the time given, or HangTime if that is longer.
func (s *Set) KeepProbing(jobs *background.Jobs, within time.Duration) {
	for _, db := range append([]*Database{s.Home}, s.databases...) {
		if db.health != nil && db.SQL != nil {
			db.health.probing.Do(func() {
				jobs.Go(func(ctx context.Context) { db.keepProbing(ctx, jobs, max(within, HangTime)/ticksPerHang) })
			})
		}
	}
}

// keepProbing counts ticks and not time, so that a pause of this process is not taken for a hang. Probes overlap,
// so that one lost connection is not either.
func (d *Database) keepProbing(ctx context.Context, jobs *background.Jobs, tick time.Duration) {
	h, silent := d.health, 0
	var probes sync.WaitGroup
	defer probes.Wait()
	for !h.closed.Load() {
		// A full pool is left alone for as long as its statements are answered.
		if suspect := silent > 0; suspect || d.control != nil || d.reserve.held.Load() || !d.Full() {
			probes.Go(func() { d.probe(ctx, tick, suspect) })
		}
		if background.Pause(ctx, tick) != nil {
			return
		}
		h.mu.Lock()
		if silent++; h.answered.Swap(false) {
			silent = 0
		}
		if silent >= ticksPerHang-1 {
			d.cutLocked()
		}
		h.renewLocked(d.limits.lifetime(), tick)
		h.mu.Unlock()
		jobs.Note(background.Job{Name: "probe", Database: d.Name}, context.Cause(d.Awake()))
	}
}

func (d *Database) probe(ctx context.Context, tick time.Duration, suspect bool) {
	ctx, cancel := context.WithTimeout(ctx, (ticksPerHang-1)*tick)
	defer cancel()
	h, own := d.health, connector(nil)
	defer h.probes.Add(-1)
	switch overlaps := h.probes.Add(1) > 1; {
	case d.control != nil:
		own = d.control.Conn
	case suspect || overlaps: // the reserved connection may be stuck, or lost
		own = d.connectPastQueue
	}
	var role dialect.Role
	err := d.onSpare(ctx, own, func(conn *sql.Conn) (err error) {
		if role, err = dialect.RoleOf(ctx, conn); err == nil && role.ReadOnly {
			return ErrReadOnly
		}
		return err
	})
	known := err == nil || errors.Is(err, ErrReadOnly)
	if !known && !dialect.Answered(err) {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.answered.Store(true)
	moved := known && h.last.Address != "" && role != h.last
	if moved && role.Address != h.last.Address && h.probes.Load() > 1 {
		d.cutLocked() // the former server has left a probe unanswered
	}
	if d.Awake().Err() != nil {
		h.wake()
		h.movedAt = time.Now() // the idle connections may lead to a server that is gone
	}
	if moved && !role.ReadOnly {
		h.movedAt = time.Now()
	}
	if known {
		h.last = role
	}
}

// cutLocked fails the statements in flight, and all further ones until the next wake.
func (d *Database) cutLocked() {
	d.health.awake.Load().end(fault.Unavailable(d.Name, dialect.ErrHangs))
	for socket := range d.health.sockets {
		_ = (*socket).Close()
	}
	clear(d.health.sockets)
}

// note takes the outcome of a statement.
func (h *health) note(err error) {
	switch {
	case err == nil && !h.answered.Load():
		h.answered.Store(true)
	case err != nil && dialect.ReadOnlyServer(err):
		h.mu.Lock()
		defer h.mu.Unlock()
		h.movedAt = time.Now()
	}
}

// renewLocked makes our pools close their connections from before movedAt, by a lifetime that grows from then on.
func (h *health) renewLocked(usual, least time.Duration) {
	if h.movedAt.IsZero() {
		return
	}
	lifetime := max(time.Since(h.movedAt), least)
	if lifetime > Lifetime || (usual > 0 && lifetime > usual) {
		lifetime, h.movedAt = usual, time.Time{}
	}
	for _, pool := range h.ours {
		pool.SetConnMaxLifetime(lifetime)
	}
}

// Adopt gives a pool to this database its lifetime, and makes it follow a failover.
func (d *Database) Adopt(pool *sql.DB) {
	if h := d.health; h != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.ours = append(h.ours, pool)
		pool.SetConnMaxLifetime(d.limits.lifetime())
	}
}

// disown undoes Adopt.
func (d *Database) disown(pool *sql.DB) {
	if h := d.health; h != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.ours = slices.DeleteFunc(h.ours, func(own *sql.DB) bool { return own == pool })
	}
}
