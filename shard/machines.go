package shard

import (
	"context"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/numbering"
)

// MachineRange is machine ids that the cluster's generators take from one store, and from no other.
type MachineRange struct {
	// First and Last have the datacenter in the bits above the machine id. The all-ones id is the fallback's.
	First int `json:"first"`
	Last  int `json:"last"`
	// Store is the store's kind and the start of its random id, such as "home-K3TQ7A".
	Store string `json:"store"`
	// Releasing is true while [Cluster.ReleaseMachines] has begun and not finished.
	Releasing bool `json:"releasing,omitempty"`
}

// Machines returns the ranges that stores have claimed. A store claims the free ids of its range when one of its generators first joins.
func (c *Cluster) Machines(ctx context.Context) (ranges []MachineRange, err error) {
	if err := c.usable(); err != nil {
		return nil, err
	}
	claims, err := (&numbering.Register{Topology: c.engine.Topology}).Read(ctx)
	for _, claim := range claims {
		ranges = append(ranges, MachineRange{First: claim.First, Last: claim.Last, Store: claim.Name, Releasing: claim.Releasing})
	}
	return ranges, err
}

// ReleaseMachines frees the machine ids of a store that no instance uses any more, so that another can claim them. It needs
// every shard up, and waits about 100 s, until the last number that the store could have granted is in the past.
func (c *Cluster) ReleaseMachines(ctx context.Context, store string) error {
	if err := c.usable(); err != nil {
		return err
	}
	return (&numbering.Register{Topology: c.engine.Topology}).Release(ctx, store, background.Pause)
}
