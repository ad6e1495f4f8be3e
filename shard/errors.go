package shard

import (
	"errors"

	"github.com/shardgene/shardgene/shard/internal/fault"
)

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
	// ErrMoved reports that a gene moved under a transaction or a pinned
	// statement. Nothing of it was written, so it is safe to retry from its start.
	ErrMoved = fault.ErrMoved
	// ErrRolledBack reports that a server has ended a transaction, as after a
	// deadlock or a lost connection. Its later statements and its Commit return this
	// beside the cause. Nothing of it was committed, so it is safe to retry from its start.
	ErrRolledBack = fault.ErrRolledBack
	// ErrDeadlock reports that an atomic transaction has given up waiting for a lock, since no server
	// sees a deadlock between databases. The error also matches [ErrRolledBack], and is as safe to retry.
	ErrDeadlock = fault.ErrDeadlock
	// ErrOutcomeUnknown is matched by an [*OutcomeUnknownError].
	ErrOutcomeUnknown = fault.ErrOutcomeUnknown
	// ErrMoving reports a change of schema that must wait for a move.
	ErrMoving = fault.ErrMoving
	// ErrClosed reports a call after Close.
	ErrClosed = fault.ErrClosed
)

// RefusalError tells why a statement or a table was refused.
type RefusalError struct {
	// Err is the sentinel that [errors.Is] matches.
	Err           error
	Table         string
	Cause, Remedy string
}

func (e *RefusalError) Error() string { return (*fault.Refusal)(e).Error() }

// Unwrap returns Err.
func (e *RefusalError) Unwrap() error { return e.Err }

func refuse(sentinel error, table, cause, remedy string) error {
	return &RefusalError{Err: sentinel, Table: table, Cause: cause, Remedy: remedy}
}

// DatabaseError names the shard on which Err happened. A statement that runs
// on one reachable shard returns the driver's error as it is.
type DatabaseError struct {
	Shard string
	Err   error

	// origin is the error that it was made from. Commit may return another that was made from the same.
	origin *fault.Database
}

func (e *DatabaseError) Error() string {
	return (&fault.Database{Shard: e.Shard, Err: e.Err, Unavailable: e.Is(ErrUnavailable)}).Error()
}

// Unwrap returns Err.
func (e *DatabaseError) Unwrap() error { return e.Err }

// Is matches [ErrUnavailable] if the shard could not be reached.
func (e *DatabaseError) Is(target error) bool {
	other, _ := target.(*DatabaseError)
	return e.origin != nil && (e.origin.Is(target) || (other != nil && other.origin == e.origin))
}

// onShard names the shard in err, unless it is nil or names one already.
func onShard(name string, err error) error {
	if _, named := errors.AsType[*DatabaseError](err); named || err == nil {
		return err
	}
	return public(fault.OnShard(name, err))
}

// PartialCommitError reports that a write under [NonAtomicWrites] could not
// commit everywhere, or that one failed after a database had committed in which
// a SELECT called a stored function. The home database is listed as [Home].
type PartialCommitError struct {
	Committed []string
	// Failed holds the shards of the database whose commit returned Err. If
	// the connection broke, that commit may still have happened.
	Failed     []string
	RolledBack []string
	Err        error
}

func (e *PartialCommitError) Error() string { return (*fault.PartialCommit)(e).Error() }

// Unwrap returns Err.
func (e *PartialCommitError) Unwrap() error { return e.Err }

// OutcomeUnknownError reports an atomic transaction that has committed everywhere or
// nowhere, and it is not known which. Do not repeat it until [Cluster.Committed] has told.
type OutcomeUnknownError struct {
	ID string
	// Err is what kept the answer away. [errors.Is] does not match it, since no retry is safe.
	Err error
}

func (e *OutcomeUnknownError) Error() string { return (*fault.UnknownOutcome)(e).Error() }

// Unwrap returns [ErrOutcomeUnknown].
func (e *OutcomeUnknownError) Unwrap() error { return ErrOutcomeUnknown }

// public turns the types of package fault into the ones above, wherever in err they are.
// Every error of an internal package passes through it on its way to the caller.
func public(err error) error {
	if err == nil || !fault.Within(err) {
		return err
	}
	switch e := err.(type) { //nolint:errorlint // this is the unwrapping
	case *fault.Refusal:
		return (*RefusalError)(e)
	case *fault.Database:
		return &DatabaseError{Shard: e.Shard, Err: public(e.Err), origin: e}
	case *fault.PartialCommit:
		return &PartialCommitError{Committed: e.Committed, Failed: e.Failed, RolledBack: e.RolledBack, Err: public(e.Err)}
	case *fault.UnknownOutcome:
		return &OutcomeUnknownError{ID: e.ID, Err: public(e.Err)}
	case interface{ Unwrap() []error }:
		joined := &joinedError{converted: converted{err}}
		for _, cause := range e.Unwrap() {
			joined.causes = append(joined.causes, public(cause))
		}
		return joined
	}
	return &wrappedError{converted{err}, public(errors.Unwrap(err))}
}

// wrappedError and joinedError stand in for an error whose causes were converted.
type (
	wrappedError struct {
		converted
		cause error
	}
	joinedError struct {
		converted
		causes []error
	}
	// converted has the text of its origin, and matches others that were made from the same.
	converted struct{ origin error }
)

func (e *wrappedError) Unwrap() error  { return e.cause }
func (e *joinedError) Unwrap() []error { return e.causes }
func (c converted) Error() string      { return c.origin.Error() }
func (c converted) madeFrom() error    { return c.origin }

func (c converted) Is(target error) bool {
	other, ok := target.(interface{ madeFrom() error })
	return ok && errors.Is(c.origin, other.madeFrom())
}
