package pool

import (
	"context"
	"database/sql"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// maxCursors limits the connections that streams hold in a pool of any size.
const maxCursors = 16

// ReserveCursors asks for permission to hold n connections while the application streams their rows. Streams get
// at most half of the pool, so that the application's other statements can still run.
func (d *Database) ReserveCursors(n int) bool {
	if d.wrapped() {
		return false // a dedicated connection would bypass the wrapper
	}
	allowed := maxCursors
	if size := d.Limit(); size > 0 {
		allowed = min(allowed, size/2)
	}
	if d.cursors.Add(int64(n)) > int64(allowed) {
		d.cursors.Add(-int64(n))
		return false
	}
	return true
}

// ReleaseCursor gives the permission for one of them back.
func (d *Database) ReleaseCursor() { d.cursors.Add(-1) }

// WithConn runs queries on one of the application's connections, outside any transaction if it can.
func (d *Database) WithConn(ctx context.Context, queries func(dialect.Conn) error) error {
	defer d.NoteServed(ctx)
	if d.wrapped() {
		return d.WithTx(ctx, nil, queries)
	}
	conn, err := d.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return queries(d.Watch(conn))
}

// WithTx runs reads in a transaction of their own.
func (d *Database) WithTx(ctx context.Context, opts *sql.TxOptions, reads func(dialect.Conn) error) error {
	tx, end, err := d.Begin(ctx, opts)
	if err != nil {
		return err
	}
	defer end()
	defer tx.Rollback() //nolint:errcheck // it has only read
	return reads(d.Watch(tx))
}
