package shard

import "github.com/shardgene/shardgene/shard/internal/fault"

// Causes of a [*RefusalError]. A refused statement has written nothing, and
// the transaction that it was part of can no longer commit.
var (
	// ErrNoShardKey reports a statement or a new row without a usable key, number or parent.
	ErrNoShardKey = fault.ErrNoShardKey
	// ErrGeneMismatch reports a row whose key, numbers and parents do not share one gene.
	ErrGeneMismatch = fault.ErrGeneMismatch
	// ErrKeyChange reports an update that could leave a row where its gene does not lead.
	ErrKeyChange = fault.ErrKeyChange
	// ErrCrossShardWrite reports a write or a lock in a second database, without Config.AtomicCommit.
	ErrCrossShardWrite = fault.ErrCrossShardWrite
	// ErrCrossShardJoin reports a write or a lock by way of tables in different databases, or a joined table without a key.
	ErrCrossShardJoin = fault.ErrCrossShardJoin
	// ErrCannotMerge reports a statement over several shards whose result would not be exact.
	ErrCannotMerge = fault.ErrCannotMerge
	// ErrTooManyRows reports a read that would hold more than Config.MaxMergeRows rows, or send a database more than 16 MiB of them.
	ErrTooManyRows = fault.ErrTooManyRows
	// ErrUnsupported reports SQL, or a connection, that the plugin cannot route.
	ErrUnsupported = fault.ErrUnsupported
	// ErrInvalidTable reports a table that cannot be sharded as it is declared.
	ErrInvalidTable = fault.ErrInvalidTable
)

// Errors of the cluster as a whole.
var (
	// ErrInvalidConfig reports a Config, a server, or a use of the Cluster, that cannot work.
	ErrInvalidConfig = fault.ErrInvalidConfig
	// ErrCatalog reports a database whose catalog is missing or contradicts the config.
	ErrCatalog = fault.ErrCatalog
	// ErrUnknownShard reports a shard name that the config does not list.
	ErrUnknownShard = fault.ErrUnknownShard
	// ErrUnavailable reports a shard that cannot be reached; the error is a
	// [*DatabaseError]. As on one database, a write whose connection broke may have happened.
	ErrUnavailable = fault.ErrUnavailable
	// ErrRewound reports a database that has lost history, as by a restore. It is refused until an operator has run
	// shardgene backup accept. The error also matches [ErrUnavailable].
	ErrRewound = fault.ErrRewound
	// ErrMoved reports that a gene moved under a transaction or a pinned
	// statement. Nothing of it was written, so it is safe to retry from its start.
	ErrMoved = fault.ErrMoved
	// ErrRolledBack reports that a server has ended a transaction, as after a
	// deadlock or a lost connection. Its later statements and its Commit return this
	// beside the cause. Nothing of it was committed, so it is safe to retry from its start.
	ErrRolledBack = fault.ErrRolledBack
	// ErrDeadlock reports that a transaction was ended because it and others waited for each other in different
	// databases, which no server can see. The error also matches [ErrRolledBack], and is as safe to retry.
	ErrDeadlock = fault.ErrDeadlock
	// ErrOutcomeUnknown is matched by an [*OutcomeUnknownError].
	ErrOutcomeUnknown = fault.ErrOutcomeUnknown
	// ErrMoving reports a change of schema that must wait for a move.
	ErrMoving = fault.ErrMoving
	// ErrClosed reports a call after Close.
	ErrClosed = fault.ErrClosed
)

// RefusalError says why a statement or a table was refused. It has these fields:
//
//	Err           error  // the sentinel that errors.Is matches
//	Table         string
//	Cause, Remedy string
type RefusalError = fault.RefusalError

// DatabaseError names the shard on which an error happened. It matches [ErrUnavailable] if the
// shard could not be reached. A statement that runs on one reachable shard returns the driver's
// error as it is. It has these fields:
//
//	Shard string
//	Err   error
type DatabaseError = fault.DatabaseError

// PartialCommitError reports that a write under [NonAtomicWrites] could not commit everywhere.
// It is also returned if a commit fails after that of a database in which a SELECT called a
// stored function. The home database is listed as [Home]. It has these fields:
//
//	Committed  []string
//	Failed     []string // where the commit returned Err; if the connection broke, it may have happened
//	RolledBack []string
//	Err        error
type PartialCommitError = fault.PartialCommitError

// OutcomeUnknownError reports an atomic transaction that has committed either everywhere or
// nowhere. Do not repeat it until [Cluster.Committed] has said which. It has these fields:
//
//	ID  string
//	Err error // why the outcome is not known; errors.Is does not match it, since no retry is safe
type OutcomeUnknownError = fault.OutcomeUnknownError
