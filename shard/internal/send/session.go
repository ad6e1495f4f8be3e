package send

import (
	"context"
	"database/sql"

	"github.com/shardgene/shardgene/shard/internal/definitions"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/replica"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// Session is the handle that a statement came through.
type Session struct {
	route.Caller
	// Tx is nil outside a transaction.
	Tx *txn.Tx
	// RollsBack is true if the caller rolls the whole transaction back when this statement fails.
	RollsBack bool
	// Conn is the connection of a session that is Tied. It can serve only home.
	Conn pool.Conn
	// Prepared is true if statements go through the cache of prepared statements.
	Prepared bool
	// HomeCache, unless nil, is the front's own statement cache, which is then used for home.
	HomeCache pool.Conn

	// Inserted, unless nil, receives what a statement inserts. If Fills is true, the engine also fills in the rows' numbers.
	Inserted *Inserted
	Fills    bool

	// MayStream lets a read that has proved too large for memory be sent again as a stream.
	MayStream bool

	// Hinted is set for one statement that may use replicas, and for its steps.
	Hinted *replica.Read
	// OnlyReads is true for the steps of a statement that cannot write, even if the engine has added function calls to them.
	OnlyReads bool
	// Moment, unless nil, is the time of one statement that spans databases, and of its steps.
	Moment *dialect.Moment
	// Beside, unless nil, is the transaction that a step serves from outside, to see more than its snapshot. If Dirty is
	// true, the step also sees what is not committed, and so that transaction's own changes.
	Beside *txn.Tx
	Dirty  bool
	// Definitions is set for the steps of a statement.
	Definitions *definitions.View
	// OneQueryEach is true for a read that needs one snapshot of each database, and has no transaction to give it that.
	OneQueryEach bool
	// LocksAsIs is true for the steps that lock a page's rows, which must not be taken apart again.
	LocksAsIs bool

	// txWrites records writes for the context in which Tx began. It may be nil.
	txWrites *replica.Writes
}

// Begin makes the session one of a new transaction, which lives in tx.
func (e *Sender) Begin(ctx context.Context, opts *sql.TxOptions, s *Session, tx *txn.Tx) {
	tx.Init(ctx, opts, e.Topology, e.Coordinator, e.Deadlocks)
	if s.Direct != nil {
		tx.StayOnShards()
		tx.LimitMoment()
	}
	s.Tx, s.Owners = tx, tx.Owners()
	if e.Replicas != nil {
		s.txWrites = route.HintsOf(ctx).Writes
	}
}

// pool returns the connection on which a statement reaches the target.
func (e *Sender) pool(ctx context.Context, s *Session, to pool.Target, prepared bool) (pool.Conn, error) {
	switch {
	case s.Tied:
		return to.DB.Watch(s.Conn), nil
	case s.Tx != nil:
		return s.Tx.Join(ctx, to)
	case !prepared:
		return to.DB.ForApplication(), nil
	case s.HomeCache != nil && to.DB == e.Topology.Home:
		return to.DB.Watch(s.HomeCache), nil
	}
	return to.DB.Prepared(), nil
}

// poolOf is pool for a shard or a replica, outside a transaction.
func poolOf(s *Session, db *pool.Database) dialect.Conn {
	if s.Prepared {
		return db.Prepared()
	}
	return db.ForApplication()
}

// Prepare prepares an admitted statement without a sharded table, for a caller who runs it by hand.
func (e *Sender) Prepare(ctx context.Context, s *Session, r *route.Route) (_ *sql.Stmt, err error) {
	var conn pool.Conn
	query := r.Plan.SQL
	if s.Tx != nil {
		query = s.Tx.TagByHand(r) + query
		conn, err = s.Tx.JoinByHand(ctx, r)
	} else {
		conn, err = e.pool(ctx, s, r.Base, false)
	}
	if err != nil {
		return nil, err
	}
	e.noteWrite(ctx, s, r)
	return conn.PrepareContext(ctx, query)
}

// Bind makes a statement that was prepared at home part of the session's transaction. Its text is not known, so it counts as a write.
func (e *Sender) Bind(ctx context.Context, s *Session, stmt *sql.Stmt) *sql.Stmt {
	type binder interface {
		StmtContext(context.Context, *sql.Stmt) *sql.Stmt
	}
	r := route.AtBase(s.Base, &sqlplan.Plan{Kind: sqlplan.Write})
	e.noteWrite(ctx, s, r)
	tx, err := s.Tx.JoinByHand(ctx, r)
	if err == nil {
		if tx, ok := tx.(binder); ok {
			return tx.StmtContext(ctx, stmt)
		}
		err = fault.Refuse(fault.ErrUnsupported, "",
			"home's pool cannot bind a prepared statement to its transaction", "run the statement through GORM")
	}
	s.Tx.Doom(err)
	return rows.FailingStatement()
}

// beside runs the reads of a session that is Beside a transaction.
func beside(ctx context.Context, s *Session, to pool.Target, reads func(context.Context, dialect.Conn) error) error {
	var opts *sql.TxOptions
	if s.Dirty && s.Beside.HasChanged(to.DB) {
		opts = &sql.TxOptions{Isolation: sql.LevelReadUncommitted}
	}
	return s.Beside.Owners().Beside(ctx, to, opts, func(ctx context.Context, conn dialect.Conn) error {
		if err := s.Beside.Settle(ctx, to.DB, conn); err != nil {
			return err
		}
		return reads(ctx, conn)
	})
}
