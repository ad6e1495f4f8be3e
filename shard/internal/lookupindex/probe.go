package lookupindex

import (
	"context"
	"errors"
	"time"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/guard"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// This file has the queries that read rows on the shards.

const (
	shareLock = " LOCK IN SHARE MODE"
	// maxMoves limits the tries of a read whose gene keeps moving.
	maxMoves = 5
	// forever is the limit of a wait that only the context ends, or for a writer, the server or a deadlock.
	forever = 1000 * time.Hour
)

// errStillLocked means that a probe timed out waiting for a writer.
var errStillLocked = errors.New("shard: a row stays locked")

// rows passes visit the value and the gene of each row that the condition selects. The gene is negative if the
// row has none.
func (i *index) rows(ctx context.Context, conn dialect.Conn, s *topology.Shard, where sqlplan.Statement, visit func(Entry)) error {
	rows := Rows{i.Schema, i.table, []string{i.record.Column}}
	return rows.Read(ctx, conn, rows.Query(s.Suffix, where), s, func(values []any, p placement.Placement) {
		visit(Entry{Value: i.Schema.Dialect.EntryValue(i.record.Type, values[0]), Gene: p.Gene, adrift: p.Adrift})
	})
}

// onOwner calls read with the leg of a gene, and again if that has moved meanwhile.
func (i *index) onOwner(ctx context.Context, gene int, read func(*route.Leg) error) error {
	for range maxMoves {
		shard, ownership, err := i.view.Owner(ctx, gene)
		if err != nil {
			return err
		}
		l := &route.Leg{Shard: shard, Ownership: ownership}
		l.Genes.Add(gene)
		if err := read(l); !errors.Is(err, guard.ErrStale) {
			return err
		}
		_, _ = i.view.Reread(ctx, shard, time.Now()) // the next try reports a shard that is down
	}
	return fault.Moved("table %q: gene %d moved while a value of %s was looked for", i.record.Table, gene, i.record.Column)
}

// reader reads rows on a shard. It ends its queries with lock, a locking clause that may be empty.
type reader func(ctx context.Context, conn dialect.Conn, lock string) error

// beside reads a shard outside any transaction. If lock, a locking clause, is not empty, it waits up to limit
// for the shard's writers.
func (i *index) beside(ctx context.Context, l *route.Leg, lock string, limit time.Duration, read reader) error {
	deadline, bounded := time.Now().Add(limit), ctx
	if i.Schema.Dialect.RowLocks {
		var cancel context.CancelFunc
		bounded, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	for {
		err := i.aside(bounded, l.Shard.Target(), func(ctx context.Context, db *pool.Database) error {
			conn := db.Watch(db.Pool)
			probe := func(conn dialect.Conn) error { return i.locking(ctx, conn, l.Shard, lock, db != l.Shard.DB, read) }
			var err error
			if i.tx != nil && lock != "" {
				err = i.tx.Watch(ctx, l.Shard.Target(), conn, probe)
			} else {
				err = probe(conn)
			}
			if err != nil {
				return err
			}
			return i.Guard.AfterSearch(ctx, l, guard.OneConnection(conn), false)
		})
		switch {
		case err == nil || errors.Is(err, guard.ErrStale) || errors.Is(err, fault.ErrDeadlock):
			return err
		case limit == forever && i.tx != nil && dialect.WaitedTooLong(err):
			return err
		case ctx.Err() == nil && (dialect.Contended(err) || bounded.Err() != nil) && !time.Now().Before(deadline):
			return errStillLocked
		case !dialect.Contended(err) || background.Pause(ctx, time.Millisecond) != nil:
			return fault.OnShard(l.Shard.Name, err)
		}
	}
}

// locking calls read with the locking clause. On a database without row locks, it waits for the writers first
// instead.
func (i *index) locking(ctx context.Context, conn dialect.Conn, s *topology.Shard, lock string, ownConnection bool, read reader) error {
	if outwait := i.Schema.Dialect.OutwaitWriters(i.table.Name+s.Suffix, ownConnection); lock != "" && outwait != "" {
		if _, err := conn.ExecContext(ctx, outwait); err != nil {
			return err
		}
		lock = ""
	}
	return read(ctx, conn, lock)
}

// finding returns a reader that sets found to whether the entry's row is on the leg's shard.
func (i *index) finding(e Entry, l *route.Leg, found *bool) reader {
	return func(ctx context.Context, conn dialect.Conn, lock string) error {
		*found = false
		where := sqlplan.Statement{SQL: dialect.Quote(i.record.Column) + " = ?" + dialect.NoLimit + lock, Args: []any{e.Value}}
		return i.rows(ctx, conn, l.Shard, where, func(row Entry) { *found = *found || row.Gene == e.Gene || row.adrift })
	}
}

// probe reports whether the entry's row is committed. lock and limit are as for beside.
func (i *index) probe(ctx context.Context, e Entry, lock string, limit time.Duration) (found bool, err error) {
	err = i.onOwner(ctx, e.Gene, func(l *route.Leg) error { return i.beside(ctx, l, lock, limit, i.finding(e, l, &found)) })
	return found, err
}

// probeAsWriter reports whether the entry's row exists once its writers have ended. Where the transaction holds locks, it
// probes through the transaction, and inside is true: another connection would wait for those locks. That choice is made
// anew when the gene has moved. Elsewhere it tries the locking clauses in turn, until one finds the row.
func (i *index) probeAsWriter(ctx context.Context, e Entry, limit time.Duration, locks ...string) (found, inside bool, err error) {
	err = i.onOwner(ctx, e.Gene, func(l *route.Leg) error {
		read := i.finding(e, l, &found)
		if inside = i.tx.HoldsLocks(l.Shard.DB); inside {
			return i.inside(ctx, l, read)
		}
		for _, lock := range locks {
			if err := i.beside(ctx, l, lock, limit, read); found || err != nil {
				return err
			}
		}
		return nil
	})
	return found, inside, err
}

// inside reads a shard through the transaction, with a lock.
func (i *index) inside(ctx context.Context, l *route.Leg, read reader) error {
	err := i.tx.AskLocking(ctx, l.Shard.DB, func(conn dialect.Conn) error { return i.locking(ctx, conn, l.Shard, shareLock, false, read) })
	if err != nil {
		return err
	}
	return i.Guard.AfterSearch(ctx, l, i.tx, true)
}
