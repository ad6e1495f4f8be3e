package shard

import (
	"fmt"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// On one database a transaction has one connection, which remembers things such
// as user variables and LAST_INSERT_ID(). Here it has several. The rule: a
// statement that recalls a value must run on the connection that last set it.

// keeper tells which connection has a value. The zero value means that the transaction has not set it.
type keeper struct {
	on *participant
	// lost tells that no connection is known to have it.
	lost bool
}

func keptOn(p *participant) keeper { return keeper{on: p, lost: p == nil} }

// rivals tells that the value was set before, and perhaps not on p.
func (k keeper) rivals(p *participant) bool { return k.lost || (k.on != nil && k.on != p) }

// memory follows each value from connection to connection.
type memory struct {
	variables                                    map[string]keeper
	insertID, lastStatement, lastRead, lastWrite keeper
	// doubtful tells that the last statement that may have set the insertID may also have left
	// it alone, as an INSERT that brings its own id does. reportedID is the id that it reported.
	doubtful   bool
	reportedID int64
}

// note follows a statement that ran on p, or on several shards if p is nil.
func (m *memory) note(r *route, p *participant, e effect) {
	plan := r.plan
	m.lastStatement = keptOn(p)
	switch {
	case plan.Kind == sqlplan.Write:
		m.lastWrite = keptOn(p)
		m.lastRead.lost = m.lastRead.lost || m.lastRead.on != p // some writes replace it
	case plan.Kind == sqlplan.Read && !e.failed:
		m.lastRead = keptOn(p)
	}
	// With a table, an assignment happens only if there is a row.
	certain := plan.Tableless && !e.failed
	for _, name := range plan.Assigns {
		if m.variables == nil {
			m.variables = map[string]keeper{}
		}
		if !certain && m.variables[name].rivals(p) {
			m.variables[name] = keeper{lost: true}
		} else {
			m.variables[name] = keptOn(p)
		}
	}
	switch {
	case e.failed:
	case plan.SetsInsertID || (plan.Inserts && e.insertID != 0):
		certain = certain || (plan.AlwaysSetsInsertID && e.changed != 0)
		m.doubtful = !certain && (m.insertID.rivals(p) || m.doubtful)
		m.insertID, m.reportedID = keptOn(p), e.insertID
	case plan.Inserts && plan.Table != nil && m.insertID.on == nil:
		m.insertID.lost = true // the caller may expect the row's number, which no server has made
	}
}

// keeperOf returns the connection that has a value.
func (l *ledger) keeperOf(recall sqlplan.Recall, r *route) (k keeper) {
	var only keeper
	if len(l.participants) == 1 {
		only.on = l.participants[0]
	}
	switch m := &l.memory; recall.Memory {
	case sqlplan.Variable:
		if k = m.variables[recall.Name]; k == (keeper{}) && r.plan.Tableless {
			return only // a trigger or a routine may have set it there
		}
		return k
	case sqlplan.InsertID:
		return m.insertID
	case sqlplan.LastWrite:
		return m.lastWrite
	case sqlplan.Counters:
		only.lost = len(l.participants) > 1
		return only
	case sqlplan.LastRead:
		k = m.lastRead
	default:
		k = m.lastStatement
	}
	// These two do not outlast a query of the plugin's own.
	k.lost = k.lost || r.guarded() || (k.on != nil && k.on.disturbed)
	return k
}

// admitRecalls sends a statement without a table to the connection that has what it recalls, and refuses any other that would miss it.
func (l *ledger) admitRecalls(r *route) error {
	if r.plan.Tableless && !r.plan.NamedLock {
		if r.plan.AsksID && len(l.writes) > 0 {
			last := l.writes[len(l.writes)-1]
			r.unrouted = target{last.shard, last.on.db}
		}
		for _, recall := range r.plan.Recalls {
			if k := l.keeperOf(recall, r); k.on != nil && k.on != l.serving(r.unrouted.db) {
				r.unrouted = k.on.target
			}
		}
	}
	for _, recall := range r.plan.Recalls {
		k := l.keeperOf(recall, r)
		// What the transaction has not set is as on any connection to home, but means nothing on a shard.
		unset := k.on == nil && (len(r.slots) == 0 || r.direct)
		if k.lost || len(r.slots) > 1 || (!unset && (k.on == nil || k.on != l.serving(r.target().db))) {
			return forgotten(r, recall.Name)
		}
	}
	return nil
}

func forgotten(r *route, name string) error {
	return refuse(ErrUnsupported, r.table(), fmt.Sprintf("the statement reads %.64s, which the connection that it goes to does not have", name),
		"keep the value in Go, such as the model's id or RowsAffected, and pass it as an argument")
}
