package fault_test

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/fault"
)

func TestAShardIsNamedOnce(t *testing.T) {
	require.NoError(t, fault.OnShard("db1", nil))
	err := fault.OnShard("db2", fault.OnShard("db1", driver.ErrBadConn))
	require.EqualError(t, err, `shard: database unavailable: shard "db1": driver: bad connection`)
	require.ErrorIs(t, err, fault.ErrUnavailable)
	require.ErrorIs(t, err, driver.ErrBadConn)
	require.NotErrorIs(t, fault.OnShard("db1", errors.New("duplicate key")), fault.ErrUnavailable)
}

func TestARefusalIsFoundAtAnyDepth(t *testing.T) {
	refusal := fault.Refuse(fault.ErrNoShardKey, "orders", "cause", "remedy")
	require.EqualError(t, refusal, `shard: no shard key: table "orders": cause; remedy`)
	require.True(t, fault.IsRefusal(errors.Join(io.EOF, fmt.Errorf("deep: %w", refusal))))
	require.False(t, fault.IsRefusal(fault.Moved("it left")))
}

func TestOnlyAContradictionIsPermanent(t *testing.T) {
	require.True(t, fault.Permanent(fault.Mismatch("db1", "swapped")))
	require.False(t, fault.Permanent(fault.OnShard("db1", driver.ErrBadConn)))
	require.False(t, fault.Permanent(nil))
}
