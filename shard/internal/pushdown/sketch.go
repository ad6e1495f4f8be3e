package pushdown

import (
	"errors"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Sketch plans a job's steps without a database, and passes each to visit. It takes the columns from the
// models, and assumes that each step returns no rows. finish gets the last step, with a made-up table name
// for each fetch's rows.
func Sketch(job Job, visit func(Step) error, finish func(stmt sqlplan.Statement, atHome bool)) (err error) {
	job.Databases = sketch{job, visit, finish}
	if job.Plan.Kind == sqlplan.Write {
		return Write(job)
	}
	_, err = Read(job)
	return err
}

type sketch struct {
	job    Job
	visit  func(Step) error
	finish func(sqlplan.Statement, bool)
}

func (s sketch) Describe(home bool, tables []string) (Description, error) {
	d := Description{Session: dialect.Session{ExactShifts: true}, Tables: map[string][]dialect.Field{}}
	for _, name := range tables {
		if home {
			d.Tables[name] = s.guessFields(name)
			continue
		}
		for _, c := range s.job.Schema.Named(name).InOrder {
			field := dialect.Field{Name: c.Name}
			switch {
			case c.Listed:
				field.Kind = dialect.Listed
			case c.Numeric:
				field.Kind = dialect.Integer
			}
			d.Tables[name] = append(d.Tables[name], field)
		}
	}
	return d, nil
}

// guessFields guesses an unsharded table's columns from the names in the statement. It assumes that all are integers.
func (s sketch) guessFields(table string) (fields []dialect.Field) {
	outline := s.job.Schema.Plans().Outline(s.job.Plan)
	for _, in := range outline.Selects {
		for _, source := range in.Sources {
			for _, name := range outline.NamesIn(in.Span) {
				inModel := func(other *sqlplan.Source) bool { return other.Table != nil && other.Table.Columns[name.Column] != nil }
				bare := name.Qualifier == "" && name.In == in && !slices.ContainsFunc(in.Sources, inModel)
				if source.Home == table && !name.Doubtful && (bare || name.Qualifier == source.Alias) {
					fields = append(fields, dialect.Field{Name: name.Column, Type: countType(), Primary: name.Column == "id"})
				}
			}
		}
	}
	return fields
}

func (sketch) DescribeOthers([]string) ([]Description, error) { return nil, nil }

func (s sketch) Read(step Step) (rows.Result, error) {
	if step.Mode == Probe {
		return rows.Result{}, nil
	}
	return rows.Result{}, s.visit(step)
}

func (sketch) Stream(Step) ([]rows.Cursor, error) { return nil, errors.ErrUnsupported }

func (s sketch) Finish(finish Finish) (rows.Result, error) {
	names := make([]text, len(finish.Shipments))
	for i := range names {
		names[i] = sql(fmt.Sprint("fetched_", i+1))
	}
	s.finish(finish.Statement(names), finish.AtHome)
	return rows.Result{}, nil
}

func (sketch) Lock(*sqlplan.Locking) {}

func (s sketch) Write(step Step) error { return s.visit(step) }
