package doctor

import (
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/check"
)

// checkServers reports unsuitable servers, and returns the shards on the others.
func (c *checker) checkServers(answering []*shardState) []*shardState {
	return slices.DeleteFunc(slices.Clone(answering), func(p *shardState) bool {
		t := c.on("server", p.Name)
		server, err := p.server()
		if problem, remedy := server.ProblemAndRemedy(); !t.failed(err) && problem != "" {
			t.note(LevelFailure, remedy, "%s", problem)
		}
		return err != nil || server.Problem != ""
	})
}

// usualFirst sorts the shards so that those with the most common settings come first.
func usualFirst(shards []*shardState) []*shardState {
	votes := map[string]int{}
	effects := func(p *shardState) (all string) {
		settings, _ := p.settings() // checkStart reports a failure
		for _, s := range settings {
			all += fmt.Sprintf("%q", s.Effect)
		}
		return all
	}
	for _, p := range shards {
		votes[effects(p)]++
	}
	return slices.SortedStableFunc(slices.Values(shards), func(a, b *shardState) int { return votes[effects(b)] - votes[effects(a)] })
}

// checkHomeSettings compares home's settings with the shards'. A difference is only a warning: it causes no
// wrong result, since statements that use both home and a shard are then refused.
func (c *checker) checkHomeSettings(home *database, shards []*shardState) {
	if len(shards) == 0 {
		return
	}
	usual := usualFirst(shards)[0]
	theirs, err := usual.settings()
	if err != nil {
		return
	}
	databases := len(shards)
	if t := c.on("settings", "home"); home != nil {
		if own, err := home.settings(); !t.failed(err) {
			databases++
			for _, difference := range check.SettingsDiffer(own, usual.Name, theirs) {
				t.note(LevelWarning, check.SettingsRemedy, "%s", difference)
			}
		}
	}
	if !slices.ContainsFunc(c.findings, func(f Finding) bool { return f.Check == "settings" }) {
		c.on("settings", "cluster").ok("%d settings are the same on %d databases", len(theirs), databases)
	}
}
