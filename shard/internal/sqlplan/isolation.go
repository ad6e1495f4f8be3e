package sqlplan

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
	if plan.Kind == Read && plan.Problem == "" && top != nil && (top.has("FOR") || top.has("LOCK")) {
		plan.LocksAll = len(p.blocks) == 1 && !p.has(top.clauses["FOR"], "OF")
		plan.LocksPage = top.has("LIMIT") && !top.groupsRows() && !top.distinct && !top.windowed && !top.has("HAVING")
	}
}
