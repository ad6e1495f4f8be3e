package replica

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// These checks take many queries, so they are made only at first, and again after a failure.

// askBoth asks the replica first, so that one that is down costs its primary nothing.
func askBoth[T any](m *Monitor, ask func(dialect.Conn) (T, error)) (replica, primary T, err error) {
	if replica, err = ask(m.Replica); err != nil {
		return replica, primary, err
	}
	if primary, err = ask(m.Primary); err != nil {
		err = onPrimary(err)
	}
	return replica, primary, err
}

func (m *Monitor) checkServers(ctx context.Context) error {
	replica, primary, err := askBoth(m, func(conn dialect.Conn) (dialect.Server, error) { return m.Dialect.Server(ctx, conn) })
	m.server = replica
	switch {
	case err != nil:
		return err
	case strings.Contains(replica.Version+primary.Version, "MariaDB"):
		return refuse("leave it out", "it or its primary is MariaDB, whose lag cannot be measured")
	case replica.ManualCommit:
		return refuse("add autocommit=1 to its DSN", "autocommit is off, so a connection would keep its first snapshot for ever")
	}
	return nil
}

// checkShards compares the two catalogs, since GTIDs cannot distinguish servers that were cloned from the same
// one. The replica may lack an entry, because it may just be behind.
func (m *Monitor) checkShards(ctx context.Context) error {
	replica, primary, err := askBoth(m, func(conn dialect.Conn) ([]catalog.Entry, error) {
		entries, err := catalog.DB{Conn: conn, Dialect: m.Dialect}.Entries(ctx)
		if errors.Is(err, catalog.ErrMissing) {
			return nil, nil
		}
		return entries, err
	})
	if err != nil {
		return err
	}
	for _, e := range replica {
		switch i := slices.IndexFunc(primary, func(own catalog.Entry) bool { return own.Name == e.Name }); {
		case !e.Ready:
		case i < 0:
			return refuse("check the config for swapped DSNs", "it holds the shard %q, which its primary does not", e.Name)
		case primary[i].Seed != e.Seed:
			return refuse("correct its DSN", "its shard %q belongs to another cluster", e.Name)
		}
	}
	return nil
}

// checkSettings refuses a replica whose settings could change the result of a read.
func (m *Monitor) checkSettings(ctx context.Context) error {
	replica, primary, err := askBoth(m, func(conn dialect.Conn) ([]dialect.Setting, error) { return m.Dialect.Settings(ctx, conn) })
	if err != nil {
		return err
	}
	for i, own := range replica {
		// A single SELECT sees the same rows at all other isolation levels.
		sameRows := own.Name == "transaction_isolation" && own.Value != "READ-UNCOMMITTED"
		if own.Effect != primary[i].Effect && own.Name != "foreign_key_checks" && !sameRows {
			return refuse("set it alike in both DSNs, or on both servers",
				"its %s is %q, but its primary has %q", own.Name, own.Value, primary[i].Value)
		}
	}
	return nil
}
