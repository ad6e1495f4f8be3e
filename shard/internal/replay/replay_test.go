package replay_test

import (
	"database/sql"
	"database/sql/driver"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/fixture"
	"github.com/shardgene/shardgene/shard/internal/replay"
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
	read, err := replay.Read(query(t, "SELECT * FROM t"), everyRow) //nolint:rowserrcheck // Read does
	require.NoError(t, err)
	require.Equal(t, [][]driver.Value{{int64(1), "a", []byte{0, 0xff}}, {int64(2), nil, nil}}, read.Rows)
	db := replay.Open()
	defer db.Close()
	rows, err := db.Rows(t.Context(), read) //nolint:rowserrcheck // Read does
	require.NoError(t, err)
	again, err := replay.Read(rows, everyRow)
	require.NoError(t, err)
	require.Equal(t, read, again)
	require.ErrorIs(t, db.Row(t.Context(), replay.Result{Columns: read.Columns}).Scan(), sql.ErrNoRows)
}

func TestReadingStopsAtTheFirstRowThatIsNotAdmitted(t *testing.T) {
	rows := query(t, "SELECT * FROM t")
	_, err := replay.Read(rows, func([]driver.Value) error { return io.ErrShortBuffer })
	require.ErrorIs(t, err, io.ErrShortBuffer)
	require.False(t, rows.Next(), "they are closed")
	require.NoError(t, rows.Err())
}

func TestFirstKeepsOneRow(t *testing.T) {
	row, err := replay.First(t.Context(), query(t, "SELECT n FROM t ORDER BY n DESC")) //nolint:rowserrcheck // First does
	require.NoError(t, err)
	var n int
	require.NoError(t, row.Scan(&n))
	require.Equal(t, 2, n)
}

func TestAFailureReachesWhoeverScans(t *testing.T) {
	require.ErrorIs(t, replay.Failure(io.ErrClosedPipe).Scan(), io.ErrClosedPipe)
	_, err := replay.FailingStatement().ExecContext(t.Context())
	require.ErrorContains(t, err, "closed")
}

func TestAForwardedStatementRunsWithEachUsesArguments(t *testing.T) {
	db := replay.Forwarding(fixture.SQLite(t).ConnPool)
	defer db.Close()
	stmt, err := db.Prepare(t.Context(), "SELECT ? + 1")
	require.NoError(t, err)
	for arg := range 2 {
		var sum int
		require.NoError(t, stmt.QueryRowContext(t.Context(), arg).Scan(&sum))
		require.Equal(t, arg+1, sum)
	}
}
