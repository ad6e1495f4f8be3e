package txn_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/fixture"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// play takes statements through a ledger, and returns where the last one went or the first refusal.
func play(t *testing.T, shards *fixture.Shards, statements ...string) (to string, err error) {
	t.Helper()
	var ledger txn.Ledger
	for _, statement := range statements {
		r := shards.Route(t, statement)
		if r.Plan.Kind >= sqlplan.Savepoint {
			require.True(t, ledger.ApplySavepoint(r.Plan), statement)
			continue
		}
		r, err := ledger.Admit(r, false)
		if err != nil {
			return "", err
		}
		ledger.Enter(r)
		require.NoError(t, ledger.Record(r, txn.Effect{Changed: 1}, false))
		to = r.Target().Name
	}
	return to, nil
}

const (
	write1 = "UPDATE orders SET cents = 1 WHERE user_id = 1"
	write2 = "UPDATE orders SET cents = 1 WHERE user_id = 2"
	read2  = "SELECT * FROM orders WHERE user_id = 2"
)

func TestTheRulesOfATransaction(t *testing.T) {
	shards := fixture.NewShards(fixture.Schema(t, dialect.MySQL(), false))
	for _, c := range []struct {
		statements []string
		to         string
		want       error
	}{
		{[]string{read2, write1, read2, write1}, "db1", nil},
		{[]string{write1, write2}, "", fault.ErrCrossShardWrite},
		{[]string{write1, read2 + " FOR UPDATE"}, "", fault.ErrCrossShardWrite},
		{[]string{write1, "DELETE FROM users"}, "", fault.ErrCrossShardWrite},
		{[]string{write1, write2 + " AND user_id = 3"}, "db0", nil},
		{[]string{"SAVEPOINT a", write1, "ROLLBACK TO SAVEPOINT a", write2}, "db2", nil},
		{[]string{"SAVEPOINT a", write1, "RELEASE SAVEPOINT a", write2}, "", fault.ErrCrossShardWrite},
		{[]string{write1, "SELECT ROW_COUNT()"}, "db1", nil},
		{[]string{"SELECT id INTO @n FROM users", write1, "SELECT @n"}, "home", nil},
		{[]string{"SELECT id INTO @n FROM users", "UPDATE orders SET cents = @n WHERE user_id = 1"}, "", fault.ErrUnsupported},
		{[]string{"SET time_zone = '+08:00'", read2}, "", fault.ErrUnsupported},
	} {
		to, err := play(t, shards, c.statements...)
		require.ErrorIs(t, err, c.want, c.statements)
		require.Equal(t, c.to, to, c.statements)
	}
}

func TestShardsInOneDatabaseAreOneWriter(t *testing.T) {
	shards := fixture.NewShards(fixture.Schema(t, dialect.MySQL(), false))
	shards.All[2].DB = shards.All[1].DB
	to, err := play(t, shards, write1, write2)
	require.NoError(t, err)
	require.Equal(t, "db2", to)
}
