package pool

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
)

// Soiled is set once a transaction has left something on its connections that must not reach their next user, such as a
// temporary table. They are then closed at its end.
type Soiled struct{ atomic.Bool }

type soiledKey struct{}

// In returns the context for that transaction.
func (s *Soiled) In(ctx context.Context) context.Context {
	return context.WithValue(ctx, soiledKey{}, s)
}

// SoiledOf returns the flag of a transaction's context, or nil.
func SoiledOf(ctx context.Context) *Soiled {
	s, _ := ctx.Value(soiledKey{}).(*Soiled)
	return s
}

// Release returns a connection to its pool, unless it is soiled. It accepts a nil flag.
func (s *Soiled) Release(conn *sql.Conn) {
	if s != nil && s.Load() {
		Discard(conn)
	}
	_ = conn.Close() // it may be closed already
}

// beginHolding is Begin on a connection that is held beyond the commit, so that it can still be discarded.
func (d *Database) beginHolding(ctx context.Context, opts *sql.TxOptions, soiled *Soiled) (_ Tx, end func(), _ error) {
	conn, err := d.Connect(ctx)
	if err != nil {
		return nil, func() {}, err
	}
	life, cancel := context.WithCancel(ctx)
	tx, err := conn.BeginTx(life, opts)
	end = sync.OnceFunc(func() { cancel(); soiled.Release(conn) })
	context.AfterFunc(life, end)
	return tx, end, err
}
