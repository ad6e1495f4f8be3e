package txn

import (
	"fmt"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// On one database a transaction has one connection, which holds session state such as user variables and
// LAST_INSERT_ID(). Here it has several. So a statement that reads ("recalls") such a value must run on the
// connection that last set it.

// location says which connection has a value. The zero value means that the transaction has not set it.
type location struct {
	on *participant
	// lost is true if no connection is known to have it.
	lost bool
}

func locatedOn(p *participant) location { return location{on: p, lost: p == nil} }

// rivals reports whether the value was set before, and perhaps not on p.
func (at location) rivals(p *participant) bool { return at.lost || (at.on != nil && at.on != p) }

// memory tracks which connection holds each piece of session state.
type memory struct {
	variables                                    map[string]location
	insertID, lastStatement, lastRead, lastWrite location
	// doubtful is true if the last statement may or may not have set LAST_INSERT_ID(). For example, an INSERT
	// with an explicit id does not set it. reportedID is the id that the statement reported.
	doubtful   bool
	reportedID int64
	// foundRows, if not nil, is the answer to FOUND_ROWS() after a read that spanned databases.
	foundRows *int64
}

// note records the session state set by a statement that ran on p, or on several shards if p is nil.
func (m *memory) note(plan *sqlplan.Plan, p *participant, e Effect) {
	m.lastStatement, m.foundRows = locatedOn(p), nil
	switch {
	case plan.Kind == sqlplan.Write:
		m.lastWrite = locatedOn(p)
		m.lastRead.lost = m.lastRead.lost || m.lastRead.on != p // some writes reset FOUND_ROWS()
	case plan.Kind == sqlplan.Read && e.Err == nil:
		m.lastRead = locatedOn(p)
		if p != nil {
			p.readDisturbed = p.disturbed
		}
	}
	// With a table, an assignment happens only if there is a row.
	certain := plan.Tableless && !plan.Conditional && e.Err == nil
	for _, name := range plan.Assigns {
		if m.variables == nil {
			m.variables = map[string]location{}
		}
		if !certain && m.variables[name].rivals(p) {
			m.variables[name] = location{lost: true}
		} else {
			m.variables[name] = locatedOn(p)
		}
	}
	switch {
	case e.Err != nil:
	case plan.SetsInsertID || (plan.Inserts && e.InsertID != 0):
		certain = certain || (plan.AlwaysSetsInsertID && e.Changed != 0)
		// MySQL reports an explicit id, which a sharded table's rows have, but does not store it in LAST_INSERT_ID().
		m.doubtful = !certain && (m.insertID.rivals(p) || m.doubtful || plan.Table != nil)
		m.insertID, m.reportedID = locatedOn(p), e.InsertID
	case plan.Inserts && plan.Table != nil && m.insertID.on == nil:
		m.insertID.lost = true // the caller may expect the row's number, which no server has made
	}
}

// locate returns the connection that has a value.
func (l *Ledger) locate(recall sqlplan.Recall, r *route.Route) (at location) {
	var only location
	used := l.used()
	if len(used) == 1 {
		only.on = used[0]
	}
	switch m := &l.memory; recall.Memory {
	case sqlplan.Variable:
		at = m.variables[recall.Name]
		if at == (location{}) && r.Plan.Tableless {
			return only // a trigger or a routine may have set it there
		}
		return at
	case sqlplan.InsertID:
		return m.insertID
	case sqlplan.LastWrite:
		return m.lastWrite
	case sqlplan.Counters:
		only.lost = len(used) > 1
		return only
	case sqlplan.LastRead:
		at = m.lastRead
		at.lost = at.lost || (at.on != nil && at.on.readDisturbed)
	default:
		at = m.lastStatement
	}
	// A query of the plugin's own overwrites the state left by the last read or the last statement.
	at.lost = at.lost || r.Guarded() || (at.on != nil && at.on.disturbed)
	return at
}

// followRecalls sends a statement without a table to the connection that has what it recalls.
func (l *Ledger) followRecalls(r *route.Route) *route.Route {
	if !r.Plan.Tableless || r.Plan.NamedLock {
		return r
	}
	base := r.Base
	if r.Plan.AsksID && len(l.writes) > 0 {
		base = l.LastWrite()
	}
	for _, recall := range r.Plan.Recalls {
		if at := l.locate(recall, r); at.on != nil && at.on != l.serving(base.DB) {
			base = at.on.Target
		}
	}
	return r.To(route.Destination{Kind: r.Kind, Base: base})
}

// checkRecalls refuses a statement that reads session state which its connection does not have.
func (l *Ledger) checkRecalls(r *route.Route) error {
	for _, recall := range r.Plan.Recalls {
		at := l.locate(recall, r)
		// A value that the transaction has not set may be read at home, as on any connection, but means nothing on a
		// shard.
		unset := at.on == nil && (len(r.Legs) == 0 || r.Direct)
		if at.lost || len(r.Legs) > 1 || (!unset && (at.on == nil || at.on != l.serving(r.Target().DB))) {
			return forgotten(r, recall.Name)
		}
	}
	return nil
}

func forgotten(r *route.Route, name string) error {
	return fault.Refuse(fault.ErrUnsupported, r.Table(),
		fmt.Sprintf("the statement reads %.64s, which the connection that it goes to does not have", name),
		"keep the value in Go, such as the model's id or RowsAffected, and pass it as an argument")
}
