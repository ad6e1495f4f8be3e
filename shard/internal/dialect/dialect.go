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

// Named returns the dialect of a GORM dialector's name. Its error reads on from the database's name.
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
	// DeleteWithoutAlias tells that some versions allow no alias in a DELETE from one table.
	DeleteWithoutAlias bool
}

// Behavior is what statements do.
type Behavior struct {
	// DDLCommits tells that DDL commits the open transaction.
	DDLCommits bool
	// HiddenDigits tells that a quotient has more digits than it shows.
	HiddenDigits bool
	// TimeZones tells that times are shown in the connection's zone. TimesAreText tells that they are stored and sorted as text.
	TimeZones, TimesAreText bool
	// TypedResults tells that a column of a result has one type, which is known without any row.
	TypedResults bool
	// CutsNames tells that the name of a selected expression has at most 255 bytes, and no character of four.
	CutsNames bool
	// LosesConditions tells that IN (SELECT ...) may ignore its WHERE, if its only table is a subquery with a LIMIT. MySQL 8.4.2 does.
	LosesConditions bool
	// NegativeLimit lets a LIMIT below zero mean none.
	NegativeLimit bool
	// AlwaysSetsInsertID tells that a row that brings its own id still sets the connection's last insert id.
	AlwaysSetsInsertID bool
	// BeforePauses lets the reader of a result pause for long, and AfterPauses undoes that. They are empty if it always may.
	BeforePauses, AfterPauses string
	// LoadSchema, unless empty, has a connection notice another's change of a
	// table. Until then the driver names a result's columns as they were.
	LoadSchema string
	// InsertIDQuery reads that id. It is empty where the result of an INSERT only repeats it.
	InsertIDQuery string
}

// DDL is how tables are defined.
type DDL struct {
	// TableOptions ends the CREATE TABLE of a table of the plugin's own.
	TableOptions string
	// ExactCollation follows the type of a text column that must tell all strings apart. It is empty where that is the default.
	ExactCollation string
	// These tell which names must be unique in a whole database, and so need a shard's suffix.
	GlobalIndexNames, GlobalConstraintNames bool
	// RebuildsForKeys tells that GORM adds a foreign key by copying the table, which loses its triggers and fires cascades.
	RebuildsForKeys bool
	// BytesType is what text is cast to for its bytes.
	BytesType string
	// BeforeDDL readies a connection for a change of a table that is in use.
	BeforeDDL []string
	// AlterAddsIndex allows ALTER TABLE ... ADD INDEX, and UpdateLimit allows UPDATE ... LIMIT.
	AlterAddsIndex, UpdateLimit bool
}

// Abilities are what only some databases can do.
type Abilities struct {
	// RowLocks tells that a read can lock its rows, and that a second connection can read while a transaction writes.
	RowLocks bool
	// Fence tells that triggers and row locks can keep writers from a gene, without which no gene can move.
	Fence bool
	// TwoPhase tells that it has the XA transactions that package xa needs.
	TwoPhase bool
	// Networked tells that connections go to a server, which outlives them and has room for only so many.
	Networked bool
	// Replicas tells that another server can follow it, and that a [Position] shows how far.
	Replicas bool
	// StopsClock reports whether a connection's clock can be held at a [Moment].
	StopsClock bool
	// Returning tells that an INSERT can return its rows.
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
	// InMemory tells that two pools with this DSN may reach different databases.
	InMemory(dsn string) bool
	// Order tells how a result column of the driver's type name is sorted.
	Order(typeName string) Order

	// Server asks what the server is, and how its connections are set up.
	Server(ctx context.Context, conn Conn) (Server, error)
	// Identity is equal for two connections only if they reach one database. It is empty for a database in memory.
	Identity(ctx context.Context, conn Conn) (string, error)
	// IsCalled reports whether SQL knows the database with that Identity by the name.
	IsCalled(identity, name string) bool
	// Settings returns the settings that must be the same on all shards, in a fixed order.
	Settings(ctx context.Context, conn Conn) ([]Setting, error)
	// Durability is nil for a database that has no replicas.
	Durability(ctx context.Context, conn Conn) (*Durability, error)

	// EndsTransaction tells that the server has rolled back the transaction of a statement that failed so.
	// Other errors may have that effect too; InTransaction tells.
	EndsTransaction(err error) bool
	// InTransaction tells that the transaction on the connection is still open.
	InTransaction(ctx context.Context, tx Conn) bool

	// Tables lists the names of the database's tables and views.
	Tables(ctx context.Context, conn Conn) ([]string, error)
	// Definition returns the statements that would create a table as it is, with its indexes. It is empty if the table does not exist.
	Definition(ctx context.Context, conn Conn, table string) (string, error)
	// Columns describes a table. It returns nothing if the table does not exist.
	Columns(ctx context.Context, conn Conn, table string) ([]Column, error)
	// ForeignKeys returns the database's foreign keys that can be dropped by name.
	ForeignKeys(ctx context.Context, conn Conn) ([]ForeignKey, error)
	// Shape lists a table's columns and then its indexes, for comparison with another shard's.
	Shape(ctx context.Context, conn Conn, table string) ([]Part, error)
	// CheckGeneColumns says why the columns would cut a number, or match values of different genes.
	CheckGeneColumns(ctx context.Context, conn Conn, table string, columns []GeneColumn) (problem, remedy string, err error)
}
