package replica

import (
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Moment is a time just before a sample was taken.
type Moment struct {
	At time.Time
	// RefreshSeq is Topology.RefreshSeq at that time. It shows which catalog reads came before the sample.
	RefreshSeq int64
}

type sample struct {
	Moment
	executed dialect.GTIDs
}

// history holds a primary's samples, oldest first.
type history []sample

// add appends a sample and thins out the older ones, so that a replica that is days behind costs little
// memory. Its lag may then be overestimated by up to an eighth.
func (h *history) add(s sample) {
	var kept history
	for i, old := range *h {
		if i > 0 && i < len(*h)-1 {
			before, after := kept[len(kept)-1].At, (*h)[i+1].At
			if after.Sub(before) <= s.At.Sub(after)/8 {
				continue
			}
		}
		kept = append(kept, old)
	}
	kept = append(kept, s)
	*h = kept
}

// newestIn finds the newest sample that a replica has applied, and drops the older ones. If it has applied
// none, m is the moment of the oldest.
func (h *history) newestIn(executed dialect.GTIDs) (m Moment, found bool) {
	for i, s := range slices.Backward(*h) {
		if executed.Contains(s.executed) {
			*h = (*h)[i:]
			return s.Moment, true
		}
	}
	return (*h)[0].Moment, false
}
