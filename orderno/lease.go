package orderno

import (
	"context"
	"time"
)

// MachineSource gives a generator its machine id. It is a [Fixed] or a [LeaseStore].
type MachineSource interface {
	// SourceName names the kind of source in logs.
	SourceName() string
}

// Fixed is a machine id that you assign. A cluster leases that very id from its home,
// so a second holder or a clock that was set back repeats no number. Outside a cluster
// nothing can tell: give each running generator an id of its own, outside any range of leases.
type Fixed int

// SourceName returns "fixed".
func (Fixed) SourceName() string { return "fixed" }

// LeaseStore keeps machine leases durably; packages sqlstore and zkstore each
// have one. It only reads and swaps: the rules are the generator's. Its methods
// must be safe for concurrent use and return when their context ends. An error
// that no retry can cure should wrap [ErrSetup].
type LeaseStore interface {
	MachineSource
	// Record stores value under key unless the key has one, and returns the
	// key's value. With an empty value it only reads.
	Record(ctx context.Context, key, value string) (string, error)
	// ReadLeases returns a space's leases for the machine ids first to last.
	ReadLeases(ctx context.Context, space string, first, last int) (LeaseSnapshot, error)
	// SwapLease stores lease, if the stored Version is still lease.Version and
	// the server is still seen.Server. It returns true only once that is committed.
	SwapLease(ctx context.Context, space string, seen LeaseSnapshot, lease Lease) (bool, error)
}

// Lease is the record of one machine id.
type Lease struct {
	// Machine has the datacenter in the bits above the machine id.
	Machine int
	// Owner is the holder's random token, or empty once the holder has let go.
	Owner string
	// ReservedUntil is the mark: every number of this id is dated before it.
	ReservedUntil time.Time
	// Version is zero for an id that was never held, and changes with each swap.
	Version int64
}

// LeaseSnapshot is what a store said at one time.
type LeaseSnapshot struct {
	// Leases may leave out ids that were never held.
	Leases []Lease
	// Now is the store's time.
	Now time.Time
	// Server identifies the server that answered.
	Server string
	// FailoverAt is when the store was last found on another server, which may
	// have lost grants. It is zero for a store that loses none.
	FailoverAt time.Time
	// LongestWindow is the furthest ahead of Now that any mark was ever set. It
	// matters only with FailoverAt.
	LongestWindow time.Duration
}
