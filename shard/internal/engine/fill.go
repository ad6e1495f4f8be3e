package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// A front without models leaves the numbers of an INSERT to the engine. It fills in each that is left out, or is NULL, 0 or DEFAULT.

// idOf returns the index of the carrier that names a row, which is its primary key if that is a number. It is -1 if there is no number.
func idOf(t *table.Table) int {
	if at := slices.IndexFunc(t.Carriers, func(c *table.Column) bool { return c.Role == table.Number && c.Primary }); at >= 0 {
		return at
	}
	return slices.IndexFunc(t.Carriers, func(c *table.Column) bool { return c.Role == table.Number })
}

// fill returns an INSERT with its numbers filled in, and notes them in the session.
func (e *Engine) fill(ctx context.Context, st *statement, plan *sqlplan.Plan) (*sqlplan.Plan, []any, error) {
	s, in, id := st.session, plan.Insert, idOf(plan.Insert.Table)
	t, noted := in.Table, s.Inserted
	s.Fresh = route.Fresh{}
	if id < 0 || plan.Problem != "" || plan.Params() != len(st.args) {
		return plan, st.args, nil
	}
	parents, err := e.Parents(ctx, s, t, e.Schema.ParentsOf(plan, st.args))
	if err != nil {
		return nil, nil, err
	}
	isKey := t.Carriers[id].Primary && !t.Carriers[id].Text
	var values []placement.Scalar
	issued, ids, fills, needsID := make([][]any, in.Len), make([]orderno.ID, in.Len), false, false
	for n, row := range in.Rows(st.args) {
		values, issued[n] = placement.RowValues(values[:0], t, row), make([]any, len(t.Carriers))
		e.Schema.Inherit(parents, t, values)
		ids[n], needsID = orderno.ID(values[id].N), needsID || (isKey && values[id].Blank())
		if needsID && in.Len > 1 && s.Step == nil && st.want == send.AResult && !noted.TakesBatches {
			return nil, nil, fault.Refuse(fault.ErrUnsupported, t.Name,
				"the INSERT has several rows without a "+t.Carriers[id].Name+", and a library would take their new ids to be consecutive",
				"insert them one by one, give them numbers from the generator, or collect the ids with shardsql.CollectIDs")
		}
		for i, column := range t.Carriers {
			if column.Role != table.Number || !values[i].Blank() {
				continue
			}
			var number Number
			gene, tag, err := e.Schema.GeneAndTag(t, values, placement.ScalarIn(&table.Column{}, row.Tag, row.Args))
			if err == nil {
				number, err = e.Issue(ctx, s, Wanted{Table: t, Column: column, Gene: gene, Tag: tag, Rows: in.Len - n})
			}
			if err != nil && (plan.HomeTable != "" || len(plan.Groups) > 0) {
				return plan, st.args, nil // a subquery gives the key, and a step will insert it as a value
			} else if err != nil {
				return nil, nil, err
			}
			if issued[n][i], fills = int64(number.ID), true; column.Text {
				issued[n][i] = number.Text
			}
			if i == id {
				ids[n] = number.ID
			}
		}
	}
	st.filled, noted.IDs, noted.IsKey, noted.Issued = true, append(noted.IDs, ids...), isKey, noted.Issued || needsID
	noted.MayMeet, noted.Skips = plan.Changes.Skips || !in.Upsert.Empty(), plan.Changes.Skips
	noted.ReportsMet = !in.Upsert.Empty() && e.Schema.Dialect.Networked && (needsID || plan.SetsInsertID)
	if !fills {
		return plan, st.args, nil
	}
	more := ""
	if key := dialect.Quote(t.Carriers[id].Name); noted.ReportsMet && in.Len == 1 && !plan.SetsInsertID {
		more = fmt.Sprintf(", %s = LAST_INSERT_ID(%s.%s)", key, dialect.Quote(t.Name), key) // the server then reports a row that it meets
	}
	filled := plan.Filled(st.args, issued, more)
	return e.Schema.Plans().Plan(filled.SQL), filled.Args, nil
}
