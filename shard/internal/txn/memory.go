package txn

import (
	"fmt"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// On one database a transaction has one connection, which remembers things such
// as user variables and LAST_INSERT_ID(). Here it has several. The rule: a
// statement that recalls a value must run on the connection that last set it.

// location tells which connection has a value. The zero value means that the transaction has not set it.
type location struct {
	on *participant
	// lost tells that no connection is known to have it.
	lost bool
}

func locatedOn(p *participant) location { return location{on: p, lost: p == nil} }

// rivals tells that the value was set before, and perhaps not on p.
func (at location) rivals(p *participant) bool { return at.lost || (at.on != nil && at.on != p) }

// memory follows each value from connection to connection.
type memory struct {
	variables                                    map[string]location
	insertID, lastStatement, lastRead, lastWrite location
	// doubtful tells that the last statement that may have set the insertID may also have left
	// it alone, as an INSERT that brings its own id does. reportedID is the id that it reported.
	doubtful   bool
	reportedID int64
	// foundRows, unless nil, is the count for a last read that has spanned databases.
	foundRows *int64
}

// note follows a statement that ran on p, or on several shards if p is nil.
func (m *memory) note(plan *sqlplan.Plan, p *participant, e Effect) {
	m.lastStatement, m.foundRows = locatedOn(p), nil
	switch {
	case plan.Kind == sqlplan.Write:
		m.lastWrite = locatedOn(p)
		m.lastRead.lost = m.lastRead.lost || m.lastRead.on != p // some writes replace it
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
		// MySQL reports an id that the row has brought, as a sharded table's do, but does not remember it.
		m.doubtful = !certain && (m.insertID.rivals(p) || m.doubtful || plan.Table != nil)
		m.insertID, m.reportedID = locatedOn(p), e.InsertID
	case plan.Inserts && plan.Table != nil && m.insertID.on == nil:
		m.insertID.lost = true // the caller may expect the row's number, which no server has made
	}
}

// locate returns the connection that has a value.
func (l *Ledger) locate(recall sqlplan.Recall, r *route.Route) (at location) {
	var only location
	if len(l.participants) == 1 {
		only.on = l.participants[0]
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
		only.lost = len(l.participants) > 1
		return only
	case sqlplan.LastRead:
		at = m.lastRead
		at.lost = at.lost || (at.on != nil && at.on.readDisturbed)
	default:
		at = m.lastStatement
	}
	// These two do not outlast a query of the plugin's own.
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

// checkRecalls refuses a statement that would miss what it recalls.
func (l *Ledger) checkRecalls(r *route.Route) error {
	for _, recall := range r.Plan.Recalls {
		at := l.locate(recall, r)
		// What the transaction has not set is as on any connection to home, but means nothing on a shard.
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
