package replica

import (
	"context"
	"errors"
	"fmt"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// ErrBehind means that a replica has applied none of the samples, so its lag is not known.
var ErrBehind = errors.New("it has not caught up with any sample of its primary")

// Problem is why a replica that answers cannot be used.
type Problem struct {
	Cause, Remedy string
	// Refuses is true for a mistake in the config or the set-up. Any other problem may be caused by a failover,
	// and must not keep an instance from starting.
	Refuses bool
}

func (p *Problem) Error() string { return p.Cause + "; " + p.Remedy }

func refuse(remedy, format string, args ...any) error {
	return &Problem{Cause: fmt.Sprintf(format, args...), Remedy: remedy, Refuses: true}
}

// Monitor compares one replica with its primary. It is not safe for concurrent use.
type Monitor struct {
	Dialect          *dialect.Dialect
	Primary, Replica dialect.Conn

	// verified is true if the set-up was found in order, and that no check has failed since.
	verified bool
	// server and last are what the replica said last.
	server  dialect.Server
	last    dialect.Position
	history history
}

// Check samples the primary, and returns the moment as of which the replica is current.
// With ErrBehind the replica is older than that moment, and with any other error the moment is zero.
func (m *Monitor) Check(ctx context.Context, now Moment) (Moment, error) {
	err := m.sample(ctx, now)
	if m.verified = err == nil; err != nil {
		return Moment{}, err
	}
	asOf, found := m.history.newestIn(m.last.Executed)
	if !found {
		return asOf, ErrBehind
	}
	return asOf, nil
}

// sample reads both servers' GTID sets. Once the set-up is verified, that costs one query each.
func (m *Monitor) sample(ctx context.Context, now Moment) (err error) {
	if !m.verified {
		if err := m.checkServers(ctx); err != nil {
			return err
		}
		if err := m.checkShards(ctx); err != nil {
			return err
		}
		if m.last, err = dialect.PositionOf(ctx, m.Replica); err != nil {
			return err
		}
	}
	primary, err := dialect.PositionOf(ctx, m.Primary)
	if err != nil {
		return onPrimary(err)
	}
	before := m.last
	if m.last, err = dialect.PositionOf(ctx, m.Replica); err != nil {
		return err
	}
	err = checkFollows(m.last, primary, before.Executed)
	if err == nil && (!m.verified || m.last.Server != before.Server) {
		err = m.checkSettings(ctx)
	}
	if err == nil {
		m.history.add(sample{now, primary.Executed})
	}
	return err
}

func onPrimary(err error) error { return fmt.Errorf("its primary could not be asked: %w", err) }

// checkFollows returns an error if the primary's GTIDs cannot show the replica's lag. earlier is the replica's
// GTID set from before the sample.
func checkFollows(replica, primary dialect.Position, earlier dialect.GTIDs) error {
	switch {
	case replica.Database != primary.Database:
		return refuse("correct its DSN", "its database is %q, and its primary's is %q", replica.Database, primary.Database)
	case replica.Server == primary.Server:
		return &Problem{Cause: "it is its primary itself, or has the same server_uuid",
			Remedy: "if it was promoted, list another replica in its place"}
	case !primary.GivesGTIDs:
		return refuse("turn on the binary log and gtid_mode", "its primary gives its transactions no GTIDs, by which lag is measured")
	case len(primary.Executed) == 0:
		return &Problem{Cause: "its primary has no transaction with a GTID yet", Remedy: "wait for the first write"}
	case !replica.Executed.Overlaps(primary.Executed):
		return refuse("correct its DSN, or start its replication", "it has none of its primary's transactions, so it is no replica of that")
	case primary.ReadOnly:
		return &Problem{Cause: "its primary is read-only, and so may have been replaced",
			Remedy: "point the primary's DSN at the server that takes writes"}
	case !replica.ReadOnly && !primary.Executed.Contains(replica.Executed.From(replica.Server)):
		return refuse("correct its DSN, or if it is a replica, set read_only on it",
			"it takes writes of its own, so it may be a copy and no replica")
	case !primary.Executed.Contains(earlier.From(primary.Server)):
		// The primary will give those GTIDs to other transactions, which the replica would then seem to have.
		return &Problem{Cause: "it has transactions that its primary has lost, or has yet to commit",
			Remedy: "if that lasts, set the replica up anew"}
	}
	return nil
}
