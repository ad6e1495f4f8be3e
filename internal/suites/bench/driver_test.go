package bench

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testshop"
)

// BenchmarkDriver reads an order by its number. The plain driver reads the same table, and both interpolate.
func BenchmarkDriver(b *testing.B) {
	s := testshop.Open(b, sharedMySQL.Get(b), "").Stock(b)
	plain, err := sql.Open("mysql", s.ShardDSNs[1]+"&interpolateParams=true")
	require.NoError(b, err)
	defer plain.Close()
	read := func(db *sql.DB, table string) func(int) error {
		query := "SELECT user_id, status, cents, price, note, created_at FROM " + table + " WHERE order_no = ?"
		return byClients(1, func() error {
			var o Order
			var price, note string
			return db.QueryRowContext(b.Context(), query, testshop.Number(1, 0)).Scan(&o.UserID, &o.Status, &o.Cents, &price, &note, &o.CreatedAt)
		})
	}
	sideBySide(b, 100, contender{"ours", read(s.SQL, "orders")}, contender{"plain", read(plain, "orders_1")})
}
