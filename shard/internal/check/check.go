// Package check compares the databases with the config, both when an instance starts and for the doctor.
//
// It finds only what would make a result wrong without an error. Only the doctor reports what fails loudly,
// what is merely slow, and what may differ between shards while a schema change is rolled out.
package check

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
)

// list returns every check of a shard, with the doctor's name for it. Each check returns joined refusals, or a
// database error.
func list() []entry {
	return []entry{
		{"catalog", (*Checker).oldNumbers, false},
		{"catalog", (*Checker).definitions, false},
		{"catalog", (*Checker).unlistedTables, false},
		{"settings", (*Checker).sameSettings, false},
		{"schema", eachTable((*Table).GeneColumns), true},
		{"schema", eachTable((*Table).transactions), true},
		{"schema", eachTable((*Table).UniqueIndexes), true},
		{"schema", (*Checker).sameTables, true},
		{"schema", (*Checker).sameEvents, false},
		{"placement", (*Checker).strayRows, false},
	}
}

type entry struct {
	name string
	run  func(*Checker, context.Context, *Shard) error
	// ofTable marks a check of a table's definition.
	ofTable bool
}

func eachTable(run func(*Table, context.Context) error) func(*Checker, context.Context, *Shard) error {
	return func(c *Checker, ctx context.Context, s *Shard) (err error) {
		for _, t := range c.TablesOf(s) {
			err = errors.Join(err, run(t, ctx))
		}
		return err
	}
}

// Finding is something that would make a result wrong.
type Finding struct {
	// Check is the doctor's name for it.
	Check string
	*fault.RefusalError
	// BarsTable is true for a problem in the definition of a table without a model. It blocks only the statements
	// on that table. Any other finding stops the start.
	BarsTable bool
}

// Checker checks each shard, and compares it with those it has seen before. It is safe for concurrent use.
type Checker struct {
	Schema   *placement.Schema
	OldBelow int64

	mu sync.Mutex
	// references has the shard that others are compared with: for each table by its name, and for the settings
	// and the events.
	references map[subject]*Shard
}

// Shard is one shard as it was just read.
type Shard struct {
	Name, Suffix string
	Conn         dialect.Conn
	// Record is empty while the cluster is being set up. Differences is how its recorded tables differ from the
	// config's.
	Record      catalog.Record
	Differences []catalog.TableDifference
	// HasGenes is false for a shard that has none yet, or none any more. Its tables then affect no result.
	HasGenes bool
	// IsHome is true if the shard is in the home database and has no suffix.
	IsHome bool
	// HomeTables lists the tables at home. It is needed only if there are Differences.
	HomeTables func() ([]string, error)
	// Running is true if the instance has started already.
	Running bool
	*Database
	// Reread describes its database again, on a connection that stays valid. It may be nil.
	Reread func(context.Context) (*Database, error)
}

// Database is what the checks need to know about a database. Reading it takes the same few queries, however
// many shards it has.
type Database struct {
	Settings []dialect.Setting
	// Tables has the sharded tables, keyed by their names with the suffix.
	Tables map[string]*dialect.Stored
	Events []dialect.Program
}

// Survey returns the sharded tables of the shards with these suffixes, by their stored names.
func Survey(ctx context.Context, s *placement.Schema, conn dialect.Conn, suffixes ...string) (map[string]*dialect.Stored, error) {
	var names []string
	for _, suffix := range suffixes {
		for _, t := range s.Lineage {
			names = append(names, t.Name+suffix)
		}
	}
	return s.Dialect.Survey(ctx, conn, names)
}

// Read describes the database of the shards with these suffixes.
func Read(ctx context.Context, s *placement.Schema, conn dialect.Conn, suffixes ...string) (_ *Database, err error) {
	db := &Database{}
	if db.Settings, err = s.Dialect.Settings(ctx, conn); err != nil {
		return nil, err
	}
	if db.Tables, err = Survey(ctx, s, conn, suffixes...); err != nil {
		return nil, err
	}
	db.Events, err = s.Dialect.Events(ctx, conn)
	return db, err
}

// Shard runs all checks on a shard. It returns an error if a database could not be queried.
func (c *Checker) Shard(ctx context.Context, s *Shard) (all []Finding, err error) {
	for _, check := range list() {
		found, err := Findings(check.name, check.run(c, ctx, s))
		for i, f := range found {
			found[i].BarsTable = check.ofTable && c.Schema.Named(f.Table).ByName()
		}
		if all = append(all, found...); err != nil {
			return all, err
		}
	}
	return all, nil
}

// Findings splits joined errors into the refusals and the rest.
func Findings(check string, err error) (found []Finding, rest error) {
	joined, several := err.(interface{ Unwrap() []error })
	if refusal, ok := errors.AsType[*fault.RefusalError](err); ok && !several {
		return []Finding{{Check: check, RefusalError: refusal}}, nil
	} else if !several {
		return nil, err
	}
	for _, part := range joined.Unwrap() {
		more, err := Findings(check, part)
		found, rest = slices.Concat(found, more), errors.Join(rest, err)
	}
	return found, rest
}

// Err joins the findings that stop a start.
func Err(findings []Finding) (err error) {
	for _, f := range findings {
		if !f.BarsTable {
			err = errors.Join(err, f.RefusalError)
		}
	}
	return err
}

// TablesOf lists the sharded tables that the shard has.
func (c *Checker) TablesOf(s *Shard) (tables []*Table) {
	for _, t := range c.Schema.Tables() {
		if stored := s.Tables[t.Name+s.Suffix]; stored != nil {
			tables = append(tables, &Table{Table: t, Schema: c.Schema, Conn: s.Conn, Shard: s.Name, Suffix: s.Suffix, Stored: stored})
		}
	}
	return tables
}

// Once returns a function that asks a database at most once, and within the timeout.
func Once[T any](ctx context.Context, timeout time.Duration, ask func(context.Context) (T, error)) func() (T, error) {
	return sync.OnceValues(func() (T, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return ask(ctx)
	})
}
