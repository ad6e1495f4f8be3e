package pool

import (
	"context"
	"database/sql/driver"
	"net"
	"reflect"
	"runtime"
)

// A context that can end costs each statement several goroutine switches in the driver, a fifth of a small query's
// time. So a pool that is opened here is cut off at a hang by closing its sockets, which costs nothing until then.

// tracking opens the connections of such a pool, and refuses to while its database hangs.
type tracking struct {
	driver.Connector
	db *Database
}

func (t tracking) Connect(ctx context.Context) (driver.Conn, error) {
	ctx, release := bind(ctx, t.db.Awake())
	conn, err := t.Connector.Connect(ctx)
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	if end(release); err != nil {
		return nil, err
	}
	h := t.db.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if hang := context.Cause(t.db.Awake()); hang != nil {
		_ = conn.Close()
		return nil, hang
	}
	if socket := socketOf(conn); socket != nil {
		h.sockets[&socket] = true
		h.findsSockets.Store(true)
		runtime.AddCleanup((*byte)(reflect.ValueOf(conn).UnsafePointer()), h.forget, &socket)
	}
	return conn, nil
}

// socketOf reads an unexported field of go-sql-driver's connection, which has no method that is safe to call during a
// statement. With any other driver it returns nil, and statements are ended through their contexts.
func socketOf(conn driver.Conn) net.Conn {
	if wrapper, ok := conn.(interface{ Unwrap() driver.Conn }); ok {
		conn = wrapper.Unwrap()
	}
	v := reflect.ValueOf(conn)
	if v.Kind() != reflect.Pointer || v.Elem().Kind() != reflect.Struct {
		return nil
	}
	field := v.Elem().FieldByName("rawConn")
	if !field.IsValid() || field.Type() != reflect.TypeFor[net.Conn]() {
		return nil
	}
	return *(*net.Conn)(field.Addr().UnsafePointer())
}

func (h *health) forget(socket *net.Conn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.sockets, socket)
}

// NeedsWatching reports whether a call on its pool could outlast a hang, unless the caller watches Awake. It accepts a
// nil Database.
func (d *Database) NeedsWatching() bool {
	return d != nil && d.health != nil && (!d.tracked || !d.health.findsSockets.Load() || d.Awake().Err() != nil)
}
