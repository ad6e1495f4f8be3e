package shard

import "time"

// SetTrust changes how long a shard's word holds. Call it before db.Use.
func (c *Cluster) SetTrust(d time.Duration) { c.trust = d }

// CachedPlans returns the size of the plan cache.
func (c *Cluster) CachedPlans() int { return c.plans.Len() }
