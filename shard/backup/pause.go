package backup

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/xa"
)

// A pause keeps the databases from changing in any way that ties one to another. Copies that are taken during it fit
// together, even if they are some milliseconds apart. On MySQL it holds back four things:
//
//   - Atomic commits. Those under way end first, so no branch is prepared. A dump would lack such a branch, and a
//     replay of the binary log would stop at its commit.
//   - Changes of look-up entries. Every row then has its entry, and no value passes from one shard to another.
//   - Hand-overs of genes.
//   - Beats and the journal of migrations, so that no copy has seen more of another than that has.
//
// Transactions within one database go on. FLUSH TABLES WITH READ LOCK would stop those too, but it needs a privilege that managed
// servers withhold, and waits for every running statement. On SQLite a pause simply takes each file's write lock.

const (
	// usualPause is the default for the longest pause, unless the operator's own command runs in it.
	usualPause = 900 * time.Millisecond
	// lockWait is the part of a pause that may go to waiting for a lock or a prepared branch.
	lockWait = 400 * time.Millisecond
	// patience is how long pauses are tried. It outlasts the recovery of a frozen process's transaction.
	patience = 2 * xa.Patience
	// leastTries is for dumps that each take longer than that.
	leastTries = 3
)

var (
	errBusy = errors.New("the databases are busy")
	// errTooShort is from a pause that has run out after it had all its locks.
	errTooShort = fmt.Errorf("%w or slow, and the pause has run out", errBusy)
	// errAgain is from a try that counts its own repeats.
	errAgain = errors.New("another moment is needed")
)

// pause says what to do in one.
type pause struct {
	limit time.Duration
	// settled, if set, is called once no branch is prepared, and may still write. during is called once all is held.
	settled, during func(context.Context) error
}

// holder is a pause's connections to one database. Row locks and table locks cannot share one.
type holder struct {
	rows, tables *sql.Conn
	// gates are the SELECTs that take the row locks, and locked are the tables to lock.
	gates, locked []string
	site          *xa.Site
}

// retryPause calls try until no transaction is in its way. Meanwhile it finishes those that are in doubt, since no instance
// may be running.
func (c *cluster) retryPause(ctx context.Context, try func() error) error {
	var sites xa.Sites
	var recoveries []*xa.Recovery
	for _, db := range c.Databases() {
		sites = append(sites, xa.NewSite(c.Topology, db))
	}
	for _, s := range sites {
		recoveries = append(recoveries, &xa.Recovery{Site: s, Sites: sites, Timeout: c.Topology.Timeout})
	}
	for giveUp, tries := time.Now().Add(patience), 1; ; tries++ {
		switch err := try(); {
		case errors.Is(err, errAgain):
			giveUp = time.Now().Add(patience)
		case !errors.Is(err, errBusy):
			return err
		case time.Now().After(giveUp) && tries >= leastTries:
			return fmt.Errorf("backup: %d tries have found no moment: %w; see shardgene transactions list, or try again later", tries, err)
		}
		for i := 0; i < len(recoveries) && c.atomic; i++ {
			_, _ = recoveries[i].Round(ctx, time.Now()) // the next try reports what is left
		}
		if err := background.Pause(ctx, max(usualPause, c.lastPause)); err != nil { // writers get at least half of the time
			return err
		}
	}
}

// pause runs one, and returns how long it took. It fails with errBusy if another try may succeed.
func (c *cluster) pause(ctx context.Context, p pause) (took time.Duration, err error) {
	holders := make([]holder, len(c.databases))
	var began time.Time
	defer func() {
		for _, h := range holders {
			h.release()
		}
		took = time.Since(began)
		c.lastPause = took
	}()
	onAll := func(ctx context.Context, step func(*holder, context.Context) error) error {
		return each(ctx, c.databases, func(ctx context.Context, i int, _ *database) error { return step(&holders[i], ctx) })
	}
	connecting, cancel := context.WithTimeout(ctx, 2*c.Topology.Timeout)
	defer cancel()
	err = each(connecting, c.databases, func(ctx context.Context, i int, db *database) error { return c.connect(ctx, db, &holders[i]) })
	if began = time.Now(); err != nil {
		return 0, err
	}
	bounded, cancel := context.WithTimeout(ctx, p.limit)
	defer cancel()
	if !c.dialect.Networked {
		// Home comes last, as it does for a writer with a look-up value.
		for i, h := range slices.Backward(holders) {
			if err := h.lockFile(ctx); err != nil {
				return 0, busyIfContended(c.databases[i].wrap(err))
			}
		}
		return 0, p.during(bounded)
	}
	err = inOrder(bounded,
		func(ctx context.Context) error {
			return onAll(ctx, func(h *holder, ctx context.Context) error { return h.closeGates(ctx, p.limit) })
		},
		func(ctx context.Context) error {
			return onAll(ctx, func(h *holder, ctx context.Context) error { return h.outwaitBranches(ctx, began.Add(lockWait)) })
		},
		p.settled,
		func(ctx context.Context) error { return onAll(ctx, (*holder).lockTables) })
	if err != nil && ctx.Err() == nil && bounded.Err() != nil {
		err = errBusy
	}
	if err != nil {
		return 0, busyIfContended(err)
	}
	if err := p.during(bounded); errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return 0, errTooShort
	} else if err != nil {
		return 0, err
	}
	// A connection that was lost meanwhile has lost its locks too.
	return 0, onAll(ctx, func(h *holder, ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, lockWait)
		defer cancel()
		return cmp.Or(execAll(ctx, h.rows, "COMMIT"), execAll(ctx, h.tables, "UNLOCK TABLES"))
	})
}

// inOrder runs the steps that are not nil, until one fails.
func inOrder(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if step == nil {
			continue
		}
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func busyIfContended(err error) error {
	if dialect.Contended(err) || dialect.Interrupted(err) {
		return fmt.Errorf("%w: %w", errBusy, err)
	}
	return err
}

// connect opens the holder's connections, and finds out what it must lock.
func (c *cluster) connect(ctx context.Context, db *database, h *holder) (err error) {
	if h.rows, err = db.pool.Conn(ctx); err != nil || !c.dialect.Networked {
		return err
	}
	if h.tables, err = db.pool.Conn(ctx); err != nil {
		return err
	}
	names, err := c.dialect.Tables(ctx, h.tables)
	for _, name := range names {
		isEntries := strings.HasPrefix(name, "shardgene_lookup_") && !strings.HasSuffix(name, "_at")
		if isEntries || name == history.TableName || name == "shardgene_migrations" {
			h.locked = append(h.locked, dialect.Quote(name)+" READ")
		}
	}
	if slices.Contains(names, "shardgene_genes") {
		h.gates = append(h.gates, "FROM shardgene_genes WHERE version > 0"+dialect.NoLimit+" LOCK IN SHARE MODE")
	}
	if c.atomic && slices.Contains(names, "shardgene_database") {
		h.gates, h.site = append(h.gates, xa.AllDecisions), &xa.Site{Pool: db.pool}
	}
	return err
}

func (h *holder) lockFile(ctx context.Context) error {
	return execAll(ctx, h.rows, fmt.Sprint("PRAGMA busy_timeout = ", lockWait.Milliseconds()), "BEGIN IMMEDIATE")
}

func (h *holder) closeGates(ctx context.Context, limit time.Duration) error {
	// If this process freezes, the server ends the pause by closing the connections.
	settings := fmt.Sprintf("SET wait_timeout = %d, lock_wait_timeout = 1, innodb_lock_wait_timeout = 1", int(limit.Seconds())+2)
	statements := []string{settings, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "BEGIN"}
	for _, gate := range h.gates {
		statements = append(statements, fmt.Sprintf("SELECT /*+ MAX_EXECUTION_TIME(%d) */ 1 %s", lockWait.Milliseconds(), gate))
	}
	return cmp.Or(execAll(ctx, h.tables, settings), execAll(ctx, h.rows, statements...))
}

func (h *holder) outwaitBranches(ctx context.Context, until time.Time) error {
	for h.site != nil {
		switch branches, err := h.site.Prepared(ctx); {
		case errors.Is(err, xa.ErrNotSetUp) || (err == nil && len(branches) == 0):
			return nil
		case dialect.Denied(err):
			return refuse("its account may not run XA RECOVER; run GRANT XA_RECOVER_ADMIN ON *.* for it")
		case err != nil:
			return err
		case time.Now().After(until):
			return fmt.Errorf("%w: %s is in doubt", errBusy, branches[0].Transaction)
		}
		if err := background.Pause(ctx, time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (h *holder) lockTables(ctx context.Context) error {
	if len(h.locked) == 0 {
		return nil
	}
	err := execAll(ctx, h.tables, "LOCK TABLES "+strings.Join(h.locked, ", "))
	if dialect.DatabaseDenied(err) {
		return refuse("%v; grant its account LOCK TABLES", err)
	}
	return err
}

// release closes the connections, and with them any lock that is still held.
func (h holder) release() {
	for _, conn := range []*sql.Conn{h.rows, h.tables} {
		if conn != nil {
			pool.Discard(conn)
		}
	}
}
