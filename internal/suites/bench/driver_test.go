package bench

import (
	"bytes"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testshop"
	"github.com/shardgene/shardgene/shard/config"
)

// BenchmarkDriver reads an order by its number. The plain driver reads the same table. By default only a config's DSNs interpolate.
func BenchmarkDriver(b *testing.B) {
	s := testshop.Open(b, sharedMySQL.Get(b), "").Stock(b)
	read := func(db *sql.DB, table string) func(int) error {
		query := "SELECT user_id, status, cents, price, note, created_at FROM " + table + " WHERE order_no = ?"
		return byClients(1, func() error {
			var o Order
			var price, note string
			return db.QueryRowContext(b.Context(), query, testshop.Number(1, 0)).Scan(&o.UserID, &o.Status, &o.Cents, &price, &note, &o.CreatedAt)
		})
	}
	text, err := os.ReadFile(s.Path)
	require.NoError(b, err)
	for _, setting := range []string{"", "&interpolateParams=false", "&interpolateParams=true"} {
		b.Run(fmt.Sprint("dsn", setting), func(b *testing.B) {
			require.NoError(b, os.WriteFile(s.Path, bytes.ReplaceAll(text, []byte(`", suffix`), []byte(setting+`", suffix`)), 0o600))
			app, err := s.File(b).Open(b.Context(), config.Options{Logger: slog.New(slog.DiscardHandler)})
			require.NoError(b, err)
			defer app.Close()
			plain, err := sql.Open("mysql", s.ShardDSNs[1]+setting)
			require.NoError(b, err)
			defer plain.Close()
			sideBySide(b, 100, contender{"ours", read(app.SQL, "orders")}, contender{"plain", read(plain, "orders_1")})
		})
	}
}
