package topology

import (
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/check"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// facts is what an inspection found in a shard's stored tables. It is immutable.
type facts struct {
	// columns has the stored definitions of the key columns, look-up columns and text number columns.
	columns map[*table.Column]*dialect.Column
	unique  map[*table.Table][]dialect.UniqueIndex
	stamps  []stamp
	// objections says why a table without a model must not be used, by the table's name.
	objections map[string]error
}

func (t *Topology) factsOf(s *check.Shard) *facts {
	f := &facts{columns: map[*table.Column]*dialect.Column{}, unique: map[*table.Table][]dialect.UniqueIndex{}}
	for _, found := range t.Checker.TablesOf(s) {
		f.unique[found.Table] = found.Stored.Unique
		for _, column := range slices.Concat(found.Lookups, found.Carriers) {
			if stored := found.Stored.Column(column.Name); stored != nil &&
				(column.Lookup || column.Text || column.Short || column.Role == table.Key) {
				own := *stored
				// A binary key is never compared as a number.
				own.ReadsNumbers = own.ReadsNumbers && (column.Role != table.Key || !column.Binary)
				f.columns[column] = &own
			}
		}
		if t.Dialect.StopsClock {
			f.stamps = append(f.stamps, stampsOf(found)...)
		}
	}
	return f
}

func (s *Shard) known() facts {
	if f := s.facts.Load(); f != nil {
		return *f
	}
	return facts{}
}

// Stored returns the shard's definition of a key column, look-up column or text number column, or nil if it is
// not known.
func (s *Shard) Stored(column *table.Column) *dialect.Column { return s.known().columns[column] }

// Objection returns why statements must not use a table without a model on this shard, or nil.
func (s *Shard) Objection(t *table.Table) error { return s.known().objections[t.Name] }

// InspectAgain makes the next refresh inspect the shard's tables.
func (s *Shard) InspectAgain() {
	s.progress.Store(nil)
	s.complete.Store(false)
}

// UniqueKeys returns a table's unique keys, from the first shard that is known to have any. Failing that, it
// takes them from the table's description.
func (t *Topology) UniqueKeys(of *table.Table) (keys []dialect.UniqueIndex) {
	for _, s := range t.Shards {
		if keys := s.known().unique[of]; keys != nil {
			return keys
		}
	}
	for _, key := range of.Unique {
		keys = append(keys, key.UniqueIndex)
	}
	return keys
}

// stamp is a way in which a sharded table reads the clock by itself: a column's default or ON UPDATE, or a trigger.
type stamp struct {
	Table *table.Table
	// Column is a lower-case name, or empty for a trigger.
	Column   string
	OnUpdate bool
}

// setBy reports whether the write may make the table read the clock in this way.
func (s stamp) setBy(plan *sqlplan.Plan) bool {
	c := plan.Changes
	switch {
	case s.Column == "":
		return plan.Table == s.Table || (c != nil && slices.Contains(c.Tables, s.Table))
	case c == nil || !slices.Contains(c.Tables, s.Table):
		return false
	}
	return plan.UsesDefault || (c.Inserts && !c.Named[s.Column]) || (s.OnUpdate && c.Set != nil && !c.Set[s.Column])
}

func stampsOf(t *check.Table) (stamps []stamp) {
	for _, column := range t.Stored.Columns {
		if column.Stamped || column.Touched {
			stamps = append(stamps, stamp{Table: t.Table, Column: dialect.Fold(column.Name), OnUpdate: column.Touched})
		}
	}
	for name := range t.Stored.Triggers {
		if !strings.HasPrefix(name, "shardgene") { // skip the mover's triggers
			stamps = append(stamps, stamp{Table: t.Table})
		}
	}
	return stamps
}

// Stamps reports whether a write may make one of the shard's tables read the clock.
func (s *Shard) Stamps(plan *sqlplan.Plan) bool {
	return slices.ContainsFunc(s.known().stamps, func(own stamp) bool { return own.setBy(plan) })
}

// HasStamps reports whether any shard has had a table that reads the clock.
func (t *Topology) HasStamps() bool { return t.hasStamps.Load() }
