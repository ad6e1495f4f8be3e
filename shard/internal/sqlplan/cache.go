package sqlplan

import (
	"hash/maphash"
	"math/rand/v2"
	"strings"
	"sync/atomic"
)

// The plan cache holds planSets × plansPerSet statements of at most maxCachedSQL bytes, and one of up to maxBatchSQL.
const (
	planSets, plansPerSet = 128, 8
	maxCachedSQL          = 8 << 10
	maxBatchSQL           = 256 << 10
)

// Cache caches plans by their SQL text. It takes no lock, since every statement on every core reads it.
type Cache struct {
	analyzer *Analyzer
	seed     maphash.Seed
	sets     [planSets][plansPerSet]struct {
		hash atomic.Uint64 // only a hint, to skip the other plans of the set quickly
		plan atomic.Pointer[Plan]
	}
	// batch is the latest long INSERT, since the batches of one call repeat their text.
	batch atomic.Pointer[Plan]
}

// NewCache returns an empty cache.
func NewCache(a *Analyzer) *Cache { return &Cache{analyzer: a, seed: maphash.MakeSeed()} }

// Plan returns the plan of a statement.
func (c *Cache) Plan(sql string) *Plan {
	if len(sql) > maxCachedSQL {
		plan := c.batch.Load()
		if plan == nil || plan.SQL != sql {
			if plan = c.analyzer.Plan(sql); plan.Insert != nil && len(sql) <= maxBatchSQL {
				c.batch.Store(plan)
			}
		}
		return plan
	}
	hash := maphash.String(c.seed, sql)
	set := &c.sets[hash%planSets]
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

// Len returns the number of cached plans.
func (c *Cache) Len() (n int) {
	for i := range c.sets {
		for j := range plansPerSet {
			if c.sets[i][j].plan.Load() != nil {
				n++
			}
		}
	}
	return n
}
