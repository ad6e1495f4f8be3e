package models

import (
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
)

// WrapCallbacks wraps GORM's callbacks that execute SQL. Only inside them have the hooks run and the statement
// been built, so a callback registered before or after them would not work.
func WrapCallbacks(db *gorm.DB, tables *placement.Schema, around func(original func(*gorm.DB), creates bool) func(*gorm.DB)) error {
	type processor interface {
		Get(name string) func(*gorm.DB)
		Replace(name string, callback func(*gorm.DB)) error
	}
	var errs []error
	wrap := func(p processor, name string) {
		if original := p.Get(name); original == nil {
			errs = append(errs, fmt.Errorf("%w: the callback %s was removed; install the cluster first", fault.ErrInvalidConfig, name))
		} else {
			errs = append(errs, p.Replace(name, around(original, name == "gorm:create")))
		}
	}
	callbacks := db.Callback()
	wrap(callbacks.Create(), "gorm:create")
	wrap(callbacks.Query(), "gorm:query")
	wrap(callbacks.Update(), "gorm:update")
	wrap(callbacks.Delete(), "gorm:delete")
	wrap(callbacks.Row(), "gorm:row")
	wrap(callbacks.Raw(), "gorm:raw")
	for _, p := range []processor{callbacks.Create(), callbacks.Update()} {
		for _, name := range []string{"gorm:save_before_associations", "gorm:save_after_associations"} {
			if original := p.Get(name); original != nil {
				errs = append(errs, p.Replace(name, markingLoaded(tables, original)))
			}
		}
	}
	return errors.Join(errs...)
}

// InsteadOfResolver is the remedy for a program that uses dbresolver.
const InsteadOfResolver = "in dbresolver's place, list the replicas in Config.Replicas and read under shard.Replica(ctx), " +
	"as docs/use/replicas.md shows"

// HasResolver reports whether dbresolver is installed.
func HasResolver(db *gorm.DB) bool { return db.Plugins["gorm:db_resolver"] != nil }
