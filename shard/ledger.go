package shard

import (
	"fmt"
	"maps"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// ledger records what a transaction has done in each database, and judges the
// next statement by that. It does no I/O. Nothing is entered before it has happened.
type ledger struct {
	participants []*participant
	// writes lists the shards that were written or locked, in order.
	writes     []write
	savepoints []savepoint
	// pinned is the only participant there may be, once a statement such as SET has changed its connection.
	pinned *participant
	memory memory
	// stored holds the genes of the old numbers that the transaction has stored.
	stored map[oldNumber]int
}

type write struct {
	on    *participant
	shard string
}

// savepoint holds what a rollback to it restores.
type savepoint struct {
	plan   *sqlplan.Plan
	writes int
	stored map[oldNumber]int
}

// effect is what became of a statement.
type effect struct {
	failed bool
	// changed counts its rows, and insertID is the id that it reported. Both are -1 for one that returned rows.
	changed, insertID int64
}

// serving returns the participant that serves a pool, or nil. A pool keeps its
// participant, even if its identity changes, as after a failover.
func (l *ledger) serving(db *database) *participant {
	for _, p := range l.participants {
		if p.db == db || slices.Contains(p.sharedWith, db) {
			return p
		}
	}
	for _, p := range l.participants {
		if p.db.sameAs(db) {
			p.sharedWith = append(p.sharedWith, db)
			return p
		}
	}
	return nil
}

func writes(r *route) bool { return r.plan.Kind == sqlplan.Write || r.plan.Locks }

// admit says why the statement must not be sent. It points one that has no table at the connection that it asks about.
func (l *ledger) admit(r *route, nonAtomic bool) error {
	if len(r.plan.Recalls) > 0 || r.plan.AsksID {
		if err := l.admitRecalls(r); err != nil {
			return err
		}
	}
	if err := l.checkPinned(r); err != nil {
		return err
	}
	if !writes(r) || r.vacuous || nonAtomic {
		return nil
	}
	return l.checkOneWriter(r)
}

// checkOneWriter refuses a write to a second database.
func (l *ledger) checkOneWriter(r *route) error {
	for to := range r.targets() {
		p, first := l.serving(to.db), r.target()
		switch {
		case len(l.writes) > 0 && p != l.writes[0].on:
			return crossShardWrite(r, l.writes[0].shard, to.name)
		case len(l.writes) == 0 && (p != l.serving(first.db) || (p == nil && !to.db.sameAs(first.db))):
			return crossShardWrite(r, first.name, to.name)
		}
	}
	return nil
}

func crossShardWrite(r *route, first, second string) *RefusalError {
	remedy := "write each owner's rows by themselves"
	if first == Home || second == Home {
		remedy = `if GORM is saving a loaded association, leave it out with Omit("User") or the like; otherwise use two transactions`
	}
	return &RefusalError{
		Err: ErrCrossShardWrite, Table: r.table(), Cause: fmt.Sprintf("one transaction would write to or lock both %q and %q", first, second),
		Remedy: remedy + ", or give up atomicity with shard.NonAtomicWrites(ctx)",
	}
}

func sessionInTransaction(r *route) error {
	return refuse(ErrUnsupported, r.table(), "the transaction has a statement such as SET, which would reach only one of its databases",
		"put the setting in the DSNs, or run the transaction on a Place.DB")
}

// checkPinned keeps a transaction that changes its connection's state on that one connection.
func (l *ledger) checkPinned(r *route) error {
	if l.pinned == nil && r.plan.Kind != sqlplan.Session {
		return nil
	}
	for to := range r.targets() {
		if p := l.serving(to.db); slices.ContainsFunc(l.participants, func(other *participant) bool { return other != p }) {
			return sessionInTransaction(r)
		}
	}
	return nil
}

// record enters a statement that was sent. It fails if the statement has turned
// out to write a second database, which admit could not foresee.
func (l *ledger) record(r *route, e effect, nonAtomic bool) (err error) {
	// A write that was thought to match no row can meet one that was just inserted.
	wrote := writes(r) && (!r.vacuous || (r.plan.Kind == sqlplan.Write && e.changed != 0 && r.found != nil))
	if wrote && !nonAtomic {
		err = l.checkOneWriter(r)
	}
	var last *participant
	for to := range r.targets() {
		if last = l.serving(to.db); last == nil {
			return err // it could not begin, which dooms the transaction
		}
		if w := (write{last, to.name}); wrote && !slices.Contains(l.writes, w) {
			l.writes = append(l.writes, w)
		}
		last.called = last.called || (r.plan.Calls && r.plan.Kind == sqlplan.Read)
		last.committedEarly = last.committedEarly || r.plan.Commits
	}
	if r.plan.Kind == sqlplan.Session {
		l.pinned = last
	}
	if len(r.slots) > 1 {
		last = nil
	}
	l.memory.note(r, last, e)
	if len(r.stores) > 0 && !e.failed {
		if l.stored == nil {
			l.stored = map[oldNumber]int{}
		}
		maps.Copy(l.stored, r.stores)
	}
	return err
}

// applySavepoint enters a statement that sets, releases or rolls back to a savepoint. It returns false if there is none of that name.
func (l *ledger) applySavepoint(plan *sqlplan.Plan) bool {
	at := len(l.savepoints) - 1
	for at >= 0 && l.savepoints[at].plan.Savepoint != plan.Savepoint {
		at--
	}
	switch {
	case plan.Kind == sqlplan.Savepoint:
		l.savepoints = append(l.savepoints, savepoint{plan, len(l.writes), maps.Clone(l.stored)})
	case at < 0:
		return false
	case plan.Kind == sqlplan.RollbackTo:
		l.savepoints = l.savepoints[:at+1]
		l.writes, l.stored = l.writes[:l.savepoints[at].writes], maps.Clone(l.savepoints[at].stored)
	default:
		l.savepoints = l.savepoints[:at]
	}
	return true
}

// written returns the shards that were written or locked through a participant.
func (l *ledger) written(p *participant) (shards []string) {
	for _, w := range l.writes {
		if w.on == p {
			shards = append(shards, w.shard)
		}
	}
	return shards
}
