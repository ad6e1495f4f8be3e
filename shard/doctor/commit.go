package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/deadlock"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/xa"
	"github.com/shardgene/shardgene/shard/recovery"
)

// checkCommits checks what atomic commit needs, and warns of settings that weaken it. home is nil if it is down.
func (c *checker) checkCommits(ctx context.Context, home *database, shards []*shardState) {
	switchedOn := slices.ContainsFunc(shards, func(p *shardState) bool { return p.record.Has(catalog.AtomicCommit) })
	switch {
	case !c.cluster.Config.AtomicCommit && !switchedOn:
		return
	case !c.dialect.TwoPhase:
		c.checkOneFile(ctx, home, shards)
		return
	case !c.cluster.Config.AtomicCommit:
		c.on("commit", "cluster").note(LevelWarning, "set atomic_commit: true, or run shardgene transactions off",
			"atomic commit was switched on, but instances with this config neither use it nor recover for others")
	}
	var sites xa.Sites
	before, checked := len(c.findings), map[*database]bool{}
	if home != nil {
		checked[home] = true
		sites = c.checkSite(ctx, c.on("commit", shard.Home), home, sites)
	}
	for _, p := range shards {
		if !checked[p.database] && p.record.Ready {
			checked[p.database] = true
			sites = c.checkSite(ctx, c.on("commit", p.record.Name), p.database, sites)
		}
	}
	c.checkInDoubt(ctx)
	if len(c.findings) == before {
		c.on("commit", "cluster").ok("%d databases can commit atomically, and no transaction is in doubt", len(checked))
	}
}

func (c *checker) checkOneFile(ctx context.Context, home *database, shards []*shardState) {
	if home == nil {
		return
	}
	t := c.on("commit", "cluster")
	file, err := c.dialect.Identity(ctx, home.pool)
	for i := 0; i < len(shards) && err == nil; i++ {
		var own string
		if own, err = c.dialect.Identity(ctx, shards[i].pool); err == nil && own != file {
			t.note(LevelFailure, "give all shards home's file, each with a suffix of its own",
				"atomic commit holds only within one file, and %s is not in home's", shards[i].Name)
			return
		}
	}
	if !t.failed(err) {
		t.ok("all tables are in one file, so every transaction is atomic")
	}
}

// checkSite checks one database for atomic commit. It appends it to sites, those checked so far, if it is usable.
func (c *checker) checkSite(ctx context.Context, t topic, d *database, sites xa.Sites) xa.Sites {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	site := &xa.Site{Name: t.subject, Pool: d.pool}
	problem, remedy, err := site.Check(ctx)
	if problem != "" {
		t.note(LevelFailure, remedy, "%s", problem)
	}
	if t.failed(err) || problem != "" {
		return sites
	}
	if _, err := site.Prepared(ctx); errors.Is(err, xa.ErrNotSetUp) {
		t.note(LevelFailure, "run shardgene migrate, with atomic_commit set", "%v", err)
	}
	if err := sites.CheckDistinct(ctx, site); err != nil {
		problem, remedy, _ := strings.Cut(err.Error(), "; ")
		t.note(LevelFailure, cmp.Or(remedy, "run this again"), "%s", problem)
	}
	c.checkDurability(ctx, t, d.pool)
	if err := deadlock.CheckExact(ctx, d.pool); err != nil {
		t.note(LevelWarning, "turn the performance schema on, and grant the account PROCESS, and SELECT on performance_schema.data_lock_waits",
			"its lock waits cannot be read, so long waits in opposite directions count as a deadlock: %v", err)
	}
	return append(sites, site)
}

func (c *checker) checkDurability(ctx context.Context, t topic, conn dialect.Conn) {
	server, err := c.dialect.Durability(ctx, conn)
	if t.failed(err) {
		return
	}
	const tears = "so a power cut can lose one database's part of a transaction that the others keep"
	if server.Flush != "1" {
		t.note(LevelWarning, "set it to 1", "innodb_flush_log_at_trx_commit is %s, "+tears, server.Flush)
	}
	if server.Logs && server.SyncLog != "1" {
		t.note(LevelWarning, "set it to 1", "sync_binlog is %s, "+tears, server.SyncLog)
	}
	switch {
	case server.SemiSync && server.Patience < time.Hour:
		t.note(LevelWarning, "raise rpl_semi_sync_source_timeout to many hours",
			"replication turns asynchronous after %v, and a failover can then tear a transaction", server.Patience)
	case server.Logs && !server.SemiSync:
		t.note(LevelWarning, "turn on semi-synchronous replication, or never promote a replica",
			"replication is not semi-synchronous, so a failover can tear a transaction")
	}
}

func (c *checker) checkInDoubt(ctx context.Context) {
	t := c.on("commit", "cluster")
	databases, err := recovery.Of(c.cluster.Public)
	if t.failed(err) {
		return
	}
	inDoubt, _ := databases.InDoubt(ctx) // a database that does not answer has a finding of its own
	for _, tx := range inDoubt {
		remedy, state := "start an instance, or run shardgene transactions finish", "it was "+string(tx.Outcome)
		if tx.Outcome == recovery.Unknown {
			remedy, state = "bring back the database that it names, and "+remedy, tx.Problem
		}
		t.note(LevelFailure, remedy, "transaction %s has kept rows of %q locked for %v: %s",
			tx.ID, tx.Prepared, time.Since(tx.Began).Round(time.Second), state)
	}
}
