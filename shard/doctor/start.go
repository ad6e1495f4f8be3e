package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/check"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/views"
)

// checkStart runs the same checks that an instance runs at start-up. home is nil if it is down.
func (c *checker) checkStart(ctx context.Context, home *database, shards []*shardState) {
	list := &check.Checker{Schema: c.schema, OldBelow: int64(c.cluster.Config.OldBelow)}
	read := map[*database]*check.Database{}
	var records []catalog.Record
	homeTables := check.Once(ctx, timeout, func(ctx context.Context) ([]string, error) {
		if home == nil {
			return nil, nil
		}
		return c.dialect.Tables(ctx, home.pool)
	})
	isHome := func(p *shardState) bool { return p.Suffix == "" && home != nil && p.sameAs(home) }
	// Each shard is compared with the first, so the first should be a typical one.
	for _, p := range usualFirst(shards) {
		bounded, cancel := context.WithTimeout(ctx, timeout)
		s := &check.Shard{Name: p.Name, Suffix: p.Suffix, Conn: p.pool, Record: p.record, Differences: p.differences, HasGenes: p.genes() > 0}
		s.IsHome, s.HomeTables, records = isHome(p), homeTables, append(records, p.record)
		if read[p.database] == nil {
			var err error
			read[p.database], err = check.Read(bounded, c.schema, s.Conn, suffixesIn(p.database, shards)...)
			c.on("schema", p.Name).failed(err)
		}
		if s.Database = read[p.database]; s.Database != nil {
			findings, err := list.Shard(bounded, s)
			c.noteFindings(p.Name, findings)
			c.on("schema", p.Name).failed(err)
		}
		cancel()
	}
	c.noteErrors("catalog", "cluster", check.Owners(records))
	if home == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if !slices.ContainsFunc(shards, isHome) {
		setUp := slices.ContainsFunc(shards, func(p *shardState) bool { return p.record.Ready })
		c.noteErrors("placement", "home", list.LeftAtHome(ctx, home.pool, c.cluster.Topology.Lists, setUp))
	}
	for _, p := range shards {
		if isHome(p) {
			c.checkHomeShare(ctx, p)
		}
	}
	c.checkViews(ctx, home, shards)
}

// checkHomeShare reports a home that has a part of a sharded table under the whole table's name.
func (c *checker) checkHomeShare(ctx context.Context, p *shardState) {
	stored, err := c.dialect.Tables(ctx, p.pool)
	t, genes := c.on("placement", "home"), c.layout.Capacity().Genes
	for _, of := range c.schema.Lineage {
		if p.record.Ready && p.genes() < genes && check.HasTable(stored, of.Name) {
			t.note(LevelWarning, "take all genes out of home with shardgene move run, and then run shardgene move prune",
				"it has %d of %d genes, so a program without shardgene takes a part of %s for the whole", p.genes(), genes, of.Name)
		}
	}
	t.failed(err)
}

func suffixesIn(db *database, shards []*shardState) (suffixes []string) {
	for _, p := range shards {
		if p.database == db {
			suffixes = append(suffixes, p.Suffix)
		}
	}
	return suffixes
}

func (c *checker) noteErrors(name, subject string, err error) {
	findings, rest := check.Findings(name, err)
	c.noteFindings(subject, findings)
	c.on(name, subject).failed(rest)
}

func (c *checker) noteFindings(subject string, findings []check.Finding) {
	for _, f := range findings {
		message := strings.TrimPrefix(f.Cause, fmt.Sprintf("shard %q: ", subject))
		if f.Table != "" {
			message = f.Table + ": " + message
		}
		c.on(f.Check, subject).note(LevelFailure, f.Remedy, "%s", message)
	}
}

func (c *checker) checkViews(ctx context.Context, home *database, shards []*shardState) {
	var servers []dialect.Server
	for _, p := range shards {
		server, _ := p.server() // another check reports a failure
		servers = append(servers, server)
	}
	t := c.on("views", "home")
	reaching, err := (&views.Finder{Schema: c.schema}).Find(ctx, home.pool, servers)
	t.failed(err)
	var noted []string
	for _, r := range reaching {
		if refusal := r.Refusal(); r.Query != "" && !r.Retired {
			noted = append(noted, refusal.Cause)
			t.note(LevelWarning, "let other programs read it through the driver or the gateway",
				"%s: the view %q at home uses it, so after a split only a SELECT through shardgene can read that", r.Table, r.Name)
		} else if !r.Retired && !slices.Contains(noted, refusal.Cause) && !slices.ContainsFunc(reaching, func(other views.Reach) bool {
			return other.Query != "" && other.FullName() == r.FullName()
		}) {
			noted = append(noted, refusal.Cause)
			t.note(LevelWarning, refusal.Remedy, "%s; statements that use it are refused unless home has all rows",
				strings.TrimPrefix(r.Table+": "+refusal.Cause, ": "))
		}
	}
}
