package sqlplan

import "slices"

// noteIsolation records how the statement meets other transactions' changes.
func (p *parser) noteIsolation() {
	plan, top := p.plan, p.top
	plan.OnlyValues = plan.Inserts && !p.anywhere("SELECT") && !p.anywhere("TABLE")
	for _, b := range p.blocks {
		plan.Aggregates = plan.Aggregates || (plan.Kind == Read && plan.Table != nil && (b.groupsRows() || b.windowed))
		plan.SkipsLocks = plan.SkipsLocks || p.has(b.clauses["FOR"], "SKIP", "NOWAIT")
		for _, r := range b.refs {
			if r.table != nil && !r.derived {
				plan.shardedTables++
			}
		}
	}
	if p.cteUses > 1 {
		plan.shardedTables++ // each use may be read by itself
	}
	plan.LocksAll = plan.Kind == Read && plan.Problem == "" && plan.Locks && !slices.ContainsFunc(p.blocks, p.readsUnlocked)
	if plan.Kind == Read && plan.Problem == "" && top != nil && (top.has("FOR") || top.has("LOCK")) {
		plan.LocksPage = top.has("LIMIT") && !top.groupsRows() && !top.distinct && !top.windowed && !top.has("HAVING")
	}
}

// readsUnlocked reports whether the block may read a table without locks.
func (p *parser) readsUnlocked(b *block) bool {
	locks := b.has("FOR") || b.has("LOCK")
	return len(b.refs) > 0 && (!locks || (len(b.refs) > 1 && p.has(b.clauses["FOR"], "OF")))
}
