package migration

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/tool"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// run is one call of Apply.
type run struct {
	Options
	cluster *tool.Cluster
	dialect *dialect.Dialect
	// snapshots has the last reading of each catalog.
	snapshots map[*pool.Database]*catalog.Snapshot
	journal   journal
	// held is the journal's connection, which has the lock that keeps other runs out.
	held *sql.Conn
	// indexed has the table of each index that a script creates.
	indexed map[string]string
	// moment is the time for all steps of the statement that is being applied.
	moment dialect.Moment
	// setUp tells that some shard has a catalog, so that one without it owns no gene.
	setUp       bool
	done, total int
}

func (m Migrator) newRun(opts Options) (*run, error) {
	c, err := m.open(opts)
	if err != nil {
		return nil, err
	}
	return &run{Options: opts, cluster: c, dialect: c.Topology.Dialect,
		snapshots: map[*pool.Database]*catalog.Snapshot{}, indexed: map[string]string{}}, nil
}

func (r *run) close() {
	if r.held != nil {
		drop(r.held)
	}
	_ = r.cluster.Close() // all was committed
}

// drop ends a connection, with its settings and its lock.
func drop(conn *sql.Conn) { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) }

func (r *run) connect(ctx context.Context, db *pool.Database) (*sql.Conn, error) {
	conn, err := r.cluster.Pool(db).Conn(ctx)
	return conn, dialect.WithRemedy(err)
}

func (r *run) lock(ctx context.Context, conn *sql.Conn, name string) error {
	if r.DryRun || !r.dialect.Networked {
		return nil
	}
	got, err := catalog.DB{Conn: conn}.Lock(ctx, name)
	if err == nil && !got {
		return fmt.Errorf("%w: another migration or a mover is at work there, "+
			"or a statement of one that was interrupted; wait for it, and run this again", ErrRefused)
	}
	return err
}

func (r *run) begin(ctx context.Context) (err error) {
	if r.held, err = r.connect(ctx, r.cluster.Topology.Home); err == nil {
		err = r.lock(ctx, r.held, "/migrations") // no shard can have that name
	}
	if r.journal = (journal{conn: r.held, dryRun: r.DryRun}); err == nil {
		err = r.journal.load(ctx, r.dialect)
	}
	return on(shard.Home, err)
}

func on(name string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (r *run) targets(s *statement) []*topology.Shard {
	if s.table == nil {
		return []*topology.Shard{{Name: shard.Home, DB: r.cluster.Topology.Home}}
	}
	return r.cluster.Topology.Shards
}

// checkShards keeps a statement from beginning that some shard could not take, or that would miss one.
func (r *run) checkShards(ctx context.Context, statements []*statement) error {
	for _, s := range statements {
		r.total += len(r.targets(s))
	}
	if !slices.ContainsFunc(statements, func(s *statement) bool { return s.table != nil }) {
		return nil
	}
	owned := 0
	for _, s := range r.cluster.Topology.Shards {
		conn, err := r.connect(ctx, s.DB)
		if err != nil {
			return on(s.Name, err)
		}
		ownership, err := r.ownership(ctx, conn, s)
		if err := errors.Join(err, conn.Close()); err != nil {
			return on(s.Name, err)
		}
		r.setUp, owned = r.setUp || ownership.Registered(), owned+ownership.Owned.Len()
	}
	if genes := r.cluster.Schema.Layout.Capacity().Genes; r.setUp && owned != genes {
		return fmt.Errorf("%w: the config's shards own %d of %d genes; list every shard with its DSN, and see shardgene doctor",
			ErrRefused, owned, genes)
	}
	return nil
}

// ownership fails unless the database is the shard, or has no catalog yet, and is in no move.
func (r *run) ownership(ctx context.Context, conn *sql.Conn, s *topology.Shard) (_ *topology.Ownership, err error) {
	layout := r.cluster.Schema.Layout
	if r.snapshots[s.DB], err = (catalog.DB{Conn: conn, Dialect: r.dialect}).
		Read(ctx, layout.Capacity().Genes, r.snapshots[s.DB]); err != nil {
		return nil, err
	}
	record, err := r.snapshots[s.DB].Record(catalog.Expected{Name: s.Name, Suffix: s.Suffix, Layout: layout})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", shard.ErrCatalog, err)
	}
	ownership := topology.NewOwnership(record, time.Now())
	if ownership.Moving() {
		return nil, fmt.Errorf("%w; finish or abort it, then migrate", shard.ErrMoving)
	}
	return ownership, nil
}
