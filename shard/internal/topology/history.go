package topology

import (
	"context"
	"slices"
	"time"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/witness"
)

// A database that has gone back in time is treated as one that is down. Its history is read in the query that
// tells which database a pool reaches, so knowing it costs an instance nothing further.

// watched is a database as package witness sees it.
type watched struct {
	*witness.Member
	table *history.Table
}

// watchHistory makes home and the shards' databases the members of History.
func (t *Topology) watchHistory() {
	t.watched = map[*pool.Database]watched{}
	members := []*witness.Member{t.newMember(t.Home, func() (ours, inUse bool) {
		return slices.ContainsFunc(t.Shards, func(s *Shard) bool { return s.Ownership().Registered() }), true
	})}
	for _, db := range t.sites {
		m := t.newMember(db.Database, db.state)
		m.Changed = func() { _, _ = t.refreshSince(db, time.Now()) } // it fails only after Close
		members = append(members, m)
	}
	t.home = members[0]
	t.History.SetDatabases(members)
}

func (t *Topology) newMember(db *pool.Database, state func() (ours, inUse bool)) *witness.Member {
	table := &history.Table{MySQL: t.Dialect.Networked, With: func(ctx context.Context, do func(history.Conn) error) error {
		return db.WithControl(ctx, func(conn dialect.Conn) error { return do(conn) })
	}}
	t.watched[db] = watched{&witness.Member{Name: db.Name, Book: table, State: state}, table}
	return t.Member(db)
}

func (d *site) state() (ours, inUse bool) {
	for _, s := range d.shards {
		o := s.Ownership()
		ours, inUse = ours || o.Registered(), inUse || o == nil || o.claimsAny()
	}
	return ours, inUse
}

// Member returns home or a shard's database as a member of History.
func (t *Topology) Member(db *pool.Database) *witness.Member { return t.watched[db].Member }

// HomeProblem returns why home's own tables must not be used, or nil. It runs no query.
func (t *Topology) HomeProblem() error { return t.home.Problem() }

// identify returns which database the connection reaches, and brings its verdict up to date.
func (t *Topology) identify(ctx context.Context, db *pool.Database, conn dialect.Conn) (string, error) {
	bounded, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	w, asked := t.watched[db], time.Now()
	page, err := w.table.ReadOn(bounded, conn)
	if err != nil {
		return "", err
	}
	return page.Identity, t.History.Note(ctx, w.Member, page, asked)
}

// identifyHome reads which database home is. On failure it keeps the previous identity. At worst, home then
// counts as a separate database, which refuses more statements but is safe.
func (t *Topology) identifyHome(ctx context.Context) error {
	conn := t.Home.Pool
	if t.Home.SQL != nil {
		conn = t.Home.SQL // bypass any wrapper that counts or logs the application's queries
	}
	identity, err := t.identify(ctx, t.Home, t.Home.Watch(conn))
	if err == nil {
		t.Home.Identify(identity)
	}
	return err
}
