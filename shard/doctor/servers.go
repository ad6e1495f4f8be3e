package doctor

import (
	"context"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// connection is how one database's connections are set up.
type connection struct {
	subject  string
	settings []dialect.Setting
}

// checkServers finds the servers that cannot hold a shard, and the settings in which the others differ. Home is nil if it is down.
func (e *exam) checkServers(ctx context.Context, home *gorm.DB, patients []*patient) {
	var shards []connection
	for _, p := range patients {
		if e.checkServer(ctx, p) {
			shards = e.appendSettings(ctx, shards, p.Name, p.db)
		}
	}
	if len(shards) == 0 {
		return
	}
	all, before := shards, len(e.findings)
	if home != nil {
		all = e.appendSettings(ctx, slices.Clone(shards), "home", home)
	}
	for i := range shards[0].settings {
		e.compareSetting(i, usual(i, shards), all)
	}
	if len(e.findings) == before {
		e.on("settings", "cluster").ok("%d settings are the same on %d databases", len(shards[0].settings), len(all))
	}
}

func (e *exam) checkServer(ctx context.Context, p *patient) (fit bool) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	t := e.on("server", p.Name)
	server, err := e.dialect.Server(ctx, p.db.ConnPool)
	if t.failed(err) {
		return false
	}
	problem, remedy, unfit := strings.Cut(server.Problem, "; ")
	if unfit {
		t.note(LevelFailure, remedy, "%s", problem)
	}
	return !unfit
}

func (e *exam) appendSettings(ctx context.Context, all []connection, subject string, db *gorm.DB) []connection {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	settings, err := e.dialect.Settings(ctx, db.ConnPool)
	if e.on("settings", subject).failed(err) {
		return all
	}
	return append(all, connection{subject, settings})
}

// usual returns the first of the shards that have the most common value of setting i.
func usual(i int, shards []connection) connection {
	votes := map[string]int{}
	for _, s := range shards {
		votes[s.settings[i].Effect]++
	}
	return slices.MaxFunc(shards, func(a, b connection) int { return votes[a.settings[i].Effect] - votes[b.settings[i].Effect] })
}

func (e *exam) compareSetting(i int, usual connection, all []connection) {
	want := usual.settings[i]
	for _, c := range all {
		if got := c.settings[i]; got.Effect != want.Effect {
			level := LevelWarning
			if got.Name == "time_zone" && c.subject != "home" {
				level = LevelFailure // a condition on a time already selects other rows there
			}
			e.on("settings", c.subject).note(level, "set it alike in every DSN, or on every server",
				"its %s is %q, but %s has %q, so one statement can act differently on the two", got.Name, got.Value, usual.subject, want.Value)
		}
	}
}
