package session

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

const unknownID = -1

// insertID is LAST_INSERT_ID(). MySQL reports the id of every insert, but keeps only one that it has generated. Which of the two
// an insert at home had is worked out when a statement asks.
type insertID struct {
	// known is the value before the inserts, or unknownID.
	known int64
	// inserts are the latest at home, oldest first.
	inserts []homeInsert
}

type homeInsert struct {
	plan *sqlplan.Plan
	// reported is its id, and among is true if that is one of its arguments.
	reported, affected int64
	among              bool
}

const insertsKept = 16

func (id *insertID) set(value int64) { id.known, id.inserts = value, nil }

// note follows a statement. in is nil unless that has inserted into a sharded table.
func (id *insertID) note(plan *sqlplan.Plan, args []any, result *Result, in *send.Inserted) {
	switch {
	case result.NoID != nil, plan.Inserts && result.Rows != nil, plan.SetsInsertID && result.InsertID <= 0:
		id.set(unknownID)
	case result.InsertID <= 0:
	case plan.SetsInsertID, plan.AlwaysSetsInsertID, in != nil && in.Issued && result.Affected == 1:
		id.set(result.InsertID)
	case in == nil || !in.IsKey:
		if len(id.inserts) == insertsKept {
			id.known, id.inserts = unknownID, id.inserts[1:]
		}
		text := strconv.FormatInt(result.InsertID, 10)
		among := slices.ContainsFunc(args, func(arg any) bool { return placement.ScalarOf(arg).String() == text })
		id.inserts = append(id.inserts, homeInsert{plan, result.InsertID, result.Affected, among})
	}
}

func (s *Session) lastInsertID(ctx context.Context) (int64, error) {
	id := s.insertID.known
	for _, insert := range slices.Backward(s.insertID.inserts) {
		generated, sure, err := s.generated(ctx, insert)
		if err != nil {
			return 0, err
		}
		if generated || !sure {
			if id = unknownID; sure {
				id = insert.reported
			}
			break
		}
	}
	if s.insertID.set(id); id == unknownID {
		return 0, unsupported("the last insert id is not known after that statement", "take it from the result of a plain INSERT of one row")
	}
	return id, nil
}

// generated reports whether the server has made up the insert's id.
func (s *Session) generated(ctx context.Context, insert homeInsert) (generated, sure bool, _ error) {
	d := s.engine.Schema.Dialect
	ws, _ := sqlplan.WordsOf(d.Syntax, insert.plan.SQL)
	if !d.Networked {
		return true, !ws.Has("CONFLICT"), nil
	}
	if ws.Has("DUPLICATE") && insert.affected != 1 { // it has met a row, and any others may be new
		return false, !ws[:ws.Find("DUPLICATE")].Has(",", "SELECT"), nil
	}
	target := ws.Drop("INSERT", "REPLACE", "LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO")
	if target.Is(1, ".") {
		target = target[2:]
	}
	columns, err := d.Columns(s.apart(ctx), s.atHome(), target.At(0).Name)
	auto := slices.IndexFunc(columns, func(c dialect.Column) bool { return c.AutoIncrement })
	if err != nil || auto < 0 {
		return false, false, err
	}
	named := !target.Is(1, "(", "SET") || slices.ContainsFunc(target[:target.Find("VALUES", "VALUE", "SELECT", "DUPLICATE")],
		func(w sqlplan.Word) bool { return dialect.Fold(w.Name) == dialect.Fold(columns[auto].Name) })
	id := fmt.Sprint(insert.reported)
	given := insert.among || slices.ContainsFunc(ws, func(w sqlplan.Word) bool {
		return insert.plan.Text(w.Span) == id || insert.plan.Text(w.Span) == "'"+id+"'"
	})
	blank := slices.ContainsFunc(ws, func(w sqlplan.Word) bool { return w.Sym == "NULL" || w.Sym == "DEFAULT" })
	return !named || !given, !named || (given && !blank) || (!given && !ws.Has("SELECT")), nil
}
