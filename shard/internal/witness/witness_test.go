package witness

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// world is databases and stores with one clock. Each is named SERVER/NAME.
type world struct {
	*testing.T
	sync.Mutex
	now   int64
	books map[string]*book
}

type book struct {
	world *world
	stored
	server, name                    string
	boots, writes, skips            int
	down, readOnly, closed, noTable bool
}

type stored struct {
	text             []byte
	version, skipped int64
}

func (b *book) Read(context.Context) (history.Page, error) {
	b.world.Lock()
	defer b.world.Unlock()
	p := history.Page{Now: b.world.now, Identity: b.server + "/" + b.name, Database: b.name, ReadOnly: b.readOnly, Closed: b.closed}
	if p.Where = fmt.Sprint(p.Identity, "/", b.boots); b.down {
		return p, errors.New("down")
	} else if b.closed {
		return p, nil
	}
	p.Version = b.version
	return p, p.Decode(b.text)
}

func (b *book) Swap(_ context.Context, seen history.Page, record history.Record) (bool, error) {
	b.world.Lock()
	defer b.world.Unlock()
	if b.noTable {
		return false, errors.New("Error 1142 (42000): CREATE command denied")
	} else if seen.Version != b.version {
		return false, nil
	}
	b.text, b.version, b.writes = record.Encode(), b.version+1, b.writes+1
	return true, nil
}

func (b *book) Progress(context.Context) (history.Counters, int64, error) {
	return history.Counters{}, b.skipped, nil
}

func (b *book) SkipAhead(_ context.Context, loss history.Loss) error {
	if b.skipped < loss.At {
		b.skipped, b.skips = loss.At, b.skips+1
	}
	return nil
}

func newWorld(t *testing.T) *world {
	return &world{T: t, now: 1_700_000_000_000, books: map[string]*book{}}
}

func (w *world) book(place string) *book {
	if w.books[place] == nil {
		server, name, _ := strings.Cut(place, "/")
		w.books[place] = &book{world: w, server: server, name: name}
	}
	return w.books[place]
}

// start starts an instance with home, the shards db0 and so on, and any stores, whose places begin with "+".
func (w *world) start(places ...string) *Watch {
	watch := New(time.Second, slog.New(slog.DiscardHandler))
	watch.id = fmt.Sprint(w.now)
	w.now++
	var databases []*Member
	for i, place := range places {
		if place, isStore := strings.CutPrefix(place, "+"); isStore {
			watch.AddStore(&history.Link{Store: w.book(place)}, nil)
			continue
		}
		name := fmt.Sprint("db", i-1)
		if i == 0 {
			name = "home"
		}
		databases = append(databases, &Member{Name: name, Book: w.book(place), State: func() (bool, bool) { return true, true }})
	}
	watch.SetDatabases(databases)
	_ = watch.Keep(w.Context()) // a test may have denied a write
	return watch
}

// run lets periods pass, in each of which the instances do what they would.
func (w *world) run(periods int, instances ...*Watch) {
	for range periods {
		w.now += history.Period.Milliseconds()
		for _, watch := range instances {
			if watch.Look(w.Context()); watch.isWanted() {
				_ = watch.Keep(w.Context())
			}
		}
	}
}

// save returns the function that puts these databases back, and restarts them.
func (w *world) save(places ...string) (putBack func()) {
	saved := map[*book]stored{}
	for _, place := range places {
		saved[w.book(place)] = w.book(place).stored
	}
	return func() {
		for b, old := range saved {
			b.stored, b.boots = old, b.boots+1
		}
	}
}

func refused(watch *Watch) (names []string) {
	databases, _ := watch.Members()
	for _, m := range databases {
		if m.Problem() != nil {
			names = append(names, m.Name)
		}
	}
	return names
}

func TestEachDatabaseOfAServerThatGoesBackIsRefused(t *testing.T) {
	w, first := newWorld(t), []string{"a/shop", "a/0", "a/1", "a/2", "a/3"}
	all := slices.Concat(first, []string{"b/4", "b/5", "b/6", "b/7"})
	running, putBack := w.start(all...), w.save(first...)
	w.run(3, running)
	putBack()
	want := []string{"home", "db0", "db1", "db2", "db3"}
	for _, place := range all[len(first):] {
		w.book(place).down = true
	}
	require.Equal(t, want, refused(w.start(all...)), "they cannot vouch for each other")
	w.book("b/4").down = false
	require.Equal(t, want, refused(w.start(all...)))
	w.run(1, running)
	require.Equal(t, want, refused(running))
}

func TestAReadOnlyServerThatIsBehindIsRefused(t *testing.T) {
	w, all := newWorld(t), []string{"a/shop", "b/0"}
	running, putBack := w.start(all...), w.save("b/0")
	w.run(3, running)
	putBack()
	w.book("b/0").readOnly = true
	databases, _ := w.start(all...).Members()
	require.ErrorIs(t, databases[1].Problem(), fault.ErrRewound)

	w.book("b/0").boots = 0 // it is only the former primary
	databases, _ = w.start(all...).Members()
	require.ErrorIs(t, databases[1].Problem(), fault.ErrUnavailable)
	require.NotErrorIs(t, databases[1].Problem(), fault.ErrRewound)
}

func TestAStoreIsWatchedThoughTheNewestInstancesLackIt(t *testing.T) {
	w := newWorld(t)
	instances := []*Watch{w.start("a/shop", "b/0", "+c/store"), w.start("a/shop", "b/0"), w.start("a/shop", "b/0")}
	w.run(3, instances...)
	putBack := w.save("c/store")
	w.run(3, instances...)
	putBack()
	w.run(5, instances...)
	require.Equal(t, 1, w.book("c/store").skips)
}

func TestChangesOfTheSetUpRaiseNoAlarm(t *testing.T) {
	for name, places := range map[string][]string{
		"home is copied to its own database":  {"c/shop", "a/shop", "b/1", "+a/shop"},
		"the store is copied to its own":      {"a/shop", "a/shop", "b/1", "+c/shop"},
		"a new shard begins as a copy":        {"a/shop", "a/shop", "b/1", "c/shop", "+a/shop"},
		"a service has a home of that name":   {"d/shop", "a/shop", "b/1"},
		"an account may not read the history": {"e/closed", "a/shop", "b/1"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.run(3, w.start("a/shop", "a/shop", "b/1", "+a/shop"))
			w.book("c/shop").stored = w.book("a/shop").stored
			*w.book("e/closed") = book{world: w, server: "a", name: "shop", closed: true}
			w.now += 60_000
			changed := w.start(places...)
			for range 5 {
				require.Empty(t, refused(changed))
				w.run(1, changed)
			}
			require.Empty(t, refused(w.start(places...)))
			require.Zero(t, w.book("c/shop").skips+w.book("a/shop").skips)
		})
	}
}

func TestADatabaseThatCannotHaveTheTableMakesNoFurtherKeepers(t *testing.T) {
	w := newWorld(t)
	w.book("a/shop").noTable = true
	var instances []*Watch
	for range 10 {
		instances = append(instances, w.start("a/shop", "b/0", "c/1"))
	}
	w.run(2, instances...)
	before := w.book("b/0").writes
	w.run(5, instances...)
	require.Equal(t, 5*keepers*2, w.book("b/0").writes-before)
}

func TestAnInstanceOnAnOldCopyOfHomeHarmsNoOther(t *testing.T) {
	w := newWorld(t)
	running := w.start("a/shop", "b/0")
	w.book("old/shop").stored = w.book("a/shop").stored
	w.run(3, running)
	stray := w.start("old/shop", "b/0")
	w.run(3, stray, running)
	databases, _ := stray.Members()
	require.ErrorIs(t, databases[0].Problem(), fault.ErrRewound)
	require.True(t, databases[0].Superseded())
	require.Empty(t, refused(running))
	w.run(1, running)
	w.save("a/shop")() // a plain restart
	require.Empty(t, refused(w.start("a/shop", "b/0")))
}

func TestServersThatComeBackOneByOneFromOneMomentAreNotHeld(t *testing.T) {
	w, all := newWorld(t), []string{"a/shop", "b/0", "c/1", "d/2", "e/3", "f/4", "g/5"}
	running := w.start(all...)
	w.run(1, running)
	putBack := w.save(all...)
	w.run(5, running)
	putBack()
	for _, place := range all {
		w.book(place).down = true
	}
	for _, place := range all {
		w.book(place).down = false
		w.run(2, running)
	}
	require.Empty(t, refused(running))
	require.Empty(t, refused(w.start(all...)))
}
