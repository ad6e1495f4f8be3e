package config

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/shardgene/shardgene/internal/zkconn"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/segment"
	"github.com/shardgene/shardgene/orderno/sqlstore"
	"github.com/shardgene/shardgene/orderno/zkstore"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

const (
	storeConnections = 4
	// storeLifetime lets a store follow a failover well before a lease runs out.
	storeLifetime = 10 * time.Second
)

// StoreSet holds the file's stores, each on connections of its own.
type StoreSet struct {
	// Leases is nil if the file has no store.
	Leases orderno.LeaseStore
	// SQL has one store for each DSN in stores.sql, in the same order.
	SQL []*sqlstore.Store

	file  *File
	pools []*sql.DB
	zk    *zk.Conn
}

// OpenStores opens the file's stores. It does not wait for any server.
func (f *File) OpenStores() (*StoreSet, error) {
	s := &StoreSet{file: f}
	if err := s.open(); err != nil {
		return nil, errors.Join(fmt.Errorf("config: opening the stores: %w", err), s.Close())
	}
	return s, nil
}

func (s *StoreSet) open() (err error) {
	spec := s.file.Stores
	for _, dsn := range spec.SQL {
		db, err := s.file.connect(dsn)
		if err != nil {
			return err
		}
		if pool, err := db.DB(); err == nil {
			s.pools = append(s.pools, pool)
			pool.SetMaxOpenConns(storeConnections)
			if d, err := dialect.Named(s.file.Driver); err == nil && d.Networked {
				pool.SetConnMaxLifetime(storeLifetime)
			}
		}
		store := sqlstore.New(db)
		if spec.Leaf {
			store = sqlstore.NewLeaf(db)
		}
		s.SQL = append(s.SQL, store)
		s.Leases = s.SQL[0]
	}
	if len(spec.ZooKeeper.Servers) == 0 {
		return nil
	}
	s.zk, err = zkconn.Connect(spec.ZooKeeper.Servers)
	if err != nil {
		return err
	}
	s.Leases, err = zkstore.New(zkstore.Config{Conn: s.zk, Root: spec.ZooKeeper.Root})
	return err
}

// Migrate creates the SQL stores' tables.
func (s *StoreSet) Migrate(ctx context.Context) error {
	var errs []error
	for _, store := range s.SQL {
		errs = append(errs, store.Migrate(ctx))
	}
	return errors.Join(errs...)
}

// CountersConfig returns the config for segment.New.
func (s *StoreSet) CountersConfig() (cfg segment.Config) {
	for _, store := range s.SQL {
		cfg.Stripes = append(cfg.Stripes, store)
	}
	return cfg
}

// GeneratorConfig returns the config for orderno.New. If the file has no store, set its Machine.
func (s *StoreSet) GeneratorConfig() orderno.Config {
	spec := s.file.Stores
	return orderno.Config{
		Layout: orderno.Layout(s.file.Layout), Machine: s.Leases, FallbackStripes: s.CountersConfig().Stripes,
		Space: spec.Space, Datacenter: spec.Datacenter,
		Lease: orderno.LeaseConfig{FirstMachine: spec.FirstMachine, Machines: spec.Machines},
	}
}

// Close closes the connections. Close the generator and the counters first.
func (s *StoreSet) Close() error {
	if s.zk != nil {
		s.zk.Close()
	}
	var errs []error
	for _, pool := range s.pools {
		errs = append(errs, pool.Close())
	}
	return errors.Join(errs...)
}
