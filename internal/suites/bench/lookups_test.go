package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

type Payment struct {
	ID     orderno.ID
	UserID int64
	Ref    *string `gorm:"size:40;uniqueIndex"`
	Cents  int64
}

// payments returns a cluster whose payments have a look-up index, or only each shard's own unique index.
func payments(b *testing.B, options gorm.Config, shards int, indexed bool) *gorm.DB {
	database := func() gorm.Dialector { return mysql.Open(sharedMySQL.Get(b).NewDatabase(b)) }
	table := shard.Table{Model: &Payment{}, Key: "user_id", Numbers: []string{"id"}, PerShard: []string{"ref"}}
	if indexed {
		table.Lookups, table.PerShard = table.PerShard, nil
	}
	cfg := shard.Config{Generator: newGenerator(b), Tables: []shard.Table{table}}
	for i := range shards {
		cfg.Shards = append(cfg.Shards, shard.Shard{Name: fmt.Sprint("db", i), Dialector: database()})
	}
	cluster, err := shard.New(cfg)
	require.NoError(b, err)
	b.Cleanup(func() { _ = cluster.Close() })
	db := openWith(b, database(), options)
	require.NoError(b, db.Use(cluster))
	require.NoError(b, cluster.AutoMigrate(b.Context()))
	return db
}

func newPayment() Payment {
	return Payment{UserID: 1 + rand.Int64N(1e6), Ref: new(fmt.Sprintf("ch_%024x", rand.Uint64())), Cents: 1999}
}

// statements asks the server, and takes the fewest of several tries, which leaves out those in the background.
func statements(b *testing.B, db *gorm.DB, work func() error) int {
	received := func() (n int) {
		require.NoError(b, db.Raw("SHOW GLOBAL STATUS LIKE 'Questions'").Row().Scan(new(string), &n))
		return n
	}
	var counts []int
	for range 5 {
		before := received()
		require.NoError(b, work())
		counts = append(counts, received()-before)
	}
	return slices.Min(counts)
}

func BenchmarkLookUpIndex(b *testing.B) {
	for _, c := range []struct {
		shards   int
		prepared bool
	}{{4, false}, {16, false}, {4, true}, {16, true}} {
		options := gorm.Config{PrepareStmt: c.prepared}
		db, unindexed := payments(b, options, c.shards, true), payments(b, options, c.shards, false)
		known := make([]Payment, 100_000)
		for i := range known {
			known[i] = newPayment()
		}
		for _, db := range []*gorm.DB{db, unindexed} {
			require.NoError(b, db.WithContext(shard.NonAtomicWrites(b.Context())).CreateInBatches(known, 1000).Error)
		}
		race := func(name string, indexed, other func() error) {
			b.Run(fmt.Sprintf("shards=%d/prepared=%t/%s", c.shards, c.prepared, name), func(b *testing.B) {
				sideBySide(b, 16, contender{"indexed", byClients(1, indexed)}, contender{"other", byClients(1, other)})
				b.ReportMetric(float64(statements(b, db, indexed)-statements(b, db, other)), "more-statements")
			})
		}
		race("read", func() error { return db.Take(&Payment{}, "ref = ?", known[rand.IntN(len(known))].Ref).Error },
			func() error { return db.Take(&Payment{}, "id = ?", known[rand.IntN(len(known))].ID).Error })
		race("create", func() error { return db.Create(new(newPayment())).Error },
			func() error { return unindexed.Create(new(newPayment())).Error })
	}
}
