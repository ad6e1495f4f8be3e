package replica

import (
	"slices"
	"sync"
)

// Call is the statements of one GORM call. For each database they use one replica, and once that will not do, the primary.
// So a preload never sees an older state than the row that it belongs to. The zero value is ready.
type Call struct {
	mu sync.Mutex
	// chosen holds nil for the primary.
	chosen map[*set]*member
	// waited tells that a replica has kept it waiting in vain. It then has no time for another.
	waited bool
}

// choose returns nil for the primary. Calls take the usable members in turn.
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
