package config

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glebarez/sqlite"
	driver "github.com/go-sql-driver/mysql"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
)

const (
	driverChoice = "must be mysql or sqlite"
	dialTimeout  = 5 * time.Second
)

// driverKind is how one driver is given a DSN. It is here and not in package dialect, which links no driver.
type driverKind struct {
	// prepare checks a DSN and completes it. dir is the folder of the file.
	prepare func(dsn, dir string) (prepared, problem string)
	// openLazily is open without waiting for a server.
	open, openLazily func(dsn string) gorm.Dialector
	// checkExists fails where opening the database would create it.
	checkExists func(dsn string) error
}

func driverNamed(name string) (kind driverKind, known bool) {
	kind, known = map[string]driverKind{
		"mysql":  {prepareMySQL, mysql.Open, openMySQLLazily, func(string) error { return nil }},
		"sqlite": {prepareSQLite, sqlite.Open, sqlite.Open, checkSQLiteExists},
	}[name]
	return kind, known
}

func prepareMySQL(dsn, _ string) (prepared, problem string) {
	cfg, err := driver.ParseDSN(dsn)
	if err != nil || cfg.DBName == "" || !slices.Contains([]string{"tcp", "tcp4", "tcp6", "unix"}, cfg.Net) || strings.Contains(cfg.Addr, "@") {
		return "", "is not a MySQL DSN; write it as user:password@tcp(host:3306)/database"
	}
	cfg.ParseTime, cfg.Timeout = true, cmp.Or(cfg.Timeout, dialTimeout)
	return cfg.FormatDSN(), ""
}

func openMySQLLazily(dsn string) gorm.Dialector {
	return mysql.New(mysql.Config{DSN: dsn, SkipInitializeWithVersion: true})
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

func checkSQLiteExists(dsn string) (err error) {
	if path, _, _ := strings.Cut(dsn, "?"); !strings.HasPrefix(path, "file:") {
		_, err = os.Stat(path)
	}
	return err
}
