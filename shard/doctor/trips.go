package doctor

import (
	"context"

	"github.com/shardgene/shardgene/shard"
)

// checkRoundTrips advises interpolateParams where it is safe, and missing.
func (c *checker) checkRoundTrips(ctx context.Context, home *database, shards []*shardState) {
	seen := map[*database]bool{nil: true}
	for _, s := range append([]*shardState{{Name: shard.Home, database: home}}, shards...) {
		if seen[s.database] || !c.dialect.Networked {
			continue
		}
		seen[s.database] = true
		bounded, cancel := context.WithTimeout(ctx, timeout)
		hasFloats := false
		interpolates, err := c.dialect.Interpolates(bounded, s.pool)
		if err == nil && !interpolates {
			hasFloats, err = c.dialect.HasFloats(bounded, s.pool)
		}
		cancel()
		if server, serverErr := s.server(); err == nil && serverErr == nil && !interpolates && !hasFloats && !server.UnsafeCharset {
			c.on("round trips", s.Name).note(LevelWarning,
				"add interpolateParams=true to its DSN, unless you pass JSON as []byte, or compute with decimals that are passed as strings",
				"a statement with arguments takes two round trips, since the driver prepares it first")
		}
	}
}
