package history

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// ErrFormat reports a record that this release cannot read.
var ErrFormat = errors.New("its history does not have a known format; upgrade shardgene")

// Book is where a database keeps its record.
type Book interface {
	Read(ctx context.Context) (Page, error)
	// Swap stores the record as seen.Version + 1, unless another was stored since seen was read.
	Swap(ctx context.Context, seen Page, record Record) (swapped bool, err error)
}

// Page is what a database said at one time.
type Page struct {
	// Record and Version are zero if it has no record.
	Record
	Version int64
	// Now is its server's time, in Unix milliseconds.
	Now int64
	// Identity is equal for two connections only if they reach one database. Database is its name.
	Identity, Database string
	// Where changes with every restore and failover, and also with a restart.
	Where string
	// ReadOnly is true for a server that takes no writes.
	ReadOnly bool
	// Closed is true if the record cannot be read, for lack of a privilege or of autocommit. Nothing is then known.
	Closed bool
	// Loading is true while a restore has not finished.
	Loading bool
}

// Server is equal for the databases of one MySQL server. Each SQLite file counts as a server.
func (p Page) Server() string { return strings.TrimSuffix(p.Identity, p.Database) }

// Decode sets the page's record from its stored text, which may be empty.
func (p *Page) Decode(text []byte) error {
	if len(text) > 0 && (json.Unmarshal(text, &p.Record) != nil || p.Format != Format) {
		return fmt.Errorf("%w, or delete the row of %s if it was edited", ErrFormat, TableName)
	}
	return nil
}

// Encode returns the record's stored text.
func (r Record) Encode() []byte {
	r.Format = Format
	text, _ := json.Marshal(r) // its numbers are finite, so this cannot fail
	return text
}
