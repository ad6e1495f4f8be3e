// Package history defines what a database records of its own past, so that a restore can be noticed.
//
// Every few seconds each database gets a beat: a higher number in its own record. Other databases, its witnesses, then
// record that beat as a sighting. A database that lacks a beat which a witness has seen has gone back in time.
//
// It is internal to the module, since both the stores and the cluster keep such records.
package history

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// Format is the version of a Record.
	Format = 1
	// Period is the time between two beats.
	Period = 2 * time.Second
	// Tolerance is the loss that goes unreported. It covers one beat, which snapshots of the same moment may disagree on.
	Tolerance = Period + Period/4

	tolerance = int64(Tolerance / time.Millisecond)
	keptEnds  = 8
)

// Record is one database's history, and what it has seen of others. Times are Unix milliseconds.
type Record struct {
	Format int `json:"format"`
	// ID is random. Names are those by which the config knew the database at the last beat.
	ID    string   `json:"id"`
	Names []string `json:"names"`
	// Place is Page.Where at the last beat.
	Place string `json:"place,omitempty"`
	Beat  Beat   `json:"beat"`
	// Ends has the last beats of the latest runs. They keep a loss in evidence, if beats have resumed while the witnesses were down.
	Ends []Beat `json:"ends,omitempty"`
	// Accepted is the last loss that was accepted. Sightings up to its At no longer count.
	Accepted Loss `json:"accepted,omitzero"`
	// Seen has the sightings of other databases, by their ids.
	Seen map[string]Sighting `json:"seen,omitempty"`
	// Keepers has the time of the last beat of each instance that writes them, by its group and its id.
	Keepers map[string]int64 `json:"keepers,omitempty"`
	// Migrated is when a migration last changed any database of the cluster.
	Migrated int64 `json:"migrated,omitempty"`
}

// Beat is one point of a database's history.
type Beat struct {
	// Run is random, and the same for beats that have followed each other without a break.
	Run uint32 `json:"run"`
	// At rises by the time between beats, and never falls, whatever the clock does. Time is the server's clock.
	At       int64    `json:"at"`
	Time     int64    `json:"time"`
	Counters Counters `json:"counters,omitzero"`
}

// Counters says how far a store's counters have got. Their sum may pass 63 bits.
type Counters struct {
	Sum     float64 `json:"sum"`
	Highest float64 `json:"highest"`
}

// Sighting is the latest beat of another database.
type Sighting struct {
	Beat
	// Labels tell which database it was, should that lose its record altogether.
	Labels []string `json:"labels,omitempty"`
	// Refused is true once the database was found to lack this beat.
	Refused bool `json:"refused,omitempty"`
}

// Loss is history that a database no longer has.
type Loss struct {
	// At is that of the last lost beat.
	At int64 `json:"at"`
	// From is the Time of the last beat that it still has, or zero. To is that of the last lost one.
	From int64 `json:"from"`
	To   int64 `json:"to"`
	// Regained is true if the database has got all of it back since it was refused.
	Regained bool `json:"regained,omitempty"`
	// Until is when the loss was accepted, or zero.
	Until int64 `json:"until,omitempty"`
	// Skip is the most by which any of its counters can have fallen.
	Skip int64 `json:"skip,omitempty"`
}

// Lacks returns the loss that a sighting proves, if any.
func (r Record) Lacks(seen Beat) (loss Loss, lost bool) {
	ends := append(slices.Clip(r.Ends), r.Beat)
	last, known := ends[0], false
	for _, end := range ends {
		if !known && (end.Run == seen.Run || end.Time <= seen.Time) {
			last, known = end, end.Run == seen.Run
		}
	}
	forgotten := !known && len(r.Ends) == keptEnds && seen.Time < last.Time
	if seen.At <= r.Accepted.At || forgotten || (known && seen.At <= last.At+tolerance) {
		return Loss{}, false
	}
	// Counters only rise, so none has lost more than their sum has, nor more than the highest value.
	skip := min(seen.Counters.Sum-last.Counters.Sum, seen.Counters.Highest, math.MaxInt64/4)
	return Loss{At: seen.At, From: last.Time, To: seen.Time, Skip: int64(max(skip, 0))}, true
}

// Passed reports whether the database has had further beats since that one, more than a witness may have missed.
func (r Record) Passed(seen Beat) bool { return r.Beat.At > seen.At+tolerance }

// Stale reports whether the beats had stopped by that time of the server's.
func (r Record) Stale(now int64) bool { return now-r.Beat.Time > tolerance }

// Next returns the record with a further beat. A milestone is a beat so large that its loss is never tolerated.
func (r Record) Next(now int64, milestone bool) Record {
	last := r.Beat
	r.Beat.At, r.Beat.Time = max(last.At+max(now-last.Time, 1), r.Accepted.At+1), now
	if milestone {
		r.Beat.At += tolerance
	}
	if (time.Duration(now-last.Time) * time.Millisecond).Abs() > Tolerance {
		r.Beat.Run = rand.Uint32()
		if last.At != 0 {
			r.Ends = append(slices.Clone(r.Ends[max(len(r.Ends)+1-keptEnds, 0):]), last)
		}
	}
	return r
}
