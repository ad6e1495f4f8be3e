package witness

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// A round reads all members, gives each sound one a beat, and writes the sightings. Only the two newest instances, the
// keepers, run rounds. So the cost does not grow with the instances, and the beats go on when one of the two dies.
// The others learn the verdicts from the pages that come with their catalogs.

const (
	keepers = 2
	// seatTime is how long a keeper counts as one after its last beat.
	seatTime = 2*history.Period + time.Second
	// tries limits the rounds of a change that must not be lost to a keeper's beat.
	tries = 20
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
	r := w.round(ctx, history.Period, change{keeps: true})
	// The other keeper has then written the beat, or a backup holds the table.
	maps.DeleteFunc(r.failed, func(_ *Member, err error) bool { return errors.Is(err, errRaced) })
	return r.err()
}

// KeepBeating runs a round in each period in which this instance is a keeper, or one is lacking. It does so only while
// mayWrite reports true.
func (w *Watch) KeepBeating(jobs *background.Jobs, mayWrite func() bool) {
	jobs.Go(func(ctx context.Context) {
		for next := time.Now().Add(history.Period); background.Pause(ctx, time.Until(next)) == nil; {
			if next = time.Now().Add(history.Period); mayWrite() && w.isWanted() && !w.closed.Load() {
				jobs.Note(Job(), w.Keep(ctx))
			}
		}
	})
}

func (w *Watch) isWanted() bool {
	databases, _ := w.Members()
	return slices.ContainsFunc(databases, func(m *Member) bool {
		p := m.page.Load()
		if ours, _ := m.State(); p == nil || p.ReadOnly || !ours || m.Problem() != nil {
			return false
		}
		seats := liveSeats(p.Page)
		return len(seats) < keepers || seats[w.id] != 0
	})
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

// Close ends the watch on the stores. With lastBeat it runs a last round, which also gives up this instance's seat.
func (w *Watch) Close(lastBeat bool) {
	if w.closed.Store(true); lastBeat {
		w.round(context.Background(), history.Period/4, change{})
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
	for try := 1; ; try++ {
		r := w.round(ctx, w.Timeout, c)
		if try == tries || !errors.Is(r.err(), errRaced) {
			for _, m := range needed {
				err = cmp.Or(err, r.errs[m], r.failed[r.leader(m)])
			}
			return err
		}
	}
}

// round is the state of one.
type round struct {
	*Watch
	*survey
	change
	timeout time.Duration

	mu sync.Mutex
	// written has the page of each database after its beat, and failed why it has none. Their keys are leaders.
	written map[*Member]history.Page
	failed  map[*Member]error
	// sightings has what the witnesses are to record of each.
	sightings map[*Member]sighting
}

type sighting struct {
	id string
	history.Sighting
}

func (w *Watch) round(ctx context.Context, timeout time.Duration, c change) *round {
	_, stores := w.Members()
	r := &round{Watch: w, survey: w.look(ctx, timeout, stores...), change: c, timeout: timeout,
		written: map[*Member]history.Page{}, failed: map[*Member]error{}, sightings: map[*Member]sighting{}}
	// A database in memory has no identity, and cannot be restored.
	leaders := slices.DeleteFunc(r.answered(), func(m *Member) bool { return r.leader(m) != m || r.pages[m].Identity == "" })
	r.each(ctx, leaders, r.beat)
	r.each(ctx, slices.Collect(maps.Keys(r.written)), r.witness)
	return r
}

// leader returns the one of the member's twins that writes for all.
func (r *round) leader(m *Member) *Member {
	for _, other := range r.members {
		if r.errs[other] == nil && r.errs[m] == nil && r.isAt(other, r.pages[m].Identity) {
			return other
		}
	}
	return m
}

func (r *round) each(ctx context.Context, members []*Member, step func(context.Context, *Member) error) {
	atOnce(members, func(m *Member) {
		ctx, cancel := context.WithTimeout(ctx, r.timeout)
		defer cancel()
		err := step(ctx, m)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.failed[m] = fault.OnShard(m.Name, err)
	})
}

// err leaves out the members that did not answer, which other jobs report.
func (r *round) err() (err error) {
	for _, m := range r.members {
		err = errors.Join(err, r.failed[m])
	}
	return err
}

// database sums up a leader's twins.
type database struct {
	names, labels             []string
	stores                    []*Member
	ours, milestone, accepted bool
}

func (r *round) describe(p *page) (d database) {
	for _, m := range r.twins(p) {
		ours, inUse := m.State()
		if inUse {
			d.labels = append(d.labels, label(m, p))
		}
		if m.link.Load() != nil {
			d.stores = append(d.stores, m)
		}
		if !slices.Contains(d.names, m.Name) {
			d.names = append(d.names, m.Name)
		}
		d.milestone, d.accepted = d.milestone || slices.Contains(r.milestones, m), d.accepted || m == r.accepts
		d.ours = d.ours || ours || d.milestone || (r.byTool && p.ID != "")
	}
	return d
}

// beat writes a database's beat, if it may have one.
func (r *round) beat(ctx context.Context, m *Member) error {
	p := r.pages[m]
	d, record, refused := r.describe(p), r.record(m, p), r.judge(m, p).err != nil
	loss, lostID := r.loss(m, p)
	// Somebody else's database may be our store. We then only witness its beats.
	borrowed := m.Name == StoreName && slices.ContainsFunc(record.Names, func(name string) bool { return name != StoreName })
	switch {
	case d.accepted && p.ReadOnly:
		return errors.New("its server is read-only")
	case p.Loading || p.ReadOnly:
		return nil
	case (loss.At == 0) != (m.Loss().At == 0):
		return errRaced // a witness was read again after the verdict
	}
	counters, err := r.advanceStores(ctx, d.stores, cmp.Or(loss, record.Accepted))
	switch {
	case err != nil:
		return err
	case d.accepted || (m.Name == StoreName && !borrowed && loss.At != 0): // a store needs nobody's consent
		if loss.At != 0 {
			loss.Until = p.Now
			record.Accepted, record.ID = loss, lostID
		}
	case loss.At != 0:
		// Its counters still rise, and a second restore must skip those too.
		r.sight(m, lostID, history.Sighting{Beat: history.Beat{Counters: counters}})
		return nil
	case refused || !d.ours || (record.ID == "" && !r.mayBegin()):
		return nil
	case borrowed:
		r.sight(m, record.ID, history.Sighting{Beat: record.Beat})
		return nil
	}
	record = record.Next(p.Now, d.milestone || r.migrated != 0)
	record.ID, record.Names, record.Place, record.Beat.Counters = cmp.Or(record.ID, rand.Text()[:16]), d.names, p.Where, counters
	record.Keepers = r.seats(p.Page)
	record.Migrated = max(record.Migrated, r.migrated)
	if err := r.swap(ctx, m, p.Page, record); err != nil {
		return err
	}
	r.sight(m, record.ID, history.Sighting{Beat: record.Beat, Labels: d.labels})
	return nil
}

// mayBegin reports whether a database without a record is surely new. A witness that is down might know better.
func (r *round) mayBegin() bool {
	answered := slices.DeleteFunc(r.answered(), func(m *Member) bool { return m.Name == StoreName })
	return len(answered) == len(r.survey.databases) || slices.ContainsFunc(answered, func(m *Member) bool { return r.pages[m].ID != "" })
}

// advanceStores makes a database's stores skip a loss that they have not skipped yet, and returns their counters.
func (r *round) advanceStores(ctx context.Context, stores []*Member, loss history.Loss) (all history.Counters, err error) {
	for _, m := range stores {
		counters, skipped, err := m.link.Load().Progress(ctx)
		if err == nil && skipped < loss.At {
			if err = m.skipAhead(ctx, loss); err == nil {
				counters, _, err = m.link.Load().Progress(ctx)
			}
		}
		if err != nil && !history.IsMissing(err) {
			return all, err
		}
		all = higher(all, counters)
	}
	return all, nil
}

func higher(a, b history.Counters) history.Counters {
	return history.Counters{Sum: max(a.Sum, b.Sum), Highest: max(a.Highest, b.Highest)}
}

func (r *round) seats(p history.Page) map[string]int64 {
	seats := liveSeats(p)
	if delete(seats, r.id); r.keeps {
		seats[r.id] = p.Now
	}
	for len(seats) > keepers {
		delete(seats, slices.Min(slices.Collect(maps.Keys(seats))))
	}
	return seats
}

func (r *round) sight(m *Member, id string, seen history.Sighting) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sightings[m] = sighting{id, seen}
}

// swap fails if the record has changed since the round judged by it.
func (r *round) swap(ctx context.Context, m *Member, seen history.Page, record history.Record) error {
	swapped, err := m.Book.Swap(ctx, seen, record)
	switch {
	case history.IsMissing(err):
		return fmt.Errorf("%w; run shardgene migrate with an account that may create %s, or a restore goes unnoticed", err, history.TableName)
	case dialect.Contended(err) || (err == nil && !swapped):
		return errRaced
	case err != nil:
		return err
	}
	seen.Record, seen.Version = record, seen.Version+1
	r.mu.Lock()
	defer r.mu.Unlock()
	r.written[m] = seen
	m.page.CompareAndSwap(r.pages[m], &page{seen, r.pages[m].asked})
	return nil
}

// witness writes the sightings that a database is to keep.
func (r *round) witness(ctx context.Context, m *Member) error {
	r.mu.Lock()
	p := r.written[m]
	r.mu.Unlock()
	record, changed := p.Record, false
	record.Seen = map[string]history.Sighting{}
	maps.Copy(record.Seen, p.Seen)
	for other, seen := range r.sightings {
		before, known := record.Seen[seen.id]
		isThis := func(w *Member) bool { return r.leader(w) == m }
		switch {
		case seen.At == 0 && known:
			before.Counters = higher(before.Counters, seen.Counters)
			seen.Sighting = before
		case seen.At == 0 || !slices.ContainsFunc(r.witnesses(other, r.pages[other]), isThis):
			continue
		}
		record.Seen[seen.id], changed = seen.Sighting, true
	}
	if !changed {
		return nil
	}
	return r.swap(ctx, m, p, record)
}
