package shard_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/shard"
)

// lines is a log that a test can read while it is written.
type lines struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *lines) Printf(format string, args ...any) { fmt.Fprintf(l, format+"\n", args...) }

// matching returns the lines that match, oldest first.
func (l *lines) matching(pattern string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return regexp.MustCompile(`(?m)^.*`+pattern+`.*$`).FindAllString(l.text.String(), -1)
}

func (l *lines) await(t *testing.T, pattern string) {
	t.Helper()
	require.Eventually(t, func() bool { return l.matching(pattern) != nil }, time.Minute, 10*time.Millisecond, pattern)
}

func TestALoggedStatementNamesItsShards(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onSQLite)
	order := w.order(t, 1)
	w.order(t, 2)
	for want, call := range map[string]func(db q) error{
		`LIMIT 1 /\* db1 \*/$`:           func(db q) error { return db.Take(&Order{}, "order_no = ?", order.OrderNo).Error },
		"INTO `orders`.* /\\* db3 \\*/$": func(db q) error { return db.Create(&Order{UserID: 3}).Error },
		`IN \(2,1\) /\* db1, db2 \*/$`: func(db q) error {
			return db.Raw("SELECT * FROM orders WHERE user_id IN ?", []int{2, 1}).Scan(&[]Order{}).Error
		},
		"`status` /\\* db0, db1, db2, db3 \\*/$": func(db q) error {
			return scatter(db).Model(&Order{}).Select("status, AVG(amount) AS price").Group("status").Find(&[]Order{}).Error
		},
		`user_id = 2 /\* db2 \*/$`: func(db q) error {
			return db.Transaction(func(tx q) error { return tx.Exec("UPDATE orders SET amount = 1 WHERE user_id = 2").Error })
		},
		"FROM `users`$": func(db q) error { return db.Find(&[]User{}).Error },
	} {
		var log lines
		require.NoError(t, call(w.db.Session(&gorm.Session{Logger: logger.New(&log, logger.Config{LogLevel: logger.Info})})))
		require.Len(t, log.matching(want), 1, "%s in %s", want, log.text.String())
	}

	// The comment is only in the log, and does not stay on a chain.
	chain := w.db.Model(&Order{}).Where("user_id = 1").Session(&gorm.Session{})
	var traced []string
	w.cfg.Trace = func(_ context.Context, e shard.Event) { traced = append(traced, fmt.Sprint(e.SQL, e.Shards)) }
	require.NoError(t, errors.Join(chain.Count(new(int64)).Error, chain.Count(new(int64)).Error, w.install(t)))
	run(t, w.db, "SELECT 1 FROM orders WHERE user_id = 1")
	require.Equal(t, []string{"SELECT 1 FROM orders WHERE user_id = 1[db1]"}, traced)
}

func TestTheLoggerHearsWhenABackgroundFailureBeginsAndEnds(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, false)
	w.cfg.AtomicCommit = true
	w.start(t)
	for i := range w.dsns {
		run(t, w.direct(t, i), "UPDATE shardgene_shards SET trust_ms = 300")
	}
	var log lines
	proxy := sharedMySQL.Get(t).Proxy(t, w.dsns[1])
	w.dsns[1], w.cfg.ConnectTimeout, w.cfg.Logger = proxy.DSN, time.Second, slog.New(slog.NewTextHandler(&log, nil))
	require.NoError(t, w.install(t))

	proxy.Freeze(true)
	jobs := []string{`job="read the catalog" database=db1`, `job="recover transactions" database=db1`}
	for _, job := range jobs {
		log.await(t, `WARN .*is failing" `+job+" error=.")
	}
	proxy.Freeze(false)
	for _, job := range jobs {
		log.await(t, `INFO .*works again" `+job+" failed_for=.")
	}
}
