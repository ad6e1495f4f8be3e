package replica

import (
	"database/sql"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// sampler is the connection on which a primary is sampled. It is separate from the application's pool, which
// may be full.
type sampler struct {
	conn dialect.Conn
	// own is nil if no pool could be opened beside the application's.
	own *sql.DB
}

func openSampler(primary *pool.Database) *sampler {
	switch pool := primary.OpenApart(); pool {
	case nil:
		return &sampler{conn: primary.Pool}
	case primary.SQL:
		return &sampler{conn: pool}
	default:
		pool.SetMaxOpenConns(1)
		return &sampler{conn: pool, own: pool}
	}
}

func (s *sampler) reconnect() {
	if s.own != nil {
		s.own.SetMaxIdleConns(0)
		s.own.SetMaxIdleConns(1)
	}
}

func (s *sampler) close() error {
	if s == nil || s.own == nil {
		return nil
	}
	return s.own.Close()
}
