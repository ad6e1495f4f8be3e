package shard

import (
	"errors"
	"fmt"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Causes of a [*RefusalError]. A refused statement has written nothing, and
// the transaction that it was part of can no longer commit.
var (
	// ErrNoShardKey reports a statement or a new row without a usable key, number or parent.
	ErrNoShardKey = errors.New("shard: no shard key")
	// ErrGeneMismatch reports a row whose key, numbers and parents do not share one gene.
	ErrGeneMismatch = errors.New("shard: genes disagree")
	// ErrKeyChange reports an update that could leave a row where its gene does not lead.
	ErrKeyChange = errors.New("shard: key change")
	// ErrCrossShardWrite reports a write or a lock in a second database.
	ErrCrossShardWrite = errors.New("shard: write to a second database")
	// ErrCrossShardJoin reports a statement whose tables may lie in different databases.
	ErrCrossShardJoin = errors.New("shard: join across databases")
	// ErrCannotMerge reports a statement over several shards whose result would not be exact.
	ErrCannotMerge = errors.New("shard: cannot merge")
	// ErrTooManyRows reports a merge of more than Config.MaxMergeRows rows.
	ErrTooManyRows = errors.New("shard: too many rows to merge")
	// ErrUnsupported reports SQL, or a connection, that the plugin cannot route.
	ErrUnsupported = errors.New("shard: unsupported")
	// ErrInvalidTable reports a table that cannot be sharded as it is declared.
	ErrInvalidTable = errors.New("shard: invalid table")
)

// Errors of the cluster as a whole.
var (
	// ErrInvalidConfig reports a Config, a server, or a use of the Cluster, that cannot work.
	ErrInvalidConfig = errors.New("shard: invalid config")
	// ErrCatalog reports a database whose catalog is missing or contradicts the config.
	ErrCatalog = errors.New("shard: catalog mismatch")
	// ErrUnknownShard reports a shard name that the config does not list.
	ErrUnknownShard = errors.New("shard: unknown shard")
	// ErrUnavailable reports a shard that cannot be reached; the error is a
	// [*DatabaseError]. As on one database, a write whose connection broke may have happened.
	ErrUnavailable = errors.New("shard: database unavailable")
	// ErrMoved reports that a gene moved under a transaction or a pinned
	// statement. Nothing of it was written, so it is safe to retry from its start.
	ErrMoved = errors.New("shard: a gene has moved")
	// ErrRolledBack reports that a server has ended a transaction, as after a
	// deadlock or a lost connection. Its later statements and its Commit return this
	// beside the cause. Nothing of it was committed, so it is safe to retry from its start.
	ErrRolledBack = errors.New("shard: the server has rolled the transaction back")
	// ErrMoving reports a change of schema that must wait for a move.
	ErrMoving = errors.New("shard: a move is under way")
	// ErrClosed reports a call after Close.
	ErrClosed = errors.New("shard: cluster is closed")
)

// RefusalError tells why a statement or a table was refused.
type RefusalError struct {
	// Err is the sentinel that [errors.Is] matches.
	Err           error
	Table         string
	Cause, Remedy string
}

func (e *RefusalError) Error() string {
	if e.Table == "" {
		return fmt.Sprintf("%v: %s; %s", e.Err, e.Cause, e.Remedy)
	}
	return fmt.Sprintf("%v: table %q: %s; %s", e.Err, e.Table, e.Cause, e.Remedy)
}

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

	unavailable bool
}

func (e *DatabaseError) Error() string {
	if e.unavailable {
		return fmt.Sprintf("%v: shard %q: %v", ErrUnavailable, e.Shard, e.Err)
	}
	return fmt.Sprintf("shard %q: %v", e.Shard, e.Err)
}

// Unwrap returns Err.
func (e *DatabaseError) Unwrap() error { return e.Err }

// Is matches [ErrUnavailable] if the shard could not be reached.
func (e *DatabaseError) Is(target error) bool { return e.unavailable && target == ErrUnavailable }

// onShard names the shard in err, unless it is nil or names one already.
func onShard(name string, err error) error {
	if _, named := errors.AsType[*DatabaseError](err); named || err == nil {
		return err
	}
	return &DatabaseError{Shard: name, Err: err, unavailable: dialect.Unreachable(err)}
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

func (e *PartialCommitError) Error() string {
	return fmt.Sprintf("shard: committed on [%s], failed on [%s], rolled back on [%s]: %v; redo or undo the difference",
		strings.Join(e.Committed, " "), strings.Join(e.Failed, " "), strings.Join(e.RolledBack, " "), e.Err)
}

// Unwrap returns Err.
func (e *PartialCommitError) Unwrap() error { return e.Err }

func isRefusal(err error) bool {
	_, refused := errors.AsType[*RefusalError](err)
	return refused
}
