package isolation

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

var sharedMySQL testserver.SharedMySQL

func TestMain(m *testing.M) {
	_ = driver.SetLogger(&driver.NopLogger{})
	_ = flag.Set("test.parallel", "6") // these tests mostly wait
	code := m.Run()
	sharedMySQL.Stop()
	os.Exit(code)
}

// Product is at home.
type Product struct{ ID, Stock int64 }

type Order struct {
	OrderNo           orderno.ID `gorm:"primaryKey"`
	UserID            int64      `gorm:"index"`
	ProductID, Worker int64
	Status            string  `gorm:"size:20;index"`
	Ref               *string `gorm:"size:40;uniqueIndex"`
}

type Balance struct {
	UserID int64 `gorm:"primaryKey;autoIncrement:false"`
	Cents  int64
}

const (
	shards = 4
	// users have a balance, and user u lives on shard u % 4. products have a stock. Both begin at opening.
	users, products, opening = 16, 8, 1000
	home                     = shards
)

// shop is four shards and home, each behind a proxy, and one instance on them.
type shop struct {
	*testing.T
	cfg shard.Config
	// dsns and proxies have home's last. bare goes past the proxies and the plugin.
	dsns    []string
	proxies []*testserver.Proxy
	bare    []*gorm.DB
	// dialector opens one of the dsns for an instance.
	dialector func(dsn string) gorm.Dialector

	db      *gorm.DB
	cluster *shard.Cluster
}

// planShop makes the databases on the servers, which repeat. The default is the shared one.
func planShop(t *testing.T, servers ...*testserver.MySQL) *shop {
	if servers == nil {
		servers = append(servers, sharedMySQL.Get(t))
	}
	s := &shop{T: t, cfg: shard.Config{AtomicCommit: true, Logger: slog.New(slog.DiscardHandler), Tables: []shard.Table{
		{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}, Lookups: []string{"ref"}}, {Model: &Balance{}, Key: "user_id"},
	}}}
	s.dialector = func(dsn string) gorm.Dialector {
		return mysql.New(mysql.Config{DSN: dsn, SkipInitializeWithVersion: true})
	}
	for i := range shards + 1 {
		server := servers[min(i, len(servers)-1)]
		dsn := server.NewDatabase(t) + "&interpolateParams=true"
		proxy := server.Proxy(t, dsn)
		s.dsns, s.proxies, s.bare = append(s.dsns, proxy.DSN), append(s.proxies, proxy), append(s.bare, s.open(dsn))
	}
	for i := range shards {
		s.cfg.Shards = append(s.cfg.Shards, shard.Shard{Name: fmt.Sprint("db", i)})
	}
	return s
}

func newShop(t *testing.T) *shop { return planShop(t).start() }

func (s *shop) open(dsn string) *gorm.DB {
	db, err := gorm.Open(s.dialector(dsn), &gorm.Config{Logger: logger.Discard, DisableAutomaticPing: true})
	require.NoError(s, err)
	pool, _ := db.DB()
	pool.SetMaxIdleConns(16)
	s.Cleanup(func() { _ = pool.Close() })
	return db
}

// instance starts a further instance of the application.
func (s *shop) instance() (*gorm.DB, *shard.Cluster) {
	cfg := s.cfg
	cfg.Shards = slices.Clone(cfg.Shards)
	for i := range cfg.Shards {
		cfg.Shards[i].Dialector = s.dialector(s.dsns[i])
	}
	cluster, err := shard.New(cfg)
	require.NoError(s, err)
	db := s.open(s.dsns[home])
	s.Cleanup(func() { _ = cluster.Close() })
	require.NoError(s, db.Use(cluster))
	return db, cluster
}

func (s *shop) start() *shop {
	s.db, s.cluster = s.instance()
	require.NoError(s, errors.Join(s.cluster.AutoMigrate(s.Context()), s.db.AutoMigrate(&Product{})))
	for user := range int64(users) {
		require.NoError(s, s.db.Create(&Balance{user + 1, opening}).Error)
	}
	require.NoError(s, s.db.Create(slices.Repeat([]Product{{Stock: opening}}, products)).Error)
	return s
}

// withSuffixes puts the shards 2 and 3 into the databases of 0 and 1.
func (s *shop) withSuffixes() *shop {
	for i := range s.cfg.Shards {
		s.cfg.Shards[i].Suffix, s.dsns[i], s.bare[i] = fmt.Sprint("_", i), s.dsns[i%2], s.bare[i%2]
	}
	return s
}

// withAccount connects by an account without the privilege to see others' locks.
func (s *shop) withAccount(name, privileges string) *shop {
	sharedMySQL.Get(s).Exec(s, "CREATE USER IF NOT EXISTS "+name, "GRANT XA_RECOVER_ADMIN ON *.* TO "+name)
	for i, dsn := range s.dsns {
		cfg, err := driver.ParseDSN(dsn)
		require.NoError(s, err)
		sharedMySQL.Get(s).Exec(s, fmt.Sprintf("GRANT %s ON %s.* TO %s", privileges, cfg.DBName, name))
		s.dsns[i] = name + "@" + strings.SplitN(dsn, "@", 2)[1]
	}
	return s
}

// withOwnPools passes each database as a pool of that size, so that the cluster can open no connection beside it.
func (s *shop) withOwnPools(size int) *shop {
	s.dialector = func(dsn string) gorm.Dialector {
		pool, err := sql.Open("mysql", dsn)
		require.NoError(s, err)
		pool.SetMaxOpenConns(size)
		s.Cleanup(func() { _ = pool.Close() })
		return mysql.New(mysql.Config{Conn: pool, SkipInitializeWithVersion: true})
	}
	return s
}

// onQuery calls do before each statement of an instance reaches a database.
func (s *shop) onQuery(do func(database int, statement string)) {
	for i, proxy := range s.proxies {
		proxy.OnQuery(func(statement string) { do(i, statement) })
	}
}

// slowCommits adds latency to the last step of a commit, where its parts are visible in some databases only.
func (s *shop) slowCommits(by time.Duration) {
	s.onQuery(func(_ int, statement string) {
		if strings.HasPrefix(statement, "XA COMMIT") {
			time.Sleep(by)
		}
	})
}

// holdAt stops the next statement that starts so in the database. reached is closed then, and it goes on at release.
func (s *shop) holdAt(database int, start string) (reached <-chan struct{}, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	var once sync.Once
	s.proxies[database].OnQuery(func(statement string) {
		first := false
		if strings.HasPrefix(statement, start) {
			once.Do(func() { first = true })
		}
		if first {
			close(arrived)
			<-released
		}
	})
	release = sync.OnceFunc(func() { close(released) })
	s.Cleanup(release)
	return arrived, release
}

// sent returns the statements of the work, by database. It takes the shortest of some tries, to leave out the background's.
func (s *shop) sent(work func()) (fewest []string) {
	var mu sync.Mutex
	var statements []string
	s.onQuery(func(_ int, statement string) {
		mu.Lock()
		defer mu.Unlock()
		statements = append(statements, statement)
	})
	for try := range 30 {
		mu.Lock()
		statements = nil
		mu.Unlock()
		work()
		mu.Lock()
		if try == 0 || len(statements) < len(fewest) {
			fewest = statements
		}
		mu.Unlock()
	}
	return fewest
}

func (s *shop) scatter() *gorm.DB { return s.db.WithContext(shard.Scatter(s.Context())) }

func (s *shop) under(hints ...func(context.Context) context.Context) *gorm.DB {
	ctx := shard.Scatter(s.Context())
	for _, hint := range hints {
		ctx = hint(ctx)
	}
	return s.db.WithContext(ctx)
}

func (s *shop) exec(db *gorm.DB, statements ...string) {
	s.Helper()
	require.NoError(s, execAll(db, statements...))
}

func (s *shop) number(db *gorm.DB, query string) (n int64) {
	s.Helper()
	require.NoError(s, db.Raw(query).Scan(&n).Error)
	return n
}

// begin begins a transaction with these statements. The test's end rolls it back.
func (s *shop) begin(db *gorm.DB, statements ...string) *gorm.DB {
	s.Helper()
	tx := db.Begin()
	s.Cleanup(func() { tx.Rollback() })
	s.exec(tx, statements...)
	return tx
}

func (s *shop) eventually(condition func() bool, what string) {
	s.Helper()
	require.Eventually(s, condition, time.Minute, 10*time.Millisecond, what)
}

func execAll(db *gorm.DB, statements ...string) (err error) {
	for i := 0; i < len(statements) && err == nil; i++ {
		err = db.Exec(statements[i]).Error
	}
	return err
}

func inOne(db *gorm.DB, statements ...string) error {
	return db.Transaction(func(tx *gorm.DB) error { return execAll(tx, statements...) })
}

// atOnce runs n callers, and returns their errors.
func atOnce(n int, call func(i int) error) []error {
	errs, start := make([]error, n), make(chan struct{})
	var callers sync.WaitGroup
	for i := range n {
		callers.Go(func() {
			<-start
			errs[i] = call(i)
		})
	}
	close(start)
	callers.Wait()
	return errs
}

// later runs a call in the background.
func later(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return done
}

func take(product int) string {
	return fmt.Sprint("UPDATE products SET stock = stock - 1 WHERE id = ", product)
}

func pay(user, cents int) string {
	return fmt.Sprintf("UPDATE balances SET cents = cents - %d WHERE user_id = %d", cents, user)
}

func mysqlError(number uint16) error { return &driver.MySQLError{Number: number} }
