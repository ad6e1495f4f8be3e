package pool

import (
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// A session's own settings must never reach another session. So statements with settings do not share the cluster's pools: each
// database has a further pool for each set of them. The server also stops such a statement when its context ends.

// Profile is the assignments that a connection begins with, each followed by a comma, such as "time_zone = '+08:00', ".
// It may be empty.
type Profile string

const apart = "@shardgene_apart = 1, "

// Apart returns the same settings on connections that no transaction uses, and that have no limit.
func (p Profile) Apart() Profile { return p + apart }

type profileKey struct{}

// In returns a context whose statements use the profile's connections, once Set.UseProfiles was called.
func (p Profile) In(ctx context.Context) context.Context {
	return context.WithValue(ctx, profileKey{}, p)
}

// ProfileOf returns the context's profile.
func ProfileOf(ctx context.Context) (p Profile, has bool) {
	p, has = ctx.Value(profileKey{}).(Profile)
	return p, has
}

const (
	// profilesKept limits the pools of one database. A statement whose pool has gone opens a new one.
	profilesKept = 32
	killTimeout  = 5 * time.Second
)

// profiles is one database's pools by profile.
type profiles struct {
	used  atomic.Bool
	mu    sync.Mutex
	pools *lru.Cache[Profile, *sql.DB]
	// kills counts those under way.
	kills atomic.Int64
}

// UseProfiles lets contexts choose their pools. That costs each later statement a look at its context.
func (s *Set) UseProfiles() error {
	if at := slices.IndexFunc(s.all(), func(db *Database) bool { return db.Connector == nil }); at >= 0 {
		return fault.Refuse(fault.ErrUnsupported, "",
			fmt.Sprintf("a session's own settings need connections of their own, and %q has no DSN to open those with", s.all()[at].Name),
			"put the settings in the DSNs, or open it with mysql.Open")
	}
	for _, db := range s.all() {
		db.profiles.used.Store(true)
	}
	return nil
}

// profilePool returns nil if the context has no profile.
func (d *Database) profilePool(ctx context.Context) *sql.DB {
	if !d.profiles.used.Load() {
		return nil
	}
	profile, has := ProfileOf(ctx)
	if !has {
		return nil
	}
	p := &d.profiles
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pools == nil {
		p.pools, _ = lru.NewWithEvict(profilesKept, d.retire) // it fails only for a size of 0
	}
	pool, open := p.pools.Get(profile)
	if !open {
		connector := d.Connector
		if d.health != nil {
			connector = tracking{connector, d}
		}
		pool = sql.OpenDB(profiling{connector, d, profile})
		if d.SQL != nil && !strings.HasSuffix(string(profile), apart) {
			pool.SetMaxOpenConns(d.Limit())
		}
		pool.SetMaxIdleConns(min(d.idleShare(), maxCursors))
		pool.SetConnMaxIdleTime(IdleTime)
		pool.SetConnMaxLifetime(d.limits.lifetime())
		d.Adopt(pool)
		p.pools.Add(profile, pool)
	}
	return pool
}

func (p *profiles) anyFull() bool {
	if !p.used.Load() {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.pools != nil && slices.ContainsFunc(p.pools.Values(), func(pool *sql.DB) bool { return isFull(pool.Stats()) })
}

// retire closes a pool a little later, since a statement may be just about to use it.
func (d *Database) retire(_ Profile, pool *sql.DB) {
	d.disown(pool)
	pool.SetMaxIdleConns(0)
	time.AfterFunc(killTimeout, func() { _ = pool.Close() })
}

// close waits for the kills, which a process that ends would lose.
func (p *profiles) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pools != nil {
		for _, pool := range p.pools.Values() {
			_ = pool.Close()
		}
	}
	for p.kills.Load() > 0 {
		time.Sleep(time.Millisecond)
	}
}

// profiled is a Conn that takes the context's pool if there is one, and otherwise the usual.
type profiled struct {
	usual Conn
	db    *Database
}

func (d *Database) byProfile(usual Conn) Conn {
	if d.profiles.used.Load() {
		return profiled{usual, d}
	}
	return usual
}

func (p profiled) of(ctx context.Context) Conn {
	if pool := p.db.profilePool(ctx); pool != nil {
		return pool
	}
	return p.usual
}

func (p profiled) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return p.of(ctx).ExecContext(ctx, query, args...)
}

func (p profiled) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return p.of(ctx).QueryContext(ctx, query, args...)
}

func (p profiled) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return p.of(ctx).QueryRowContext(ctx, query, args...)
}

func (p profiled) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	return p.of(ctx).PrepareContext(ctx, query)
}

// profiling opens the connections of a profile.
type profiling struct {
	driver.Connector
	db      *Database
	profile Profile
}

func (p profiling) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := p.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	full, ok := conn.(dialect.DriverConn)
	if !ok {
		_ = conn.Close()
		return nil, fault.Refuse(fault.ErrUnsupported, "", "the driver cannot serve a session's own settings", "put them in the DSNs")
	}
	// The connection is known by a named lock. After a restart of the server, its id might be another's.
	lock := "shardgene_" + rand.Text()
	if _, err := full.ExecContext(ctx, fmt.Sprintf("SET %s@shardgene_lock = GET_LOCK('%s', 0)", p.profile, lock), nil); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &killable{full, p.db, lock}, nil
}

type killable struct {
	dialect.DriverConn
	db   *Database
	lock string
}

// Close kills the connection on the server if the driver has cut it off. The server would finish its statement.
func (k *killable) Close() error {
	if !k.IsValid() {
		k.db.profiles.kills.Add(1)
		go func() {
			defer k.db.profiles.kills.Add(-1)
			ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
			defer cancel()
			var holder sql.Null[uint64]
			if conn := k.db.OwnConn(); dialect.One(ctx, conn, "SELECT IS_USED_LOCK('"+k.lock+"')", &holder) == nil && holder.Valid {
				_ = dialect.Kill(ctx, conn, holder.V) // nobody waits for the outcome
			}
		}()
	}
	return k.DriverConn.Close()
}
