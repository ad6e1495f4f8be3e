package sqlstore_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/internal/storetest"
	"github.com/shardgene/shardgene/orderno/segment"
	"github.com/shardgene/shardgene/orderno/sqlstore"
)

func TestServersThatServe(t *testing.T) {
	t.Parallel()
	for name, dsn := range map[string]func(*testing.T) string{
		"sql_safe_updates": func(t *testing.T) string { return sharedMySQL.Get(t).NewDatabase(t) + "&sql_safe_updates=1" },
		"MySQL 5.7":        func(t *testing.T) string { return testserver.StartMySQL57(t).NewDatabase(t) + "&sql_safe_updates=1" },
	} {
		t.Run(name, func(t *testing.T) {
			db := open(t, mysql.Open(dsn(t)))
			store := migrated(t, db)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			gen, err := orderno.New(ctx, orderno.Config{Machine: store, Logger: storetest.Quiet()})
			require.NoError(t, err)
			require.NoError(t, gen.Close())

			require.NoError(t, db.Exec("UPDATE shardgene_store SET server = 'the old primary' WHERE id = 1").Error)
			id, err := newCounters(t, segment.Config{Store: store, FailoverSkip: 1000}).Next(ctx, "url")
			require.NoError(t, err)
			require.Greater(t, id, int64(1000))
			require.LessOrEqual(t, id, int64(2000))
		})
	}
}

func requireWrongSetup(t *testing.T, store *sqlstore.Store, cause string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	_, generatorErr := orderno.New(ctx, orderno.Config{Machine: store, Logger: storetest.Quiet()})
	_, counterErr := newCounters(t, segment.Config{Store: store}).Next(ctx, "url")
	for _, err := range []error{generatorErr, counterErr, store.Migrate(ctx)} {
		require.ErrorIs(t, err, orderno.ErrSetup)
		require.ErrorContains(t, err, cause)
	}
}

func TestMariaDBIsRefusedByName(t *testing.T) {
	t.Parallel()
	db := open(t, mysql.Open(testserver.StartMariaDB(t).NewDatabase(t)))
	store := sqlstore.New(db)
	require.ErrorContains(t, store.Migrate(t.Context()), "MariaDB")
	require.False(t, db.Migrator().HasTable("id_segment"))

	statements := store.DDL()
	for _, statement := range statements[:len(statements)-1] {
		require.NoError(t, db.Exec(statement).Error)
	}
	requireWrongSetup(t, store, "MariaDB")
}

// splitter sends reads to a replica, as a proxy may.
type splitter struct {
	*sql.DB
	replica *sql.DB
}

func (s splitter) GetDBConn() (*sql.DB, error) { return s.DB, nil }

func (s splitter) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return s.replica.QueryContext(ctx, query, args...)
}

func TestAProxyThatSendsReadsToAReplicaIsNamed(t *testing.T) {
	t.Parallel()
	primary, replica := open(t, mysql.Open(sharedMySQL.Get(t).NewDatabase(t))), open(t, mysql.Open(testserver.StartMySQL(t).NewDatabase(t)))
	migrated(t, primary)
	migrated(t, replica)
	var server string
	require.NoError(t, primary.Raw("SELECT server FROM shardgene_store").Scan(&server).Error)
	require.NoError(t, replica.Exec("UPDATE shardgene_store SET server = ?", server).Error)

	proxy := splitter{primary.ConnPool.(*sql.DB), replica.ConnPool.(*sql.DB)}
	requireWrongSetup(t, sqlstore.New(open(t, mysql.New(mysql.Config{Conn: proxy}))), "a proxy that sends SELECTs to a replica")
}
