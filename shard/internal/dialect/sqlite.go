package dialect

import (
	"context"
	"fmt"
	"os"
	"strings"
)

// SQLite returns the dialect of SQLite.
func SQLite() *Dialect {
	return &Dialect{
		Name:   "sqlite",
		Syntax: Syntax{BracketNames: true, SkipsBOM: true, FullJoin: true, InTable: true, FoldsAliases: true, AlwaysRecursive: true},
		Behavior: Behavior{
			AlwaysSetsInsertID: true, TimesAreText: true, NegativeLimit: true,
			LoadSchema: "SELECT 1 FROM sqlite_master LIMIT 1", TakeSnapshot: "SELECT 1 FROM sqlite_master LIMIT 1",
		},
		DDL:         DDL{GlobalIndexNames: true, RebuildsForKeys: true, BytesType: "BLOB"},
		Abilities:   Abilities{Returning: true},
		Aggregation: Aggregation{Sample: "%s", AsCount: "COALESCE(%s, 0)", AsWeight: "%s", AverageSum: "TOTAL", Unrounded: "+(%s)", Never: "0"},
		engine:      sqlite{},
	}
}

type sqlite struct{}

func (sqlite) KeepExisting(string) string { return "ON CONFLICT DO NOTHING" }

func (sqlite) Index(name, table, column string) (inline string, separate []string) {
	return "", []string{"CREATE INDEX IF NOT EXISTS " + name + " ON " + table + " (" + column + ")"}
}

func (sqlite) InMemory(dsn string) bool {
	path, _, _ := strings.Cut(strings.TrimPrefix(dsn, "file:"), "?")
	return path == "" || path == ":memory:" || strings.Contains(dsn, "mode=memory") || strings.Contains(dsn, "vfs=memdb")
}

func (sqlite) Order(string) Order { return ByValue }

func (sqlite) Identity(ctx context.Context, conn Conn) (identity string, err error) {
	err = One(ctx, conn, "SELECT file FROM pragma_database_list WHERE name = 'main'", &identity)
	return identity, err
}

func (sqlite) IsCalled(_, name string) bool { return strings.EqualFold(name, "main") }

func (sqlite) Durability(context.Context, Conn) (*Durability, error) { return nil, nil }

func (sqlite) Server(ctx context.Context, conn Conn) (Server, error) {
	s := Server{Strict: true, FoldsNames: true, LongestRune: 4, ExactText: true}
	err := One(ctx, conn, "SELECT sqlite_version()", &s.Version)
	return s, err
}

func (sqlite) Settings(ctx context.Context, conn Conn) ([]Setting, error) {
	settings := []Setting{{Name: "foreign_keys"}, {Name: "recursive_triggers"}}
	for i, s := range settings {
		if err := One(ctx, conn, "PRAGMA "+s.Name, &settings[i].Value); err != nil {
			return nil, err
		}
		settings[i].Effect = settings[i].Value
	}
	times, err := driverTimes(ctx, conn, "_time_format", "SELECT CAST(? AS TEXT), CAST(? AS TEXT), ''")
	return append(settings, times), err
}

func (sqlite) EndsTransaction(error) bool { return false }

// InTransaction tries to begin another transaction. If that works, the caller's rollback ends it.
func (sqlite) InTransaction(ctx context.Context, tx Conn) bool {
	_, err := tx.ExecContext(ctx, "BEGIN")
	return err != nil && strings.Contains(err.Error(), "within a transaction")
}

// CheckFileExists fails if opening a database of that kind would create it.
func CheckFileExists(kind, dsn string) error {
	if path, _, _ := strings.Cut(dsn, "?"); kind == SQLite().Name && !strings.HasPrefix(path, "file:") {
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("%w; run shardgene migrate to create it, or correct its path", err)
		}
	}
	return nil
}
