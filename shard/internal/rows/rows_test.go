package rows_test

import (
	"database/sql"
	"database/sql/driver"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/fixture"
	"github.com/shardgene/shardgene/shard/internal/rows"
)

func query(t *testing.T, text string) *sql.Rows {
	db := fixture.SQLite(t)
	require.NoError(t, db.Exec("CREATE TABLE t (n BIGINT, s TEXT, b BLOB); INSERT INTO t VALUES (1, 'a', x'00ff'), (2, NULL, NULL)").Error)
	rows, err := db.Raw(text).Rows()
	require.NoError(t, err)
	return rows
}

func everyRow([]driver.Value) error { return nil }

func TestAReplayedResultIsTheOneThatWasRead(t *testing.T) {
	read, err := rows.Read(query(t, "SELECT * FROM t"), everyRow) //nolint:rowserrcheck // Read does
	require.NoError(t, err)
	require.Equal(t, [][]driver.Value{{int64(1), "a", []byte{0, 0xff}}, {int64(2), nil, nil}}, read.Rows)
	db := rows.Open()
	defer db.Close()
	fetched, err := db.Stream(t.Context(), read.Cursor()) //nolint:rowserrcheck // Read does
	require.NoError(t, err)
	again, err := rows.Read(fetched, everyRow)
	require.NoError(t, err)
	require.Equal(t, read, again)
	require.ErrorIs(t, db.RowOf(t.Context(), rows.Result{Columns: read.Columns}.Cursor()).Scan(), sql.ErrNoRows)
}

func TestReadingStopsAtTheFirstRowThatIsNotAdmitted(t *testing.T) {
	fetched := query(t, "SELECT * FROM t")
	_, err := rows.Read(fetched, func([]driver.Value) error { return io.ErrShortBuffer })
	require.ErrorIs(t, err, io.ErrShortBuffer)
	require.False(t, fetched.Next(), "they are closed")
	require.NoError(t, fetched.Err())
}

func TestFirstKeepsOneRow(t *testing.T) {
	row, err := rows.First(t.Context(), query(t, "SELECT n FROM t ORDER BY n DESC")) //nolint:rowserrcheck // First does
	require.NoError(t, err)
	var n int
	require.NoError(t, row.Scan(&n))
	require.Equal(t, 2, n)
}

func TestAFailureReachesWhoeverScans(t *testing.T) {
	require.ErrorIs(t, rows.Failure(io.ErrClosedPipe).Scan(), io.ErrClosedPipe)
	_, err := rows.FailingStatement().ExecContext(t.Context())
	require.ErrorContains(t, err, "closed")
}

func TestAForwardedStatementRunsWithEachUsesArguments(t *testing.T) {
	db := rows.Forwarding(fixture.SQLite(t).ConnPool)
	defer db.Close()
	stmt, err := db.Prepare(t.Context(), "SELECT ? + 1")
	require.NoError(t, err)
	for arg := range 2 {
		var sum int
		require.NoError(t, stmt.QueryRowContext(t.Context(), arg).Scan(&sum))
		require.Equal(t, arg+1, sum)
	}
}
