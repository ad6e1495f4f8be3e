package doctor

import (
	"context"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/check"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// database is one DSN. All shards in it share its pool, and its answer to each of these questions.
type database struct {
	db *gorm.DB
	// unreachable is why it did not answer.
	unreachable error
	server      func() (dialect.Server, error)
	settings    func() ([]dialect.Setting, error)
	snapshot    func() (*catalog.Snapshot, error)
	identity    func() (string, error)
}

// sameAs tells that two DSNs are known to reach one database.
func (d *database) sameAs(other *database) bool {
	own, _ := d.identity()
	theirs, _ := other.identity()
	return d == other || (own != "" && own == theirs)
}

func (c *checker) open(ctx context.Context, dsn config.DSN) *database {
	if d := c.databases[dsn]; d != nil {
		return d
	}
	d := &database{}
	c.databases[dsn] = d
	d.db, d.unreachable = c.file.Connect(dsn)
	if d.unreachable != nil {
		return d
	}
	conn := d.db.ConnPool
	d.server = check.Once(ctx, timeout, func(ctx context.Context) (dialect.Server, error) { return c.dialect.Server(ctx, conn) })
	d.settings = check.Once(ctx, timeout, func(ctx context.Context) ([]dialect.Setting, error) { return c.dialect.Settings(ctx, conn) })
	d.identity = check.Once(ctx, timeout, func(ctx context.Context) (string, error) { return c.dialect.Identity(ctx, conn) })
	d.snapshot = check.Once(ctx, timeout, func(ctx context.Context) (*catalog.Snapshot, error) {
		return catalog.DB{Conn: conn, Dialect: c.dialect}.Read(ctx, c.layout.Capacity().Genes, nil)
	})
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	d.unreachable = d.db.WithContext(bounded).Exec("SELECT 1").Error
	return d
}

// reach returns nil for a database that does not answer.
func (c *checker) reach(ctx context.Context, subject string, dsn config.DSN) *database {
	d, t := c.open(ctx, dsn), c.on("reach", subject)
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

func (c *checker) closeDatabases() {
	for _, d := range c.databases {
		if d.db == nil {
			continue
		}
		if pool, err := d.db.DB(); err == nil {
			_ = pool.Close()
		}
	}
}
