package config

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/glebarez/sqlite"
	driver "github.com/go-sql-driver/mysql"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

const dialTimeout = 5 * time.Second

var passwordParameter = regexp.MustCompile(`(?i)(^|[?&;\s])(password|passwd|pwd)\s*=`)

// DSN is a database's address. It prints as "(hidden)", since it may hold a password.
type DSN struct {
	// A pointer, so that even fmt's reflection shows only an address.
	text *string
}

// Format implements fmt.Formatter.
func (DSN) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "(hidden)") }

func (d DSN) reveal() string {
	if d.text == nil {
		return ""
	}
	return *d.text
}

// prepare checks the DSN without quoting it, as the driver's errors would.
func (d *DSN) prepare(driverName, dir string) (problem string) {
	// The MySQL driver panics on a parameter that it has dropped.
	defer func() {
		if recover() != nil {
			problem = "has a parameter that the driver no longer has, such as strict; remove it"
		}
	}()
	text := d.reveal()
	switch {
	case text == "":
		return "is missing; give a DSN"
	case passwordParameter.MatchString(text):
		// It would come back in the server's or the file system's error.
		return "has its password as a parameter; write it as user:password@tcp(host:3306)/database, with driver mysql"
	case driverName == "mysql":
		cfg, err := driver.ParseDSN(text)
		if err != nil || cfg.DBName == "" || !slices.Contains([]string{"tcp", "tcp4", "tcp6", "unix"}, cfg.Net) || strings.Contains(cfg.Addr, "@") {
			return "is not a MySQL DSN; write it as user:password@tcp(host:3306)/database"
		}
		cfg.ParseTime, cfg.Timeout = true, cmp.Or(cfg.Timeout, dialTimeout)
		text = cfg.FormatDSN()
	case strings.Contains(text, "@") && strings.Contains(text, ":") && !filepath.IsAbs(text):
		return "looks like a server's DSN; set driver to mysql, or give a SQLite file's path"
	case !filepath.IsAbs(text) && !strings.HasPrefix(text, "file:"):
		text = dir + string(filepath.Separator) + text
	}
	d.text = &text
	return ""
}

// Dialector returns GORM's dialector for one of the file's DSNs.
func (f *File) Dialector(dsn DSN) gorm.Dialector {
	if f.Driver == "mysql" {
		return mysql.Open(dsn.reveal())
	}
	return sqlite.Open(dsn.reveal())
}

// Connect opens one of the file's databases for a tool: without the plugin or
// a log, without waiting for a server, and without creating a SQLite file.
func (f *File) Connect(dsn DSN) (*gorm.DB, error) {
	if path, _, _ := strings.Cut(dsn.reveal(), "?"); f.Driver == "sqlite" && !strings.HasPrefix(path, "file:") {
		if _, err := os.Stat(path); err != nil {
			return nil, fmt.Errorf("config: %w", err)
		}
	}
	return f.connect(dsn)
}

func (f *File) connect(dsn DSN) (*gorm.DB, error) {
	dialector := f.Dialector(dsn)
	if lazy, ok := dialector.(*mysql.Dialector); ok {
		lazy.SkipInitializeWithVersion = true
	}
	return gorm.Open(dialector, &gorm.Config{Logger: logger.Discard, DisableAutomaticPing: true})
}

func closeDB(db *gorm.DB) error {
	pool, err := db.DB()
	if err != nil {
		return err
	}
	return pool.Close()
}
