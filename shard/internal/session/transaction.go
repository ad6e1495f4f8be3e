package session

import (
	"cmp"
	"context"
	"database/sql"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// transactions is a session's open transaction, and how it begins the next.
type transactions struct {
	// tx is nil outside one.
	tx *transaction
	// level is the session's isolation, and next has what SET TRANSACTION has chosen for one transaction.
	level sql.IsolationLevel
	next  sql.TxOptions
	// manualCommit is true while autocommit is off.
	manualCommit bool
}

// transaction reaches the engine with its first statement, so that it has the settings that were made until then.
type transaction struct {
	ctx  context.Context
	opts sql.TxOptions

	begun   bool
	session send.Session
	tx      txn.Tx
	// outdated is true if a setting has changed since it began.
	outdated bool
	// refused is a refusal of the session's own, after which it must not commit.
	refused error
	soiled  pool.Soiled
	// sent and read are true once it has run a statement, or a read. Until then its connections remember another session's.
	sent, read bool
	// cutOff is true if one of its connections was lost.
	cutOff bool
}

// Begin begins a transaction that lasts as long as ctx at most. Like MySQL, it commits an open one first.
func (s *Session) Begin(ctx context.Context, opts sql.TxOptions) error {
	if err := cmp.Or(ctx.Err(), s.Commit()); err != nil {
		return err
	}
	s.begin(ctx, opts)
	return nil
}

func (s *Session) begin(ctx context.Context, opts sql.TxOptions) {
	opts.Isolation = cmp.Or(opts.Isolation, s.next.Isolation, s.level)
	opts.ReadOnly = opts.ReadOnly || s.next.ReadOnly || s.ReadOnly || s.values[readOnlySetting] == "1"
	if s.ReadOnly && (opts.Isolation == sql.LevelSerializable || route.HintsOf(ctx).Consistent) {
		opts.Isolation = sql.LevelRepeatableRead // a reader sees the same with one snapshot, and locks nothing
	}
	s.tx, s.next = &transaction{ctx: ctx, opts: opts}, sql.TxOptions{}
}

// isHollow reports whether a transaction has nothing to keep from one statement to the next, and so needs no connections.
func (s *Session) isHollow(t *transaction) bool {
	return s.ReadOnly && (t.opts.Isolation == sql.LevelReadCommitted || t.opts.Isolation == sql.LevelReadUncommitted)
}

func (s *Session) join() (*send.Session, error) {
	t := s.tx
	if t.outdated {
		t.refused = unsupported("a setting has changed since the transaction's first statement, and its connections lack it",
			"make the setting before that statement")
		return nil, t.refused
	}
	if !t.begun {
		var opts *sql.TxOptions
		if t.opts != (sql.TxOptions{}) {
			opts = &t.opts
		}
		t.begun, t.session = true, s.base
		s.engine.Begin(t.soiled.In(s.inProfile(t.ctx)), opts, &t.session, &t.tx)
	}
	return &t.session, nil
}

// note follows a statement that was sent in the transaction.
func (t *transaction) note(ctx context.Context, plan *sqlplan.Plan, err error) {
	t.sent, t.read = true, t.read || (err == nil && plan.Kind == sqlplan.Read)
	t.cutOff = t.cutOff || dialect.Unreachable(err) || (err != nil && ctx.Err() != nil)
}

// InTransaction reports whether one is open.
func (s *Session) InTransaction() bool { return s.tx != nil }

// HoldsConnections reports whether an open transaction has reached a database.
func (s *Session) HoldsConnections() bool { return s.tx != nil && s.tx.begun }

// Autocommit reports whether a statement outside a transaction commits by itself.
func (s *Session) Autocommit() bool { return !s.manualCommit }

// Commit does nothing outside a transaction.
func (s *Session) Commit() error {
	t := s.tx
	switch {
	case t == nil:
		return nil
	case s.ReadOnly:
		return s.Rollback() // after a failed read, the engine would not commit
	case t.refused != nil:
		_ = s.Rollback() // the refusal says more
		return t.refused
	}
	if s.tx = nil; t.begun {
		return t.tx.Commit()
	}
	return nil
}

// Rollback does nothing outside a transaction.
func (s *Session) Rollback() error {
	t := s.tx
	if s.tx = nil; t != nil && t.begun {
		return t.tx.Rollback()
	}
	return nil
}

// controlTransaction runs BEGIN, START TRANSACTION, COMMIT and ROLLBACK.
func (s *Session) controlTransaction(ctx context.Context, ws sqlplan.Words) error {
	rest := ws[1:].Drop("WORK", "TRANSACTION", "DEFERRED", "IMMEDIATE", "EXCLUSIVE", "READ", "ONLY", "WRITE", ",", "WITH", "CONSISTENT",
		"SNAPSHOT")
	switch {
	case len(rest) > 0:
		return unsupported("the statement goes on after "+ws[0].Sym, "leave out the rest, such as AND CHAIN")
	case ws.Is(0, "ROLLBACK"):
		return s.Rollback()
	case ws.Is(0, "COMMIT", "END"):
		return s.Commit()
	}
	hints := route.HintsOf(ctx)
	hints.Consistent = hints.Consistent || ws.Has("SNAPSHOT")
	return s.Begin(hints.In(context.WithoutCancel(ctx)), sql.TxOptions{ReadOnly: ws.Has("ONLY")})
}
