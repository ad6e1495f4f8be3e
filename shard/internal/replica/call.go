package replica

import (
	"slices"
	"sync"
)

// Call groups the statements of one GORM call. They use one replica per database, and switch to the primary
// for good if that replica becomes unusable. So a preload never sees an older state than its parent row. The
// zero value is ready to use.
type Call struct {
	mu sync.Mutex
	// chosen is the replica in use for each database, or nil for the primary.
	chosen map[*set]*member
	// waited is true after a replica has timed out. The call then uses only primaries, to avoid a second wait.
	waited bool
}

// choose returns the replica to use, or nil for the primary. Calls are spread round-robin over the usable replicas.
func (c *Call) choose(s *set, usable func(*member) bool) *member {
	c.mu.Lock()
	defer c.mu.Unlock()
	m, decided := c.chosen[s]
	switch {
	case c.waited, m != nil && !usable(m):
		m = nil
	case !decided:
		candidates := slices.DeleteFunc(slices.Clone(s.members), func(m *member) bool { return !usable(m) })
		if len(candidates) > 0 {
			m = candidates[s.turns.Add(1)%int64(len(candidates))]
		}
	}
	if c.chosen == nil {
		c.chosen = map[*set]*member{}
	}
	c.chosen[s] = m
	return m
}

func (c *Call) leave(s *set, waited bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.chosen[s], c.waited = nil, c.waited || waited
}

func (c *Call) isOnReplica(s *set) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.chosen[s] != nil
}
