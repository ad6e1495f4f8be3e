// Package pushdown answers, in steps, a statement that no shard can answer by itself.
//
// A fetch is a step that reads rows from the shards, as few as possible. The finish is the last step: one
// database runs the caller's own SQL, with each sharded table replaced by its fetched rows. For example:
//
//	caller  SELECT status, AVG(amount) FROM orders WHERE shop = ? GROUP BY status
//	fetch   SELECT SUM(amount), COUNT(amount), status FROM orders WHERE shop = ? GROUP BY status
//	finish  SELECT status, SUM(s)/SUM(n) FROM (the fetched rows) AS orders WHERE TRUE GROUP BY status
//
// To push a part of the statement is to have the shards evaluate it instead of the finish. The package holds
// no connection; it reaches the databases through [Databases].
//
// Two invariants:
//  1. No expression is evaluated here, and no value is written into SQL.
//  2. A fetch may return more rows or finer groups than the finish needs, but never fewer. So whatever is
//     not understood is left to the finish, which costs rows and not correctness.
package pushdown

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Mode is how a step is sent.
type Mode int

// The modes.
const (
	// Whole runs the step like a caller's statement: its rows are merged, and it may itself take steps.
	Whole Mode = iota
	// Apart returns the rows of each shard as they are.
	Apart
	// Probe goes to the first shard alone, and reads no rows.
	Probe
)

// Sight is which changes a step sees.
type Sight int

// The sights. The last two are from outside the caller's transaction, so they neither use nor fix its snapshot.
const (
	Own Sight = iota
	Committed
	// Uncommitted applies only in the databases that the transaction has changed.
	Uncommitted
)

// Step is one of the statements that run instead of the caller's. It is routed and guarded like any other.
type Step struct {
	sqlplan.Statement
	Mode Mode
	Sees Sight
	// Shipped is true if the rows are sent on to the finish, so their total size is limited.
	Shipped bool
	// Typed is true if its rows are read as the columns were described, so that it must fail if those have changed.
	Typed bool
	// Regroup, unless nil, combines the groups of the shards in one database.
	Regroup *sqlplan.Regroup
	// Shape, for a probe, is equal for two that give the same types on the same tables.
	Shape string
	// Chosen, unless nil, is a condition that matches every row that the write can
	// change, both before and after the write.
	Chosen *sqlplan.Statement
}

// Description holds one database's session settings, and the columns of some tables.
type Description struct {
	Name string
	dialect.Session
	Tables map[string][]dialect.Field
}

// Finish is the last step.
type Finish struct {
	// AtHome is true if the finish runs at home, and false for the first shard. On describes that database.
	AtHome    bool
	On        Description
	Shipments []dialect.Shipment
	// Statement returns the SQL, given the subquery that yields each shipment.
	Statement func([]sqlplan.Statement) sqlplan.Statement
}

// Databases runs the steps of one statement.
type Databases interface {
	// Describe describes the tables at home, or on the first shard if home is false.
	Describe(home bool, tables []string) (Description, error)
	// DescribeOthers describes the other shards that steps have reached since it was last called.
	DescribeOthers(tables []string) ([]Description, error)
	Read(step Step) (rows.Result, error)
	// Stream is Read for any number of rows. For an Apart step it returns a cursor for each shard. The
	// cursors hold no connection.
	Stream(step Step) ([]rows.Cursor, error)
	Finish(finish Finish) (rows.Result, error)
	// Write sends a statement that does the caller's write, or a part of it.
	Write(step Step) error
	// Lock makes the later reads lock their rows, and the finish refuse a value that could not be stored exactly.
	Lock(how *sqlplan.Locking)
}

// Job is one statement to run in steps.
type Job struct {
	Schema    *placement.Schema
	Plan      *sqlplan.Plan
	Args      []any
	Databases Databases
	// Keyed is true if the statement's own conditions limit its genes. Scatters is true
	// if a step may go to every shard.
	Keyed, Scatters bool
	// ChooseFirst makes an UPDATE select its rows first, as one with a LIMIT does.
	ChooseFirst bool
	// ReadsFirst is as in route.Steps. Locked is true for a step of such a write.
	ReadsFirst, Locked bool
	// MaxRows bounds the rows of one step.
	MaxRows int
	// Shards is how many it may reach. Unites is true if several of them may be read by one query.
	Shards int
	Unites bool
}

// planner plans and runs the steps of one Job.
type planner struct {
	Job
	*sqlplan.Outline
	dialect     *dialect.Dialect
	shard, home Description
	// others are the further shards that steps have reached.
	others []Description
	// spellsOutStars is true if the fetches list the columns instead of using *.
	spellsOutStars bool

	// given is the planner of the caller's own text, if this one has a rewritten form of it.
	given *planner
	// renamed lists the SELECTs whose items a rewrite has given aliases.
	renamed []*sqlplan.Select
	// relied lists further stored columns that all shards must agree on.
	relied []*column
	// added holds the conditions that the finish has beyond the caller's.
	added map[*sqlplan.Select][]text

	fetches []*fetch
	edits   []edit
	// pushed holds the parts of the text that the shards evaluate. gone holds the offsets of the names that
	// the finish therefore lacks.
	pushed []sqlplan.Span
	gone   map[int]bool
	// averages are the exact AVG calls that the finish computes as a quotient.
	averages []average
	// strayAggregate is true if a subquery has an aggregate that may belong to the query around it.
	strayAggregate bool
	// unixTimes names the column that has a fetched TIMESTAMP's Unix time.
	unixTimes map[storedColumn]string
	hidden    int
}

func newPlanner(job Job) (p *planner, err error) {
	p = &planner{
		Job: job, Outline: job.Schema.Plans().Outline(job.Plan), dialect: job.Schema.Dialect,
		gone: map[int]bool{}, unixTimes: map[storedColumn]string{}, added: map[*sqlplan.Select][]text{},
	}
	sharded, atHome := p.tables()
	if p.Write.Home != "" && !slices.Contains(atHome, p.Write.Home) {
		atHome = append(atHome, p.Write.Home)
	}
	if p.shard, err = job.Databases.Describe(false, sharded); err != nil || job.Plan.HomeTable == "" {
		return p, err
	}
	p.home, err = job.Databases.Describe(true, atHome)
	if err == nil && slices.ContainsFunc(p.Selects, func(s *sqlplan.Select) bool { return !s.Limit.Empty() }) {
		p.Plan = job.Schema.Plans().Settle(job.Plan, p.homeKey)
		p.Outline = job.Schema.Plans().Outline(p.Plan)
	}
	return p, err
}

// homeKey names the columns that identify a row of an unsharded table. Without a primary key, as in a view,
// it returns all sortable columns.
func (p *planner) homeKey(table string) (names []string) {
	fields := p.home.Tables[table]
	hasKey := slices.ContainsFunc(fields, func(f dialect.Field) bool { return f.Primary })
	for _, f := range fields {
		if f.Primary || (!hasKey && !f.Bulky()) {
			names = append(names, f.Name)
		}
	}
	return names
}

// finisher describes the database that runs the last step.
func (p *planner) finisher() Description {
	if p.Plan.HomeTable != "" {
		return p.home
	}
	return p.shard
}

func (p *planner) tables() (sharded, atHome []string) {
	if p.Target != nil {
		sharded = []string{p.Target.Name}
	}
	for _, source := range p.Sources {
		if source.Table != nil && source.Inner == nil {
			sharded = append(sharded, source.Table.Name)
		} else if source.Home != "" {
			atHome = append(atHome, source.Home)
		}
	}
	slices.Sort(sharded)
	slices.Sort(atHome)
	return slices.Compact(sharded), slices.Compact(atHome)
}

// hiddenName returns a name for a column that the caller's statement does not have.
func (p *planner) hiddenName() string {
	p.hidden++
	return "shardgene_" + strconv.Itoa(p.hidden)
}

func (p *planner) refuse(cause, remedy string) error {
	return fault.Refuse(fault.ErrCannotMerge, p.Plan.Table.Name, "the statement spans databases, and "+cause, remedy)
}

// quote returns a part of the statement for a message.
func (p *planner) quote(span sqlplan.Span) string {
	return fmt.Sprintf("%.60q", p.Plan.Text(span))
}

// checkAgreement refuses a database whose settings, or whose definition of a fetched
// column, differ from the first shard's.
func (p *planner) checkAgreement(other Description) error {
	if other.Problem != "" {
		return p.refuse(fmt.Sprintf("%q cannot take part, since %s", other.Name, other.Problem),
			"upgrade it, or limit the statement to one database")
	}
	for i, setting := range other.Settings {
		if first := p.shard.Settings[i]; setting.Effect != first.Effect {
			return p.refuse(fmt.Sprintf("%s is %q on %q but %q on %q", setting.Name, first.Value, p.shard.Name, setting.Value, other.Name),
				"give it one value in all DSNs")
		}
	}
	columns := slices.Clip(p.relied)
	for _, f := range p.fetches {
		columns = append(columns, f.columns...)
	}
	for _, c := range columns {
		table := c.owner.Table.Name
		same := func(f dialect.Field) bool { f.Nullable = c.Nullable; return f == c.Field }
		if stored, described := other.Tables[table]; described && c.stored && !slices.ContainsFunc(stored, same) {
			return p.refuse(fmt.Sprintf("the column %s.%s differs between %q and %q", table, c.Name, p.shard.Name, other.Name),
				"finish the migration; shardgene doctor lists the differences")
		}
	}
	return nil
}

func (p *planner) describeOthers() error {
	sharded, _ := p.tables()
	reached, err := p.Databases.DescribeOthers(sharded)
	p.others = append(p.others, reached...)
	return err
}

// finish runs the last step over the rows that the fetches hold.
func (p *planner) finish(statement func(*writer)) (rows.Result, error) {
	err := p.describeOthers()
	for i := 0; i < len(p.others) && err == nil; i++ {
		if err = p.checkAgreement(p.others[i]); err == nil && p.spellsOutStars {
			err = p.checkModelsColumns(p.others[i])
		}
	}
	if err != nil {
		return rows.Result{}, err
	}
	var sources []*sqlplan.Source
	last := Finish{AtHome: p.Plan.HomeTable != "", On: p.finisher()}
	for _, f := range p.fetches {
		sources, last.Shipments = append(sources, f.sources...), append(last.Shipments, p.shipments(f)...)
	}
	last.Statement = func(loaded []sqlplan.Statement) sqlplan.Statement {
		w := p.newWriter()
		for i, source := range sources {
			w.loaded[source] = loaded[i]
		}
		statement(w)
		return w.statement()
	}
	result, err := p.Databases.Finish(last)
	if errors.Is(err, dialect.ErrUnshippable) {
		err = p.refuse(err.Error(), "correct the value, or leave its column out")
	}
	return result, err
}
