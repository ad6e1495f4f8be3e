// Package sqlplan reads finished SQL and works out what it proves about genes.
//
// A [Plan] is the analysis of one SQL text, and holds for any arguments. A [Cond] is a condition on gene
// columns; with the arguments it gives the [Genes] that matching rows can have. Two tables are tied if a join
// on gene columns makes their rows share a gene, and a [Group] is a set of tied tables. A [Merge] says how to
// combine the results of several shards. [State] is what the statement does to its connection.
//
// An [Outline] is the structure of a statement that must be split into steps.
//
// Two invariants:
//  1. The analysis is sound, not complete: whatever it does not understand proves nothing.
//  2. Its time is linear in the length of the statement.
package sqlplan

import (
	"iter"

	"github.com/shardgene/shardgene/shard/internal/table"
)

// Bounds on a statement that names a sharded table.
const (
	MaxDepth  = 64 // nested parentheses
	MaxTables = 64 // table references
)

// Kind classifies a statement by what it does to a transaction.
type Kind int

// The kinds.
const (
	Read Kind = iota
	Write
	// Session changes the state of a connection, as SET does.
	Session
	Savepoint
	RollbackTo
	Release
)

// ValueKind says where a Value comes from.
type ValueKind int

// The kinds of value. Unknown is any other expression.
const (
	Unknown ValueKind = iota
	Param
	Integer
	String
	Null
	Default
)

// Value is a placeholder or a literal.
type Value struct {
	Kind ValueKind
	// Arg is the index of a placeholder's argument. In a folded list, More counts the placeholders that follow it.
	Arg, More int
	Text      string
}

// member returns the i-th placeholder of a folded list. For any other value, i is 0.
func (v Value) member(i int) Value { return Value{Kind: v.Kind, Arg: v.Arg + i, Text: v.Text} }

// Span is a range of bytes in the statement.
type Span struct{ Start, End int }

// Group is a set of table references whose rows share a gene. Only rows whose
// gene satisfies Cond affect the statement; a nil Cond allows any gene.
type Group struct {
	Table *table.Table
	Cond  *Cond
}

// Assignment sets a gene column or a look-up column. The rows that it changes satisfy Cond.
type Assignment struct {
	Table  *table.Table
	Column *table.Column
	Value  Value
	Cond   *Cond
}

// Insert is the rows of an INSERT into a sharded table.
type Insert struct {
	Table *table.Table
	// Named holds the lower-case name of every column that the statement lists.
	Named map[string]bool
	// Runs holds its rows, and Len counts them.
	Runs []Run
	Len  int
	// Upsert is the clause that turns a conflict into an update, if any.
	Upsert Span
	// Rewrites is true if the upsert overwrites a gene column. OnlyRewrites is true if it does nothing else.
	Rewrites, OnlyRewrites bool

	// columnsEnd is where the last name in its column list ends. It is 0 for INSERT ... SET.
	columnsEnd int
}

// Run is a series of consecutive inserted rows with the same text.
type Run struct {
	// Span covers the first row, and End is the end of the last.
	Span Span
	End  int
	// Values are the first row's, parallel to Table.Carriers and then Table.Lookups.
	// A gene column that the statement leaves out is Null, and a look-up column is Default.
	Values []Value
	// Rows counts the rows, and Args the placeholders of each.
	Rows, Args int
	// Tag is the first row's value for Table.Tag, or Null.
	Tag Value

	// cells locates the first row's value for each carrier. It is empty for one that is left out.
	cells []Span
}

// Row is one inserted row. Values is shared by its whole run; Args is shifted so that
// Values index this row's arguments.
type Row struct {
	Values []Value
	Tag    Value
	Args   []any
}

// Rows yields each row with its index.
func (in *Insert) Rows(args []any) iter.Seq2[int, Row] {
	return func(yield func(int, Row) bool) {
		n := 0
		for i := range in.Runs {
			run := &in.Runs[i]
			for row := range run.Rows {
				if !yield(n, Row{run.Values, run.Tag, args[row*run.Args:]}) {
					return
				}
				n++
			}
		}
	}
}

// Plan is what a statement proves. It is immutable, and holds for any arguments.
type Plan struct {
	SQL  string
	Kind Kind
	// Locks is true for a locking read, and LocksExclusively for FOR UPDATE.
	Locks, LocksExclusively bool
	// LocksAll is true if a locking read reads nothing without locking it. SkipsLocks marks SKIP LOCKED and NOWAIT.
	LocksAll, SkipsLocks bool
	// LocksPage marks a locking read of one SELECT with a LIMIT.
	LocksPage bool
	// OnlyValues marks an INSERT that reads no table.
	OnlyValues bool
	// Aggregates marks a read of sharded tables that groups rows or has a window function.
	Aggregates bool
	// Tableless marks a read of no table, such as SELECT LAST_INSERT_ID().
	Tableless bool
	State
	// Savepoint is the lower-case name in a savepoint statement.
	Savepoint string

	// Table is the first sharded table named, or nil if the statement stays at home.
	Table *table.Table
	// ByName lists the sharded tables that it names and that have no model.
	ByName []*table.Table
	// Suffix is set, in lower case, if the statement names a table with a shard's suffix already on it.
	Suffix string
	// HomeTable is the first unsharded table named.
	HomeTable string
	// NeedsColumns is true if the Problem is only an INSERT's missing column list, or its SELECT *.
	NeedsColumns bool
	// DeletesSharded marks a DELETE from a sharded table.
	DeletesSharded bool
	// MovesRows marks an INSERT ... SELECT whose new rows may not have the genes of the rows that they come from.
	MovesRows bool
	// Problem says what was not understood. If it is set, the fields below are not valid.
	Problem string

	Groups      []Group
	Assignments []Assignment
	Insert      *Insert
	// Changes is nil unless the statement inserts or updates rows of a sharded table.
	Changes *Changes
	// Comparisons pairs placeholders with the gene columns they are compared to.
	Comparisons []Comparison
	// Unsplittable says why the statement cannot run shard by shard.
	Unsplittable string
	// Indivisible says why it cannot run in steps either.
	Indivisible string
	// PagesByShardID marks a read that sorts by nothing but a PerShardID, and has a LIMIT.
	PagesByShardID bool
	// NamesShardID is true if a condition may use a PerShardID. PicksByShardID is true if
	// = or IN selects or joins rows by one.
	NamesShardID, PicksByShardID bool
	// GroupsByShardID is true if GROUP BY, DISTINCT or PARTITION BY uses a PerShardID without a gene column.
	GroupsByShardID bool
	// CountsRows marks SQL_CALC_FOUND_ROWS.
	CountsRows bool
	// Across, unless empty, is the SQL to run instead if the statement spans databases. It has the same
	// placeholders. Each LIMIT in it has a deterministic order, its strings have no \', and
	// SQL_CALC_FOUND_ROWS is removed.
	Across string
	// Limited marks a write that is Unsplittable only because a LIMIT chooses its rows.
	Limited bool
	// Copies holds the gene columns of an INSERT ... SELECT. Insert is nil for such a statement.
	Copies []Copied
	// Merge says how to combine the shards' rows, for a read that can be split.
	Merge *Merge
	// Lists holds the long lists of gene values, in the order of the text.
	Lists []*List

	// Tables lists each sharded table that it names, once.
	Tables []*table.Table

	outer          *outerSelect
	params         []param
	args           int
	shardedTables  int
	renames        []rename
	points         []filterPoint
	unrestrictable bool
	// These fields are used to rewrite the statement.
	unnamed, databases []rename
	clockReads         []clockRead
	numberTests        []numberTest
	foundRows          []Span
}

// Comparison is a placeholder that is compared to a gene column.
type Comparison struct {
	Column *table.Column
	// Arg and More are as in Value.
	Arg, More int
}

// MayWrite reports whether the statement changes data, or might through a stored function.
func (p *Plan) MayWrite() bool { return p.Kind == Write || p.Calls }

// PlainRead reports whether the statement only reads the application's tables, so that a replica can answer it.
func (p *Plan) PlainRead() bool {
	return p.Kind == Read && p.Problem == "" && !p.Locks && !p.Calls && !p.Tableless && !p.AsksServer && !p.UsesConnection()
}

// UsesConnection reports whether the statement reads or changes the state of its connection.
func (p *Plan) UsesConnection() bool {
	return len(p.Recalls)+len(p.Assigns) > 0 || p.SetsInsertID || p.NamedLock || p.AsksID || p.CountsRows
}

// ReadsSnapshot reports whether the statement reads a table without locks.
func (p *Plan) ReadsSnapshot() bool { return p.Kind == Read && !p.Tableless && !p.LocksAll }

// ShardedTables counts the times that the statement names a sharded table.
func (p *Plan) ShardedTables() int { return p.shardedTables }

// Text returns a part of the SQL.
func (p *Plan) Text(span Span) string { return p.SQL[span.Start:span.End] }

// Params returns the number of placeholders.
func (p *Plan) Params() int { return p.args }

// FirstTable names the first sharded table in the statement, or else the first at home.
func (p *Plan) FirstTable() string {
	if p.Table == nil {
		return p.HomeTable
	}
	return p.Table.Name
}

// Writes reports whether the statement writes or locks rows.
func (p *Plan) Writes() bool { return p.Kind == Write || p.Locks }
