package views

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Reach is a program (a view, routine or trigger) that uses a sharded table, directly or through other programs.
type Reach struct {
	Kind, Name string
	// Table is that sharded table. It is empty if the program's SQL cannot be read, and so may use any.
	Table string
	// Stores is true if it may insert or update rows.
	Stores bool

	// A statement uses the program if it names usedBy in that database. usedBy is the program's own name. For a
	// trigger it is the table's name, and the statement must also have the verb, such as INSERT.
	database, usedBy, verb string
	// Query is the SELECT of a view in home's own database on MySQL, and otherwise empty. Retired is true if only the plugin can
	// still read that view.
	Query   string
	Retired bool
}

// FullName returns the program's name, qualified by its database unless that is home.
func (r Reach) FullName() string { return strings.TrimPrefix(r.database+"."+r.Name, ".") }

// isUsed reports whether SQL that runs in the given database uses the program. Home's database is "".
func (r Reach) isUsed(by sqlplan.Mentions, database string) bool {
	named := slices.Contains(by.Names, r.database+"."+r.usedBy) ||
		((r.database == database || r.database == "") && slices.Contains(by.Names, r.usedBy))
	return named && (r.verb == "" || by.Does(r.verb))
}

// Finder looks for home's programs that reach a sharded table. It is safe for concurrent use.
type Finder struct {
	Schema *placement.Schema

	// sources caches each program's SQL, which saves a query for those that have not changed.
	sources atomic.Pointer[map[dialect.Program]string]
}

// programs returns home's programs with their exact SQL.
func (f *Finder) programs(ctx context.Context, home dialect.Conn) ([]dialect.Program, error) {
	programs, err := f.Schema.Dialect.Programs(ctx, home)
	// A trigger on a sharded table belongs to that shard, and package check ensures that all shards have it. A
	// view with a sharded table's name is never queried, since that name is routed.
	programs = slices.DeleteFunc(programs, func(p dialect.Program) bool {
		return (p.Kind == "trigger" && f.Schema.Named(p.Table) != nil) || (p.Kind == "view" && f.Schema.Named(p.Name) != nil)
	})
	sources := map[dialect.Program]string{}
	if last := f.sources.Load(); last != nil {
		sources = maps.Clone(*last)
		maps.DeleteFunc(sources, func(p dialect.Program, _ string) bool { return !slices.Contains(programs, p) })
	}
	for i := 0; i < len(programs) && err == nil; i++ {
		source, known := sources[programs[i]]
		if !known {
			source, err = f.Schema.Dialect.Source(ctx, home, programs[i])
		}
		if err == nil {
			sources[programs[i]], programs[i].SQL = source, source
		}
	}
	f.sources.Store(&sources) // even after a timeout, so that the next search gets further
	return programs, err
}

// Find returns home's programs that reach a sharded table. shards has each shard's server, or the zero value
// for one that has never answered.
func (f *Finder) Find(ctx context.Context, home dialect.Conn, shards []dialect.Server) ([]Reach, error) {
	s := f.Schema
	programs, err := f.programs(ctx, home)
	if err != nil || len(programs) == 0 {
		return nil, err
	}
	own, err := s.Dialect.Server(ctx, home)
	if err != nil {
		return nil, err
	}
	// A table in a database that is neither home nor a shard only shares the name.
	mayBeOurs := func(database string) bool {
		return database == "" || strings.EqualFold(database, own.Database) ||
			slices.ContainsFunc(shards, func(shard dialect.Server) bool {
				return shard.Database == "" || strings.EqualFold(database, shard.Database)
			})
	}
	retired := map[int]bool{}
	for i, p := range programs {
		if query, is := unretired(p); is {
			programs[i].SQL, retired[i] = query, true
		}
	}
	programs = append(programs, triggersBehindViews(programs, s.Dialect.Backslashes)...)
	mentions := make([]sqlplan.Mentions, len(programs))
	unreadable := func(i int) bool { return programs[i].SQL == "" || mentions[i].Does("PREPARE") }
	inReach := false
	for i, p := range programs {
		mentions[i] = sqlplan.Mentioned(p.SQL, s.Dialect.Backslashes)
		inReach = inReach || unreadable(i)
	}
	if inReach {
		if inReach, err = shardedTablesInReach(ctx, s, home, own, shards); err != nil {
			return nil, err
		}
	}
	// Each round adds the programs that use one found earlier, until nothing changes.
	found := make([]*Reach, len(programs))
	for changed := true; changed; {
		changed = false
		for i, p := range programs {
			r, reaches := reachOf(p, mentions[i]), inReach && unreadable(i)
			if p.Kind == "view" && p.Verb == "" && p.Database == "" && s.Dialect.Networked {
				r.Query, r.Retired = p.SQL, retired[i]
			}
			r.Stores = r.Stores || (unreadable(i) && p.Kind != "view")
			for database, name := range mentions[i].Qualified {
				if t := s.Named(name); t != nil && mayBeOurs(cmp.Or(database, p.Database)) {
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
		if r == nil {
			continue
		}
		if r.Query != "" && !r.Retired {
			if r.Query, err = queryOf(ctx, s.Dialect, home, own.Database, *r); err != nil {
				return nil, err
			}
		}
		all = append(all, *r)
	}
	return all, nil
}

// triggersBehindViews models a write through a view, which fires the triggers of the view's tables. It invents
// one trigger per view and verb that writes those tables.
func triggersBehindViews(programs []dialect.Program, backslashes bool) (behind []dialect.Program) {
	for _, view := range programs {
		if view.Kind != "view" || view.SQL == "" {
			continue
		}
		var tables []string
		for database, name := range sqlplan.Mentioned(view.SQL, backslashes).Qualified {
			tables = append(tables, dialect.Quote(database)+"."+dialect.Quote(name))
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
	r := Reach{
		Kind: p.Kind, Name: p.Name, Stores: mentions.Does("INSERT", "UPDATE"),
		database: dialect.Fold(p.Database), usedBy: dialect.Fold(p.Name),
	}
	if p.Verb != "" {
		r.usedBy, r.verb = dialect.Fold(p.Table), p.Verb
	}
	return r
}

// shardedTablesInReach reports whether SQL that runs at home could find a sharded table. If not, a program
// that tries fails anyway.
func shardedTablesInReach(ctx context.Context, s *placement.Schema,
	home dialect.Conn, own dialect.Server, shards []dialect.Server) (bool, error) {
	tables, err := s.Dialect.Tables(ctx, home)
	return slices.ContainsFunc(shards, func(shard dialect.Server) bool { return shard.Address == own.Address }) ||
		slices.ContainsFunc(tables, func(name string) bool { return s.Named(name) != nil }), err
}
