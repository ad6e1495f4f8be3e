package topology

import (
	"slices"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// Stamp is a way in which a sharded table reads the clock by itself: a column's default or ON UPDATE, or a trigger.
type Stamp struct {
	Table *table.Table
	// Column is a Fold, or empty for a trigger.
	Column   string
	OnUpdate bool
}

// SetBy reports whether a write may set it off.
func (s Stamp) SetBy(plan *sqlplan.Plan) bool {
	c := plan.Changes
	switch {
	case s.Column == "":
		return plan.Table == s.Table || (c != nil && slices.Contains(c.Tables, s.Table))
	case c == nil || !slices.Contains(c.Tables, s.Table):
		return false
	}
	return plan.UsesDefault || (c.Inserts && !c.Named[s.Column]) || (s.OnUpdate && c.Set != nil && !c.Set[s.Column])
}

// NoteStamps records those of a shard's tables.
func (t *Topology) NoteStamps(s *Shard, stamps []Stamp) {
	s.Inspection.Stamps.Store(&stamps)
	if len(stamps) > 0 {
		t.hasStamps.Store(true)
	}
}

// HasStamps reports whether any shard has had one.
func (t *Topology) HasStamps() bool { return t.hasStamps.Load() }
