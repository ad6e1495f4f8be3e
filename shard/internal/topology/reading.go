package topology

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// reading is a database's catalog as one connection has just seen it.
type reading struct {
	*inspection
	snapshot *catalog.Snapshot
	asked    time.Time
	// twins are the pools that reach this database, its own included.
	twins []*site
}

// read loads a database's catalog. It costs two small queries, unless the catalog has changed. A transaction's
// snapshot may be old, so if inTransaction is true, the database keeps the verdict on its history.
func (t *Topology) read(ctx context.Context, db *site, conn dialect.Conn, inTransaction bool) (*reading, error) {
	r := &reading{inspection: t.newInspection(ctx, db, conn), asked: time.Now()}
	bounded, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	var identity string
	err := t.checkServer(bounded, db, conn)
	if err == nil && inTransaction {
		identity, err = t.Dialect.Identity(bounded, conn)
	} else if err == nil {
		identity, err = t.identify(ctx, db.Database, conn)
	}
	if err != nil {
		return nil, err
	}
	bounded, cancel = context.WithTimeout(ctx, t.Timeout) // identify may have waited for a witness
	defer cancel()
	known := db.snapshot.Load()
	if db.Identify(identity) {
		known = nil
	}
	for _, other := range t.sites {
		if other.SameAs(db.Database) {
			r.twins = append(r.twins, other)
		}
	}
	r.snapshot, err = t.Catalog(conn).Read(bounded, len(t.lastOwner), known)
	// A database without any catalog more likely has a wrong DSN, for which the start has its own error.
	if m := t.Member(db.Database); m.Problem() != nil && (err != nil || len(r.snapshot.Entries) > 0 || t.Running() || m.Page().Loading) {
		return nil, m.Problem()
	}
	return r, err
}

// ownership checks one shard's catalog and tables against the config, and returns its Ownership. If mayWrite
// is true, it may add to the catalog. That must not happen inside an application's transaction.
func (r *reading) ownership(ctx context.Context, s *Shard, mayWrite bool) (*Ownership, error) {
	t, o := r.Topology, s.Ownership()
	unchanged := o != nil && o.from == r.snapshot
	if !unchanged || len(r.twins) > 1 {
		if err := r.checkApart(s); err != nil {
			return nil, err
		}
	}
	if unchanged {
		o = o.renewed(r.asked)
	} else {
		record, err := r.snapshot.Record(catalog.Expected{Name: s.Name, Suffix: s.Suffix, Layout: t.Layout})
		if err != nil {
			return nil, fault.Mismatch(s.Name, "%v", err)
		}
		if record.Ready && !t.cluster.Includes(record.Entry) {
			return nil, fault.Mismatch(s.Name, "its database and another shard's belong to different clusters; check the DSNs")
		}
		t.Checker.Schema.Learn(record.Old)
		o = NewOwnership(record, r.asked)
		o.from = r.snapshot
	}
	// At the start, checkCluster does this once for all shards.
	if !unchanged && t.Running() && mayWrite {
		if err := t.checkOwners(o); err != nil {
			return nil, err
		}
	}
	o.Since = t.refreshSeq.Add(1)
	if !o.Ready || s.complete.Load() {
		return o, nil
	}
	bounded, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	return o, r.inspect(bounded, s, o, mayWrite)
}

// checkApart refuses two shards that are the same tables.
func (r *reading) checkApart(s *Shard) error {
	foldsNames := s.DB.Server().FoldsNames
	for _, db := range r.twins {
		for _, other := range db.shards {
			if other != s && (other.Suffix == s.Suffix || (foldsNames && strings.EqualFold(other.Suffix, s.Suffix))) {
				return fmt.Errorf("%w: the shards %q and %q are the same tables in the same database; correct a DSN, or give them different suffixes",
					fault.ErrInvalidConfig, min(s.Name, other.Name), max(s.Name, other.Name))
			}
		}
	}
	return nil
}

// checkServer refuses a server that cannot hold a shard. A server that has passed is not queried again.
func (t *Topology) checkServer(ctx context.Context, db *site, conn dialect.Conn) error {
	if db.Server() != nil {
		return nil
	}
	server, err := t.Dialect.Server(ctx, conn)
	switch {
	case err != nil:
		return dialect.WithRemedy(err)
	case server.Problem != "":
		return fmt.Errorf("%w: shard %q: %s", fault.ErrInvalidConfig, db.Name, server.Problem)
	}
	t.NoteServer(db.Database, server)
	return nil
}
