// Package zkstore keeps machine leases in ZooKeeper.
//
// Its nodes are persistent and never deleted, and each change is a versioned
// Set. Sessions play no part: a lease ends by the time in its node.
//
//	ROOT/format                the version of this layout, "1"
//	ROOT/clock                 written to read the ensemble's time from its mtime
//	ROOT/history               the beats by which a cluster notices a restore
//	ROOT/restored              when that last happened
//	ROOT/records/KEY           a fact that is written once
//	ROOT/leases/SPACE/MACHINE  {"owner": token, "reserved_until": Unix milliseconds}
package zkstore

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/internal/setup"
)

const (
	format = "1"
	// concurrentReads share the connection, so that many leases cost few round trips.
	concurrentReads = 128
)

var _ orderno.LeaseStore = (*Store)(nil)

// Config configures a [Store].
type Config struct {
	// Conn stays the caller's, to close after the generators.
	Conn *zk.Conn
	// Root is the node under which everything is kept. The default is "/shardgene".
	Root string
	// ACL is given to new nodes. The default is open to all.
	ACL []zk.ACL
}

// Store is an orderno.LeaseStore. It is safe for concurrent use.
type Store struct {
	handle
	conn *zk.Conn
	root string
	acl  []zk.ACL
}

// handle lets a cluster watch the store for a restore.
type handle = history.Handle

// New checks the config, and fails with [orderno.ErrInvalidConfig]. Nodes are made on first use.
func New(cfg Config) (*Store, error) {
	cfg.Root = cmp.Or(cfg.Root, "/shardgene")
	if len(cfg.ACL) == 0 {
		cfg.ACL = zk.WorldACL(zk.PermAll)
	}
	if cfg.Conn == nil {
		return nil, fmt.Errorf("%w: zkstore has no Conn; set it to what zk.Connect returned", orderno.ErrInvalidConfig)
	}
	if !path.IsAbs(cfg.Root) || path.Clean(cfg.Root) != cfg.Root || cfg.Root == "/" {
		return nil, fmt.Errorf("%w: zkstore's Root is %q; use a path such as /shardgene", orderno.ErrInvalidConfig, cfg.Root)
	}
	s := &Store{conn: cfg.Conn, root: cfg.Root, acl: cfg.ACL}
	s.handle = history.NewHandle(watched{s})
	return s, nil
}

// SourceName returns "zookeeper".
func (*Store) SourceName() string { return "zookeeper" }

// await gives the client's calls a context. One that is given up on ends when
// the client next hears from, or loses, its server.
func await[T any](ctx context.Context, call func() (T, error)) (value T, err error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	if ctx.Err() == nil {
		go func() {
			value, err := call()
			done <- outcome{value, err}
		}()
	}
	select {
	case result := <-done:
		value, err = result.value, result.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	switch {
	case errors.Is(err, zk.ErrNoAuth) || errors.Is(err, zk.ErrInvalidACL) || errors.Is(err, zk.ErrInvalidPath):
		err = fmt.Errorf("%w: %w; check zkstore's Root and ACL, and the connection's credentials", setup.ErrWrong, err)
	case err != nil:
		err = fmt.Errorf("zkstore: %w", err)
	}
	return value, err
}

// create makes a node and its parents, and tells whether it was this call that made the node.
func (s *Store) create(node string, data []byte) (bool, error) {
	_, err := s.conn.Create(node, data, zk.FlagPersistent, s.acl)
	if errors.Is(err, zk.ErrNoNode) && path.Dir(node) != "/" {
		_, err = s.create(path.Dir(node), nil)
		if err == nil {
			_, err = s.conn.Create(node, data, zk.FlagPersistent, s.acl)
		}
	}
	if errors.Is(err, zk.ErrNodeExists) {
		return false, nil
	}
	return err == nil, err
}

func (s *Store) writeOnce(node, value string) (string, error) {
	if value != "" {
		if _, err := s.create(node, []byte(value)); err != nil {
			return "", err
		}
	}
	data, _, err := s.conn.Get(node)
	if errors.Is(err, zk.ErrNoNode) && value == "" {
		return "", nil
	}
	return string(data), err
}

// Record stores value under key unless the key has one, and returns the key's
// value. With an empty value it only reads.
func (s *Store) Record(ctx context.Context, key, value string) (string, error) {
	return await(ctx, func() (string, error) {
		found, err := s.writeOnce(s.root+"/format", format)
		if err != nil {
			return "", err
		}
		if found != format {
			return "", setup.Wrong("the nodes under %s have format %.20q and this release reads %s; upgrade shardgene", s.root, found, format)
		}
		return s.writeOnce(s.root+"/records/"+url.PathEscape(key), value)
	})
}

type leaseNode struct {
	Owner         string `json:"owner"`
	ReservedUntil int64  `json:"reserved_until"`
}

func (s *Store) leases(space string) string { return s.root + "/leases/" + url.PathEscape(space) }

// now is a write, so the reads that follow it in this session are no older.
func (s *Store) now() (time.Time, error) {
	clock := s.root + "/clock"
	stat, err := s.conn.Set(clock, nil, -1)
	if errors.Is(err, zk.ErrNoNode) {
		_, err = s.create(clock, nil)
		if err == nil {
			stat, err = s.conn.Set(clock, nil, -1)
		}
	}
	if err != nil {
		return time.Time{}, err
	}
	return time.UnixMilli(stat.Mtime), nil
}

// ReadLeases returns a space's leases for the machine ids first to last.
func (s *Store) ReadLeases(ctx context.Context, space string, first, last int) (orderno.LeaseSnapshot, error) {
	return await(ctx, func() (snapshot orderno.LeaseSnapshot, err error) {
		if snapshot.Now, err = s.now(); err != nil {
			return snapshot, err
		}
		if snapshot.FailoverAt, err = s.restoredAt(ctx); err != nil {
			return snapshot, err
		}
		names, _, err := s.conn.Children(s.leases(space))
		if err != nil && !errors.Is(err, zk.ErrNoNode) {
			return snapshot, err
		}
		var machines []int
		for _, name := range names {
			if machine, err := strconv.Atoi(name); err == nil && machine >= first && machine <= last {
				machines = append(machines, machine)
			}
		}
		slices.Sort(machines)
		snapshot.Leases = make([]orderno.Lease, len(machines))
		var reads errgroup.Group
		reads.SetLimit(concurrentReads)
		for i, machine := range machines {
			reads.Go(func() (err error) {
				err = ctx.Err()
				if err == nil {
					snapshot.Leases[i], err = s.readLease(space, machine)
				}
				return err
			})
		}
		return snapshot, reads.Wait()
	})
}

func (s *Store) readLease(space string, machine int) (orderno.Lease, error) {
	node := s.leases(space) + "/" + strconv.Itoa(machine)
	data, stat, err := s.conn.Get(node)
	if err != nil {
		return orderno.Lease{}, err
	}
	var stored leaseNode
	if err := json.Unmarshal(data, &stored); err != nil || stored.ReservedUntil == 0 {
		return orderno.Lease{}, setup.Wrong("the node %s does not hold a lease; restore it, or leave its id out of the range", node)
	}
	return orderno.Lease{Machine: machine, Owner: stored.Owner,
		ReservedUntil: time.UnixMilli(stored.ReservedUntil), Version: int64(stat.Version) + 1}, nil
}

// SwapLease stores lease, if its version has not changed.
func (s *Store) SwapLease(ctx context.Context, space string, _ orderno.LeaseSnapshot, lease orderno.Lease) (bool, error) {
	return await(ctx, func() (bool, error) {
		node := s.leases(space) + "/" + strconv.Itoa(lease.Machine)
		data, err := json.Marshal(leaseNode{Owner: lease.Owner, ReservedUntil: lease.ReservedUntil.UnixMilli()})
		if err != nil {
			return false, err
		}
		return s.swap(node, data, lease.Version)
	})
}

// swap sets a node, unless it has changed. version is one more than the node's, or zero for a node that does not exist.
func (s *Store) swap(node string, data []byte, version int64) (bool, error) {
	if version == 0 {
		return s.create(node, data)
	}
	_, err := s.conn.Set(node, data, int32(version-1))
	if errors.Is(err, zk.ErrBadVersion) || errors.Is(err, zk.ErrNoNode) {
		return false, nil
	}
	return err == nil, err
}
