package pool

import (
	"context"
	"database/sql"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// maxCursors bounds the connections that streams hold in a pool of any size.
const maxCursors = 16

// ReserveCursor asks to keep a connection for as long as the application takes to read its rows. At
// least half of the pool stays free of those, so that whatever the application does meanwhile gets its turn.
func (d *Database) ReserveCursor() (release func(), ok bool) {
	if _, plain := d.Pool.(*sql.DB); !plain {
		return nil, false // a connection of its own would pass by the wrapper
	}
	allowed := maxCursors
	if size := d.SQL.Stats().MaxOpenConnections; size > 0 {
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
	if _, plain := d.Pool.(*sql.DB); !plain {
		tx, err := d.Begin(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // it has only read
		return queries(tx)
	}
	conn, err := d.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return queries(conn)
}
