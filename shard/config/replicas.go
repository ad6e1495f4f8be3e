package config

import (
	"cmp"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/replica"
)

func (f *File) checkReplicas(d *decoder) error {
	if f.MaxReplicaLag != 0 && f.MaxReplicaLag < replica.LeastMaxLag {
		return d.errorAt("max_replica_lag", fmt.Sprintf("must be at least %v", replica.LeastMaxLag))
	}
	kind, err := dialect.Named(f.Driver)
	if err != nil {
		return err
	}
	check := func(at string, primary DSN, replicas []DSN) error {
		switch {
		case len(replicas) > 0 && !kind.Replicas:
			return d.errorAt(at, "needs the driver mysql, since "+f.Driver+" has no replication; remove it")
		case slices.Contains(replicas, primary):
			return d.errorAt(at, "lists the primary's own DSN; give a replica's, or remove it")
		}
		return nil
	}
	err = check("home_replicas", f.Home, f.HomeReplicas)
	for i, s := range f.Shards {
		err = cmp.Or(err, check(fmt.Sprintf("shards[%d].replicas", i), s.DSN, s.Replicas))
	}
	return err
}

// replicas returns the value of shard.Config.Replicas, or nil if there are none.
func (f *File) replicas() (listed map[string][]gorm.Dialector) {
	add := func(of string, dsns []DSN) {
		for _, dsn := range dsns {
			if listed == nil {
				listed = map[string][]gorm.Dialector{}
			}
			listed[of] = append(listed[of], f.Dialector(dsn))
		}
	}
	add(shard.Home, f.HomeReplicas)
	for _, s := range f.Shards {
		add(s.Name, s.Replicas)
	}
	return listed
}
