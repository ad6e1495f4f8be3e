package zkconn

import (
	"net"
	"sync"
)

// ensemble gives the ZooKeeper client its members by name, so that each name is
// resolved whenever it is dialled. The client's own list resolves them all once,
// fails to start if one is unknown, and never learns a new address.
type ensemble struct {
	mu      sync.Mutex
	members []string
	// tried counts the members given out, and failed those since the last connection or pause.
	tried, failed int
}

func (e *ensemble) Init(members []string) error {
	for _, member := range members {
		if _, _, err := net.SplitHostPort(member); err != nil {
			return err
		}
	}
	e.members = members
	return nil
}

func (e *ensemble) Len() int { return len(e.members) }

// Next tells the client to pause once every member has failed in a row.
func (e *ensemble) Next() (member string, pause bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	member, pause = e.members[e.tried%len(e.members)], e.failed == len(e.members)
	if pause {
		e.failed = 0
	}
	e.tried++
	e.failed++
	return member, pause
}

func (e *ensemble) Connected() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.failed = 0
}
