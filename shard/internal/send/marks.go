package send

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/xa"
)

// WatchTransfers comes before a read of the databases. untouched comes after it, and reports whether no transfer has
// been under way in between. Each costs one round. If last is true, the session's transaction ends right afterwards.
func (e *Sender) WatchTransfers(ctx context.Context, s *Session, dbs []*pool.Database, last bool) (untouched func() (bool, error),
	err error) {
	seen, same := make([]xa.Marks, len(dbs)), make([]bool, len(dbs))
	if s.Tx != nil {
		targets := make([]pool.Target, len(dbs))
		for i, db := range dbs {
			targets[i] = db.Target()
		}
		if err := s.Tx.JoinAll(ctx, targets); err != nil {
			return nil, err
		}
	}
	// The marks are read where the rows will be, which may be a replica.
	err = e.onEach(dbs, func(i int, to pool.Target) error {
		return e.aside(ctx, s, to, &sqlplan.Plan{}, func(ctx context.Context, conn dialect.Conn) (err error) {
			seen[i], err = xa.ReadMarks(ctx, conn)
			return err
		})
	})
	return func() (bool, error) {
		err := e.onEach(dbs, func(i int, to pool.Target) error {
			check := func(ctx context.Context, conn dialect.Conn) (err error) {
				same[i], err = seen[i].Unchanged(ctx, conn)
				return err
			}
			switch {
			case s.Tx == nil:
				return check(ctx, to.DB.ForApplication())
			case last:
				return s.Tx.Ask(to.DB, func(conn dialect.Conn) error { return check(ctx, conn) })
			}
			return s.Tx.Owners().Beside(ctx, to, nil, check)
		})
		return !slices.Contains(same, false), err
	}, err
}

// Settle waits until each database shows every transaction that has committed.
func (e *Sender) Settle(ctx context.Context, dbs []*pool.Database) error {
	return e.onEach(dbs, func(_ int, to pool.Target) error {
		return e.Coordinator.Settle(ctx, to.DB, to.DB.ForApplication(), false)
	})
}

func (e *Sender) onEach(dbs []*pool.Database, do func(int, pool.Target) error) error {
	var group errgroup.Group
	group.SetLimit(e.MaxFanOut)
	for i, db := range dbs {
		group.Go(func() error { return e.onDatabase(db.Name, do(i, db.Target())) })
	}
	return group.Wait()
}
