package lookup_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/engine"
	"github.com/shardgene/shardgene/shard/lookup"
)

var sharedMySQL testserver.SharedMySQL

func TestMain(m *testing.M) {
	_ = driver.SetLogger(&driver.NopLogger{})
	code := m.Run()
	sharedMySQL.Stop()
	os.Exit(code)
}

// Payment has a unique look-up column and one that is not.
type Payment struct {
	ID        orderno.ID
	UserID    int64   `gorm:"index"`
	Ref       *string `gorm:"size:12;uniqueIndex"`
	Phone     *int64  `gorm:"index"`
	Cents     int
	DeletedAt gorm.DeletedAt
	Refunds   []Refund
}

type Refund struct {
	ID        orderno.ID
	UserID    int64
	PaymentID orderno.ID `gorm:"index"`
}

// Note stays at home.
type Note struct{ ID, Cents int }

const bothLookups = "ref, phone"

// shop is a cluster of four shards, where user u lives on shard u % 4.
type shop struct {
	t      testing.TB
	driver string
	home   string
	dsns   []string
	// suffixed gives each shard a suffix, and extra is further lines of the config.
	suffixed bool
	extra    string
	machines int
}

func eachEngine(t *testing.T, test func(*testing.T, string)) {
	for _, name := range []string{"sqlite", "mysql"} {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

func newDSN(t testing.TB, driver string) string {
	if driver == "mysql" {
		return sharedMySQL.Get(t).NewDatabase(t)
	}
	return filepath.Join(t.TempDir(), "db") + "?_pragma=synchronous(off)&_pragma=journal_mode(wal)&_pragma=busy_timeout(30000)"
}

func planShop(t testing.TB, driver string) *shop {
	s := &shop{t: t, driver: driver, home: newDSN(t, driver)}
	for range 4 {
		s.dsns = append(s.dsns, newDSN(t, driver))
	}
	return s
}

// inDatabases puts the shards into that many databases, of which the first is home.
func (s *shop) inDatabases(n int) *shop {
	s.suffixed, s.dsns[0] = true, s.home
	for i := range s.dsns {
		s.dsns[i] = s.dsns[i%n]
	}
	return s
}

func (s *shop) suffix(i int) string {
	if s.suffixed {
		return fmt.Sprint("_", i)
	}
	return ""
}

// file lists the look-up columns of payments. Without ref among them, that is unique per shard.
func (s *shop) file(lookups string) *config.File {
	perShard := "ref"
	if strings.Contains(lookups, "ref") {
		perShard = ""
	}
	text := fmt.Sprintf("driver: %s\nhome: %q\n%s\ntables:\n  - {name: payments, key: user_id, numbers: id, lookups: [%s], per_shard: [%s]}\n"+
		"  - {name: refunds, key: user_id, numbers: id, parents: payment_id}\nshards:\n", s.driver, s.home, s.extra, lookups, perShard)
	for i, dsn := range s.dsns {
		text += fmt.Sprintf("  - {name: db%d, dsn: %q, suffix: %q}\n", i, dsn, s.suffix(i))
	}
	path := filepath.Join(s.t.TempDir(), "shardgene.yaml")
	require.NoError(s.t, os.WriteFile(path, []byte(text), 0o600))
	file, err := config.Load(path)
	require.NoError(s.t, err)
	return file
}

func (s *shop) open(dsn string) *gorm.DB {
	db, err := gorm.Open(s.file("").Dialector(s.fileDSN(dsn)),
		&gorm.Config{Logger: logger.Discard, TranslateError: true, IgnoreRelationshipsWhenMigrating: true})
	require.NoError(s.t, err)
	pool, err := db.DB()
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = pool.Close() })
	return db
}

func (s *shop) fileDSN(dsn string) config.DSN {
	other := *s
	other.home = dsn
	return other.file("").Home
}

// app is one instance.
type app struct {
	*gorm.DB
	t       testing.TB
	cluster *shard.Cluster

	mu    sync.Mutex
	trace []shard.Event
}

func (s *shop) instance(lookups string, change ...func(*shard.Config, *gorm.DB)) *app {
	s.t.Helper()
	a := &app{DB: s.open(s.home), t: s.t}
	cfg, err := s.file(lookups).ClusterConfig(a.DB, &Payment{}, &Refund{})
	require.NoError(s.t, err)
	s.machines++
	cfg.Generator, err = orderno.New(s.t.Context(), orderno.Config{Machine: orderno.Fixed(s.machines)})
	require.NoError(s.t, err)
	cfg.Trace = func(_ context.Context, e shard.Event) {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.trace != nil {
			a.trace = append(a.trace, e)
		}
	}
	for _, f := range change {
		f(&cfg, a.DB)
	}
	a.cluster, err = shard.New(cfg)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _, _ = a.cluster.Close(), cfg.Generator.Close() })
	require.NoError(s.t, a.Use(a.cluster))
	return a
}

// start migrates, and shortens the trust period so that builds and moves are quick.
func (s *shop) start(lookups string, change ...func(*shard.Config, *gorm.DB)) *app {
	s.t.Helper()
	first := s.instance(lookups, change...)
	require.NoError(s.t, first.cluster.AutoMigrate(s.t.Context()))
	require.NoError(s.t, first.AutoMigrate(&Note{}))
	require.NoError(s.t, first.cluster.Close())
	for i := range s.dsns {
		s.onShard(i, "UPDATE shardgene_shards SET trust_ms = 500")
	}
	return s.instance(lookups, change...)
}

// onShard writes to a shard directly, without the plugin.
func (s *shop) onShard(i int, query string) {
	s.t.Helper()
	require.NoError(s.t, s.open(s.dsns[i]).Exec(query).Error)
}

// sent returns where each statement of f went, such as "home db1".
func (a *app) sent(f func()) string {
	a.mu.Lock()
	a.trace = []shard.Event{}
	a.mu.Unlock()
	f()
	a.mu.Lock()
	defer a.mu.Unlock()
	var places []string
	for _, e := range a.trace {
		places = append(places, strings.Join(e.Shards, "+"))
	}
	a.trace = nil
	return strings.Join(places, " ")
}

func (a *app) pay(user int64, ref string) *Payment {
	a.t.Helper()
	p := &Payment{UserID: user, Ref: &ref}
	require.NoError(a.t, a.Create(p).Error)
	return p
}

// users returns the owners of the rows that a condition finds, in order.
func (a *app) users(query string, args ...any) (users []int64) {
	a.t.Helper()
	require.NoError(a.t, a.Model(&Payment{}).Where(query, args...).Order("user_id").Pluck("user_id", &users).Error)
	return append([]int64{}, users...)
}

func (a *app) index(column string) *lookup.Index {
	i, err := lookup.Open(a.DB, "payments", column)
	require.NoError(a.t, err)
	return i
}

// clean is one turn of the cleaner that runs in the background.
func (a *app) clean(ctx context.Context) (int, error) {
	return engine.Of(a.Plugins["shardgene"].(*shard.Cluster)).Indexes.Clean(ctx)
}

// requireIndexed compares the rows on all shards with those that each value finds. It returns the number of rows.
func (a *app) requireIndexed() int {
	a.t.Helper()
	var all []Payment
	require.NoError(a.t, a.WithContext(shard.Scatter(a.t.Context())).Unscoped().Order("id").Find(&all).Error)
	byRef, byPhone := map[string][]orderno.ID{}, map[int64][]orderno.ID{}
	for _, p := range all {
		if p.Ref != nil {
			byRef[*p.Ref] = append(byRef[*p.Ref], p.ID)
		}
		if p.Phone != nil {
			byPhone[*p.Phone] = append(byPhone[*p.Phone], p.ID)
		}
	}
	for ref, ids := range byRef {
		require.Len(a.t, ids, 1, "the ref %q is stored twice", ref)
	}
	requireFound(a, "ref", byRef)
	requireFound(a, "phone", byPhone)
	return len(all)
}

// requireFound asks for each value by itself, since a shard that another value leads to would cover up a missing entry.
func requireFound[V comparable](a *app, column string, ids map[V][]orderno.ID) {
	a.t.Helper()
	for value, want := range ids {
		var found []orderno.ID
		require.NoError(a.t, a.Unscoped().Model(&Payment{}).Where(column+" = ?", value).Order("id").Pluck("id", &found).Error)
		require.Equal(a.t, want, found, "by the %s %v", column, value)
	}
}

func quickDeadlocks(cfg *shard.Config, _ *gorm.DB) { cfg.DeadlockTimeout = 200 * time.Millisecond }

func requireRefused(t testing.TB, err, sentinel error, cause string) {
	t.Helper()
	require.ErrorIs(t, err, sentinel)
	var refusal *shard.RefusalError
	require.ErrorAs(t, err, &refusal)
	require.Contains(t, refusal.Cause, cause)
}
