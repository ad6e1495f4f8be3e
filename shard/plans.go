package shard

import (
	"hash/maphash"
	"math/rand/v2"
	"strings"
	"sync/atomic"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// The plan cache holds planSets × plansPerSet statements of at most maxCachedSQL bytes.
const (
	planSets, plansPerSet = 128, 8
	maxCachedSQL          = 8 << 10
)

// planCache takes no lock, since every statement on every core reads it.
type planCache struct {
	seed maphash.Seed
	sets [planSets][plansPerSet]struct {
		hash atomic.Uint64 // only a hint, which spares a look at the other plans
		plan atomic.Pointer[sqlplan.Plan]
	}
}

func (c *Cluster) plan(sql string) *sqlplan.Plan {
	if len(sql) > maxCachedSQL {
		return c.analyzer.Plan(sql)
	}
	hash := maphash.String(c.plans.seed, sql)
	set := &c.plans.sets[hash%planSets]
	free := -1
	for i := range set {
		switch plan := set[i].plan.Load(); {
		case plan != nil && set[i].hash.Load() == hash && plan.SQL == sql:
			return plan
		case plan == nil && free < 0:
			free = i
		}
	}
	if free < 0 {
		free = rand.IntN(plansPerSet) //nolint:gosec // any will do
	}
	plan := c.analyzer.Plan(strings.Clone(sql))
	set[free].plan.Store(plan)
	set[free].hash.Store(hash)
	return plan
}
