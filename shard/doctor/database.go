package doctor

import (
	"context"
	"database/sql"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/check"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// database is one connection pool. Its functions cache their results, which all shards in the database share.
type database struct {
	pool *sql.DB
	// unreachable is the error of the first query, or nil if the database is up.
	unreachable error
	server      func() (dialect.Server, error)
	settings    func() ([]dialect.Setting, error)
	snapshot    func() (*catalog.Snapshot, error)
	identity    func() (string, error)
}

// sameAs reports whether two pools are known to reach the same database.
func (d *database) sameAs(other *database) bool {
	own, _ := d.identity()
	theirs, _ := other.identity()
	return d == other || (own != "" && own == theirs)
}

func (c *checker) open(ctx context.Context, conn *sql.DB) *database {
	if d := c.databases[conn]; d != nil {
		return d
	}
	d := &database{pool: conn}
	c.databases[conn] = d
	d.server = check.Once(ctx, timeout, func(ctx context.Context) (dialect.Server, error) { return c.dialect.Server(ctx, conn) })
	d.settings = check.Once(ctx, timeout, func(ctx context.Context) ([]dialect.Setting, error) { return c.dialect.Settings(ctx, conn) })
	d.identity = check.Once(ctx, timeout, func(ctx context.Context) (string, error) { return c.dialect.Identity(ctx, conn) })
	d.snapshot = check.Once(ctx, timeout, func(ctx context.Context) (*catalog.Snapshot, error) {
		return catalog.DB{Conn: conn, Dialect: c.dialect}.Read(ctx, c.layout.Capacity().Genes, nil)
	})
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, d.unreachable = conn.ExecContext(bounded, "SELECT 1")
	return d
}

// reach records whether a database is up and writable. It returns nil if it is down.
func (c *checker) reach(ctx context.Context, subject string, conn *sql.DB) *database {
	d, t := c.open(ctx, conn), c.on("reach", subject)
	if d.unreachable != nil {
		t.note(LevelFailure, "start the database, or correct its DSN", "%v", d.unreachable)
		return nil
	}
	if server, err := d.server(); err == nil && server.ReadOnly {
		t.note(LevelFailure, "point its DSN at the primary", "the server is read-only")
	} else {
		t.ok("answers")
	}
	return d
}
