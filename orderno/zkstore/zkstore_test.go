package zkstore_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/internal/zkconn"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/internal/storetest"
	"github.com/shardgene/shardgene/orderno/zkstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOnZooKeeper(t *testing.T) {
	server := testserver.StartZooKeeper(t)
	conn, err := zkconn.Connect([]string{server.Addr})
	require.NoError(t, err)
	defer conn.Close()
	config := func(root string) orderno.Config {
		store, err := zkstore.New(zkstore.Config{Conn: conn, Root: root})
		require.NoError(t, err)
		return orderno.Config{Machine: store, Logger: storetest.Quiet(), Lease: orderno.LeaseConfig{Machines: 1, Renew: 50 * time.Millisecond}}
	}

	t.Run("contract", func(t *testing.T) {
		store, err := zkstore.New(zkstore.Config{Conn: conn})
		require.NoError(t, err)
		storetest.LeaseContract(t, store)
	})

	t.Run("format 1 is read", func(t *testing.T) {
		until := strconv.FormatInt(time.Now().Add(time.Hour).UnixMilli(), 10)
		for _, node := range [][2]string{
			{"/v1", ""}, {"/v1/format", "1"}, {"/v1/records", ""}, {"/v1/records/layout%2Fdefault", orderno.Layout{}.String()},
			{"/v1/leases", ""}, {"/v1/leases/default", ""}, {"/v1/leases/default/0", `{"owner":"x","reserved_until":` + until + `}`},
		} {
			_, err := conn.Create(node[0], []byte(node[1]), zk.FlagPersistent, zk.WorldACL(zk.PermAll))
			require.NoError(t, err)
		}
		cfg := config("/v1")
		cfg.Layout.GeneLast = true
		_, err := orderno.New(t.Context(), cfg)
		require.ErrorIs(t, err, orderno.ErrSetup)
		_, err = orderno.New(t.Context(), config("/v1"))
		require.ErrorIs(t, err, orderno.ErrNoMachine)

		for node, want := range map[string]string{"/v1/leases/default/0": "does not hold a lease", "/v1/format": "upgrade shardgene"} {
			data, _, err := conn.Get(node)
			require.NoError(t, err)
			_, err = conn.Set(node, []byte("2"), -1)
			require.NoError(t, err)
			_, err = orderno.New(t.Context(), config("/v1"))
			require.ErrorIs(t, err, orderno.ErrSetup)
			require.ErrorContains(t, err, want)
			_, err = conn.Set(node, data, -1)
			require.NoError(t, err)
		}
	})

	t.Run("a lease outlives the server", func(t *testing.T) {
		gen, err := orderno.New(t.Context(), config("/a/deep/root"))
		require.NoError(t, err)
		var ledger storetest.Ledger
		ledger.Must(t, gen, 1000)
		server.Kill()
		require.Eventually(t, func() bool { return gen.Stats().Degraded }, time.Minute, 10*time.Millisecond)
		ledger.Must(t, gen, 1000)
		require.NoError(t, server.Start())
		require.Eventually(t, func() bool { return !gen.Stats().Degraded }, time.Minute, 10*time.Millisecond)
		_, err = orderno.New(t.Context(), config("/a/deep/root"))
		require.ErrorIs(t, err, orderno.ErrNoMachine)
		ledger.Must(t, gen, 1000)
		require.NoError(t, gen.Close())
		ledger.Check(t)
	})
}

func TestBadConfigsAreRefused(t *testing.T) {
	for _, cfg := range []zkstore.Config{{}, {Conn: &zk.Conn{}, Root: "relative"},
		{Conn: &zk.Conn{}, Root: "/a/"}, {Conn: &zk.Conn{}, Root: "/"}} {
		_, err := zkstore.New(cfg)
		require.ErrorIs(t, err, orderno.ErrInvalidConfig)
	}
}
