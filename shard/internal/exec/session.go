package exec

import (
	"context"
	"database/sql"
	"time"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/guard"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/replica"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// Session is the handle that a statement came through.
type Session struct {
	route.Caller
	// Tx is nil outside a transaction.
	Tx *txn.Tx
	// RollsBack tells that an error of the statement rolls the whole transaction back.
	RollsBack bool
	// Conn is the connection of a session that is Tied. It can serve only home.
	Conn pool.Conn
	// Prepared asks for cached statements. Cache, unless nil, is GORM's own cache, which then serves home so that its Close frees those statements.
	Prepared bool
	Cache    *gorm.PreparedStmtDB

	// MayStream lets a read that has proved too large for memory be sent again as a stream.
	MayStream bool

	// hinted is set for one statement that may use replicas, and for its steps.
	hinted *replica.Read
	// onlyReads marks the steps of a statement that cannot write, whatever functions of the plugin's own they call.
	onlyReads bool
	// moment, unless nil, is the time of one statement that spans databases, and of its steps.
	moment *dialect.Moment
	// txWrites is that of the context in which Tx began. It may be nil.
	txWrites *replica.Writes
}

// Begin makes the session one of a new transaction, which lives in tx.
func (e *Executor) Begin(ctx context.Context, opts *sql.TxOptions, s *Session, tx *txn.Tx) {
	tx.Init(ctx, opts, e.Topology, e.guard(), e.Coordinator)
	s.Tx, s.Owners, s.Session = tx, tx.Owners(), tx
	if e.Replicas != nil {
		s.txWrites = route.HintsOf(ctx).Writes
	}
}

// pool returns the connection on which a statement reaches the target.
func (e *Executor) pool(ctx context.Context, s *Session, to pool.Target, prepared bool) (pool.Conn, error) {
	switch {
	case s.Tied:
		return s.Conn, nil
	case s.Tx != nil:
		return s.Tx.Join(ctx, to)
	case !prepared:
		return to.DB.ForApplication(), nil
	case s.Cache != nil && to.DB == e.Topology.Home:
		return &gorm.PreparedStmtDB{ConnPool: to.DB.Pool, Mux: s.Cache.Mux, Stmts: s.Cache.Stmts}, nil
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

func (e *Executor) connections(s *Session) guard.Connections {
	if s.Tx != nil {
		return s.Tx
	}
	return pools{e.Topology}
}

// pools are the connections of statements outside a transaction. Each gets a snapshot of its own.
type pools struct{ topology *topology.Topology }

// Owns waits for a refresh, which all who ask at the same time share.
func (p pools) Owns(ctx context.Context, l *route.Leg, _ bool) (bool, error) {
	o, err := p.topology.Refresh(ctx, l.Shard, time.Now())
	return o.ClaimsAll(l.Genes), err
}

func (pools) Predates(*route.Leg) bool { return false }
func (pools) InTransaction() bool      { return false }

// OneConnection returns the guard's view of a further connection that a look-up has taken.
func OneConnection(conn dialect.Conn) guard.Connections { return oneConnection{conn: conn} }

type oneConnection struct {
	pools
	conn dialect.Conn
}

func (c oneConnection) Owns(ctx context.Context, l *route.Leg, lock bool) (bool, error) {
	return l.Shard.Owns(ctx, c.conn, l.Genes, lock)
}

// Prepare prepares a statement for a caller who runs it by hand. It has no arguments yet, so it can serve only unsharded tables.
func (e *Executor) Prepare(ctx context.Context, s *Session, query string) (*sql.Stmt, error) {
	plan := e.Schema.Plans().Plan(query)
	if plan.Table != nil {
		return nil, fault.Refuse(fault.ErrUnsupported, plan.Table.Name, "a statement that is prepared by hand cannot be routed", "use GORM's PrepareStmt option")
	}
	var r route.Route
	var pool pool.Conn
	err := e.Admit(ctx, s, &r, plan, nil)
	switch {
	case err != nil:
	case s.Tx != nil:
		pool, err = s.Tx.JoinByHand(ctx, &r)
	default:
		pool, err = e.pool(ctx, s, r.Base, false)
	}
	if err != nil {
		return nil, err
	}
	e.noteWrite(ctx, s, &r)
	return pool.PrepareContext(ctx, query)
}

// Bind makes a statement that was prepared at home part of the session's transaction. Its text is not known, so it counts as a write.
func (e *Executor) Bind(ctx context.Context, s *Session, stmt *sql.Stmt) *sql.Stmt {
	type binder interface {
		StmtContext(context.Context, *sql.Stmt) *sql.Stmt
	}
	r := &route.Route{Kind: route.Unsharded, Plan: &sqlplan.Plan{Kind: sqlplan.Write}, Base: s.Base}
	e.noteWrite(ctx, s, r)
	tx, err := s.Tx.JoinByHand(ctx, r)
	if err == nil {
		if tx, ok := tx.(binder); ok {
			return tx.StmtContext(ctx, stmt)
		}
		err = fault.Refuse(fault.ErrUnsupported, "", "home's pool cannot bind a prepared statement to its transaction", "run the statement through GORM")
	}
	s.Tx.Doom(err)
	return rows.FailingStatement()
}
