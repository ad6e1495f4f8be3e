package txn_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/fixture"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// database is a pool and its one transaction. It writes down how that ends.
type database struct {
	pool.Conn
	name    string
	failure error
	log     chan<- string
}

func (d *database) begin(context.Context, *sql.TxOptions) (pool.Tx, error) { return d, nil }
func (d *database) Rollback() error                                        { return d.note("rollback", nil) }
func (d *database) Commit() error                                          { return d.note("commit", d.failure) }

func (d *database) note(step string, err error) error {
	d.log <- step + " " + d.name
	return err
}

type step struct {
	statement string
	err       error
}

// commit runs a transaction in which the commit of the named shard fails.
func commit(t *testing.T, failing string, steps ...step) (string, error) {
	t.Helper()
	log := make(chan string, 16)
	shards := fixture.NewShards(fixture.Schema(t, dialect.MySQL(), false))
	for _, s := range shards.All {
		db := &database{name: s.Name, log: log}
		if s.Name == failing {
			db.failure = driver.ErrBadConn
		}
		s.DB.Pool, s.DB.BeginWrapped = db, db.begin
	}
	var tx txn.Tx
	ctx := route.Hints{NonAtomic: true}.In(t.Context())
	tx.Init(ctx, nil, &topology.Topology{Set: &pool.Set{Dialect: dialect.MySQL()}, Timeout: time.Minute}, nil, nil)
	for _, s := range steps {
		r := shards.Route(t, s.statement)
		require.NoError(t, tx.Ready(ctx, r.Plan))
		r, err := tx.Admit(ctx, r)
		require.NoError(t, err)
		_, err = tx.Join(ctx, r.Target())
		require.NoError(t, errors.Join(err, tx.Record(ctx, r, txn.Effect{Err: s.err, Changed: 1}, nil)))
	}
	err := tx.Commit()
	require.ErrorIs(t, tx.Rollback(), sql.ErrTxDone)
	var ends []string
	for len(log) > 0 {
		ends = append(ends, <-log)
	}
	if first := slices.IndexFunc(ends, func(end string) bool { return strings.HasPrefix(end, "rollback") }); first >= 0 {
		slices.Sort(ends[first:]) // the rollbacks are sent at once
	}
	return strings.Join(ends, ", "), err
}

func TestReadersCommitBeforeTheWriter(t *testing.T) {
	log, err := commit(t, "", step{write1, nil}, step{read2, nil})
	require.NoError(t, err)
	require.Equal(t, "commit db2, commit db1", log)

	log, err = commit(t, "db2", step{write1, nil}, step{read2, nil})
	require.ErrorIs(t, err, fault.ErrRolledBack)
	require.Equal(t, "commit db2, rollback db1, rollback db2", log)
}

func TestNothingCommitsOnceAServerHasEndedItsPart(t *testing.T) {
	deadlock := errors.New("Error 1213 (40001): Deadlock found")
	log, err := commit(t, "", step{write1, nil}, step{read2, deadlock})
	require.ErrorIs(t, err, fault.ErrRolledBack)
	require.ErrorIs(t, err, deadlock)
	require.Equal(t, "rollback db1, rollback db2", log)
}

func TestAPartialCommitNamesBothSides(t *testing.T) {
	_, err := commit(t, "db1", step{write2, nil}, step{write1, nil})
	var partial *fault.PartialCommitError
	require.ErrorAs(t, err, &partial)
	require.Equal(t, [][]string{{"db2"}, {"db1"}}, [][]string{partial.Committed, partial.Failed})
}
