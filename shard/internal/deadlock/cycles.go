package deadlock

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// This file finds the cycles among the waiters. It does no I/O.

// looksToEnd is how many looks in a row must show a cycle. By then its members have introduced their connections.
const looksToEnd = 3

// waiter is a wait of any instance, as a server shows it. Databases are named by their keys.
type waiter struct {
	id, in     string
	holds      []string
	patient    bool
	connection uint64
	seconds    int64
	// forTable is true if it waits for something other than a row.
	forTable bool

	// looks counts the looks that have seen it. moving is true if an earlier waiter in its database has just got through.
	looks  int
	moving bool

	// working is true if it is known not to wait. blockers, unless nil, holds the server's ids of the transactions
	// that it waits for. holders has the id of its own transaction in the databases where that is known.
	working  bool
	blockers map[string]bool
	holders  map[string]string
}

// age compares the waiters with those of the last look.
func age(now, last map[string]*waiter) {
	longestGone := map[string]int64{}
	for id, w := range last {
		if now[id] == nil {
			longestGone[w.in] = max(longestGone[w.in], w.seconds+1)
		}
	}
	for id, w := range now {
		if w.looks = 1; last[id] != nil {
			w.looks, w.moving = last[id].looks+1, longestGone[w.in] > last[id].seconds
		}
	}
}

// mayWaitFor reports whether w may be waiting for a lock that the other's transaction holds.
func (w *waiter) mayWaitFor(other *waiter) bool {
	of, _, _ := strings.Cut(w.id, ".")
	if w.working || (of != "" && strings.HasPrefix(other.id, of+".")) || !slices.Contains(other.holds, w.in) {
		return false
	}
	holder := other.holders[w.in]
	return w.blockers == nil || holder == "" || w.blockers[holder]
}

// reach returns what can be reached from start in one step or more.
func reach[T comparable](start T, next func(T) []T) map[T]bool {
	reached := map[T]bool{}
	for queue := slices.Clone(next(start)); len(queue) > 0; queue = queue[1:] {
		if !reached[queue[0]] {
			reached[queue[0]], queue = true, append(queue, next(queue[0])...)
		}
	}
	return reached
}

// inCycles returns the waiters that may be in a cycle, to judge by their databases alone.
func inCycles(waiters map[string]*waiter) map[string]*waiter {
	awaited := map[string][]string{}
	for _, w := range waiters {
		for _, held := range w.holds {
			if !slices.Contains(awaited[held], w.in) {
				awaited[held] = append(awaited[held], w.in)
			}
		}
	}
	suspects := maps.Clone(waiters)
	maps.DeleteFunc(suspects, func(_ string, w *waiter) bool {
		reached := reach(w.in, func(db string) []string { return awaited[db] })
		return !slices.ContainsFunc(w.holds, func(held string) bool { return reached[held] })
	})
	return suspects
}

// victims returns the waiters that must give way. Of each knot of cycles, those are the ones in the database where
// the fewest wait. So a long queue for a hot row is spared.
func victims(suspects map[string]*waiter) (all []*waiter) {
	// A queue that moves is no deadlock. That must serve as the sign where the blockers cannot be seen.
	stuck := slices.DeleteFunc(slices.Collect(maps.Values(suspects)), func(w *waiter) bool {
		return w.looks < looksToEnd || (w.moving && w.blockers == nil)
	})
	awaits, awaitedBy := map[*waiter][]*waiter{}, map[*waiter][]*waiter{}
	for _, w := range stuck {
		for _, other := range stuck {
			if w.mayWaitFor(other) {
				awaits[w], awaitedBy[other] = append(awaits[w], other), append(awaitedBy[other], w)
			}
		}
	}
	judged := map[*waiter]bool{}
	for _, w := range stuck {
		if judged[w] {
			continue
		}
		behind, byDatabase := reach(w, func(w *waiter) []*waiter { return awaitedBy[w] }), map[string][]*waiter{}
		for member := range reach(w, func(w *waiter) []*waiter { return awaits[w] }) {
			if judged[member] = judged[member] || behind[member]; behind[member] && !member.patient {
				byDatabase[member.in] = append(byDatabase[member.in], member)
			}
		}
		if len(byDatabase) > 0 {
			all = append(all, slices.MinFunc(slices.Collect(maps.Values(byDatabase)), func(a, b []*waiter) int {
				return cmp.Or(len(a)-len(b), cmp.Compare(a[0].in, b[0].in))
			})...)
		}
	}
	return all
}
