package xa

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// A pause holds commits back while readers take their snapshots, so that none of those shows half a transaction. It
// closes gates, which are locks that the commits need:
//
//   - In each database, a shared lock on the range of the marks. It waits for the transfers under way, and keeps out
//     new ones.
//   - At home, if checkouts must pause too, an exclusive lock on the row that each decision locks as shared. The
//     branches that home has decided are then settled.

const (
	fromOwnRow = "FROM shardgene_database WHERE format = 1"

	// AllDecisions is the end of a SELECT that waits for the decisions under way in a database, and keeps out new ones.
	AllDecisions = fromOwnRow + " FOR UPDATE"

	// longestPause is enforced by the reader. If that freezes, the server closes its connections after a further second.
	longestPause = time.Second
	// gateWait is the wait for one gate. stuckWait replaces it where recent pauses have waited in vain.
	gateWait  = 400 * time.Millisecond
	stuckWait = 40 * time.Millisecond

	beforeGate = "SET @shardgene_wait = @@wait_timeout, @shardgene_level = @@transaction_isolation, " +
		"wait_timeout = 2, SESSION transaction_isolation = 'REPEATABLE-READ', autocommit = 0"
	afterGate = "SET autocommit = 1, wait_timeout = @shardgene_wait, SESSION transaction_isolation = @shardgene_level, " +
		"@shardgene_wait = RELEASE_ALL_LOCKS()"
)

var errPauseOver = fmt.Errorf("the snapshots took longer than the %v for which commits may be paused", longestPause)

// pauses lets the readers of one instance share their pauses.
type pauses struct {
	mu sync.Mutex
	// next gathers the readers that arrive while another pause is running.
	next *pause

	// running is held through a pause and the rest after it. It guards stuckUntil.
	running    sync.Mutex
	stuckUntil map[*Site]time.Time
}

type pause struct {
	// gates has one for each database, by its site's id.
	gates map[string]*gate
	all   bool

	readers       sync.WaitGroup
	begun, ended  chan struct{}
	gatesReopened atomic.Bool
}

// gate is a pause's connection to one database.
type gate struct {
	*Site
	conn     *sql.Conn
	giveBack func(error)
	// err is why the pause does not cover the database. busy is true if a further try may succeed.
	err  error
	busy bool
}

// Paused calls takeSnapshots while no transfer between the databases is committing. If all is true, no transaction
// between home and them is either. It returns the databases for which that could not be ensured, with the reasons.
func (c *Coordinator) Paused(ctx context.Context, dbs []*pool.Database, all bool, takeSnapshots func()) (map[*pool.Database]error, error) {
	p := c.joinPause(dbs, all)
	select {
	case <-p.begun:
		takeSnapshots()
	case <-ctx.Done():
	}
	late := p.gatesReopened.Load()
	p.readers.Done()
	select {
	case <-p.ended:
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	missed := map[*pool.Database]error{}
	for _, db := range dbs {
		switch g := p.gates[c.Site(db).ID()]; {
		case g == nil:
			missed[db] = fault.Unavailable(db.Name, errors.New("it has not been set up for atomic commit, or has not answered"))
		case g.err != nil:
			missed[db] = g.err
		case late:
			missed[db] = fault.Unavailable(db.Name, errPauseOver)
		}
	}
	return missed, nil
}

func (c *Coordinator) joinPause(dbs []*pool.Database, all bool) *pause {
	c.pauses.mu.Lock()
	defer c.pauses.mu.Unlock()
	if c.pauses.next == nil {
		c.pauses.next = &pause{gates: map[string]*gate{}, begun: make(chan struct{}), ended: make(chan struct{})}
		go c.runPause(c.pauses.next)
	}
	p := c.pauses.next
	for _, db := range dbs {
		if s := c.Site(db); s.ID() != "" {
			p.gates[s.ID()] = &gate{Site: s}
		}
	}
	p.all = p.all || all
	p.readers.Add(1)
	return p
}

func (c *Coordinator) runPause(p *pause) {
	c.pauses.running.Lock()
	defer c.pauses.running.Unlock()
	c.pauses.mu.Lock()
	c.pauses.next = nil
	c.pauses.mu.Unlock()

	gates := slices.SortedFunc(maps.Values(p.gates), func(a, b *gate) int { return cmp.Compare(a.ID(), b.ID()) })
	for giveUp, done := time.Now().Add(c.topology.Timeout), false; !done; {
		c.connect(gates)
		began := time.Now()
		ctx, cancel := context.WithTimeout(context.Background(), longestPause)
		c.closeGates(ctx, gates, p.all)
		if done = !c.worthAnotherTry(gates, giveUp); done {
			close(p.begun)
			go func() { p.readers.Wait(); cancel() }()
			<-ctx.Done()
			p.gatesReopened.Store(true)
		}
		cancel()
		if eachOpen(gates, (*gate).reopen); done {
			close(p.ended)
		}
		time.Sleep(time.Since(began)) // writers get at least half of the time
	}
}

// eachOpen calls do for all gates that have a connection, at once.
func eachOpen(gates []*gate, do func(*gate)) {
	var all sync.WaitGroup
	for _, g := range gates {
		if g.conn != nil {
			all.Go(func() { do(g) })
		}
	}
	all.Wait()
}

// connect readies a connection for each gate, and waits for the other instances' pauses. Pauses that overlapped
// could keep a gate closed for ever.
func (c *Coordinator) connect(gates []*gate) {
	ctx, cancel := context.WithTimeout(context.Background(), c.topology.Timeout)
	defer cancel()
	var all sync.WaitGroup
	for _, g := range gates {
		all.Go(func() {
			conn, giveBack, err := c.topology.Borrow(ctx, g.db)
			if g.conn, g.giveBack, g.err, g.busy = conn, giveBack, nil, false; err != nil {
				g.err = fault.Unavailable(g.Name, fmt.Errorf("no second connection for a pause of the commits: %w", err))
			}
		})
	}
	all.Wait()
	var first *gate
	if i := slices.IndexFunc(gates, func(g *gate) bool { return g.conn != nil }); i >= 0 {
		first = gates[i]
		first.exec(ctx, fmt.Sprintf("%s, @shardgene_turn = GET_LOCK('shardgene pause %s', 3)", beforeGate, first.ID()))
	}
	eachOpen(gates, func(g *gate) {
		if g != first {
			g.exec(ctx, beforeGate)
		}
	})
}

func (c *Coordinator) closeGates(ctx context.Context, gates []*gate, all bool) {
	var home *gate
	for _, g := range gates {
		// From the top, since new marks mostly sort last, and would otherwise keep the scan from ending.
		c.closeGate(ctx, g, fromMarks+" ORDER BY id DESC"+dialect.NoLimit+" FOR SHARE")
		if g.ID() == c.Sites[0].ID() {
			home = g
		}
	}
	if !all {
		return
	}
	if home != nil {
		c.closeGate(ctx, home, AllDecisions)
	}
	withHome := home != nil && home.err == nil
	eachOpen(gates, func(g *gate) {
		// Without home, a checkout that stays in doubt tears nothing.
		if err := c.Settle(ctx, g.db, g.db.Watch(g.conn), true); withHome {
			g.fail(err)
		}
	})
}

func (c *Coordinator) closeGate(ctx context.Context, g *gate, rest string) {
	wait := gateWait
	if time.Now().Before(c.pauses.stuckUntil[g.Site]) {
		wait = stuckWait
	}
	g.exec(ctx, fmt.Sprintf("SELECT /*+ MAX_EXECUTION_TIME(%d) */ 1 %s", wait.Milliseconds(), rest))
}

// worthAnotherTry reports whether a gate was busy, as after a process has died in its commit. One that stays busy is
// stuck. Later pauses then go on without it at once, so that it holds up no reader of the other databases.
func (c *Coordinator) worthAnotherTry(gates []*gate, giveUp time.Time) (again bool) {
	for _, g := range gates {
		switch now := time.Now(); {
		case !g.busy:
			delete(c.pauses.stuckUntil, g.Site)
		case now.Before(giveUp) && now.After(c.pauses.stuckUntil[g.Site]):
			again = true
		default:
			c.pauses.stuckUntil[g.Site] = now.Add(c.topology.Timeout)
		}
	}
	return again
}

func (g *gate) exec(ctx context.Context, statement string) {
	if g.err == nil {
		_, err := g.db.Watch(g.conn).ExecContext(ctx, statement)
		g.fail(err)
	}
}

func (g *gate) fail(err error) {
	switch {
	case err == nil || g.err != nil:
	case dialect.TableDenied(err) || dialect.ReadOnlyServer(err):
		g.err = fault.Refuse(fault.ErrUnsupported, "", fmt.Sprintf("commits cannot be paused on %q: %v", g.Name, err),
			"connect to its primary, with an account that has UPDATE or LOCK TABLES there")
	case dialect.Interrupted(err) || dialect.Contended(err) || errors.Is(err, context.DeadlineExceeded):
		g.busy = true
		g.err = fault.Unavailable(g.Name, errors.New("a commit there does not end, so it cannot be read at one moment with "+
			"other databases; see shardgene transactions list, and close the connections of any frozen process"))
	default:
		g.err = fault.Unavailable(g.Name, err)
	}
}

// reopen releases the gate. If that fails, the gate may have been open for some time already.
func (g *gate) reopen() {
	ctx, cancel := context.WithTimeout(context.Background(), longestPause)
	defer cancel()
	_, err := g.db.Watch(g.conn).ExecContext(ctx, afterGate)
	if g.fail(err); err != nil {
		pool.Discard(g.conn)
	}
	g.giveBack(err)
}
