package shard

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// transaction begins on a database when a statement first needs it. It may
// read any number of them, but write to or lock only one.
type transaction struct {
	conn
	ctx  context.Context
	opts *sql.TxOptions

	mu           sync.Mutex
	participants []*participant
	writers      []target
	lastWriter   target
	savepoints   []*sqlplan.Plan // replayed on databases that join later
	// session is the database whose connection holds state, such as a SET.
	session *database
	// relied holds the writes that the commit must check; see guard.go.
	relied []leg
	// stored holds the genes of the old numbers that it has stored.
	stored map[oldNumber]int
	// doomed is the error that makes Commit roll back.
	doomed error
	done   bool

	// first is room for the usual transaction on one shard, which then needs no further memory.
	first struct {
		participant  participant
		participants [1]*participant
		writers      [1]target
		relied       [1]leg
	}
}

func (c *conn) begin(ctx context.Context, opts *sql.TxOptions) *transaction {
	t := &transaction{conn: *c, ctx: ctx, opts: opts}
	t.tx, t.participants, t.writers, t.relied = t, t.first.participants[:0], t.first.writers[:0], t.first.relied[:0]
	return t
}

func (t *transaction) doom(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.doomed == nil {
		t.doomed = err
	}
}

// mark and undo take back the claims of a statement that had no effect. Both accept a nil transaction.
func (t *transaction) mark() (writers int) {
	if t == nil {
		return 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.writers)
}

func (t *transaction) undo(writers int) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.writers = t.writers[:min(writers, len(t.writers))]
	t.relied = slices.DeleteFunc(t.relied, func(l leg) bool { return !slices.Contains(t.writers, l.slot.target()) })
}

// admit checks that the transaction may run the routed statement, and notes its writes.
func (t *transaction) admit(ctx context.Context, r *route) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done {
		return sql.ErrTxDone
	}
	if r.plan.Tableless && t.lastWriter.db != nil {
		r.unrouted = t.lastWriter // where LAST_INSERT_ID() means something
	}
	var buffer [4]target
	targets := append(buffer[:0], r.target())
	for i := 1; i < len(r.slots); i++ {
		targets = append(targets, r.slots[i].target())
	}
	if err := t.checkSession(r, targets); err != nil {
		return err
	}
	if r.vacuous || (r.plan.Kind != sqlplan.Write && !r.plan.Locks) {
		return nil
	}
	writers := t.writers
	for _, to := range targets {
		if len(writers) > 0 && !writers[0].db.sameAs(to.db) && !hintsOf(ctx).nonAtomic && !hintsOf(t.ctx).nonAtomic {
			return cmp.Or(t.checkReliedLocked(), error(crossShardWrite(r, writers[0].name, to.name)))
		}
		if !slices.Contains(writers, to) {
			writers = append(writers, to)
		}
	}
	t.writers, t.lastWriter = writers, targets[len(targets)-1]
	return nil
}

func crossShardWrite(r *route, first, second string) *RefusalError {
	remedy := "write each owner's rows by themselves"
	if first == Home || second == Home {
		remedy = `if GORM is saving a loaded association, leave it out with Omit("User") or the like; otherwise use two transactions`
	}
	return &RefusalError{
		Err: ErrCrossShardWrite, Table: r.table(), Cause: fmt.Sprintf("one transaction would write to or lock both %q and %q", first, second),
		Remedy: remedy + ", or give up atomicity with shard.NonAtomicWrites(ctx)",
	}
}

func sessionInTransaction(r *route) error {
	return refuse(ErrUnsupported, r.table(), "the transaction has a statement such as SET, which would reach only one of its databases",
		"put the setting in the DSNs, or run the transaction on a Place.DB")
}

// checkSession keeps a transaction that changes its connection's state on that one connection.
func (t *transaction) checkSession(r *route, targets []target) error {
	session := t.session
	if r.plan.Kind == sqlplan.Session && session == nil {
		session = r.unrouted.db
		for _, p := range t.participants {
			targets = append(targets, p.target)
		}
	}
	if session != nil && slices.ContainsFunc(targets, func(to target) bool { return !to.db.sameAs(session) }) {
		return sessionInTransaction(r)
	}
	t.session = session
	return nil
}

// savepoint applies a savepoint statement to every database in the transaction.
func (t *transaction) savepoint(ctx context.Context, plan *sqlplan.Plan) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	at := len(t.savepoints) - 1
	for at >= 0 && t.savepoints[at].Savepoint != plan.Savepoint {
		at--
	}
	switch {
	case plan.Kind == sqlplan.Savepoint:
		t.savepoints = append(t.savepoints, plan)
	case at < 0:
		return fmt.Errorf("shard: savepoint %q does not exist; set it with SavePoint first", plan.Savepoint)
	case plan.Kind == sqlplan.RollbackTo:
		t.savepoints = t.savepoints[:at+1]
	default:
		t.savepoints = t.savepoints[:at]
	}
	for _, p := range t.participants {
		if _, err = p.tx.ExecContext(ctx, plan.SQL); err != nil {
			// The SQLite dialector drops this error.
			t.doomed = errors.Join(t.doomed, err)
			return err
		}
	}
	return nil
}

// StmtContext completes gorm.Tx. Without it, a PrepareStmt session would leave the transaction.
func (t *transaction) StmtContext(ctx context.Context, stmt *sql.Stmt) *sql.Stmt {
	type binder interface {
		StmtContext(context.Context, *sql.Stmt) *sql.Stmt
	}
	if p := t.joined(t.unrouted().db); p != nil {
		if tx, ok := p.tx.(binder); ok {
			return tx.StmtContext(ctx, stmt)
		}
	}
	return stmt
}
