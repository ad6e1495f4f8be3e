package main

import (
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/migration"
)

// start replaces gorm.Open. The shop goes on with app.DB, and closes app when it stops.
func start(ctx context.Context, path string) (*config.App, error) {
	file, err := config.Load(path)
	if err != nil {
		return nil, err
	}
	// This is what shardgene migrate does, and needs CREATE. Leave it out if your deploy runs that command.
	// A shard that is down must not keep the shop from starting.
	if err := migration.SetUp(ctx, file); err != nil && !errors.Is(err, shard.ErrUnavailable) {
		return nil, err
	}
	// Migrate stays false, since it would alter the live tables to match the models.
	return file.Open(ctx, config.Options{Models: []any{&Order{}, &Refund{}}, GORM: &gorm.Config{}})
}
