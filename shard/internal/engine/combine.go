package engine

import (
	"context"
	"database/sql"
	"errors"

	"github.com/shardgene/shardgene/shard/internal/merge"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/send"
)

// Outcome is a statement's result. Only the field of the wanted shape is set.
type Outcome struct {
	Result sql.Result
	Rows   *sql.Rows
	Row    *sql.Row
	// From names the database, if Rows are its driver's own. They do not name it when they fail.
	From string

	whole   rows.Result
	cursors []rows.Cursor
}

func (o Outcome) discard() { (&send.Answer{Rows: o.Rows, Row: o.Row, Cursors: o.cursors}).Discard() }

// combine makes one result of the databases' answer. A single database's own rows pass through untouched.
func (e *Engine) combine(ctx context.Context, r *route.Route, answer send.Answer, want send.Shape) (Outcome, error) {
	var result rows.Result
	var err error
	switch {
	case answer.Cursors != nil:
		return e.combineCursors(ctx, r, answer, want)
	case answer.Parts == nil:
		return Outcome{Result: answer.Result, Rows: answer.Rows, Row: answer.Row, From: r.Target().Name}, nil
	case len(answer.Parts) == 1:
		result = answer.Parts[0]
	case r.Apart:
		result, err = merge.Concatenate(answer.Parts)
	default:
		result, err = merge.Combine(e.Schema.Dialect, r.Plan.Merge, answer.Page, answer.Parts)
	}
	switch {
	case errors.Is(err, merge.ErrUnsortable):
		return Outcome{}, err
	case err != nil:
		return Outcome{}, r.MergeFailed(err)
	}
	return e.deliver(ctx, result, want)
}

func (e *Engine) combineCursors(ctx context.Context, r *route.Route, answer send.Answer, want send.Shape) (Outcome, error) {
	merged, err := answer.Cursors[0], r.MergeFailed(merge.Align(answer.Cursors))
	switch {
	case err != nil:
	case r.Apart && want == send.AsCursors:
		return Outcome{cursors: answer.Cursors}, nil
	case len(answer.Cursors) > 1:
		// The stream outlives r, whose memory serves the next statement.
		merged, err = merge.Stream(e.Schema.Dialect, r.Plan.Merge, answer.Cursors, (&route.Route{Plan: r.Plan}).MergeFailed)
		if err == nil {
			merged = answer.Page.Of(merged)
		}
	}
	if err != nil {
		answer.Discard()
		return Outcome{}, err
	}
	return e.deliverCursor(ctx, merged, want)
}

// deliver returns rows from memory in the wanted shape.
func (e *Engine) deliver(ctx context.Context, result rows.Result, want send.Shape) (Outcome, error) {
	switch want {
	case send.AResult:
		return Outcome{Result: send.Affected(0)}, nil
	case send.InMemory:
		return Outcome{whole: result}, nil
	default:
		return e.deliverCursor(ctx, result.Cursor(), want)
	}
}

func (e *Engine) deliverCursor(ctx context.Context, c rows.Cursor, want send.Shape) (out Outcome, err error) {
	switch want {
	case send.AsCursors:
		out.cursors = []rows.Cursor{c}
	case send.ARow:
		out.Row = e.memory.RowOf(ctx, c)
	default:
		out.Rows, err = e.memory.Stream(ctx, c) //nolint:rowserrcheck // the caller's to check
	}
	return out, err
}
