package catalog

import (
	"context"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// The states of a look-up index. Writers maintain it in all three, and readers use it only while it is Ready.
const (
	Building = "building"
	Ready    = "ready"
	Dropping = "dropping"
)

// Lookup is the record of a look-up index. Every shard's database has it, so that no writer can miss it.
type Lookup struct {
	Table, Column string
	// Type is the SQL type of the values in its entries.
	Type   string
	Unique bool
	State  string
	// OldBelow applies to a number column: every number below it has an entry.
	OldBelow int64
}

// Is reports whether it is the index of that column.
func (l Lookup) Is(table, column string) bool {
	return strings.EqualFold(l.Table, table) && strings.EqualFold(l.Column, column)
}

// Lookup returns the record of a column's index, or nil.
func (r Record) Lookup(table, column string) *Lookup {
	for i := range r.Lookups {
		if r.Lookups[i].Is(table, column) {
			return &r.Lookups[i]
		}
	}
	return nil
}

// Lookups returns the database's records of look-up indexes.
func (db DB) Lookups(ctx context.Context) (all []Lookup, err error) {
	var l Lookup
	err = db.each(ctx,
		"SELECT table_name, column_name, value_type, is_unique, state, old_below FROM shardgene_lookups ORDER BY 1, 2"+dialect.NoLimit, nil,
		[]any{&l.Table, &l.Column, &l.Type, &l.Unique, &l.State, &l.OldBelow}, func() { all = append(all, l) })
	if dialect.NoSuchTable(err) {
		return nil, nil
	}
	return all, err
}

// withLookups returns s with the current look-up records, or s itself if they have not changed. After any
// change to the catalog it reads them even if the feature is off, since the format may have been lowered by
// hand.
func (db DB) withLookups(ctx context.Context, s *Snapshot, changed bool) (*Snapshot, error) {
	if !slices.ContainsFunc(s.Entries, func(e Entry) bool { return e.Format <= Format && (e.Has(Lookups) || changed || s.lookups != nil) }) {
		return s, nil
	}
	lookups, err := db.Lookups(ctx)
	if err != nil || slices.Equal(lookups, s.lookups) {
		return s, err
	}
	next := *s
	next.lookups = lookups
	return &next, nil
}

// AddLookup records an index, unless it is recorded already, and switches the feature on.
func (db DB) AddLookup(ctx context.Context, l Lookup) error {
	err := db.exec(ctx,
		"CREATE TABLE IF NOT EXISTS shardgene_lookups (table_name VARCHAR(64) NOT NULL, column_name VARCHAR(64) NOT NULL, "+
			"value_type VARCHAR(128) NOT NULL, is_unique INT NOT NULL, state VARCHAR(16) NOT NULL, old_below BIGINT NOT NULL, "+
			"PRIMARY KEY (table_name, column_name))"+db.Dialect.TableOptions)
	if err == nil {
		err = db.insert(ctx, "shardgene_lookups", "table_name, column_name, value_type, is_unique, state, old_below",
			l.Table, l.Column, l.Type, l.Unique, l.State, l.OldBelow)
	}
	if err != nil {
		return err
	}
	return db.SwitchOn(ctx, Lookups)
}

// SetLookupState changes an index's state. One that is Dropping stays so.
func (db DB) SetLookupState(ctx context.Context, l Lookup, state string) error {
	return db.exec(ctx, "UPDATE shardgene_lookups SET state = ? WHERE table_name = ? AND column_name = ? AND state <> ?",
		state, l.Table, l.Column, Dropping)
}

// ExtendLookup raises a record's OldBelow, so that its index must be built again.
func (db DB) ExtendLookup(ctx context.Context, l Lookup) error {
	return db.exec(ctx, "UPDATE shardgene_lookups SET state = ?, old_below = ? WHERE table_name = ? AND column_name = ? AND old_below < ?",
		Building, l.OldBelow, l.Table, l.Column, l.OldBelow)
}

// RemoveLookup deletes a record.
func (db DB) RemoveLookup(ctx context.Context, l Lookup) error {
	return db.exec(ctx, "DELETE FROM shardgene_lookups WHERE table_name = ? AND column_name = ?", l.Table, l.Column)
}
