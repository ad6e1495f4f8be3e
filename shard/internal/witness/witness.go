// Package witness notices a database that has gone back in time, by a restore or a failover that lost writes.
//
// Package history has the terms. Home and the shards' databases are witnesses of each other, and of the stores. A store
// is no witness, since it is rightly kept when all the others are restored. Neither is this process's memory.
//
// Three invariants:
//  1. A verdict follows from the records alone, so every instance reaches it, and none outlives a restore of all.
//  2. Nothing is written to the record of a database that has lost history, and no sighting of it is replaced, until the
//     loss is accepted.
//  3. A database is found behind only by a read that began after its witness had answered.
package witness

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// StoreName is the name of every store that is not also home or a shard's database.
const StoreName = "store"

// supersededFor outlasts two readings of a member.
const supersededFor = 15 * time.Second

// Member is a pool to a database, or a store. Several members, called twins, may reach the same database.
type Member struct {
	// Name is home's, that of the pool's first shard, or StoreName.
	Name string
	Book history.Book
	// State reports whether the database is known to be the cluster's, and whether it holds any of its rows.
	State func() (ours, inUse bool)
	// Changed, if set, is called when the member's problem has come or gone. It must not block.
	Changed func()

	link    atomic.Pointer[history.Link]
	watcher history.Watcher
	page    atomic.Pointer[page]
	verdict atomic.Pointer[verdict]
}

// page is a member's page, and when it was asked for.
type page struct {
	history.Page
	asked time.Time
}

// verdict is the outcome of a look that began at that time. err is nil for a sound database.
type verdict struct {
	began time.Time
	loss  history.Loss
	err   error
	// demoted and unwitnessed tell two problems that are no loss.
	demoted, unwitnessed bool
	// grewAt is when the loss last grew, which shows that another server gets the database's beats.
	grewAt time.Time
}

// Watch is one instance's view of all members. It is safe for concurrent use.
type Watch struct {
	// Timeout limits one read.
	Timeout time.Duration
	Logger  *slog.Logger

	id string
	// looking is a lock that lets callers share a look.
	looking chan struct{}
	closed  atomic.Bool

	mu                sync.Mutex
	databases, stores []*Member
}

// New returns a watch without members.
func New(timeout time.Duration, logger *slog.Logger) *Watch {
	return &Watch{Timeout: timeout, Logger: logger, id: newKeeperID(), looking: make(chan struct{}, 1)}
}

// SetDatabases sets home, which comes first, and the shards' databases.
func (w *Watch) SetDatabases(members []*Member) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.databases = members
}

// AddStore watches a store, unless link is nil. in is the database that holds it, or nil for one with its own pool.
func (w *Watch) AddStore(link *history.Link, in *Member) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if link == nil || slices.ContainsFunc(w.stores, func(m *Member) bool { return m.link.Load() == link }) {
		return
	}
	m := in
	if m == nil {
		m = &Member{Name: StoreName, Book: link, State: func() (bool, bool) { return true, false }}
		w.stores = append(w.stores, m)
	}
	if m.link.Swap(link) == nil {
		m.watcher.Check = func(ctx context.Context) error { return w.checkStore(ctx, m) }
	}
	link.Watch(&m.watcher)
}

// Members returns home and the shards' databases, and the stores that have their own pools.
func (w *Watch) Members() (databases, stores []*Member) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clip(w.databases), slices.Clip(w.stores)
}

// Problem returns why the member must not be used, or nil. It runs no query, and accepts a nil Member.
func (m *Member) Problem() error { return m.latest().err }

// Loss returns what the member has lost and nobody has accepted yet, or zero.
func (m *Member) Loss() history.Loss { return m.latest().loss }

// Unwitnessed reports whether the member is refused only because none of its witnesses is up.
func (m *Member) Unwitnessed() bool { return m.latest().unwitnessed }

// Superseded reports whether the member is an old copy of a database that others still use.
func (m *Member) Superseded() bool { return time.Since(m.latest().grewAt) < supersededFor }

func (m *Member) latest() verdict {
	if m != nil {
		if v := m.verdict.Load(); v != nil {
			return *v
		}
	}
	return verdict{}
}

// Page returns what the member said last.
func (m *Member) Page() history.Page { return cmp.Or(m.page.Load(), &page{}).Page }

func (m *Member) read(ctx context.Context, timeout time.Duration) (*page, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	asked := time.Now()
	read, err := m.Book.Read(ctx)
	if err != nil {
		return nil, fault.OnShard(m.Name, err)
	}
	return &page{read, asked}, nil
}

// Check reads the member, and returns its problem, or the error of the read.
func (w *Watch) Check(ctx context.Context, m *Member) error {
	read, err := m.read(ctx, w.Timeout)
	if err != nil {
		return err
	}
	return cmp.Or(w.Note(ctx, m, read.Page, read.asked), m.Problem())
}

// checkStore is Check for a store, which may go on once it has skipped what it lost. An accepted loss counts too: if the
// store skipped it while a dump was loading, the rest of the dump has undone that.
func (w *Watch) checkStore(ctx context.Context, m *Member) error {
	if err := w.Check(ctx, m); err != nil && m.Loss().At == 0 && !m.Unwitnessed() {
		return err
	}
	return m.skipAhead(ctx, cmp.Or(m.Loss(), m.Page().Accepted))
}

func (m *Member) skipAhead(ctx context.Context, loss history.Loss) error {
	if link := m.link.Load(); link != nil && loss.At != 0 {
		if err := link.SkipAhead(ctx, loss); !history.IsMissing(err) { // home need not have a store's tables
			return fault.OnShard(m.Name, err)
		}
	}
	return nil
}

// Note takes a page that the caller has read, and brings the member's verdict up to date. It queries nothing, unless the
// database may have been restored, or its verdict may have changed.
func (w *Watch) Note(ctx context.Context, m *Member, read history.Page, asked time.Time) error {
	now, before := &page{read, asked}, m.page.Load()
	if before != nil && before.asked.After(asked) {
		return nil
	}
	if v := m.verdict.Load(); v != nil && before.Where == now.Where && before.ReadOnly == now.ReadOnly && before.Beat.At <= now.Beat.At {
		if again := w.known().judge(m, now); (again.err == nil) == (v.err == nil) && again.loss.At <= v.loss.At {
			m.page.CompareAndSwap(before, now)
			return nil
		}
	}
	select {
	case w.looking <- struct{}{}:
		defer func() { <-w.looking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if m.latest().began.After(asked) {
		return nil
	}
	return w.look(ctx, w.Timeout, nil, m).errs[m]
}

// Look reads home and the shards' databases, and gives each its verdict. It returns the errors of those that did not answer.
func (w *Watch) Look(ctx context.Context) (failed map[*Member]error) {
	return w.look(ctx, w.Timeout, nil).errs
}

// known returns the databases' last pages.
func (w *Watch) known() *survey {
	databases, _ := w.Members()
	s := &survey{databases: databases, members: databases, pages: map[*Member]*page{}, errs: map[*Member]error{}}
	for _, m := range databases {
		s.pages[m] = m.page.Load()
	}
	return s
}

// look is Look, also for further members. A witness that does not answer counts with its last page. Those that
// have failed before are not asked again.
func (w *Watch) look(ctx context.Context, timeout time.Duration, failed map[*Member]error, further ...*Member) *survey {
	began, s := time.Now(), w.known()
	for _, m := range further {
		if !slices.Contains(s.members, m) {
			s.members = append(s.members, m)
		}
	}
	var mu sync.Mutex
	maps.Copy(s.errs, failed)
	atOnce(s.answered(), func(m *Member) {
		read, err := m.read(ctx, timeout)
		mu.Lock()
		defer mu.Unlock()
		if s.errs[m] = err; err == nil {
			s.pages[m] = read
		}
	})
	found := map[*Member]*page{}
	atOnce(s.answered(), func(m *Member) {
		read, v := s.pages[m], s.judge(m, s.pages[m])
		var err error
		if v.err != nil { // it may only have answered before a beat that its witness has seen
			if read, err = m.read(ctx, timeout); err == nil {
				v = s.judge(m, read)
			}
		}
		if err == nil {
			w.publish(m, read, v, began)
		}
		mu.Lock()
		defer mu.Unlock()
		found[m], s.errs[m] = read, err
	})
	for _, m := range s.answered() {
		s.pages[m] = found[m]
	}
	return s
}

func (w *Watch) publish(m *Member, read *page, v verdict, began time.Time) {
	w.mu.Lock()
	before := m.latest()
	if before.began.After(began) {
		w.mu.Unlock()
		return
	}
	if v.began = began; before.loss.At != 0 && v.loss.At > before.loss.At {
		v.grewAt = began
	} else if v.loss.At != 0 {
		v.grewAt = before.grewAt
	}
	m.page.Store(read)
	m.verdict.Store(&v)
	w.mu.Unlock()
	if (before.err == nil) == (v.err == nil) && (before.loss.At == 0) == (v.loss.At == 0) {
		return
	}
	switch {
	case v.err == nil:
		w.Logger.Info("shardgene: a database's history is in order again", "database", m.Name)
	case v.demoted:
		w.Logger.Warn("shardgene: a DSN leads to a former primary", "database", m.Name)
	case m.Name == StoreName:
		w.Logger.Warn("shardgene: a store has lost history, so its leases and counters skip ahead", "loss", Describe(v.loss))
	default:
		w.Logger.Error("shardgene: a database is refused", "database", m.Name, "error", v.err)
	}
	if m.Changed != nil {
		m.Changed()
	}
}

func atOnce(members []*Member, do func(*Member)) {
	var all sync.WaitGroup
	for _, m := range members {
		all.Go(func() { do(m) })
	}
	all.Wait()
}
