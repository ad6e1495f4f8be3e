package shard

// CachedPlans returns the size of the plan cache.
func (c *Cluster) CachedPlans() int { return c.executor.Schema.Plans.Len() }
