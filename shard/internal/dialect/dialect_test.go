package dialect_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fixture"
)

func TestAnUnknownDatabaseIsRefused(t *testing.T) {
	for _, name := range []string{"postgres", "sqlserver", "sqlite3", "MySQL", ""} {
		_, err := dialect.Named(name)
		require.ErrorContains(t, err, "use MySQL or SQLite", name)
	}
	for _, name := range []string{"mysql", "sqlite"} {
		d, err := dialect.Named(name)
		require.NoError(t, err)
		require.Equal(t, name, d.Name)
	}
}

func TestErrorsAreClassed(t *testing.T) {
	numbered := func(n uint16) error {
		return fmt.Errorf("wrapped: %w", &mysql.MySQLError{Number: n, SQLState: [5]byte([]byte("HY000")), Message: "Error 1040 is quoted here"})
	}
	for _, c := range []struct {
		err               error
		unreachable, ends bool
	}{
		{numbered(1040), true, true},
		{numbered(1213), false, true},
		{numbered(1062), false, false},
		{numbered(1205), false, false},
		{mysql.ErrInvalidConn, true, true},
		{driver.ErrBadConn, true, true},
		{&net.OpError{Op: "dial", Err: errors.New("refused")}, true, true},
		{context.Canceled, false, false},
	} {
		require.Equal(t, c.unreachable, dialect.Unreachable(c.err), c.err)
		require.Equal(t, c.ends, dialect.MySQL().EndsTransaction(c.err), c.err)
	}
}

func TestVersionsCompareAsNumbers(t *testing.T) {
	for version, want := range map[string]bool{"8.0.19": true, "8.0.9": false, "8.4.2-log": true, "5.7.44": false, "10.0.0": true, "": false} {
		require.Equal(t, want, dialect.Server{Version: version}.AtLeast(8, 0, 19), version)
	}
}

func TestEachDialectDescribesItsDatabase(t *testing.T) {
	for name, open := range map[string]func(*testing.T) (*sql.DB, error){
		"sqlite": func(t *testing.T) (*sql.DB, error) { return fixture.SQLite(t).DB() },
		"mysql":  func(t *testing.T) (*sql.DB, error) { return sql.Open("mysql", testserver.StartMySQL(t).NewDatabase(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			db, err := open(t)
			require.NoError(t, err)
			defer db.Close()
			d, err := dialect.Named(name)
			require.NoError(t, err)
			ctx, table := t.Context(), "odd`name"
			for _, statement := range []string{
				"CREATE TABLE %s (id BIGINT PRIMARY KEY, ref VARCHAR(20))", "CREATE UNIQUE INDEX by_ref ON %s (ref)",
				"INSERT INTO %s VALUES (1, 'a')", "INSERT INTO %s VALUES (1, 'b') " + d.KeepExisting("id"),
			} {
				_, err := db.ExecContext(ctx, fmt.Sprintf(statement, dialect.Quote(table)))
				require.NoError(t, err)
			}
			var kept string
			require.NoError(t, dialect.One(ctx, db, "SELECT ref FROM "+dialect.Quote(table), &kept))
			require.Equal(t, "a", kept)

			columns, err := d.Columns(ctx, db, table)
			require.NoError(t, err)
			require.Equal(t, []string{"id", "ref"}, []string{columns[0].Name, columns[1].Name})
			columns, err = d.Columns(ctx, db, "absent")
			require.NoError(t, err)
			require.Empty(t, columns)
			stored, err := d.Survey(ctx, db, []string{table, "absent"})
			require.NoError(t, err)
			require.Len(t, stored, 1)
			require.Contains(t, stored[table].Unique, dialect.UniqueIndex{Name: "by_ref", Columns: []string{"ref"}, Parts: 1})

			tx, err := db.BeginTx(ctx, nil)
			require.NoError(t, err)
			require.True(t, d.InTransaction(ctx, tx))
			_, err = tx.ExecContext(ctx, "ROLLBACK")
			require.NoError(t, err)
			require.False(t, d.InTransaction(ctx, tx))
			_ = tx.Rollback()
		})
	}
}
