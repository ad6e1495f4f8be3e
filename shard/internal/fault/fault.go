// Package fault holds the errors that the plugin's parts return.
//
// A refusal says that the plugin will not run a statement, or shard a table,
// and always gives the cause and the remedy. Any other error is a database's,
// which [OnShard] marks with the shard's name.
//
// Package shard exports these types under the same names.
package fault

import (
	"errors"
	"fmt"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// The causes of a [*RefusalError].
var (
	ErrNoShardKey      = errors.New("shard: no shard key")
	ErrGeneMismatch    = errors.New("shard: genes disagree")
	ErrKeyChange       = errors.New("shard: key change")
	ErrCrossShardWrite = errors.New("shard: write to a second database")
	ErrCrossShardJoin  = errors.New("shard: join across databases")
	ErrCannotMerge     = errors.New("shard: cannot merge")
	ErrTooManyRows     = errors.New("shard: too many rows to merge")
	ErrUnsupported     = errors.New("shard: unsupported")
	ErrInvalidTable    = errors.New("shard: invalid table")
)

// The errors of the cluster as a whole.
var (
	ErrInvalidConfig  = errors.New("shard: invalid config")
	ErrCatalog        = errors.New("shard: catalog mismatch")
	ErrUnknownShard   = errors.New("shard: unknown shard")
	ErrUnavailable    = errors.New("shard: database unavailable")
	ErrRewound        = errors.New("shard: a database has gone back in time")
	ErrMoved          = errors.New("shard: a gene has moved")
	ErrRolledBack     = errors.New("shard: the server has rolled the transaction back")
	ErrDeadlock       = errors.New("shard: deadlock between databases")
	ErrOutcomeUnknown = errors.New("shard: the outcome of a commit is not known")
	ErrMoving         = errors.New("shard: a move is under way")
	ErrClosed         = errors.New("shard: cluster is closed")
)

// RefusalError says why a statement or a table was refused.
type RefusalError struct {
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

func (e *RefusalError) Unwrap() error { return e.Err }

// Refuse returns a [*RefusalError].
func Refuse(sentinel error, table, cause, remedy string) error {
	return &RefusalError{Err: sentinel, Table: table, Cause: cause, Remedy: remedy}
}

// IsRefusal reports whether err is, or wraps, a [*RefusalError].
func IsRefusal(err error) bool {
	_, refused := errors.AsType[*RefusalError](err)
	return refused
}

// DatabaseError names the shard on which Err happened.
type DatabaseError struct {
	Shard       string
	Err         error
	unavailable bool
}

func (e *DatabaseError) Error() string {
	if e.unavailable {
		return fmt.Sprintf("%v: shard %q: %v", ErrUnavailable, e.Shard, e.Err)
	}
	return fmt.Sprintf("shard %q: %v", e.Shard, e.Err)
}

func (e *DatabaseError) Unwrap() error { return e.Err }

// Is matches [ErrUnavailable] if the shard could not be reached.
func (e *DatabaseError) Is(target error) bool { return e.unavailable && target == ErrUnavailable }

// Unavailable returns an [ErrUnavailable] about a shard, whatever err is.
func Unavailable(shard string, err error) error {
	if same, ok := err.(*DatabaseError); ok && same.unavailable { //nolint:errorlint // only a direct repeat is dropped
		err = same.Err
	}
	return &DatabaseError{Shard: shard, Err: err, unavailable: true}
}

// OnShard names the shard in err, unless it is nil or names one already.
func OnShard(name string, err error) error {
	if _, named := errors.AsType[*DatabaseError](err); named || err == nil {
		return err
	}
	return &DatabaseError{Shard: name, Err: err, unavailable: dialect.Unreachable(err)}
}

// PartialCommitError reports a transaction that has committed in some of its databases.
type PartialCommitError struct {
	Committed  []string
	Failed     []string
	RolledBack []string
	Err        error
}

func (e *PartialCommitError) Error() string {
	return fmt.Sprintf("shard: committed on [%s], failed on [%s], rolled back on [%s]: %v; redo or undo the difference",
		strings.Join(e.Committed, " "), strings.Join(e.Failed, " "), strings.Join(e.RolledBack, " "), e.Err)
}

func (e *PartialCommitError) Unwrap() error { return e.Err }

// OutcomeUnknownError reports a transaction that may or may not have committed.
type OutcomeUnknownError struct {
	ID  string
	Err error
}

func (e *OutcomeUnknownError) Error() string {
	return fmt.Sprintf("%v: transaction %s: %v; do not repeat it until cluster.Committed or shardgene transactions outcome has told",
		ErrOutcomeUnknown, e.ID, e.Err)
}

// Unwrap omits Err, so that callers do not mistake this for an error that is safe to retry.
func (e *OutcomeUnknownError) Unwrap() error { return ErrOutcomeUnknown }

// Mismatch returns an [ErrCatalog] about a shard.
func Mismatch(shard, format string, args ...any) error {
	return fmt.Errorf("%w: shard %q: %s", ErrCatalog, shard, fmt.Sprintf(format, args...))
}

// Moved returns an [ErrMoved] that says what happened.
func Moved(format string, args ...any) error {
	return fmt.Errorf("%w: %s; it has written nothing, so it is safe to retry", ErrMoved, fmt.Sprintf(format, args...))
}

// Permanent reports whether err means that a database contradicts the config, rather than that it is unreachable.
func Permanent(err error) bool {
	return errors.Is(err, ErrCatalog) || errors.Is(err, ErrInvalidTable) || errors.Is(err, ErrInvalidConfig)
}
