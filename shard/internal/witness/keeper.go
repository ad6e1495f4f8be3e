package witness

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// A round reads all members, gives each sound one a beat, and writes the sightings. Only the two newest instances, the
// keepers, run rounds. So the cost does not grow with the instances, and the beats go on when one of the two dies. The others
// learn the verdicts from the pages that come with their catalogs. Instances with other stores have keepers of their own.

const (
	keepers = 2
	// seatTime is how long a keeper counts as one after its last beat.
	seatTime = 2*history.Period + time.Second
	// tries limits the rounds of a change that must not be lost to a keeper's beat.
	tries = 20
	// idlePause follows a round that could write nothing, as for lack of a privilege.
	idlePause = time.Minute
)

var errRaced = errors.New("its history keeps changing, or stays locked; try again")

// Job names the rounds in the log.
func Job() background.Job { return background.Job{Name: "record the databases' history"} }

// newKeeperID sorts after the ids of earlier instances.
func newKeeperID() string { return fmt.Sprintf("%011x%.5s", time.Now().UnixMilli(), rand.Text()) }

// change is what a round does beside the beats.
type change struct {
	// keeps takes a keeper's seat. A round without it gives that up.
	keeps bool
	// milestones get a beat whose loss is never tolerated.
	milestones []*Member
	// accepts gets a beat even if it has lost history.
	accepts *Member
	// migrated, unless zero, is the time of a migration.
	migrated int64
	// byTool is true in a tool, which may not have read the catalogs. Every database with a record then counts as the cluster's.
	byTool bool
}

// Keep runs a round, and makes this instance a keeper.
func (w *Watch) Keep(ctx context.Context) error {
	_, err := w.keep(ctx)
	return err
}

func (w *Watch) keep(ctx context.Context) (denied bool, err error) {
	r := w.round(ctx, history.Period, change{keeps: true}, nil)
	denied = len(r.written) == 0 && history.IsMissing(r.err()) && !errors.Is(r.err(), errRaced)
	// The other keeper has then written the beat, or a backup holds the table.
	maps.DeleteFunc(r.failed, func(_ *Member, err error) bool { return errors.Is(err, errRaced) })
	return denied, r.err()
}

// KeepBeating runs a round in each period in which this instance is a keeper, or one is lacking. It does so only while
// mayWrite reports true.
func (w *Watch) KeepBeating(jobs *background.Jobs, mayWrite func() bool) {
	jobs.Go(func(ctx context.Context) {
		for next := time.Now().Add(history.Period); background.Pause(ctx, time.Until(next)) == nil; {
			if next = time.Now().Add(history.Period); !mayWrite() || !w.isWanted() || w.closed.Load() {
				continue
			}
			denied, err := w.keep(ctx)
			if jobs.Note(Job(), err); denied {
				next = next.Add(idlePause)
			}
		}
	})
}

// isWanted passes over a database without a record, unless none has one. Another's keepers give it one if they can.
func (w *Watch) isWanted() bool {
	databases, _ := w.Members()
	begun, group := slices.ContainsFunc(databases, func(m *Member) bool { return m.Page().ID != "" }), w.group()
	return slices.ContainsFunc(databases, func(m *Member) bool {
		p := m.Page()
		if ours, _ := m.State(); p.Now == 0 || p.ReadOnly || p.Closed || !ours || m.Problem() != nil || (begun && p.ID == "") {
			return false
		}
		seats := seatsOf(liveSeats(p), group)
		return len(seats) < keepers || slices.Contains(seats, group+w.id)
	})
}

// group is equal for instances that watch the same stores.
func (w *Watch) group() string {
	_, stores := w.Members()
	var ids []string
	for _, m := range stores {
		ids = append(ids, m.Page().ID)
	}
	return fmt.Sprintf("%08x/", crc32.ChecksumIEEE(fmt.Append(nil, slices.Compact(slices.Sorted(slices.Values(ids))))))
}

func liveSeats(p history.Page) map[string]int64 {
	seats := map[string]int64{}
	for id, last := range p.Keepers {
		if (time.Duration(p.Now-last) * time.Millisecond).Abs() < seatTime {
			seats[id] = last
		}
	}
	return seats
}

// seatsOf returns a group's keepers, oldest first.
func seatsOf(seats map[string]int64, group string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(seats)), func(id string) bool { return !strings.HasPrefix(id, group) })
}

// Close ends the watch on the stores. With lastBeat it runs a last round, which also gives up this instance's seat.
func (w *Watch) Close(lastBeat bool) {
	if w.closed.Store(true); lastBeat {
		w.round(context.Background(), history.Period/4, change{}, nil)
	}
	databases, stores := w.Members()
	for _, m := range slices.Concat(databases, stores) {
		if link := m.link.Load(); link != nil {
			link.Leave(&m.watcher)
		}
	}
}

// Milestone records that the members have just stored something that must not be lost unnoticed, such as a hand-over.
func (w *Watch) Milestone(ctx context.Context, members ...*Member) error {
	return w.insist(ctx, change{milestones: members}, members)
}

// Migrated records that a migration has changed the cluster, in each database that is up.
func (w *Watch) Migrated(ctx context.Context) {
	_ = w.insist(ctx, change{migrated: time.Now().UnixMilli()}, nil) // it fails only for members that are needed
}

// Accept lets a member serve again, and makes its store skip ahead.
func (w *Watch) Accept(ctx context.Context, m *Member) error {
	return cmp.Or(w.insist(ctx, change{accepts: m}, []*Member{m}), w.Check(ctx, m))
}

// SkipAhead makes every store skip as after a loss, for a restore that no witness has outlived.
func (w *Watch) SkipAhead(ctx context.Context) (err error) {
	databases, stores := w.Members()
	for _, m := range slices.Concat(databases, stores) {
		if m.link.Load() == nil {
			continue
		}
		_, skipped, readErr := m.link.Load().Progress(ctx)
		if !history.IsMissing(readErr) {
			err = errors.Join(err, fault.OnShard(m.Name, cmp.Or(readErr, w.checkStore(ctx, m))), m.skipAhead(ctx, history.Loss{At: skipped + 1}))
		}
	}
	return err
}

// insist repeats a round until no keeper has come in its way. It fails only for the members that are needed.
func (w *Watch) insist(ctx context.Context, c change, needed []*Member) (err error) {
	c.byTool = true
	var silent map[*Member]error // while a round waits for one that hangs, a keeper always comes in its way
	for try := 1; ; try++ {
		r := w.round(ctx, w.Timeout, c, silent)
		silent = r.errs
		if try == tries || !errors.Is(r.err(), errRaced) {
			for _, m := range needed {
				err = cmp.Or(err, r.errs[m], r.failed[r.leader(m)])
			}
			return err
		}
	}
}
