package config

import (
	"fmt"
	"io"
	"regexp"
	"unique"

	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

var passwordParameter = regexp.MustCompile(`(?i)(^|[?&;\s])(password|passwd|pwd)\s*=`)

// DSN is a database's address. It prints as "(hidden)", since it may hold a password. DSNs can be compared with ==.
type DSN struct {
	// Handles of equal texts are equal, and even fmt's reflection shows only an address.
	text unique.Handle[string]
}

// Format implements fmt.Formatter.
func (DSN) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "(hidden)") }

func (d DSN) reveal() string {
	if d == (DSN{}) {
		return ""
	}
	return d.text.Value()
}

// prepare checks and completes the DSN. Unlike the driver's errors, problem never quotes it.
func (d *DSN) prepare(kind driverKind, dir string) (problem string) {
	// The MySQL driver panics on a parameter that it no longer supports.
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
		// The server's or the file system's error would reveal the password.
		return "has its password as a parameter; write it as user:password@tcp(host:3306)/database, with driver mysql"
	}
	text, problem = kind.prepare(text, dir)
	d.text = unique.Make(text)
	return problem
}

// Dialector returns GORM's dialector for one of the file's DSNs. It is nil if the file's Driver is not known.
func (f *File) Dialector(dsn DSN) gorm.Dialector {
	kind, known := driverNamed(f.Driver)
	if !known {
		return nil
	}
	return kind.open(dsn.reveal())
}

// Connect opens one of the file's databases for a tool: without the plugin or
// a log, without waiting for a server, and without creating a SQLite file.
func (f *File) Connect(dsn DSN) (*gorm.DB, error) {
	if err := dialect.CheckFileExists(f.Driver, dsn.reveal()); err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	return f.connect(dsn)
}

func (f *File) connect(dsn DSN) (*gorm.DB, error) {
	dialector := f.Dialector(dsn)
	if dialector == nil {
		return nil, fmt.Errorf("%w: the driver %s", ErrInvalidConfig, driverChoice)
	}
	if server, ok := dialector.(*mysql.Dialector); ok {
		server.SkipInitializeWithVersion = true // asking for the version would wait for the server
	}
	return gorm.Open(dialector, &gorm.Config{Logger: logger.Discard, DisableAutomaticPing: true})
}
