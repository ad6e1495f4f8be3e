// Package dialect holds all that differs between the kinds of database: MySQL and SQLite.
//
// Other packages never ask which kind they have. They ask a [Dialect] for a trait,
// such as whether # starts a comment, or have it do the work, such as describing a table.
//
// Two invariants:
//  1. A kind that [Named] does not know is refused, so no trait is ever a guess.
//  2. The package links no driver, since the application chooses its own.
package dialect

import (
	"context"
	"fmt"
)

// Dialect is one kind of database.
type Dialect struct {
	// Name is that of GORM's dialector.
	Name string
	Syntax
	Behavior
	DDL
	Abilities
	Aggregation
	engine
}

// Named returns the dialect for a GORM dialector's name. The caller puts the database's name before the error's text.
func Named(name string) (*Dialect, error) {
	for _, d := range []*Dialect{MySQL(), SQLite()} {
		if d.Name == name {
			return d, nil
		}
	}
	return nil, fmt.Errorf("is %s; use MySQL or SQLite", name)
}

// Syntax is how statements are read and written.
type Syntax struct {
	// HashComments makes # start a comment. With SpaceAfterDashes, -- does so only before a space.
	HashComments, SpaceAfterDashes bool
	// Variables makes @n a variable. Otherwise @n, $n and :n are placeholders.
	Variables bool
	// DoubleQuotedStrings lets "a" be a string, BracketNames makes [a] a name, and Backslashes may escape within strings.
	DoubleQuotedStrings, BracketNames, Backslashes bool
	// DigitNames lets a name start with a digit.
	DigitNames bool
	// SkipsBOM reads a byte-order mark as a space.
	SkipsBOM bool
	// PipesMeanOr lets || be OR.
	PipesMeanOr bool
	// FullJoin makes FULL a keyword, and InTable allows "x IN t" for a table t.
	FullJoin, InTable bool
	// FoldsAliases ignores the case of a table's alias.
	FoldsAliases bool
	// AlwaysRecursive lets a WITH clause see its own names without RECURSIVE.
	AlwaysRecursive bool
	// DeleteWithoutAlias is true if some versions allow no alias in a DELETE from one table.
	DeleteWithoutAlias bool
}

// Behavior is what statements do.
type Behavior struct {
	// DDLCommits is true if DDL commits the open transaction.
	DDLCommits bool
	// HiddenDigits is true if a quotient has more digits than it shows.
	HiddenDigits bool
	// TimeZones is true if times are shown in the connection's zone. TimesAreText is true
	// if they are stored and sorted as text.
	TimeZones, TimesAreText bool
	// TypedResults is true if a column of a result has one type, which is known without any row.
	TypedResults bool
	// CutsNames is true if the name of a selected expression is cut to 255 bytes, and its four-byte
	// characters become "?".
	CutsNames bool
	// LosesConditions is true if IN (SELECT ...) may ignore its WHERE, if its only table is a subquery with a
	// LIMIT. MySQL 8.4.2 does.
	LosesConditions bool
	// AssignsInTurn is true if an assignment of an UPDATE sees the values of those before it.
	AssignsInTurn bool
	// NegativeLimit lets a LIMIT below zero mean none.
	NegativeLimit bool
	// AlwaysSetsInsertID is true if a row with an explicit id still sets the connection's last insert id.
	AlwaysSetsInsertID bool
	// BeforePauses is SQL that raises the timeout for a slow reader of a result, and AfterPauses restores it.
	// Both are empty if there is no such timeout.
	BeforePauses, AfterPauses string
	// LoadSchema, unless empty, is SQL that makes a connection notice a table change made by another
	// connection. Until then the driver reports the old column names.
	LoadSchema string
	// TakeSnapshot fixes what a transaction that has just begun will read, without naming a table.
	TakeSnapshot string
	// InsertIDQuery reads the connection's last insert id. It is empty if the result of
	// an INSERT always has that same id.
	InsertIDQuery string
}

// DDL is how tables are defined.
type DDL struct {
	// TableOptions ends the CREATE TABLE of shardgene's own tables.
	TableOptions string
	// ExactCollation follows the type of a text column that must compare byte for byte. It is empty where
	// that is the default.
	ExactCollation string
	// These are true if such names must be unique in the whole database, and so need a shard's suffix.
	GlobalIndexNames, GlobalConstraintNames bool
	// RebuildsForKeys is true if GORM adds a foreign key by copying the table, which
	// loses its triggers and fires cascades.
	RebuildsForKeys bool
	// BytesType is the type to CAST text to, to get its bytes.
	BytesType string
	// BeforeDDL holds the statements to run on a connection before it alters a table that is in use.
	BeforeDDL []string
	// AlterAddsIndex allows ALTER TABLE ... ADD INDEX, and UpdateLimit allows UPDATE ... LIMIT.
	AlterAddsIndex, UpdateLimit bool
}

// Abilities are what only some databases can do.
type Abilities struct {
	// RowLocks is true if a read can lock its rows, and that a second connection can read while a transaction writes.
	RowLocks bool
	// Fence is true if triggers and row locks can block the writers of a gene. Moving a gene requires that.
	Fence bool
	// TwoPhase is true if it has the XA transactions that package xa needs.
	TwoPhase bool
	// Networked is true if connections go to a separate server, which has a connection limit.
	Networked bool
	// Replicas is true if the database supports replication, with a [Position] that shows a replica's progress.
	Replicas bool
	// StopsClock is true if a connection's clock can be frozen at a [Moment].
	StopsClock bool
	// Returning is true if an INSERT can return its rows.
	Returning bool
}

// Order is how the values of a type are sorted.
type Order int

// The orders.
const (
	Unsortable Order = iota
	ByNumber
	ByBytes
	ByDuration
	// ByInstant is for a moment that is shown in a time zone, and ByCalendar for a date and time without one.
	ByInstant
	ByCalendar
	// ByCollation is for text, whose order only the database knows.
	ByCollation
	// ByValue is for a column whose values each have a type of their own.
	ByValue
)

// engine is the part of a dialect that needs code.
type engine interface {
	shipper
	indexer
	surveyor
	clock

	// KeepExisting is the clause that makes an INSERT leave a row with the same key alone.
	KeepExisting(column string) string
	// Index returns the ways to index a column of a new table: a clause for its CREATE TABLE, or else a further statement.
	Index(name, table, column string) (inline string, separate []string)
	// InMemory reports whether the DSN names an in-memory database, so that two pools may reach different databases.
	InMemory(dsn string) bool
	// Order returns how a result column is sorted, given the driver's name for its type.
	Order(typeName string) Order

	// Server asks what the server is, and how its connections are set up.
	Server(ctx context.Context, conn Conn) (Server, error)
	// Identity is equal for two connections only if they reach one database. It is empty for a database in memory.
	Identity(ctx context.Context, conn Conn) (string, error)
	// IsCalled reports whether name is the SQL name of the database with that Identity.
	IsCalled(identity, name string) bool
	// Settings returns the settings that must be the same on all shards, in a fixed order.
	Settings(ctx context.Context, conn Conn) ([]Setting, error)
	// Durability returns the settings that protect a commit, or nil for a dialect without replicas.
	Durability(ctx context.Context, conn Conn) (*Durability, error)

	// EndsTransaction reports whether the server rolls back the whole transaction on this error. Other errors
	// may do so too; use InTransaction to find out.
	EndsTransaction(err error) bool
	// InTransaction reports whether the transaction on the connection is still open.
	InTransaction(ctx context.Context, tx Conn) bool

	// Tables lists the names of the database's tables and views.
	Tables(ctx context.Context, conn Conn) ([]string, error)
	// Definition returns the statements that would create a table as it is, with its indexes. It is empty if
	// the table does not exist.
	Definition(ctx context.Context, conn Conn, table string) (string, error)
	// LastID returns the last value that a table's auto-increment has given to the column, even to a row that is gone, or 0.
	LastID(ctx context.Context, conn Conn, table, column string) (int64, error)
	// Columns describes a table. It returns nothing if the table does not exist.
	Columns(ctx context.Context, conn Conn, table string) ([]Column, error)
	// ForeignKeys returns the database's foreign keys that can be dropped by name.
	ForeignKeys(ctx context.Context, conn Conn) ([]ForeignKey, error)
	// Shape lists a table's columns and then its indexes, for comparison with another shard's.
	Shape(ctx context.Context, conn Conn, table string) ([]Part, error)
	// CheckGeneColumns reports a problem if a column would truncate a number, or would treat values of
	// different genes as equal.
	CheckGeneColumns(ctx context.Context, conn Conn, table string, columns []GeneColumn) (problem, remedy string, err error)
}
