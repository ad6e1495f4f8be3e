package storetest

import (
	"context"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/segment"
)

// Memory is a store that runs on virtual time, and can lose its latest writes.
type Memory struct {
	// Skew is added to its clock.
	Skew Duration
	now  func() time.Time

	mu            sync.Mutex
	records       map[string]string
	data, replica memoryData
	failovers     int64
	failoverAt    time.Time
}

type leaseKey struct {
	space   string
	machine int
}

type memoryCounter struct{ max, step, failovers int64 }

type memoryData struct {
	leases   map[leaseKey]orderno.Lease
	counters map[string]memoryCounter
}

func (d memoryData) clone() memoryData {
	return memoryData{maps.Clone(d.leases), maps.Clone(d.counters)}
}

// NewMemory returns an empty store.
func NewMemory(now func() time.Time) *Memory {
	data := memoryData{map[leaseKey]orderno.Lease{}, map[string]memoryCounter{}}
	return &Memory{now: now, records: map[string]string{}, data: data, replica: data.clone()}
}

// Link returns a new way to the store.
func (m *Memory) Link() *Link { return &Link{Leases: m, Counters: m} }

// Replicate marks the state to which Rewind and Failover go back.
func (m *Memory) Replicate() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.replica = m.data.clone()
}

// Rewind loses the latest writes without becoming another server.
func (m *Memory) Rewind() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.data = m.replica.clone()
}

// Failover loses the latest writes and becomes another server.
func (m *Memory) Failover() { m.FailoverAhead(0) }

// FailoverAhead is Failover to a server whose clock is briefly ahead.
func (m *Memory) FailoverAhead(by time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.data, m.failoverAt = m.replica.clone(), m.now().Add(by)
	m.failovers++
}

func (m *Memory) server() string { return strconv.FormatInt(m.failovers, 10) }

// SourceName returns "memory".
func (*Memory) SourceName() string { return "memory" }

// Record implements both store contracts.
func (m *Memory) Record(_ context.Context, key, value string) (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.records[key] == "" {
		m.records[key] = value
	}
	return m.records[key], nil
}

// ReadLeases implements orderno.LeaseStore.
func (m *Memory) ReadLeases(_ context.Context, space string, first, last int) (orderno.LeaseSnapshot, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	seen := orderno.LeaseSnapshot{Now: m.now().Add(m.Skew.Get()), Server: m.server(), FailoverAt: m.failoverAt}
	for machine := first; machine <= last; machine++ {
		if lease, ok := m.data.leases[leaseKey{space, machine}]; ok {
			seen.Leases = append(seen.Leases, lease)
		}
	}
	return seen, nil
}

// SwapLease implements orderno.LeaseStore.
func (m *Memory) SwapLease(_ context.Context, space string, seen orderno.LeaseSnapshot, lease orderno.Lease) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := leaseKey{space, lease.Machine}
	if m.data.leases[key].Version != lease.Version || seen.Server != m.server() {
		return false, nil
	}
	lease.Version++
	m.data.leases[key] = lease
	return true, nil
}

// ReadCounter implements segment.Store.
func (m *Memory) ReadCounter(_ context.Context, tag string) (segment.Row, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.data.counters[tag]
	return segment.Row{
		Tag: tag, Max: c.max, Step: c.step, Now: m.now().Add(m.Skew.Get()),
		Server: m.server(), FailoverAt: m.failoverAt, MissedFailovers: m.failovers - c.failovers,
	}, nil
}

// SwapCounter implements segment.Store.
func (m *Memory) SwapCounter(_ context.Context, seen segment.Row, newMax int64) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.data.counters[seen.Tag].max != seen.Max || seen.Server != m.server() {
		return false, nil
	}
	m.data.counters[seen.Tag] = memoryCounter{newMax, seen.Step, m.failovers}
	return true, nil
}
