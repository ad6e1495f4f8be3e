package dialect

import (
	"context"
	"strings"
)

type sqlite struct{}

func (sqlite) Server(ctx context.Context, conn Conn) (Server, error) {
	s := Server{Strict: true, FoldsNames: true, LongestRune: 4, ExactText: true}
	err := One(ctx, conn, "SELECT sqlite_version()", &s.Version)
	return s, err
}

func (sqlite) Settings(ctx context.Context, conn Conn) ([]Setting, error) {
	return readSettings(ctx, conn, "PRAGMA %s", "foreign_keys", "recursive_triggers")
}

func (sqlite) EndsTransaction(error) bool { return false }

// InTransaction tries to begin another. If that works, the caller's rollback ends it.
func (sqlite) InTransaction(ctx context.Context, tx Conn) bool {
	_, err := tx.ExecContext(ctx, "BEGIN")
	return err != nil && strings.Contains(err.Error(), "within a transaction")
}
