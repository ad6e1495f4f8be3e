//go:build !shardgene_nosqlite

package config

import (
	"path/filepath"
	"strings"

	"github.com/glebarez/sqlite"
)

const driverChoice = "must be mysql or sqlite"

func sqliteKind() (driverKind, bool) {
	return driverKind{prepareSQLite, sqlite.Open}, true
}

func prepareSQLite(dsn, dir string) (prepared, problem string) {
	switch {
	case filepath.IsAbs(dsn):
	case strings.Contains(dsn, "@") && strings.Contains(dsn, ":"):
		return "", "looks like a server's DSN; set driver to mysql, or give a SQLite file's path"
	case !strings.HasPrefix(dsn, "file:"):
		dsn = dir + string(filepath.Separator) + dsn
	}
	return dsn, ""
}
