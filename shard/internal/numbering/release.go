package numbering

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// A fallback's numbers are dated up to fallbackLead ahead, and two stores' clocks may be clockMargin apart.
const (
	fallbackLead = time.Minute
	clockMargin  = 10 * time.Second
)

// Release frees a store's machine ids for other stores. It first bars the store from them, and then calls wait
// with a time after which its generators can have issued no more numbers. It can be run again after an
// interruption.
func (r *Register) Release(ctx context.Context, name string, wait func(context.Context, time.Duration) error) error {
	// A database that missed the change would bring the claims back.
	if err := errors.Join(r.Topology.RefreshAll(ctx)...); err != nil {
		return err
	}
	var store string
	longest := fallbackLead
	_, err := r.change(ctx, allDatabases, func(all catalog.Claims) catalog.Claims {
		if i := slices.IndexFunc(all, func(c catalog.Claim) bool { return c.Name == name }); i >= 0 {
			store = all[i].Store
		}
		all = slices.Clone(all)
		for i, claim := range all {
			if claim.Store == store {
				all[i].Releasing, longest = true, max(longest, time.Duration(claim.WindowMilli)*time.Millisecond)
			}
		}
		return all
	})
	if err == nil && store == "" {
		err = fmt.Errorf("%w: no store is named %q; shardgene machines list shows the names", fault.ErrInvalidConfig, name)
	}
	if err == nil {
		err = wait(ctx, trust+longest+clockMargin)
	}
	if err == nil {
		err = errors.Join(r.Topology.RefreshAll(ctx)...)
	}
	if err == nil {
		_, err = r.change(ctx, allDatabases, func(all catalog.Claims) catalog.Claims {
			return slices.DeleteFunc(slices.Clone(all), func(c catalog.Claim) bool { return c.Store == store && c.Releasing })
		})
	}
	return err
}
