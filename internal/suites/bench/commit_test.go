package bench

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

// BenchmarkAtomicCommit has home and a shard on two servers with binary logs. Each
// statement is one round trip, which leaves the commit its largest share.
func BenchmarkAtomicCommit(b *testing.B) {
	const atHome, onShard = "UPDATE stock SET sold = sold + 1", "UPDATE orders SET cents = cents + 1 WHERE order_no = 4096"
	for _, c := range []struct {
		name    string
		options []string
	}{
		{"synced", []string{"--log-bin=binlog", "--innodb-flush-method=fsync", "--innodb-flush-log-at-trx-commit=1", "--sync-binlog=1"}},
		{"unsynced", []string{"--log-bin=binlog"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			wire := testserver.NewWire()
			homeDSN, shardDSN := wire.DSN(testserver.StartMySQL(b, c.options...).NewDatabase(b)),
				wire.DSN(testserver.StartMySQL(b, c.options...).NewDatabase(b))
			cluster, err := shard.New(shard.Config{
				AtomicCommit: true, Layout: orderno.DefaultLayout(), Shards: []shard.Shard{{Name: "db0", Dialector: mysql.Open(shardDSN)}},
				Tables: []shard.Table{{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}}},
			})
			require.NoError(b, err)
			defer cluster.Close()
			db, plainHome, plainShard := open(b, mysql.Open(homeDSN)), open(b, mysql.Open(homeDSN)), open(b, mysql.Open(shardDSN))
			require.NoError(b, db.Use(cluster))
			require.NoError(b, errors.Join(cluster.AutoMigrate(b.Context()),
				db.Exec("CREATE TABLE stock AS SELECT 0 AS sold").Error, db.Create(&Order{OrderNo: 4096, UserID: 1}).Error))

			race := func(name string, ours, plain func() error) {
				b.Run(name, func(b *testing.B) {
					sideBySide(b, 16, contender{"ours", byClients(1, ours)}, contender{"plain", byClients(1, plain)})
					b.ReportMetric(float64(roundTrips(b, wire, ours)-roundTrips(b, wire, plain)), "more-requests")
				})
			}
			race("two", func() error { return transact(db, atHome, onShard) }, func() error {
				return errors.Join(transact(plainHome, atHome), transact(plainShard, onShard))
			})
			race("one", func() error { return transact(db, onShard) }, func() error { return transact(plainShard, onShard) })
		})
	}
}

func transact(db *gorm.DB, statements ...string) error {
	return db.Transaction(func(tx *gorm.DB) (err error) {
		for i := 0; i < len(statements) && err == nil; i++ {
			err = tx.Exec(statements[i]).Error
		}
		return err
	})
}

// roundTrips takes the fewest of several tries, which leaves out the queries in the background.
func roundTrips(b *testing.B, wire *testserver.Wire, work func() error) int {
	var counts []int
	for range 5 {
		counts = append(counts, len(wire.During(func() { require.NoError(b, work()) })))
	}
	return slices.Min(counts)
}
