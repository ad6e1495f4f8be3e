package migration

import (
	"context"
	"database/sql"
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

// run is the state of one call of Apply or Abandon.
type run struct {
	// leftHome is the shard that is home, if it has given all its genes away. It gets no tables again.
	leftHome *topology.Shard
	Options
	cluster *tool.Cluster
	dialect *dialect.Dialect
	// snapshots holds each database's catalog as last read.
	snapshots map[*pool.Database]*catalog.Snapshot
	journal   journal
	// held is the journal's connection. It holds the lock that keeps other runs out.
	held *sql.Conn
	// indexed maps each index that a script creates to its table.
	indexed map[string]string
	// moment is the value of NOW() on all shards for the statement that is being applied.
	moment dialect.Moment
	// setUp is true if some shard has a catalog. A shard without one then owns no gene.
	setUp       bool
	done, total int
}

func (m Migrator) newRun(opts Options) (*run, error) {
	c, err := tool.Of(m.cluster)
	if m.file != nil {
		c, err = tool.Open(m.file, tool.Options{Create: !opts.DryRun})
	}
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(c.Databases(), func(db *pool.Database) bool { return db.InMemory }) {
		return nil, errors.Join(fmt.Errorf("%w: a database in memory would go with the migration's connection; use files", ErrRefused), c.Close())
	}
	return &run{Options: opts, cluster: c, dialect: c.Topology.Dialect,
		snapshots: map[*pool.Database]*catalog.Snapshot{}, indexed: map[string]string{}}, nil
}

func (r *run) close() {
	if r.held != nil {
		pool.Discard(r.held)
	}
	_ = r.cluster.Close() // all was committed
}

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
	if err := r.checkHistory(ctx); err != nil {
		return err
	}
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
	if r.leftHome == nil {
		return r.cluster.Topology.Shards
	}
	return slices.DeleteFunc(slices.Clone(r.cluster.Topology.Shards), func(s *topology.Shard) bool { return s == r.leftHome })
}

// checkShards counts the steps. If any is on a sharded table, it checks that every shard is up and in no move,
// and that the config lists the owners of all genes.
func (r *run) checkShards(ctx context.Context, statements []*statement) error {
	defer func() {
		for _, s := range statements {
			r.total += len(r.targets(s))
		}
	}()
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
		if s.Suffix == "" && s.DB.SameSource(r.cluster.Topology.Home) && ownership.GaveAll() {
			r.leftHome = s
		}
		r.setUp, owned = r.setUp || ownership.Registered(), owned+ownership.Owned.Len()
	}
	if genes := r.cluster.Schema.Layout.Capacity().Genes; r.setUp && owned != genes {
		return fmt.Errorf("%w: the config's shards own %d of %d genes; list every shard with its DSN, and see shardgene doctor",
			ErrRefused, owned, genes)
	}
	return nil
}

// ownership reads a shard's catalog. It fails if that contradicts the config, or if the shard is in a move. A
// database without a catalog is accepted.
func (r *run) ownership(ctx context.Context, conn *sql.Conn, s *topology.Shard) (_ *topology.Ownership, err error) {
	layout := r.cluster.Schema.Layout
	db := catalog.DB{Conn: conn, Dialect: r.dialect}
	if r.snapshots[s.DB], err = db.Read(ctx, layout.Capacity().Genes, r.snapshots[s.DB]); err != nil {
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
