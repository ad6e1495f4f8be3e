package bench

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
)

// BenchmarkReplicaRead holds a hinted read against the same without the hint, and against plain GORM on the replica.
func BenchmarkReplicaRead(b *testing.B) {
	var shared testserver.SharedReplicated
	defer shared.Stop()
	servers, wire := shared.Get(b), testserver.NewWire()
	// Each query is then one request, which the wire counts.
	dsn := wire.DSN(servers.Primary.NewDatabase(b)) + "&interpolateParams=true"
	replicaDSN := strings.Replace(dsn, servers.Primary.Addr, servers.Replicas[0].Addr, 1)
	cluster, err := shard.New(shard.Config{
		Generator: newGenerator(b), Shards: []shard.Shard{{Name: "db0", Dialector: mysql.Open(dsn)}},
		Replicas: map[string][]gorm.Dialector{"db0": {mysql.Open(replicaDSN)}},
		Tables:   []shard.Table{{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}}},
	})
	require.NoError(b, err)
	defer cluster.Close()
	servers.CatchUp(b)
	db, plain, orders := open(b, mysql.Open(dsn)), open(b, mysql.Open(replicaDSN)), make([]Order, 100)
	for i := range orders {
		orders[i].UserID = 1
	}
	require.NoError(b, db.Use(cluster))
	require.NoError(b, cluster.AutoMigrate(b.Context()))
	require.NoError(b, db.Create(&orders).Error)
	servers.CatchUp(b)

	for name, read := range map[string]func(*gorm.DB) error{
		"rows=1":   func(db *gorm.DB) error { return db.Take(&Order{}, "order_no = ?", orders[0].OrderNo).Error },
		"rows=100": func(db *gorm.DB) error { return db.Find(&[]Order{}, "user_id = 1").Error },
	} {
		hinted := func() error { return read(db.WithContext(shard.Replica(b.Context()))) }
		unhinted := func() error { return read(db.WithContext(b.Context())) }
		direct := func() error { return read(plain.WithContext(b.Context())) }
		b.Run(name, func(b *testing.B) {
			require.Eventually(b, func() bool { return hinted() == nil && cluster.Stats().Replicas[0].Reads > 0 }, time.Minute, 10*time.Millisecond)
			before := cluster.Stats().Replicas[0]
			sideBySide(b, 16, contender{"hinted", byClients(1, hinted)},
				contender{"unhinted", byClients(1, unhinted)}, contender{"plain", byClients(1, direct)})
			b.ReportMetric(float64(roundTrips(b, wire, hinted)), "hinted-requests")
			b.ReportMetric(float64(roundTrips(b, wire, direct)), "plain-requests")
			after := cluster.Stats().Replicas[0]
			b.ReportMetric(float64(after.Reads-before.Reads)/float64(after.Hinted-before.Hinted), "share")
		})
	}
}
