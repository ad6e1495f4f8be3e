// Package fault holds the errors that the plugin's parts return.
//
// A refusal says that the plugin will not run a statement, or shard a table,
// and always gives the cause and the remedy. Any other error is a database's,
// which [OnShard] marks with the shard's name.
//
// The invariant: none of these types reaches the application. Package shard turns them into
// public ones of its own, whose fields its documentation can show.
package fault

import (
	"errors"
	"fmt"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// The causes of a [*Refusal].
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
	ErrMoved          = errors.New("shard: a gene has moved")
	ErrRolledBack     = errors.New("shard: the server has rolled the transaction back")
	ErrDeadlock       = errors.New("shard: deadlock between databases")
	ErrOutcomeUnknown = errors.New("shard: the outcome of a commit is not known")
	ErrMoving         = errors.New("shard: a move is under way")
	ErrClosed         = errors.New("shard: cluster is closed")
)

// Refusal tells why a statement or a table was refused.
type Refusal struct {
	Err           error
	Table         string
	Cause, Remedy string
}

func (e *Refusal) Error() string {
	if e.Table == "" {
		return fmt.Sprintf("%v: %s; %s", e.Err, e.Cause, e.Remedy)
	}
	return fmt.Sprintf("%v: table %q: %s; %s", e.Err, e.Table, e.Cause, e.Remedy)
}

func (e *Refusal) Unwrap() error { return e.Err }

// Refuse returns a [*Refusal].
func Refuse(sentinel error, table, cause, remedy string) error {
	return &Refusal{Err: sentinel, Table: table, Cause: cause, Remedy: remedy}
}

// IsRefusal tells whether err is, or wraps, a [*Refusal].
func IsRefusal(err error) bool {
	_, refused := errors.AsType[*Refusal](err)
	return refused
}

// Database names the shard on which Err happened.
type Database struct {
	Shard       string
	Err         error
	Unavailable bool
}

func (e *Database) Error() string {
	if e.Unavailable {
		return fmt.Sprintf("%v: shard %q: %v", ErrUnavailable, e.Shard, e.Err)
	}
	return fmt.Sprintf("shard %q: %v", e.Shard, e.Err)
}

func (e *Database) Unwrap() error { return e.Err }

// Is matches [ErrUnavailable] if the shard could not be reached.
func (e *Database) Is(target error) bool { return e.Unavailable && target == ErrUnavailable }

// OnShard names the shard in err, unless it is nil or names one already.
func OnShard(name string, err error) error {
	if _, named := errors.AsType[*Database](err); named || err == nil {
		return err
	}
	return &Database{Shard: name, Err: err, Unavailable: dialect.Unreachable(err)}
}

// PartialCommit reports a transaction that has committed in some of its databases.
type PartialCommit struct {
	Committed  []string
	Failed     []string
	RolledBack []string
	Err        error
}

func (e *PartialCommit) Error() string {
	return fmt.Sprintf("shard: committed on [%s], failed on [%s], rolled back on [%s]: %v; redo or undo the difference",
		strings.Join(e.Committed, " "), strings.Join(e.Failed, " "), strings.Join(e.RolledBack, " "), e.Err)
}

func (e *PartialCommit) Unwrap() error { return e.Err }

// UnknownOutcome reports a transaction that may or may not have committed.
type UnknownOutcome struct {
	ID  string
	Err error
}

func (e *UnknownOutcome) Error() string {
	return fmt.Sprintf("%v: transaction %s: %v; do not repeat it until cluster.Committed or shardgene transactions outcome has told", ErrOutcomeUnknown, e.ID, e.Err)
}

// Unwrap leaves Err out, so that nobody takes this for an error that is safe to retry.
func (e *UnknownOutcome) Unwrap() error { return ErrOutcomeUnknown }

// Mismatch returns an [ErrCatalog] about a shard.
func Mismatch(shard, format string, args ...any) error {
	return fmt.Errorf("%w: shard %q: %s", ErrCatalog, shard, fmt.Sprintf(format, args...))
}

// Moved returns an [ErrMoved] that says what happened.
func Moved(format string, args ...any) error {
	return fmt.Errorf("%w: %s; it has written nothing, so it is safe to retry", ErrMoved, fmt.Sprintf(format, args...))
}

// Permanent tells a database that contradicts the config from one that does not answer.
func Permanent(err error) bool {
	return errors.Is(err, ErrCatalog) || errors.Is(err, ErrInvalidTable) || errors.Is(err, ErrInvalidConfig)
}

// own is the error types of this package.
type own interface {
	error
	internal()
}

func (*Refusal) internal()        {}
func (*Database) internal()       {}
func (*PartialCommit) internal()  {}
func (*UnknownOutcome) internal() {}

// Within tells whether err is, or wraps, one of this package's types.
func Within(err error) bool {
	_, found := errors.AsType[own](err)
	return found
}
