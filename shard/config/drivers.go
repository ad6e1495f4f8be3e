package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"gorm.io/gorm"
)

const dialTimeout = 5 * time.Second

// driverKind checks and opens the DSNs of one driver. It cannot be in package dialect, which links no driver.
type driverKind struct {
	// prepare checks a DSN and completes it. dir is the folder of the file.
	prepare func(dsn, dir string) (prepared, problem string)
	open    func(dsn string) gorm.Dialector
}

func driverNamed(name string) (kind driverKind, known bool) {
	switch name {
	case "mysql":
		return driverKind{prepareMySQL, openMySQL}, true
	case "sqlite":
		return sqliteKind()
	}
	return kind, false
}

func prepareMySQL(dsn, _ string) (prepared, problem string) {
	cfg, err := driver.ParseDSN(dsn)
	if err != nil || cfg.DBName == "" ||
		!slices.Contains([]string{"tcp", "tcp4", "tcp6", "unix"}, cfg.Net) || strings.Contains(cfg.Addr, "@") {
		return "", "is not a MySQL DSN; write it as user:password@tcp(host:3306)/database"
	}
	cfg.ParseTime, cfg.Timeout = true, cmp.Or(cfg.Timeout, dialTimeout)
	return withInterpolation(cfg, dsn), ""
}
