package session

import (
	"context"
	"database/sql"
	"errors"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/engine"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Explained is where a statement would go.
type Explained struct {
	Kind   string
	Shards []string
	Steps  []engine.Step
}

// Explain routes a statement without running it, also a write in a read-only session.
func (s *Session) Explain(ctx context.Context, text string) (Explained, error) {
	st, err := s.read(ctx, s.plan(text), Call{Statement: sqlplan.Statement{SQL: text}})
	if err == nil {
		err = s.substitute(ctx, st)
	}
	if err != nil {
		return Explained{}, err
	}
	via, ctx := s.base, s.inProfile(ctx)
	via.Inserted, via.Fills = nil, false
	plan, err := s.engine.Describing(ctx, &via, st.plan)
	var parents placement.Parents
	if via.Fresh = (route.Fresh{}); err == nil {
		parents, err = s.engine.Parents(ctx, &via, plan.Table, s.engine.Schema.ParentsOf(plan, st.Args))
	}
	if err == nil {
		plan, err = s.engine.Schema.WithSampleNumbers(plan, st.Args, parents)
	}
	if err != nil {
		return Explained{}, err
	}
	record, steps, err := s.engine.Explain(ctx, &via, plan, st.Args)
	return Explained{record.Kind.String(), record.Names(), steps}, err
}

// Prepare returns the number of a statement's placeholders. For a SELECT it also tries to find its columns, by running it for no
// rows on one shard. Its error is one that the statement would get with any arguments.
func (s *Session) Prepare(ctx context.Context, text string) (params int, columns []*sql.ColumnType, err error) {
	plan, d := s.plan(text), s.engine.Schema.Dialect
	if plan.Problem != "" && d.Backslashes {
		quoting, err := s.Quoting(ctx)
		if err != nil {
			return 0, nil, err
		}
		plan = s.plan(quoting.Plainly(d.Syntax, text))
	}
	params = plan.Params()
	st, err := s.read(ctx, plan, Call{Statement: sqlplan.Statement{SQL: plan.SQL, Args: slices.Repeat([]any{nil}, params)}, Want: send.Rows})
	if err != nil {
		return 0, nil, err
	}
	none := limited(st.words, 0, true)
	shard, shardErr := s.base.Owners.AnyShard(ctx)
	if none == nil || shardErr != nil {
		return params, nil, nil // its run may need no shard
	}
	st.Statement = s.engine.Schema.Plans().Rewrite(st.Statement, none)
	hints := route.HintsOf(ctx)
	hints.Pinned, hints.Shard = true, shard.Name
	apart := *s // it must not begin a transaction, or change what the session remembers
	apart.transactions = transactions{level: s.level}
	result, err := apart.Run(hints.In(ctx), st.Call)
	if result.Rows != nil {
		defer result.Rows.Close()
		columns = result.Rows.Columns()
	}
	if !failsAlways(err) {
		err = nil
	}
	return params, columns, err
}

func failsAlways(err error) bool {
	return errors.Is(err, ErrDenied) || errors.Is(err, ErrReadOnly) || dialect.NoSuchTable(err) || dialect.NoSuchColumn(err)
}
