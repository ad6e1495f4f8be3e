package witness

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// round is the state of one round: a look, the beats and the sightings.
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

func (w *Watch) round(ctx context.Context, timeout time.Duration, c change, silent map[*Member]error) *round {
	_, stores := w.Members()
	r := &round{Watch: w, survey: w.look(ctx, timeout, silent, stores...), change: c, timeout: timeout,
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
			d.labels = append(d.labels, r.label(m, p))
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
	d, record := r.describe(p), r.record(m, p)
	loss, lostID := r.loss(m, p)
	// Somebody else's database may be our store. We then only witness its beats.
	isCopy := r.original(m, p) != nil
	borrowed := m.Name == StoreName && !isCopy && slices.ContainsFunc(record.Names, func(name string) bool { return name != StoreName })
	switch {
	case d.accepted && (p.ReadOnly || p.Closed):
		return errors.New("its server is read-only, or its account may not use " + history.TableName)
	case p.Loading || p.ReadOnly || p.Closed:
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
			record.Accepted = loss
		}
	case loss.At != 0:
		if r.keeps && r.isProvedNow(m, p) {
			r.sight(m, lostID, history.Sighting{Beat: history.Beat{Counters: counters}, Refused: true})
		}
		return nil
	case r.lacksWitness(m, p) || !d.ours || (record.ID == "" && !r.mayBegin()):
		return nil
	case borrowed:
		r.sight(m, record.ID, history.Sighting{Beat: record.Beat})
		return nil
	}
	record = record.Next(p.Now, d.milestone || r.migrated != 0)
	record.Names, record.Place, record.Beat.Counters = d.names, p.Where, counters
	if record.ID == "" || isCopy {
		record.ID = rand.Text()[:16]
	}
	record.Keepers = r.seats(p.Page)
	record.Migrated = max(record.Migrated, r.migrated)
	if err := r.swap(ctx, m, p.Page, record); err != nil {
		return err
	}
	r.sight(m, record.ID, history.Sighting{Beat: record.Beat, Labels: d.labels})
	return nil
}

// isProvedNow reports whether a witness has shown the loss in this round. One that is down may be going back too.
func (r *round) isProvedNow(m *Member, p *page) bool {
	now := *r.survey
	now.pages = maps.Clone(r.pages)
	maps.DeleteFunc(now.pages, func(other *Member, _ *page) bool { return r.errs[other] != nil })
	loss, _ := now.loss(m, p)
	return loss.At != 0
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
	seats, group := liveSeats(p), r.group()
	if maps.DeleteFunc(seats, func(id string, _ int64) bool { return strings.HasSuffix(id, r.id) }); r.keeps {
		seats[group+r.id] = p.Now
	}
	for own := seatsOf(seats, group); len(own) > keepers; own = own[1:] {
		delete(seats, own[0])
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
		case seen.Refused && known:
			// Its counters still rise, and a second restore must skip those too.
			before.Counters, before.Refused = higher(before.Counters, seen.Counters), true
			seen.Sighting = before
		case seen.Refused || !slices.ContainsFunc(r.witnesses(other, r.pages[other]), isThis):
			continue
		}
		record.Seen[seen.id], changed = seen.Sighting, true
	}
	if !changed {
		return nil
	}
	return r.swap(ctx, m, p, record)
}
