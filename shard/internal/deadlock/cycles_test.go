package deadlock

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// waiting reads "ID HELD AWAITED", and makes a waiter that has lasted.
func waiting(lines ...string) map[string]*waiter {
	all := map[string]*waiter{}
	for _, line := range lines {
		words := strings.Fields(line)
		all[words[0]] = &waiter{id: words[0], holds: strings.Split(words[1], ","), in: words[2], looks: looksToEnd, holders: map[string]string{}}
	}
	return all
}

func victimsOf(waiters map[string]*waiter) (ids []string) {
	for _, w := range victims(inCycles(waiters)) {
		ids = append(ids, w.id)
	}
	slices.Sort(ids)
	return ids
}

func TestOnlyACycleHasVictims(t *testing.T) {
	require.Empty(t, victimsOf(waiting("a db1 home", "b db2 home", "c db1 db2")))
	require.Equal(t, []string{"c"}, victimsOf(waiting("a db1 home", "b db1 home", "c home db1", "d db2 home")), "the shorter queue gives way")
	require.Equal(t, []string{"b", "c"}, victimsOf(waiting("a db1 db2", "b db2 db1", "c db4 db3", "d db3 db5", "e db5 db4")),
		"one for each cycle")
}

func TestWhatIsKnownOfAWaiterSparesIt(t *testing.T) {
	for name, c := range map[string]struct {
		change func(a, b *waiter)
		want   []string
	}{
		"nothing":           {func(_, _ *waiter) {}, []string{"a"}},
		"it is patient":     {func(a, _ *waiter) { a.patient = true }, []string{"b"}},
		"both are":          {func(a, b *waiter) { a.patient, b.patient = true, true }, nil},
		"it has just begun": {func(_, b *waiter) { b.looks-- }, nil},
		"it is working":     {func(_, b *waiter) { b.working = true }, nil},
		"its queue moves":   {func(_, b *waiter) { b.moving = true }, nil},
		"another blocks it": {func(a, b *waiter) { b.blockers, a.holders["home"] = map[string]bool{"7": true}, "8" }, nil},
		"the other blocks it": {func(a, b *waiter) { b.moving, b.blockers, a.holders["home"] = true, map[string]bool{"8": true}, "8" },
			[]string{"a"}},
	} {
		waiters := waiting("a home db1", "b db1 home")
		c.change(waiters["a"], waiters["b"])
		require.Equal(t, c.want, victimsOf(waiters), name)
	}
}

func TestAQueueMovesIfAnEarlierWaiterHasGone(t *testing.T) {
	last, now := waiting("gone db1 home", "earlier db1 home", "later db1 home", "apart home db1"),
		waiting("earlier db1 home", "later db1 home", "apart home db1")
	last["gone"].seconds, last["earlier"].seconds, last["later"].seconds = 2, 3, 1
	age(now, last)
	require.Equal(t, []bool{false, true, false}, []bool{now["earlier"].moving, now["later"].moving, now["apart"].moving})
	require.Equal(t, looksToEnd+1, now["later"].looks)
}
