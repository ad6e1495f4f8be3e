package segment

import (
	"context"
	"time"
)

// ReservedPrefix starts the tags that the generator's fallback uses.
const ReservedPrefix = "shardgene/"

// Store keeps counters durably; package sqlstore has one. Its methods must be
// safe for concurrent use and return when their context ends. An error that no
// retry can cure should wrap [ErrSetup].
type Store interface {
	// Record stores value under key unless the key has one, and returns the
	// key's value. With an empty value it only reads.
	Record(ctx context.Context, key, value string) (string, error)
	// ReadCounter returns a tag's row, or one with Max zero if there is none.
	ReadCounter(ctx context.Context, tag string) (Row, error)
	// SwapCounter sets the row's Max to newMax, if that is still seen.Max and
	// the server is still seen.Server. A missing row is made, with seen.Step.
	// It returns true only once the change is committed.
	SwapCounter(ctx context.Context, seen Row, newMax int64) (bool, error)
}

// Row is a counter as it was read, with the state of its store.
type Row struct {
	Tag string
	// Max is the highest value that may have been handed out.
	Max int64
	// Step is the least to fetch at a time. It is zero if the row does not exist.
	Step int64
	// Shared tells that another program draws on the row, so it cannot be a stripe.
	Shared bool

	// Now is the store's time.
	Now time.Time
	// Server identifies the server that answered.
	Server string
	// FailoverAt is when the store was last found on another server, or zero.
	FailoverAt time.Time
	// MissedFailovers counts the changes of server since the row was last swapped.
	MissedFailovers int64
	// Lost is the most by which a restore can have lowered Max. It matters only with MissedFailovers.
	Lost int64
}
