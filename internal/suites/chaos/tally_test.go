//go:build unix

package chaos

import (
	"cmp"
	"encoding/binary"
	"io"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// run is the consecutive numbers first to last. Runs let 100 million numbers be checked exactly in little memory.
type run struct{ first, last int64 }

// tally collects the numbers of one space.
type tally struct {
	mu                            sync.Mutex
	runs                          []run
	numbers, segments, wrongGenes int64
}

// read takes frames until the worker has ended.
func (t *tally) read(r io.Reader) {
	frame := make([]int64, 1+frameNumbers)
	for binary.Read(r, binary.LittleEndian, frame) == nil {
		t.add(frame[0], frame[1:])
	}
}

// add reads the default layout by plain arithmetic.
func (t *tally) add(key int64, ids []int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		t.numbers++
		if id>>12&15 != key%16 || id <= 0 {
			t.wrongGenes++
		}
		if id>>16&63 == 63 {
			t.segments++
		}
		if n := len(t.runs); n > 0 && t.runs[n-1].last+1 == id {
			t.runs[n-1].last = id
		} else {
			t.runs = append(t.runs, run{id, id})
		}
	}
}

func (t *tally) count() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.numbers
}

func (t *tally) repeats() (n int64) {
	slices.SortFunc(t.runs, func(a, b run) int { return cmp.Compare(a.first, b.first) })
	var highest int64
	for _, r := range t.runs {
		n += max(min(r.last, highest)-r.first+1, 0)
		highest = max(highest, r.last)
	}
	return n
}

func TestTheTallyFindsFaults(t *testing.T) {
	var found tally
	found.add(16, []int64{1, 2, 3, 4, 9})
	found.add(16, []int64{5, 6, 2, 3, 9})
	found.add(1, []int64{20})
	require.EqualValues(t, 3, found.repeats())
	require.EqualValues(t, 1, found.wrongGenes)
}
