package pool

import (
	"context"
	"database/sql"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// maxCursors limits the connections that streams hold in a pool of any size.
const maxCursors = 16

// ReserveCursor asks for permission to hold a connection while the application streams its rows. Streams get
// at most half of the pool, so that the application's other statements can still run.
func (d *Database) ReserveCursor() (release func(), ok bool) {
	if d.wrapped() {
		return nil, false // a dedicated connection would bypass the wrapper
	}
	allowed := maxCursors
	if size := d.Limit(); size > 0 {
		allowed = min(allowed, size/2)
	}
	release = func() { d.cursors.Add(-1) }
	if d.cursors.Add(1) > int64(allowed) {
		release()
		return nil, false
	}
	return release, true
}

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
