package shard

// CachedPlans returns the size of the plan cache.
func (c *Cluster) CachedPlans() (n int) {
	for i := range c.plans.sets {
		for j := range plansPerSet {
			if c.plans.sets[i][j].plan.Load() != nil {
				n++
			}
		}
	}
	return n
}
