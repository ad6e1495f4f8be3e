package doctor

import (
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// connection is how one database's connections are set up.
type connection struct {
	subject  string
	settings []dialect.Setting
}

// checkServers finds the servers that cannot hold a shard, and the settings in which the others differ. Home is nil if it is down.
func (c *checker) checkServers(home *database, answering []*shardState) {
	var shards []connection
	for _, p := range answering {
		if c.checkServer(p) {
			shards = c.appendSettings(shards, p.Name, p.database)
		}
	}
	if len(shards) == 0 {
		return
	}
	all, before := shards, len(c.findings)
	if home != nil {
		all = c.appendSettings(slices.Clone(shards), "home", home)
	}
	for i := range shards[0].settings {
		c.compareSetting(i, usual(i, shards), all)
	}
	if len(c.findings) == before {
		c.on("settings", "cluster").ok("%d settings are the same on %d databases", len(shards[0].settings), len(all))
	}
}

func (c *checker) checkServer(p *shardState) (fit bool) {
	t := c.on("server", p.Name)
	server, err := p.server()
	if t.failed(err) {
		return false
	}
	if problem, remedy := server.ProblemAndRemedy(); problem != "" {
		t.note(LevelFailure, remedy, "%s", problem)
	}
	return server.Problem == ""
}

func (c *checker) appendSettings(all []connection, subject string, db *database) []connection {
	settings, err := db.settings()
	if c.on("settings", subject).failed(err) {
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

func (c *checker) compareSetting(i int, usual connection, all []connection) {
	want := usual.settings[i]
	for _, conn := range all {
		if got := conn.settings[i]; got.Effect != want.Effect {
			level := LevelWarning
			if got.Name == "time_zone" && conn.subject != "home" {
				level = LevelFailure // a condition on a time already selects other rows there
			}
			c.on("settings", conn.subject).note(level, "set it alike in every DSN, or on every server",
				"its %s is %q, but %s has %q, so one statement can act differently on the two", got.Name, got.Value, usual.subject, want.Value)
		}
	}
}
