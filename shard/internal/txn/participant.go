package txn

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
)

// participant is a transaction's part in one database.
type participant struct {
	pool.Target
	// sharedWith holds the other pools that were found to reach the same database.
	sharedWith []*pool.Database
	// called is true if a SELECT may have written, through a stored function.
	called bool
	// modified is true if a write was sent, and holdsLocks if a write or a locking read was. A rollback to a
	// savepoint clears neither.
	modified, holdsLocks bool
	// changedShard is true if a sharded table may have been written.
	changedShard bool
	// ranRoutine is true if a statement that is not understood, such as CALL, was sent.
	ranRoutine bool
	// disturbed is true if the last statement on the connection was the plugin's own, and readDisturbed if the
	// last read was.
	disturbed, readDisturbed bool
	// hasEntries is true if it has written entries of a look-up index, which must commit before their rows.
	hasEntries bool
	// committedEarly is true if the caller has committed it with a statement, such as DDL.
	committedEarly bool

	// The remaining fields are used only by a Tx.
	committed bool
	// conn is tx for statements, which fail if the database hangs.
	tx      pool.Tx
	conn    pool.Watched
	release func()
	// lockedAt is Tx.locks when it last took a lock, and settledAt when it last waited for others' commits.
	lockedAt, settledAt int
	// plain is true if it is no branch. place is a branch's position in the transaction.
	plain bool
	place int
	// turn is its place in a write to several databases at once, from 1, if it can still give its locks up.
	turn int
	// undoable is true once it has had the savepoint of a statement.
	undoable bool
	snapshot
	clock clock
	// began is the topology's RefreshSeq from before the transaction took its snapshot.
	began int64
	// busy makes goroutines take turns on the connection, which allows only one open result.
	busy sync.Mutex
	// failure is the error of a statement, until it is known whether that has ended the transaction.
	failure error
	// rows is the last result, which may yet fail.
	rows *sql.Rows
	// unseen is true if the caller holds a prepared statement, whose failures are not seen.
	unseen atomic.Bool
}

// note keeps the error of a statement that was sent through the participant, if there is one.
func (p *participant) note(err error) {
	if err != nil {
		p.failure = err
	}
}

// replaceRows remembers a new result. It first notes the previous one's error, since a lock wait can fail
// while rows are read.
func (p *participant) replaceRows(rows *sql.Rows) {
	if p.rows != nil {
		p.note(p.rows.Err())
	}
	p.rows = rows
}

// named adds its name to the error of a lost connection. Any other is left as one database would return it.
func (p *participant) named(err error) error {
	if dialect.Unreachable(err) {
		return fault.OnShard(p.Name, err)
	}
	return err
}

func (p *participant) forOwnQuery() pool.Conn {
	p.disturbed, p.readDisturbed = true, true
	return &p.conn
}

func (t *Tx) joined(db *pool.Database) *participant {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ledger.serving(db)
}

// Databases lists those in which the transaction has a participant.
func (t *Tx) Databases() []*pool.Database {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ledger.databases()
}

// Uses reports whether the transaction has a participant in the database, and whether that has written.
func (t *Tx) Uses(db *pool.Database) (joined, wrote bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.ledger.serving(db)
	return p != nil, p != nil && t.ledger.written(p) != nil
}

// Send runs one leg of a statement, in a database that the transaction has joined. Legs in one database take
// turns. If the statement locks rows, it is watched for deadlocks, and must close its rows before it returns.
func (t *Tx) Send(ctx context.Context, db *pool.Database, r *route.Route, statement func(dialect.Conn) error) error {
	if t.TakesLocks(r) {
		statement = t.locking(ctx, db, statement)
	}
	return t.use(db, false, statement)
}

// Ask is Send for the plugin's own queries.
func (t *Tx) Ask(db *pool.Database, queries func(dialect.Conn) error) error {
	return t.use(db, true, queries)
}

// Exec is Ask for a single statement that returns no rows.
func (t *Tx) Exec(ctx context.Context, db *pool.Database, statement string) error {
	return t.Ask(db, func(conn dialect.Conn) error {
		_, err := conn.ExecContext(ctx, statement)
		return err
	})
}

// AskLocking is Ask for queries that lock the application's rows.
func (t *Tx) AskLocking(ctx context.Context, db *pool.Database, queries func(dialect.Conn) error) error {
	return t.use(db, true, t.locking(ctx, db, queries))
}

func (t *Tx) use(db *pool.Database, own bool, do func(dialect.Conn) error) error {
	p := t.joined(db)
	p.busy.Lock()
	err := do(&p.conn)
	p.busy.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	p.disturbed, p.readDisturbed = own, p.readDisturbed || own
	p.note(err)
	return err
}

// Owns asks a shard about a leg's genes, within the transaction.
func (t *Tx) Owns(ctx context.Context, l *route.Leg, lock bool) (owns bool, err error) {
	if _, err := t.Join(ctx, l.Shard.Target()); err != nil {
		return false, err
	}
	ask := t.Read
	if lock {
		ask = t.Ask
	}
	err = ask(l.Shard.DB, func(conn dialect.Conn) (err error) {
		owns, err = l.Shard.Owns(ctx, conn, l.Genes, lock)
		return err
	})
	return owns, err
}

// Predates reports whether the transaction's snapshot may be older than the leg's Ownership.
func (t *Tx) Predates(l *route.Leg) bool {
	p := t.joined(l.Shard.DB)
	return p != nil && l.Ownership.Since > p.began
}

// InTransaction implements guard.Connections.
func (t *Tx) InTransaction() bool { return true }
