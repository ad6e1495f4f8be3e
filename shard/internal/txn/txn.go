// Package txn runs one transaction of the application's over several databases.
//
// A participant is the transaction's part in one database. It begins when a statement first needs that
// database. The [Ledger] records what was sent through each participant, and judges the next statement
// by that; it does no I/O. A [Tx] is a Ledger with connections. A transaction is doomed when it can no longer commit.
// It is atomic when it may write any number of databases, and commits them by the protocol of package xa.
//
// Four invariants:
//  1. The ledger holds what has happened, never what is expected to.
//  2. Only one participant writes or locks, unless the transaction is atomic, or the caller has given up atomicity.
//  3. Commit returns nil only if every participant has committed.
//  4. Once a server has ended its part, nothing more is sent, and nothing commits.
package txn

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"sync"

	"github.com/shardgene/shardgene/shard/internal/deadlock"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/xa"
)

// Tx is a transaction. It is safe for concurrent use, and must not be copied after Init.
type Tx struct {
	ctx  context.Context
	opts *sql.TxOptions
	view topology.View
	// coordinator is nil without atomic commit, and deadlocks without row locks. id is set with the first branch.
	coordinator *xa.Coordinator
	deadlocks   *deadlock.Detector
	id          xa.ID
	// point is the commit point so far.
	point    *participant
	branches int
	// staysOnShards is true if the caller does not expect to reach home. awaitsHome is true if it has begun with a
	// branch, so that home can still become its commit point.
	staysOnShards, awaitsHome bool

	mu              sync.Mutex
	ledger          Ledger
	uncheckedWrites Writes
	moment          moment
	// waiterID is empty until it writes to several databases at once.
	waiterID string
	// locks counts the times that it has taken locks.
	locks int
	// doomed is the error that makes Commit roll back. ended is the error of a part that a server has rolled back.
	doomed, ended error
	// doomedBy is the database in which BEGIN failed, if that is the only reason for doomed.
	doomedBy *pool.Database
	done     bool

	// first is inline storage, which saves allocations for the usual transaction on one shard.
	first struct {
		participant  participant
		participants [1]*participant
		writes       [1]write
	}
}

// Init readies a zero Tx. It begins nothing yet.
func (t *Tx) Init(ctx context.Context, opts *sql.TxOptions, shards *topology.Topology, c *xa.Coordinator, d *deadlock.Detector) {
	t.coordinator, t.deadlocks = c, d
	t.ledger.readOnly = opts != nil && opts.ReadOnly
	t.ledger.serverRefusesWrites = t.ledger.readOnly && shards.Dialect.Networked
	t.ledger.Atomic = c.On() && !route.HintsOf(ctx).NonAtomic && !t.ledger.readOnly
	t.ctx, t.opts, t.view = ctx, opts, topology.View{Topology: shards, Held: t}
	t.ledger.participants, t.ledger.writes = t.first.participants[:0], t.first.writes[:0]
	// Below REPEATABLE READ each statement has a moment of its own, and above it each read takes locks.
	level := t.isolation()
	if route.HintsOf(ctx).Consistent && level != sql.LevelSerializable ||
		t.ledger.serverRefusesWrites && (level == sql.LevelDefault || level == sql.LevelRepeatableRead) {
		t.wantMoment()
	}
}

// StayOnShards says that the transaction is not expected to reach home. That saves a round trip on its first shard.
// If it does reach home, that shard is the commit point.
func (t *Tx) StayOnShards() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.staysOnShards = true
}

// JudgeStatementsAlone applies the one-writer rule to each later statement separately. Use it when this
// transaction replaces several separate ones.
func (t *Tx) JudgeStatementsAlone() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ledger.alone = true
}

// Owners finds the owners of genes through the transaction's own connections, where it has them.
func (t *Tx) Owners() *topology.View { return &t.view }

// Doom makes Commit roll back and return err. Use it for an error that one database would not have given, so
// that a caller who ignores it cannot commit the rest. It accepts a nil transaction.
func (t *Tx) Doom(err error) {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.doomLocked(err)
		t.releaseIfEndedLocked()
	}
}

func (t *Tx) doomLocked(err error) { t.doomed, t.doomedBy = cmp.Or(t.doomed, err), nil }

func (t *Tx) nonAtomic(ctx context.Context, r *route.Route) bool {
	return r.Writes() && (route.HintsOf(ctx).NonAtomic || route.HintsOf(t.ctx).NonAtomic)
}

// Ready fails if the transaction is over. Call it before routing, which may use the transaction's connections.
func (t *Tx) Ready(ctx context.Context, plan *sqlplan.Plan) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.readyLocked(ctx, plan)
}

func (t *Tx) readyLocked(ctx context.Context, plan *sqlplan.Plan) error {
	if t.done {
		return sql.ErrTxDone
	}
	if plan.Tableless && plan.Reads(sqlplan.LastStatement) {
		return t.ended // a query now would overwrite the value that the statement reads
	}
	return t.checkOpenLocked(ctx)
}

// Admit is Ledger.Admit for the transaction.
func (t *Tx) Admit(ctx context.Context, r *route.Route) (*route.Route, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ledger.memory.doubtful && r.Plan.Reads(sqlplan.InsertID) {
		t.confirmInsertIDLocked(ctx)
	}
	// A look-up on the way here may have met a deadlock, and still have found its row on another shard.
	if err := t.readyLocked(ctx, r.Plan); err != nil {
		return nil, err
	}
	r, err := t.ledger.Admit(r, t.nonAtomic(ctx, r))
	if errors.Is(err, fault.ErrCrossShardWrite) {
		// The two may differ only because a gene has moved since the first write.
		err = cmp.Or(t.checkWritesLocked(ctx), err)
	}
	return r, err
}

// confirmInsertIDLocked asks whether the connection has the id that its last INSERT reported.
func (t *Tx) confirmInsertIDLocked(ctx context.Context) {
	var id int64
	m, query := &t.ledger.memory, t.view.Dialect.InsertIDQuery
	if p := m.insertID.on; p != nil && m.reportedID > 0 && query != "" {
		p.note(dialect.One(ctx, p.forOwnQuery(), query, &id))
	}
	m.insertID.lost, m.doubtful = id == 0 || id != m.reportedID, false
}

// Record records a statement that was sent. rows is its result, if that is still open. It returns an error if
// the statement has broken a rule in a way that Admit could not foresee.
func (t *Tx) Record(ctx context.Context, r *route.Route, e Effect, rows *sql.Rows) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.releaseIfEndedLocked()
	sent := true
	for to := range r.Targets() {
		p := t.ledger.serving(to.DB)
		if p == nil {
			sent = false
			continue
		}
		if r.Writes() || r.Plan.Calls || r.Plan.NamedLock {
			t.noteLockLocked(p)
		}
		p.replaceRows(rows)
		if len(r.Legs) < 2 {
			p.note(e.Err) // with several, Send has noted each leg's own
		}
	}
	if err := t.ledger.Record(r, e, t.nonAtomic(ctx, r)); err != nil {
		t.doomLocked(err)
		return err
	}
	if r.Writes() && sent && t.view.Dialect.Fence {
		t.uncheckedWrites.Note(r)
	}
	return nil
}

// ForgetLastStatement must be called after replacing or skipping a statement, since ROW_COUNT() and the like
// no longer describe it. It accepts a nil transaction.
func (t *Tx) ForgetLastStatement() {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		m, lost := &t.ledger.memory, locatedOn(nil)
		m.lastStatement, m.lastRead, m.lastWrite, m.foundRows = lost, lost, lost, nil
	}
}

// NoteFoundRows keeps the answer to FOUND_ROWS() until the next statement.
func (t *Tx) NoteFoundRows(count int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ledger.memory.foundRows = &count
}

// FoundRows returns the count from NoteFoundRows, if it still applies.
func (t *Tx) FoundRows() (count int64, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if found := t.ledger.memory.foundRows; found != nil {
		return *found, true
	}
	return 0, false
}

// ChangedSettings reports whether the transaction has run a statement such as SET.
func (t *Tx) ChangedSettings() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ledger.pinned != nil
}

// StoredGene returns the gene of an old number that the transaction has stored, which no other connection can
// see yet.
func (t *Tx) StoredGene(number route.OldNumber) (gene int, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	gene, ok = t.ledger.stored[number]
	return gene, ok
}

// Savepoint applies a statement that sets, releases or rolls back to a savepoint in every database.
func (t *Tx) Savepoint(ctx context.Context, r *route.Route) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ledger.ApplySavepoint(r.Plan) {
		return t.unknownSavepointLocked(ctx, r)
	}
	for _, p := range t.ledger.participants {
		if _, err := p.conn.ExecContext(ctx, r.Plan.SQL); err != nil {
			err = p.named(err)
			t.doomLocked(err) // the SQLite dialector drops this error
			return err
		}
	}
	return nil
}

// unknownSavepointLocked sends the statement to the route's base, so that the caller gets the database's own error.
func (t *Tx) unknownSavepointLocked(ctx context.Context, r *route.Route) error {
	p, err := t.joinLocked(ctx, r.Base)
	if err == nil {
		_, err = p.conn.ExecContext(ctx, r.Plan.SQL)
	}
	if err == nil {
		err = fault.Refuse(fault.ErrUnsupported, "",
			"the savepoint was set out of the plugin's sight, so only one database has it", "set it with SavePoint")
		t.doomLocked(err)
	}
	return err
}

// JoinByHand returns the connection for an unsharded statement that the caller prepares and runs itself. The
// statement counts as sent, and Commit asks the server whether it has ended the transaction.
func (t *Tx) JoinByHand(ctx context.Context, r *route.Route) (pool.Tx, error) {
	if err := t.BeforeSending(ctx, r); err != nil {
		return nil, err
	}
	if _, err := t.Join(ctx, r.Base); err != nil {
		return nil, err
	}
	if err := t.Record(ctx, r, Unseen(), nil); err != nil {
		return nil, err
	}
	t.ForgetLastStatement()
	p := t.joined(r.Base.DB)
	p.unseen.Store(true)
	return p.tx, nil
}
