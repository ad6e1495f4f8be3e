// Package sqlstore keeps machine leases and segment counters in MySQL or SQLite.
//
// Every change is one autocommitted compare-and-set, so a paused process holds
// no lock, and no transaction of the application can roll a grant back.
package sqlstore

import (
	"context"
	"fmt"
	"strings"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/internal/setup"
	"github.com/shardgene/shardgene/orderno/segment"
)

// format is the version of the store's tables.
const format = 1

var (
	_ orderno.LeaseStore = (*Store)(nil)
	_ segment.Store      = (*Store)(nil)
)

// dialect holds the SQL that differs between databases.
type dialect struct {
	name                    string
	server, now, autocommit string
	// boot differs after each start of the server, and lossy is true if a crash can lose commits.
	boot, lossy string
	// created differs after each table that a dump has loaded, even within one second. So a failover that was counted in
	// the middle of a load, and overwritten by the rest, is counted again.
	created string
	// running is the SQL for state.server. Every swap compares it, so none can land on a server or a boot that is not noted.
	running      string
	tableOptions string
	// keepExisting makes an INSERT leave a row with the same key alone. INSERT IGNORE would also hide other errors.
	keepExisting string
}

// Store is an orderno.LeaseStore and a segment.Store. It is safe for concurrent use.
type Store struct {
	handle
	pool gorm.ConnPool
	dialect
	leaf bool
	// unusable is what every call returns if New was given no database that it knows.
	unusable error
}

// handle lets a cluster watch the store for a restore.
type handle = history.Handle

// New returns a store on db's pool, which it uses directly: no callback, logger
// or transaction of db applies. Give it a small pool of its own, so that a
// renewal never queues behind the application.
func New(db *gorm.DB) *Store {
	if db == nil || db.Config == nil || db.Dialector == nil || db.ConnPool == nil {
		return &Store{unusable: setup.Wrong("sqlstore.New got no open database; pass what gorm.Open returned")}
	}
	s := &Store{pool: db.ConnPool}
	if prepared, ok := s.pool.(*gorm.PreparedStmtDB); ok {
		s.pool = prepared.ConnPool
	}
	switch name := db.Name(); name {
	case "mysql":
		s.dialect = dialect{
			name: name, server: "@@server_uuid", autocommit: "@@autocommit",
			now: history.MySQLNow,
			created: "(SELECT COALESCE(SUM(UNIX_TIMESTAMP(create_time)), 0) FROM information_schema.tables WHERE table_schema = DATABASE() " +
				"AND table_name IN ('id_segment', 'shardgene_leases', 'shardgene_store'))",
			boot:         "(UUID_SHORT() >> 24)", // its upper bits are the server's id and the second of its start
			lossy:        "(@@innodb_flush_log_at_trx_commit <> 1 OR (@@log_bin AND @@sync_binlog <> 1))",
			tableOptions: " ENGINE=InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
			keepExisting: " ON DUPLICATE KEY UPDATE {key} = {key}",
		}
		s.running = "CONCAT(" + s.server + ", '/', " + s.boot + ")"
	case "sqlite":
		s.dialect = dialect{
			name: name, server: "'sqlite'", autocommit: "1", boot: "0", lossy: "0", created: "0", now: history.SQLiteNow,
			keepExisting: " ON CONFLICT DO NOTHING",
		}
		s.running = s.server
	default:
		s.unusable = setup.Wrong("sqlstore works on MySQL and SQLite, not on %s", name)
	}
	if _, inTransaction := s.pool.(gorm.TxCommitter); inTransaction {
		s.unusable = setup.Wrong("sqlstore.New got a transaction, whose rollback would undo grants; pass a pool")
	}
	if s.unusable == nil {
		s.handle = history.NewHandle(newWatched(s))
	}
	return s
}

// NewLeaf is New with the counters in Meituan Leaf's table leaf_alloc, which
// Leaf may go on using. The table's step column is read, and never changed.
func NewLeaf(db *gorm.DB) *Store {
	s := New(db)
	s.leaf = true
	return s
}

// SourceName returns "mysql" or "sqlite".
func (s *Store) SourceName() string { return s.name }

// DDL returns what Migrate executes, for a DBA to run in its place.
func (s *Store) DDL() []string {
	tables := []string{
		"shardgene_store (id INT NOT NULL PRIMARY KEY, format INT NOT NULL, server VARCHAR(64) NOT NULL, " +
			"failovers BIGINT NOT NULL, failover_at BIGINT NOT NULL, longest_window BIGINT NOT NULL)",
		"shardgene_records (name VARCHAR(191) NOT NULL PRIMARY KEY, value TEXT NOT NULL)",
		"shardgene_leases (space VARCHAR(64) NOT NULL, machine BIGINT NOT NULL, owner VARCHAR(64) NOT NULL, " +
			"reserved_until BIGINT NOT NULL, version BIGINT NOT NULL, PRIMARY KEY (space, machine))",
		"shardgene_skips (source VARCHAR(16) NOT NULL, biz_tag VARCHAR(128) NOT NULL, failovers BIGINT NOT NULL, PRIMARY KEY (source, biz_tag))",
		"id_segment (biz_tag VARCHAR(128) NOT NULL PRIMARY KEY, max_id BIGINT NOT NULL, step INT NOT NULL)",
	}
	for i, table := range tables {
		tables[i] = "CREATE TABLE IF NOT EXISTS " + table + s.tableOptions
	}
	// The boot of a store that is older than its record is not known, so only a new store gets one here.
	return append(tables, history.DDL(s.name == "mysql"),
		fmt.Sprintf("INSERT INTO shardgene_records (name, value) SELECT 'boot', "+
			"%s FROM (SELECT 1) one WHERE NOT EXISTS (SELECT * FROM shardgene_store)", s.bootRecord())+
			s.unlessPresent("name"),
		"INSERT INTO shardgene_store (id, format, server, failovers, failover_at, longest_window) "+
			fmt.Sprintf("VALUES (1, %d, %s, 0, 0, 0)", format, s.server)+s.unlessPresent("id"))
}

// Migrate creates the store's tables if they are missing. It does not create leaf_alloc.
func (s *Store) Migrate(ctx context.Context) error {
	// A server that cannot serve is refused before anything is created on it.
	if err := s.query(ctx, "SELECT "+s.server, nil, []any{new(string)}, nil); err != nil {
		return err
	}
	for _, statement := range s.DDL() {
		if _, err := s.exec(ctx, statement); err != nil {
			return err
		}
	}
	_, err := s.state(ctx)
	return err
}

func (s *Store) unlessPresent(key string) string {
	return strings.ReplaceAll(s.keepExisting, "{key}", key)
}

// exec tells whether the statement changed a row.
func (s *Store) exec(ctx context.Context, query string, args ...any) (bool, error) {
	if s.unusable != nil {
		return false, s.unusable
	}
	result, err := s.pool.ExecContext(ctx, query, args...)
	if err != nil {
		return false, describe(err)
	}
	changed, err := result.RowsAffected()
	return changed > 0 && err == nil, describe(err)
}

// query scans every row into dest, and calls visit unless it is nil.
func (s *Store) query(ctx context.Context, query string, args, dest []any, visit func()) error {
	if s.unusable != nil {
		return s.unusable
	}
	rows, err := s.pool.QueryContext(ctx, query, args...)
	if err != nil {
		return describe(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return describe(err)
		}
		if visit != nil {
			visit()
		}
	}
	return describe(rows.Err())
}

// describe knows a wrong set-up by its text, since this package imports no driver.
func describe(err error) error {
	if err == nil {
		return nil
	}
	switch text := err.Error(); {
	case strings.HasPrefix(text, "Error 1193") && strings.Contains(text, "server_uuid"):
		return setup.Wrong(
			"the server is MariaDB or a MySQL before 5.6, which has no server_uuid to tell a failover by; keep the store on MySQL 5.7 or later")
	case strings.HasPrefix(text, "Error 1049"):
		return fmt.Errorf("sqlstore: %w; create it with CREATE DATABASE, or correct the store's DSN", err)
	case strings.HasPrefix(text, "Error 1146") ||
		strings.HasPrefix(strings.TrimPrefix(text, "SQL logic error: "), "no such table"):
		return fmt.Errorf("%w: %w; run shardgene migrate, the store's Migrate, or its DDL", setup.ErrWrong, err)
	}
	return fmt.Errorf("sqlstore: %w", err)
}

// Record stores value under key unless the key has one, and returns the key's
// value. With an empty value it only reads.
func (s *Store) Record(ctx context.Context, key, value string) (recorded string, err error) {
	read := func() error {
		return s.query(ctx, "SELECT value FROM shardgene_records WHERE name = ?", []any{key}, []any{&recorded}, nil)
	}
	if err := read(); err != nil || recorded != "" || value == "" {
		return recorded, err
	}
	if _, err := s.state(ctx); err != nil {
		return "", err
	}
	if _, err := s.exec(ctx, "INSERT INTO shardgene_records (name, value) VALUES (?, ?)"+s.unlessPresent("name"), key, value); err != nil {
		return "", err
	}
	err = read()
	return recorded, err
}
