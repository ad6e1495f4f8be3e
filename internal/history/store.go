package history

import (
	"context"
	"maps"
	"sync"
)

// Store is a store of leases or counters, as a cluster watches it.
type Store interface {
	Book
	// Progress returns how far the counters have got, and the At of the last loss that was skipped.
	Progress(ctx context.Context) (counters Counters, skipped int64, err error)
	// SkipAhead makes leases and counters go on above all that the store has lost, unless that was done already.
	SkipAhead(ctx context.Context, loss Loss) error
}

// Link connects a store to the clusters that watch it. It is safe for concurrent use.
type Link struct {
	Store

	mu       sync.Mutex
	watchers map[*Watcher]bool
	// confirmed is where the store was when its watchers last checked it.
	confirmed string
}

// Watcher compares a store with its witnesses, and makes it skip ahead if it has lost history.
type Watcher struct{ Check func(context.Context) error }

// Watch adds a watcher.
func (l *Link) Watch(w *Watcher) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watchers == nil {
		l.watchers = map[*Watcher]bool{}
	}
	l.watchers[w], l.confirmed = true, ""
}

// Leave removes a watcher.
func (l *Link) Leave(w *Watcher) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.watchers, w)
}

// Confirm is for a store that is about to grant something. where must change whenever the store may have been restored. If
// it has, the watchers check the store first, and again is true: what the store has read may be outdated by now.
func (l *Link) Confirm(ctx context.Context, where string) (again bool, err error) {
	l.mu.Lock()
	watchers, known := maps.Clone(l.watchers), l.confirmed == where
	l.mu.Unlock()
	if known || len(watchers) == 0 {
		return false, nil
	}
	for w := range watchers {
		if err := w.Check(ctx); err != nil {
			return false, err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.confirmed = where
	return true, nil
}

// Handle is embedded in a public store, so that a cluster can reach its link. It exports nothing.
type Handle struct{ link *Link }

// NewHandle returns the handle of a store.
func NewHandle(store Store) Handle { return Handle{&Link{Store: store}} }

func (h Handle) linked() *Link { return h.link }

// LinkOf returns the link of a value that embeds a Handle, or else nil.
func LinkOf[T any](store T) *Link {
	if holder, ok := any(store).(interface{ linked() *Link }); ok {
		return holder.linked()
	}
	return nil
}
