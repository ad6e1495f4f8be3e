package engine

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/definitions"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pushdown"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// A plain read in steps is planned from cached definitions. Its fetches and its finish check those, and it is planned
// again from fresh ones if it fails.

// errOutdated means that a read may have been planned from outdated definitions.
var errOutdated = errors.New("shard: the cached definitions may be outdated")

// described is what the steps of one statement have been told of the databases.
type described struct {
	// onFirst and atHome are nil until they are asked for. tables and homeTables are what was asked for.
	onFirst, atHome *definitions.Database
	tables          []*table.Table
	homeTables      []string
	// others counts the reached shards that were described.
	others int
	// missedFirst is true if a fetch has not gone to the first shard, and so has not checked its definitions.
	missedFirst, finishChecked bool
}

// answerAsDefined is answer, and repeats it if need be. If inherits is true, that is left to the statement that this is a step of.
func (s *steps) answerAsDefined(job pushdown.Job, inherits bool) (Outcome, error) {
	out, err := s.answer(job)
	view := s.session.Definitions
	if !view.Cached || (!dialect.Refused(err) && !errors.Is(err, fault.ErrCannotMerge) && !errors.Is(err, errOutdated)) {
		return out, err
	}
	if inherits {
		return out, errOutdated
	}
	view.Doubt()
	s.session.Definitions, s.described = s.engine.Definitions.NewView(s.ctx, false), described{}
	return s.answer(job)
}

// Describe implements pushdown.Databases, as does DescribeOthers.
func (s *steps) Describe(home bool, tables []string) (_ pushdown.Description, err error) {
	e, view := s.engine, s.session.Definitions
	if home {
		s.homeTables = tables
		if s.atHome, err = e.Describe(s.ctx, &s.session, view, s.plan, s.session.Base, tables); err != nil {
			return pushdown.Description{}, err
		}
		return describe(s.session.Base.Name, s.atHome, tables, ""), nil
	}
	s.tables = nil
	for _, name := range tables {
		s.tables = append(s.tables, e.Schema.Named(name))
	}
	known, err := e.DescribeShards(s.ctx, &s.session, view, s.plan, []*topology.Shard{s.first}, s.tables)
	if err != nil {
		return pushdown.Description{}, err
	}
	s.onFirst = known[0]
	return describe(s.first.Name, s.onFirst, tables, s.first.Suffix), nil
}

func describe(name string, known *definitions.Database, tables []string, suffix string) pushdown.Description {
	d := pushdown.Description{Name: name, Session: known.Session, Tables: map[string][]dialect.Field{}}
	for _, t := range tables {
		d.Tables[t] = slices.Clone(known.Tables[t+suffix].Fields)
	}
	return d
}

func (s *steps) DescribeOthers(tables []string) (all []pushdown.Description, _ error) {
	var others []*topology.Shard
	for _, l := range s.reached[s.others:] {
		if l.Shard != s.first {
			others = append(others, l.Shard)
		}
	}
	s.others = len(s.reached)
	known, err := s.engine.DescribeShards(s.ctx, &s.session, s.session.Definitions, s.plan, others, s.tables)
	if err != nil {
		return nil, err
	}
	for i, shard := range others {
		differs := func(t *table.Table) bool {
			return known[i].Tables[t.Name+shard.Suffix].Shape != s.onFirst.Tables[t.Name+s.first.Suffix].Shape
		}
		switch {
		case !slices.ContainsFunc(s.tables, differs) && slices.Equal(known[i].Settings, s.onFirst.Settings) && known[i].Problem == "":
			// It agrees in everything.
		case s.missedFirst && s.session.Definitions.Cached:
			return nil, errOutdated
		default:
			all = append(all, describe(shard.Name, known[i], tables, shard.Suffix))
		}
	}
	return all, nil
}

// checkForFinish returns the check for the first finish. A stream could not begin again after a later one.
func (s *steps) checkForFinish(atHome bool) string {
	if !s.session.Definitions.Cached || s.finishChecked {
		return ""
	}
	if s.finishChecked = true; atHome {
		return s.atHome.Check(s.homeTables, dialect.AllButMode)
	}
	return s.onFirst.Check(nil, dialect.AllButMode)
}

// probe runs a probe, unless one of its shape has run on tables with these definitions.
func (s *steps) probe(step pushdown.Step) (rows.Result, error) {
	key := fmt.Append(nil, step.Shape, s.onFirst.Checksums)
	for _, t := range s.tables {
		key = append(key, s.onFirst.Tables[t.Name+s.first.Suffix].Shape.Value()...)
	}
	hash := sha256.Sum256(key)
	if known, ok := s.engine.probes.Get(hash); ok {
		return known, nil
	}
	step.Typed = true // its result must be that of these definitions
	out, err := s.take(step, send.InMemory)
	if err == nil {
		s.engine.probes.Add(hash, out.whole)
	}
	return out.whole, err
}
