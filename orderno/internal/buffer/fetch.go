package buffer

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/shardgene/shardgene/orderno/internal/setup"
)

const (
	firstRetry = 20 * time.Millisecond
	lastRetry  = time.Second
)

var errNoAnswer = errors.New("the store has not answered")

// attempt is one fetch with its retries. Buffer.mu guards its fields.
type attempt struct {
	began time.Time
	// news is closed, and replaced, after each try. done is closed after the last.
	news, done chan struct{}
	failures   int
	err        error
	final      bool
	discarded  bool
}

func (a *attempt) outlasts(p Patience) error {
	if (p.For > 0 && time.Since(a.began) >= p.For) || (p.Failures > 0 && a.failures >= p.Failures) {
		return cmp.Or(a.err, errNoAnswer)
	}
	return nil
}

func (b *Buffer) fetchLocked() {
	if b.fetching != nil || b.next != nil || b.life.Err() != nil {
		return
	}
	b.fetching = &attempt{began: time.Now(), news: make(chan struct{}), done: make(chan struct{})}
	go b.fetch(b.fetching, b.sizeLocked())
}

// sizeLocked follows the rate. It at most doubles, unless more than that is being waited for.
func (b *Buffer) sizeLocked() int64 {
	if b.latest == nil {
		return 0
	}
	scale := min(float64(b.cfg.Horizon)/float64(time.Since(b.latest.requested)+1), 2)
	return int64(min(max(float64(b.latest.Count)*scale, float64(b.waiting)), float64(b.cfg.MaxSize)))
}

func (b *Buffer) fetch(a *attempt, want int64) {
	defer close(a.done)
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		requested := time.Now()
		r, err := b.cfg.Fetch(b.life, want)
		over, changed := b.report(a, r, requested, err)
		switch {
		case changed && err != nil:
			b.cfg.Logger.Warn("cannot fetch a segment", "error", err)
		case changed:
			b.cfg.Logger.Info("fetching segments again")
		}
		if over {
			return
		}
		if err != nil {
			select {
			case <-time.After(pause/2 + rand.N(pause/2)):
			case <-b.life.Done():
				return
			}
		}
	}
}

// report tells whether the attempt is over, and whether the store has just failed or recovered.
func (b *Buffer) report(a *attempt, r Range, requested time.Time, err error) (over, changed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.life.Err() != nil {
		return true, false
	}
	changed = (err == nil) != (b.stats.Err == nil)
	a.err, a.final, b.stats.Err = err, errors.Is(err, setup.ErrWrong), err
	switch {
	case err != nil:
		a.failures++
		b.stats.Failures++
	case !a.discarded:
		b.next = &piece{
			Range: r, requested: requested, used: make([]cursor, b.cfg.Lanes),
			prefetchAt: max(1, int64(math.Ceil(float64(r.Count)*b.cfg.PrefetchAt))),
		}
		b.latest, b.stats.Size, over = b.next, r.Count, true
		b.stats.Fetches++
	}
	a.discarded = false
	close(a.news)
	a.news = make(chan struct{})
	over = over || a.final
	if over {
		b.fetching = nil
	}
	return over, changed
}

// PassedOver reports a database that failed while another served the fetch.
func (b *Buffer) PassedOver(err error) {
	b.mu.Lock()
	b.stats.Failures++
	b.mu.Unlock()
	b.cfg.Logger.Warn("a stripe failed, and another took over", "error", err)
}
