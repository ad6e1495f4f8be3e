package sqlstore

import (
	"context"
	"time"

	"github.com/shardgene/shardgene/orderno"
)

// ReadLeases returns a space's leases for the machine ids first to last.
func (s *Store) ReadLeases(ctx context.Context, space string, first, last int) (orderno.LeaseSnapshot, error) {
	st, err := s.state(ctx)
	if err != nil {
		return orderno.LeaseSnapshot{}, err
	}
	snapshot := orderno.LeaseSnapshot{Now: st.now, Server: st.server, FailoverAt: st.failoverAt, LongestWindow: st.longestWindow}
	var lease orderno.Lease
	var until int64
	err = s.query(ctx,
		"SELECT machine, owner, reserved_until, version FROM shardgene_leases WHERE space = ? AND machine BETWEEN ? AND ? ORDER BY machine",
		[]any{space, first, last}, []any{&lease.Machine, &lease.Owner, &until, &lease.Version}, func() {
			lease.ReservedUntil = time.UnixMilli(until)
			snapshot.Leases = append(snapshot.Leases, lease)
		})
	return snapshot, err
}

// SwapLease stores lease, if neither its version nor the server has changed.
func (s *Store) SwapLease(ctx context.Context, space string, seen orderno.LeaseSnapshot, lease orderno.Lease) (bool, error) {
	// A mark that only stays where it was, while the store's clock is back, is no longer window.
	window := lease.ReservedUntil.Sub(seen.Now)
	if lease.Owner != "" && window > seen.LongestWindow && raises(seen, lease) {
		if _, err := s.exec(ctx, "UPDATE shardgene_store SET longest_window = ? WHERE id = 1 AND longest_window < ?",
			window.Milliseconds(), window.Milliseconds()); err != nil {
			return false, err
		}
	}
	// The insert grants nothing: whether it counts a row as changed depends on the client's flags.
	if lease.Version == 0 {
		if _, err := s.exec(ctx, "INSERT INTO shardgene_leases (space, machine, owner, reserved_until, version) VALUES (?, ?, '', 0, 0)"+
			s.unlessPresent("space"), space, lease.Machine); err != nil {
			return false, err
		}
	}
	return s.exec(ctx, "UPDATE shardgene_leases SET owner = ?, reserved_until = ?, version = version + 1 "+
		"WHERE space = ? AND machine = ? AND version = ? AND "+s.running+" = ?",
		lease.Owner, lease.ReservedUntil.UnixMilli(), space, lease.Machine, lease.Version, seen.Server)
}

func raises(seen orderno.LeaseSnapshot, lease orderno.Lease) bool {
	for _, old := range seen.Leases {
		if old.Machine == lease.Machine {
			return lease.ReservedUntil.After(old.ReservedUntil)
		}
	}
	return true
}
