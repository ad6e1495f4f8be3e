package shard

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"sync"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/replay"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// transaction begins on a database when a statement first needs it. It may
// read any number of them, but write to or lock only one.
type transaction struct {
	conn
	ctx  context.Context
	opts *sql.TxOptions

	mu sync.Mutex
	ledger
	// relied holds the writes that the commit must check; see guard.go.
	relied []leg
	// doomed is the error that makes Commit roll back. ended is set as well if a server has rolled its part back.
	doomed, ended error
	done          bool

	// first is room for the usual transaction on one shard, which then needs no further memory.
	first struct {
		participant  participant
		participants [1]*participant
		writes       [1]write
		relied       [1]leg
	}
}

func (c *conn) begin(ctx context.Context, opts *sql.TxOptions) *transaction {
	t := &transaction{conn: *c, ctx: ctx, opts: opts}
	t.tx, t.participants, t.writes, t.relied = t, t.first.participants[:0], t.first.writes[:0], t.first.relied[:0]
	return t
}

func (t *transaction) doom(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.doomed = cmp.Or(t.doomed, err)
}

func (t *transaction) nonAtomic(ctx context.Context) bool {
	return hintsOf(ctx).nonAtomic || hintsOf(t.ctx).nonAtomic
}

// ready fails if the transaction is over. After a server has rolled it back, that
// server would commit each further statement by itself.
func (t *transaction) ready(plan *sqlplan.Plan) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done {
		return sql.ErrTxDone
	}
	if plan.Tableless && plan.Reads(sqlplan.LastStatement) {
		return t.ended // asking the server would replace what the statement is after
	}
	return t.settleLocked()
}

// admit checks that the transaction may run the routed statement.
func (t *transaction) admit(ctx context.Context, r *route) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.memory.doubtful && r.plan.Reads(sqlplan.InsertID) {
		t.confirmInsertIDLocked(ctx)
	}
	err := t.ledger.admit(r, writes(r) && t.nonAtomic(ctx))
	if errors.Is(err, ErrCrossShardWrite) {
		return cmp.Or(t.checkReliedLocked(), err) // the first write may have gone to a shard that its gene has left
	}
	return err
}

// confirmInsertIDLocked asks whether the connection has the id that its last INSERT reported.
func (t *transaction) confirmInsertIDLocked(ctx context.Context) {
	var id int64
	m := &t.memory
	if m.insertID.on != nil && m.reportedID > 0 && t.cluster.dialect.InsertIDQuery != "" {
		m.insertID.on.note(dialect.One(ctx, m.insertID.on.aside(), t.cluster.dialect.InsertIDQuery, &id))
	}
	m.insertID.lost, m.doubtful = id == 0 || id != m.reportedID, false
}

// record enters a statement that was sent, with its error, and returns the error for the caller.
func (t *transaction) record(ctx context.Context, r *route, out outcome, err error) error {
	e := effect{failed: err != nil, changed: -1, insertID: -1}
	switch {
	case err != nil:
		e.changed = 0
	case out.result != nil:
		e.changed, _ = out.result.RowsAffected()
		e.insertID, _ = out.result.LastInsertId()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for to := range r.targets() {
		if p := t.serving(to.db); p != nil {
			p.rows = out.rows
			if len(r.slots) < 2 || r.plan.Kind != sqlplan.Read {
				p.note(err) // each part of a merged read has noted its own
			}
		}
	}
	if refusal := t.ledger.record(r, e, writes(r) && t.nonAtomic(ctx)); refusal != nil {
		t.doomed = cmp.Or(t.doomed, refusal)
		out.discard()
		return cmp.Or(err, refusal)
	}
	if writes(r) {
		t.relyLocked(r)
	}
	return err
}

func (t *transaction) failedOn(db *database, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.serving(db).note(err)
}

// forgetLastStatement is for a statement of GORM's in whose place another was run. It accepts a nil transaction.
func (t *transaction) forgetLastStatement() {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.memory.lastStatement, t.memory.lastRead, t.memory.lastWrite = keptOn(nil), keptOn(nil), keptOn(nil)
	}
}

// savepoint applies a savepoint statement to every database in the transaction.
func (t *transaction) savepoint(ctx context.Context, plan *sqlplan.Plan) error {
	t.mu.Lock()
	if !t.applySavepoint(plan) {
		t.mu.Unlock()
		return t.unknownSavepoint(ctx, plan)
	}
	defer t.mu.Unlock()
	for _, p := range t.participants {
		if _, err := p.tx.ExecContext(ctx, plan.SQL); err != nil {
			// The SQLite dialector drops this error.
			t.doomed = errors.Join(t.doomed, err)
			return err
		}
	}
	return nil
}

// unknownSavepoint has home give the error that one database would.
func (t *transaction) unknownSavepoint(ctx context.Context, plan *sqlplan.Plan) error {
	p, err := t.join(ctx, t.unrouted())
	if err == nil {
		_, err = p.tx.ExecContext(ctx, plan.SQL)
	}
	if err == nil {
		err = refuse(ErrUnsupported, "", "the savepoint was set out of the plugin's sight, so only one database has it", "set it with SavePoint")
		t.doom(err)
	}
	return err
}

// joinByHand returns the participant for a statement that the caller prepares and
// runs out of the plugin's sight. It counts as a write, which may have failed.
func (t *transaction) joinByHand(ctx context.Context, r *route) (*participant, error) {
	p, err := t.join(ctx, r.unrouted)
	if err != nil {
		return nil, err
	}
	if err := t.record(ctx, r, outcome{}, nil); err != nil {
		return nil, err
	}
	t.forgetLastStatement()
	t.mu.Lock()
	defer t.mu.Unlock()
	p.unseen = true
	return p, nil
}

// StmtContext completes gorm.Tx. Without it, a PrepareStmt session would leave the transaction.
func (t *transaction) StmtContext(ctx context.Context, stmt *sql.Stmt) *sql.Stmt {
	type binder interface {
		StmtContext(context.Context, *sql.Stmt) *sql.Stmt
	}
	// Its text is not known.
	r := route{plan: &sqlplan.Plan{Kind: sqlplan.Write}, unrouted: t.unrouted()}
	p, err := t.joinByHand(ctx, &r)
	if err == nil {
		if tx, ok := p.tx.(binder); ok {
			return tx.StmtContext(ctx, stmt)
		}
		err = refuse(ErrUnsupported, "", "home's pool cannot bind a prepared statement to its transaction", "run the statement through GORM")
	}
	t.doom(err)
	return replay.FailingStatement()
}
