package shard

import (
	"context"

	"github.com/shardgene/shardgene/orderno"
)

// CachedPlans returns the size of the plan cache.
func (c *Cluster) CachedPlans() int { return c.engine.Schema.Plans().Len() }

// DrawFrom has Create use a generator that has not joined the cluster, and so issues the same numbers as its twin.
func (c *Cluster) DrawFrom(gen *orderno.Generator) { c.engine.Config.Generator = gen }

// RefreshViews does now what the cluster does by itself every 20 s.
func (c *Cluster) RefreshViews(ctx context.Context) error { return c.engine.Views.Refresh(ctx) }
