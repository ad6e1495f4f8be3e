package tool

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/shardgene/shardgene/internal/machines"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/config"
)

// OpenForSQL starts the cluster of a config file for a front that passes on SQL and shows its results. Times arrive as the
// servers write them. The cluster has a generator only if it writes. logger may be nil.
func OpenForSQL(ctx context.Context, file *config.File, writes bool, logger *slog.Logger) (_ *Cluster, err error) {
	opts, opened := Options{Replicas: !writes, textTimes: true, logger: logger}, &Cluster{}
	defer func() {
		if err != nil {
			err = errors.Join(err, opened.Close())
		}
	}()
	if writes {
		stores, err := file.OpenStores()
		if err != nil {
			return nil, err
		}
		opened.closers = append(opened.closers, stores.Close)
		cfg := stores.GeneratorConfig()
		cfg.Machine, cfg.Logger = cmp.Or[orderno.MachineSource](cfg.Machine, machines.Home{}), logger
		if opts.generator, err = orderno.New(ctx, cfg); err != nil {
			return nil, err
		}
		opened.closers = append(opened.closers, opts.generator.Close)
	}
	c, err := Open(file, opts)
	if err != nil {
		return nil, err
	}
	c.closers, opened = append(opened.closers, c.closers...), c
	return c, c.Start()
}
