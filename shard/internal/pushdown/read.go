package pushdown

import (
	"slices"

	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Read answers a SELECT.
func Read(job Job) (rows.Result, error) { return despiteUnevenColumns(job, (*planner).answer) }

func (p *planner) answer() (rows.Result, error) {
	if s, ok := p.asSort(); ok && p.isDeep(p.Shards) {
		return p.collect(s.stream())
	} else if ok {
		return s.read()
	}
	if err := p.plan(); err != nil {
		return rows.Result{}, err
	}
	if f := p.streamable(); f != nil && !p.skipOnShards(f) && p.isDeep(1) {
		return p.collect(p.streamBatches(f))
	}
	return p.read()
}

// isDeep reports whether the rows up to the end of the statement's page are too many to hold, if each of that many parts
// may have them all.
func (p *planner) isDeep(parts int) bool {
	page, err := p.pageOf(p.Top)
	return err == nil && page.Limit <= int64(p.MaxRows) && page.End() > int64(2*p.batchRows()/max(parts, 1))
}

// collect reads the page that a stream has cut.
func (p *planner) collect(page rows.Cursor, err error) (result rows.Result, _ error) {
	if err != nil {
		return result, err
	}
	defer page.Close()
	for result.Columns = page.Columns(); ; {
		row, err := page.Next()
		if row == nil {
			return result, err
		}
		result.Rows = append(result.Rows, row)
	}
}

func startRead(job Job) (*planner, error) {
	p, err := newPlanner(job)
	if err == nil {
		err = p.checkAgreement(p.shard)
	}
	if err == nil {
		err = p.checkAgreement(p.home)
	}
	return p, err
}

// plan makes the fetches, and the edits that turn the caller's statement into the finish.
func (p *planner) plan() error {
	if p.Plan.Locks && !p.Locked {
		return p.refuse("it locks rows that only a later step would choose", "read the rows' numbers first, and then lock the rows by those")
	}
	p.rewrite()
	p.spellsOutStars, p.strayAggregate = true, p.hasStrayAggregate()
	if err := p.adoptSubqueries(); err != nil {
		return err
	}
	for _, s := range p.Selects {
		if err := p.planSelect(s); err != nil {
			return err
		}
	}
	p.protectConditions()
	p.writeAdded()
	for _, s := range p.Selects {
		p.keepInstants(s)
	}
	for _, f := range p.fetches {
		spans := []sqlplan.Span{f.of.Span}
		if f.of == p.Top {
			spans = append(spans, p.Write.Tail) // an upsert may read them too
		}
		if err := p.completeColumns(f, spans...); err != nil {
			return err
		}
	}
	p.keepNames()
	w := p.newWriter()
	if w.whole(); w.searches {
		return p.refuse("its MATCH is not a plain condition on a sharded table", "join it to the other conditions with AND")
	}
	return p.checkHiddenColumns()
}

func (p *planner) planSelect(s *sqlplan.Select) error {
	sharded := slices.DeleteFunc(slices.Clone(s.Sources), isUnsharded)
	if len(sharded) == 0 || p.isPushed(s.Span) {
		return nil
	}
	// An aggregate that only a rewrite has brought here is left to the finish.
	unreliable := p.checkAggregates(s)
	if unreliable != nil && p.given == nil && sharded[0].Inner == nil {
		return unreliable
	}
	var fetches []*fetch
	for len(sharded) > 0 {
		f := p.newFetch(sharded[0], sharded[1:])
		if err := p.narrow(f); err != nil {
			return err
		}
		p.replaceSources(f)
		fetches, sharded = append(fetches, f), slices.DeleteFunc(sharded, f.has)
	}
	// A join in the finish multiplies rows, so only one fetch may be limited or grouped.
	if !p.page(fetches[0]) && unreliable == nil {
		p.group(fetches[0])
	}
	for _, f := range fetches {
		p.computeSubqueries(f)
	}
	p.expandStars(s)
	p.fetches = append(p.fetches, fetches...)
	return nil
}

// writeAdded joins the added conditions to the WHERE of their SELECTs.
func (p *planner) writeAdded() {
	for s, terms := range p.added {
		all := join(" AND ", terms...)
		if !s.Where.Empty() {
			condition := sqlplan.Span{Start: s.Where.Start + len("WHERE"), End: s.Where.End}
			p.edit(s.Where, func(w *writer) { w.add(fill("WHERE (%s) AND %s ", w.edited(condition), all)) })
			continue
		}
		before := s.From
		if before.End != s.Where.Start { // an UPDATE
			before = sqlplan.Span{Start: s.Sources[0].Start, End: s.Where.Start}
		}
		p.edit(before, func(w *writer) { w.add(w.edited(before), fill(" WHERE %s ", all)) })
	}
}

// protectConditions works around the MySQL bug described at dialect's LosesConditions, by joining a one-row
// table to each affected subquery.
func (p *planner) protectConditions() {
	for _, s := range p.Selects {
		if !p.dialect.LosesConditions || !s.Compared || s.Sources[0].Home != "" || p.isPushed(s.Span) {
			continue
		}
		source, name := s.Sources[0], p.hiddenName()
		p.edit(source.Span, func(w *writer) { w.add(w.edited(source.Span), sql(", (SELECT 1 AS "+name+") AS "+name+" ")) })
		if source.Table == nil {
			p.expandStars(s)
		}
	}
}

// checkHiddenColumns refuses the uses of rowid and of invisible columns for which a fetched table would
// behave differently from the stored one.
func (p *planner) checkHiddenColumns() error {
	for _, name := range p.Names {
		isStored := func(source *sqlplan.Source) bool { return p.field(source, name.Column) != nil || source.Table == nil }
		if slices.Contains([]string{"rowid", "_rowid", "_rowid_"}, name.Column) &&
			!name.Doubtful && !slices.ContainsFunc(p.owners(name), isStored) {
			return p.refuse(name.Column+" is each shard's own", "name the primary key")
		}
	}
	for _, f := range p.fetches {
		if (f.of.Natural || !canExpandStars(f.of)) && slices.ContainsFunc(f.columns, func(c *column) bool { return c.Invisible }) {
			return p.refuse("it names an invisible column beside a * over USING or NATURAL", "list the columns")
		}
	}
	return nil
}

// whole writes the finish.
func (w *writer) whole() {
	w.copy(sqlplan.Span{End: w.HintAt})
	if w.shard.GroupingHint != "" {
		w.add(sql(" /*+ " + w.shard.GroupingHint + " */ "))
	}
	w.copy(w.restFrom(w.HintAt))
}

func (p *planner) read() (rows.Result, error) {
	types, err := p.resultTypes()
	if err != nil {
		return rows.Result{}, err
	}
	var growing *fetch
	for _, f := range p.fetches {
		if f.grows {
			growing = f
		}
		if err := p.run(f); err != nil {
			return rows.Result{}, err
		}
	}
	for {
		result, err := p.finish((*writer).whole)
		if err != nil {
			return result, err
		}
		if growing == nil || p.isComplete(growing, result) {
			return types.apply(result), p.checkAverages(result)
		}
		growing.limit *= growth
		if err := p.run(growing); err != nil {
			return rows.Result{}, err
		}
	}
}

func (p *planner) run(f *fetch) error {
	result, err := p.Databases.Read(p.step(f))
	f.rows = result.Rows
	return err
}

// isComplete reports whether the page is full, or that the fetch has no more rows to fill it with.
func (p *planner) isComplete(f *fetch, result rows.Result) bool {
	page, _ := p.pageOf(f.of) // page has checked the LIMIT already
	return int64(len(result.Rows)) >= page.Limit || int64(len(f.rows)) < min(f.limit, int64(p.MaxRows)+1)
}
