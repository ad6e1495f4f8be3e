package views

import (
	"context"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/schema"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Reach is a program that uses a sharded table, directly or through other programs.
type Reach struct {
	Kind, Name string
	// Table is that sharded table. It is empty if the program's SQL cannot be read, and so may use any.
	Table string
	// Stores tells that it may insert or update rows.
	Stores bool

	// A statement uses the program by naming usedBy in its database: its own name, or for a trigger its table's, with the verb.
	database, usedBy, verb string
}

// FullName has the database, unless that is home.
func (r Reach) FullName() string { return strings.TrimPrefix(r.database+"."+r.Name, ".") }

// isUsed is for SQL that runs in that database, where "" is home.
func (r Reach) isUsed(by sqlplan.Mentions, database string) bool {
	named := slices.Contains(by.Names, r.database+"."+r.usedBy) || ((r.database == database || r.database == "") && slices.Contains(by.Names, r.usedBy))
	return named && (r.verb == "" || by.Does(r.verb))
}

// Find returns home's programs that reach a sharded table. servers has the addresses of the shards' servers.
func Find(ctx context.Context, s *schema.Schema, home dialect.Conn, servers []string) ([]Reach, error) {
	programs, err := s.Dialect.Programs(ctx, home)
	if err != nil {
		return nil, err
	}
	// A trigger on a sharded table belongs to that shard, and package check sees to it that all have it.
	// A view under a sharded table's name is never asked, since that name is routed.
	programs = slices.DeleteFunc(programs, func(p dialect.Program) bool {
		return (p.Kind == "trigger" && s.Named(p.Table) != nil) || (p.Kind == "view" && s.Named(p.Name) != nil)
	})
	programs = append(programs, triggersBehindViews(programs, s.Dialect.Backslashes)...)
	mentions := make([]sqlplan.Mentions, len(programs))
	unreadable := func(i int) bool { return programs[i].SQL == "" || mentions[i].Does("PREPARE") }
	inReach := false
	for i, p := range programs {
		mentions[i] = sqlplan.Mentioned(p.SQL, s.Dialect.Backslashes)
		inReach = inReach || unreadable(i)
	}
	if inReach {
		if inReach, err = shardedTablesInReach(ctx, s, home, servers); err != nil {
			return nil, err
		}
	}
	// Each round finds those that use one found before, until nothing changes.
	found := make([]*Reach, len(programs))
	for changed := true; changed; {
		changed = false
		for i, p := range programs {
			r, reaches := reachOf(p, mentions[i]), inReach && unreadable(i)
			r.Stores = r.Stores || (unreadable(i) && p.Kind != "view")
			for _, name := range mentions[i].Names {
				if t := s.Named(name); t != nil {
					r.Table, reaches = t.Name, true
				}
			}
			for _, inner := range found {
				if inner != nil && inner != found[i] && inner.isUsed(mentions[i], r.database) {
					r.Table, r.Stores, reaches = max(r.Table, inner.Table), r.Stores || inner.Stores, true
				}
			}
			if reaches && (found[i] == nil || (r.Stores && !found[i].Stores)) {
				found[i], changed = &r, true
			}
		}
	}
	var all []Reach
	for _, r := range found {
		if r != nil {
			all = append(all, *r)
		}
	}
	return all, nil
}

// triggersBehindViews gives a view a trigger for each verb, which writes the view's tables. A write through it fires theirs.
func triggersBehindViews(programs []dialect.Program, backslashes bool) (behind []dialect.Program) {
	for _, view := range programs {
		if view.Kind != "view" || view.SQL == "" {
			continue
		}
		var tables []string
		for _, name := range sqlplan.Mentioned(view.SQL, backslashes).Names {
			tables = append(tables, dialect.Quote(name))
		}
		for _, verb := range []string{"INSERT", "UPDATE", "DELETE"} {
			behind = append(behind, dialect.Program{
				Kind: "view", Database: view.Database, Name: view.Name, Table: view.Name, Verb: verb, SQL: verb + " " + strings.Join(tables, ", "),
			})
		}
	}
	return behind
}

func reachOf(p dialect.Program, mentions sqlplan.Mentions) Reach {
	r := Reach{Kind: p.Kind, Name: p.Name, Stores: mentions.Does("INSERT", "UPDATE"), database: sqlplan.Fold(p.Database), usedBy: sqlplan.Fold(p.Name)}
	if p.Verb != "" {
		r.usedBy, r.verb = sqlplan.Fold(p.Table), p.Verb
	}
	return r
}

// shardedTablesInReach tells that SQL at home could find one. Where it could not, a program that tries fails by itself.
func shardedTablesInReach(ctx context.Context, s *schema.Schema, home dialect.Conn, servers []string) (bool, error) {
	server, err := s.Dialect.Server(ctx, home)
	if err != nil {
		return false, err
	}
	tables, err := s.Dialect.Tables(ctx, home)
	return slices.Contains(servers, server.Address) || slices.ContainsFunc(tables, func(name string) bool { return s.Named(name) != nil }), err
}
