// Package testshop gives the tests of the SQL fronts a shop without models, twice: on four shards, and on one database.
package testshop

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
)

// Shop has users at home, and orders with their items on the shards. orders.ref is a unique look-up column.
type Shop struct {
	// App is the cluster, and Path its config.
	*config.App
	Path string
	// Plain is the one database. PlainDSN, HomeDSN and ShardDSNs are addresses.
	Plain             *sql.DB
	PlainDSN, HomeDSN string
	ShardDSNs         []string
}

// Open creates both, without rows. The shards are two suffixes in each of two databases, with atomic commit on MySQL. server is nil for
// SQLite. more is added to the config.
func Open(t testing.TB, server *testserver.MySQL, more string) *Shop {
	t.Helper()
	dir, driver, key := t.TempDir(), "mysql", "bigint NOT NULL AUTO_INCREMENT PRIMARY KEY"
	newDSN := func(string) string { return server.NewDatabase(t) }
	if server == nil {
		driver, key = "sqlite", "integer NOT NULL PRIMARY KEY"
		newDSN = func(name string) string {
			return filepath.Join(dir, name) + "?_pragma=synchronous(off)&_pragma=busy_timeout(10000)"
		}
	}
	s := &Shop{Path: filepath.Join(dir, "shardgene.yaml"), PlainDSN: newDSN("plain"), HomeDSN: newDSN("home"),
		ShardDSNs: []string{newDSN("a"), newDSN("b")}}
	create := func(dsn, key, suffix string, tables ...string) *sql.DB {
		db, err := sql.Open(driver, dsn)
		require.NoError(t, err)
		t.Cleanup(func() { _ = db.Close() })
		for _, table := range tables {
			_, err := db.ExecContext(t.Context(), fmt.Sprintf("CREATE TABLE "+table, suffix, key))
			require.NoError(t, err)
		}
		return db
	}
	const (
		users  = "users%s (id %s, name varchar(40) NOT NULL)"
		orders = "orders%s (order_no %s, user_id bigint NOT NULL, ref varchar(20) UNIQUE, status varchar(20) NOT NULL DEFAULT 'new', " +
			"paid tinyint(1) NOT NULL DEFAULT 0, cents bigint NOT NULL DEFAULT 0, price decimal(10,2), note text, created_at datetime(3))"
		items = "items%s (id %s, order_no bigint NOT NULL, sku varchar(20))"
	)
	s.Plain = create(s.PlainDSN, key, "", users, orders, items)
	create(s.HomeDSN, key, "", users)
	text := fmt.Sprintf("driver: %s\nhome: %q\natomic_commit: %t\ntables:\n"+
		"  - {name: orders, key: user_id, numbers: order_no, lookups: ref}\n  - {name: items, numbers: id, parents: order_no}\nshards:\n",
		driver, s.HomeDSN, server != nil)
	for i := range 4 {
		create(s.ShardDSNs[i%2], strings.Replace(key, " AUTO_INCREMENT", "", 1), fmt.Sprint("_", i), orders, items)
		text += fmt.Sprintf("  - {name: db%d, dsn: %q, suffix: _%[1]d}\n", i, s.ShardDSNs[i%2])
	}
	require.NoError(t, os.WriteFile(s.Path, []byte(text+more), 0o600))
	var err error
	s.App, err = s.File(t).Open(t.Context(), config.Options{Migrate: true, Logger: slog.New(slog.DiscardHandler),
		GORM: &gorm.Config{Logger: logger.Discard}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// File loads the config.
func (s *Shop) File(t testing.TB) *config.File {
	t.Helper()
	file, err := config.Load(s.Path)
	require.NoError(t, err)
	return file
}

// Both runs a write on the shards and on the one database.
func (s *Shop) Both(t testing.TB, query string, args ...any) {
	t.Helper()
	for _, db := range []*sql.DB{s.Plain, s.SQL} {
		_, err := db.ExecContext(shard.NonAtomicWrites(shard.Scatter(t.Context())), query, args...)
		require.NoError(t, err, query)
	}
}

// Number returns the nth order number of a user.
func Number(user, n int64) int64 { return (1_000_000_000_000+n)<<22 | user%16<<12 }

// Stock gives both eight users with three orders each.
func (s *Shop) Stock(t testing.TB) *Shop {
	t.Helper()
	var users, orders []string
	for n := range int64(24) {
		user := 1 + n%8
		if n < 8 {
			users = append(users, fmt.Sprintf("(%d, '%s')", user, []string{"O''Neil", "张三"}[n%2]))
		}
		orders = append(orders, fmt.Sprintf("(%d, %d, 'r%d', '%s', %d, %d, %[6]d.25, '=1+%[3]d 茶', '2026-06-%02[7]d 10:00:00.125')",
			Number(user, n), user, n, []string{"new", "paid", "sent"}[n%3], n%2, 100*n, 1+n))
	}
	s.Both(t, "INSERT INTO users (id, name) VALUES "+strings.Join(users, ", "))
	s.Both(t, "INSERT INTO orders (order_no, user_id, ref, status, paid, cents, price, note, created_at) VALUES "+strings.Join(orders, ", "))
	return s
}

// Queryer is a *sql.DB, a *sql.Conn or a *sql.Tx.
type Queryer interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Read returns the columns' names and then each row, as lines of text. It reads all shards.
func Read(ctx context.Context, db Queryer, query string, args ...any) ([]string, error) {
	rows, err := db.QueryContext(shard.Scatter(ctx), query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	lines, cells, targets := []string{strings.Join(names, "|")}, make([]sql.NullString, len(names)), make([]any, len(names))
	for i := range cells {
		targets[i] = &cells[i]
	}
	for err == nil && rows.Next() {
		err = rows.Scan(targets...)
		var texts []string
		for _, cell := range cells {
			if !cell.Valid {
				cell.String = "NULL"
			}
			texts = append(texts, cell.String)
		}
		lines = append(lines, strings.Join(texts, "|"))
	}
	return lines, errors.Join(err, rows.Err())
}

// Rows is Read without the names, for a query that must succeed.
func Rows(t testing.TB, db Queryer, query string, args ...any) []string {
	t.Helper()
	lines, err := Read(t.Context(), db, query, args...)
	require.NoError(t, err, query)
	return lines[1:]
}

// NameOf returns the database of a DSN of MySQL.
func NameOf(dsn string) string {
	name, _, _ := strings.Cut(dsn[strings.Index(dsn, ")/")+2:], "?")
	return name
}

// RequireSame requires that a read gives the same through db as on the one database, apart from that database's name.
func (s *Shop) RequireSame(t testing.TB, plain, db Queryer, query string, args ...any) {
	t.Helper()
	want, err := Read(t.Context(), plain, strings.ReplaceAll(query, "$db", NameOf(s.PlainDSN)), args...)
	require.NoError(t, err, query)
	got, err := Read(t.Context(), db, strings.ReplaceAll(query, "$db", NameOf(s.HomeDSN)), args...)
	require.NoError(t, err, query)
	require.Equal(t, strings.ReplaceAll(strings.Join(want, "\n"), NameOf(s.PlainDSN), NameOf(s.HomeDSN)), strings.Join(got, "\n"), query)
}
