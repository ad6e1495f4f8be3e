package history

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"
	"time"

	_ "github.com/glebarez/sqlite"
	"github.com/stretchr/testify/require"
)

// The driver would wait for a day, whatever the context says.
func TestABeatOnALockedSQLiteFileGivesUpAndLeavesThePoolAsItWas(t *testing.T) {
	open := func(path string) *sql.DB {
		pool, err := sql.Open("sqlite", path+"?_pragma=journal_mode(wal)&_pragma=busy_timeout(86400000)")
		require.NoError(t, err)
		pool.SetMaxOpenConns(1)
		t.Cleanup(func() { _ = pool.Close() })
		return pool
	}
	path := filepath.Join(t.TempDir(), "db")
	pool := open(path)
	table := &Table{With: func(_ context.Context, do func(Conn) error) error { return do(pool) }}
	beat := func(within time.Duration) (bool, error) {
		page, err := table.Read(t.Context())
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), within)
		defer cancel()
		return table.Swap(ctx, page, page.Next(page.Now, false))
	}
	swapped, err := beat(time.Minute)
	require.NoError(t, err)
	require.True(t, swapped)

	writer, err := open(path).BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = writer.ExecContext(t.Context(), "CREATE TABLE orders (id INT)")
	require.NoError(t, err)
	swapped, err = beat(100 * time.Millisecond)
	require.Error(t, err)
	require.False(t, swapped)
	require.NoError(t, writer.Rollback())

	var wait int
	require.NoError(t, pool.QueryRowContext(t.Context(), "PRAGMA busy_timeout").Scan(&wait))
	require.Equal(t, 86400000, wait)
}
