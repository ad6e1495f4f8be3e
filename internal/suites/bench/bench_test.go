package bench

import (
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/glebarez/sqlite"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/sqlstore"
)

var sharedMySQL testserver.SharedMySQL

func TestMain(m *testing.M) {
	code := m.Run()
	sharedMySQL.Stop()
	os.Exit(code)
}

// contender does a piece of work n times.
type contender struct {
	name string
	run  func(n int) error
}

// sideBySide lets the contenders take turns in a random order, so that a machine's changing speed
// meets them alike. It reports each one's time, and the first one's over each other's.
func sideBySide(b *testing.B, turn int, contenders ...contender) {
	sideBySideAfter(b, func() {}, turn, contenders...)
}

// sideBySideAfter calls prepare before each round, and does not time it.
func sideBySideAfter(b *testing.B, prepare func(), turn int, contenders ...contender) {
	born := time.Now()
	sideBySideOn(b, func() time.Duration { return time.Since(born) }, prepare, turn, contenders...)
}

// sideBySideOn measures by the given clock.
func sideBySideOn(b *testing.B, clock func() time.Duration, prepare func(), turn int, contenders ...contender) {
	prepare()
	took := make([]time.Duration, len(contenders))
	for _, c := range contenders {
		require.NoError(b, c.run(turn))
	}
	for b.Loop() {
		prepare()
		for _, i := range rand.Perm(len(contenders)) {
			began := clock()
			err := contenders[i].run(turn)
			took[i] += clock() - began
			require.NoError(b, err)
		}
	}
	b.ReportMetric(0, "ns/op")
	for i, c := range contenders {
		b.ReportMetric(float64(took[i])/float64(b.N*turn), c.name+"-ns")
		if i > 0 {
			b.ReportMetric(float64(took[0])/float64(took[i]), contenders[0].name+":"+c.name)
		}
	}
}

func open(t testing.TB, dialector gorm.Dialector) *gorm.DB {
	return openWith(t, dialector, gorm.Config{})
}

func openWith(t testing.TB, dialector gorm.Dialector, options gorm.Config) *gorm.DB {
	options.Logger = logger.Discard
	db, err := gorm.Open(dialector, &options)
	require.NoError(t, err)
	if pool, err := db.DB(); err == nil {
		pool.SetMaxIdleConns(64)
		t.Cleanup(func() { _ = pool.Close() })
	}
	return db
}

func newStore(t testing.TB, dialector gorm.Dialector) *sqlstore.Store {
	store := sqlstore.New(open(t, dialector))
	require.NoError(t, store.Migrate(t.Context()))
	return store
}

// newGenerator has a lease and a fallback, as in production.
func newGenerator(t testing.TB) *orderno.Generator {
	store := newStore(t, sqlite.Open(filepath.Join(t.TempDir(), "store")))
	gen, err := orderno.New(t.Context(), orderno.Config{Machine: store, Fallback: store, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() {
		require.Equal(t, orderno.ModeClock, gen.Stats().Mode)
		require.NoError(t, gen.Close())
	})
	return gen
}
