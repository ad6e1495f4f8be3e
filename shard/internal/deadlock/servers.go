package deadlock

import (
	"context"
	"crypto/rand"
	"errors"
	"hash/crc32"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// This file reads what the servers show of the waits.

// askTimeout limits the queries of one look in one database.
const askTimeout = time.Second

// A tag is "/* shardgene ID MANNER KEY KEY… */". It has a key for each database in which the transaction holds locks.
const tagStart = "/* shardgene "

// keyOf returns a name for the database that is the same in all instances.
func keyOf(db *pool.Database) string {
	return strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(db.Identity()))), 36)
}

func lockName(id, key string) string { return "shardgene " + id + " " + key }

func tagOf(w *watch) string {
	words := []string{w.id, "waits"}
	if w.Patient {
		words[1] = "insists"
	}
	for _, held := range w.Held {
		if held.Locks {
			words = append(words, keyOf(held.DB))
		}
	}
	return tagStart + strings.Join(words, " ") + " */ "
}

// TagByHand returns the tag for a statement that the application will run unseen, in a transaction that may hold locks
// in the others by then. No instance can end that wait, so another member of its cycle must give way.
func TagByHand(others []*pool.Database) string {
	w := &watch{id: rand.Text(), Wait: Wait{Patient: true}}
	for _, db := range others {
		w.Held = append(w.Held, Held{DB: db, Locks: true})
	}
	return tagOf(w)
}

func (d *Detector) ask(ctx context.Context, db *pool.Database, queries func(context.Context, dialect.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if db.SQL == nil {
		return queries(ctx, db.Watch(db.Pool))
	}
	return d.pools.WithSpare(ctx, db, func(conn pool.Conn) error { return queries(ctx, conn) })
}

// askAll asks each database once, and all at the same time.
func (d *Detector) askAll(ctx context.Context, queries func(ctx context.Context, key string, conn dialect.Conn) error) error {
	dbs := d.pools.WithHome(d.pools.Databases())
	errs := make([]error, len(dbs))
	var all sync.WaitGroup
	for i, db := range dbs {
		all.Go(func() {
			errs[i] = fault.OnShard(db.Name, d.ask(ctx, db, func(ctx context.Context, conn dialect.Conn) error {
				return queries(ctx, keyOf(db), conn)
			}))
		})
	}
	all.Wait()
	return errors.Join(errs...)
}

// list returns the tagged statements of all instances, by their ids. An account sees its own without any privilege.
func (d *Detector) list(ctx context.Context) (map[string]*waiter, error) {
	var mu sync.Mutex
	all := map[string]*waiter{}
	err := d.askAll(ctx, func(ctx context.Context, key string, conn dialect.Conn) error {
		var row waiter
		var tag string
		const query = "SELECT id, time, COALESCE(state, '') LIKE 'Waiting for%', SUBSTRING_INDEX(info, '*/', 1) " +
			"FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE '" + tagStart + "%'" + dialect.NoLimit
		return dialect.Each(ctx, conn, query, nil, []any{&row.connection, &row.seconds, &row.forTable, &tag}, func() error {
			if words := strings.Fields(tag[len(tagStart):]); len(words) > 2 {
				w := row
				w.id, w.patient, w.holds, w.in, w.holders = words[0], words[1] == "insists", words[2:], key, map[string]string{}
				mu.Lock()
				defer mu.Unlock()
				all[w.id] = &w
			}
			return nil
		})
	})
	return all, err
}

// examine adds what the account's privileges let it see: who is really waiting, and for whom. Whatever it cannot read
// stays unknown.
func (d *Detector) examine(ctx context.Context, suspects map[string]*waiter) {
	var mu sync.Mutex
	_ = d.askAll(ctx, func(ctx context.Context, key string, conn dialect.Conn) error {
		var here, holding []*waiter
		for _, w := range suspects {
			if w.in == key && !w.forTable {
				here = append(here, w)
			} else if slices.Contains(w.holds, key) {
				holding = append(holding, w)
			}
		}
		if here == nil {
			return nil
		}
		locks := readLocks(ctx, conn)
		for _, w := range here {
			own, listed := locks.transactions[w.connection]
			w.working, w.blockers = locks.nobodyWaits || (listed && !own.waits), locks.blockersOf(own.id)
		}
		for i := 0; i < len(holding) && locks.waitsFor != nil; i++ {
			var connection uint64
			err := dialect.Each(ctx, conn, "SELECT COALESCE(IS_USED_LOCK(?), 0)", []any{lockName(holding[i].id, key)}, []any{&connection},
				func() error { return nil })
			if err != nil {
				return err
			}
			mu.Lock()
			holding[i].holders[key] = locks.transactions[connection].id
			mu.Unlock()
		}
		return nil
	})
}

// serverLocks is what one server shows of its row locks.
type serverLocks struct {
	nobodyWaits bool
	// transactions is keyed by connection. It needs the PROCESS privilege.
	transactions map[uint64]transaction
	// waitsFor maps a transaction's id to those that block it. It also needs the performance schema.
	waitsFor map[string][]string
}

type transaction struct {
	id    string
	waits bool
}

var connectionInStatus = regexp.MustCompile(`\nMySQL thread id (\d+),`)

// readLocks parses the InnoDB status, since innodb_trx is a cache that is not refreshed while anyone keeps polling it.
func readLocks(ctx context.Context, conn dialect.Conn) (locks serverLocks) {
	var waiting, status, blocked, blocker string
	_ = dialect.One(ctx, conn, "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'", new(string), &waiting)
	locks.nobodyWaits = waiting == "0"
	if dialect.One(ctx, conn, "SHOW ENGINE INNODB STATUS", new(string), new(string), &status) != nil {
		return locks
	}
	locks.transactions = map[uint64]transaction{}
	for _, text := range strings.Split(status, "\n---TRANSACTION ")[1:] {
		if at := connectionInStatus.FindStringSubmatchIndex(text); at != nil {
			connection, _ := strconv.ParseUint(text[at[2]:at[3]], 10, 64)
			id, _, _ := strings.Cut(text, ",")
			locks.transactions[connection] = transaction{id, strings.Contains(text[:at[0]], "LOCK WAIT")}
		}
	}
	waitsFor := map[string][]string{}
	err := dialect.Each(ctx, conn,
		"SELECT DISTINCT requesting_engine_transaction_id, blocking_engine_transaction_id "+lockWaits+dialect.NoLimit,
		nil, []any{&blocked, &blocker}, func() error {
			waitsFor[blocked] = append(waitsFor[blocked], blocker)
			return nil
		})
	if err == nil && len(waitsFor) > 0 {
		locks.waitsFor = waitsFor
	}
	return locks
}

const lockWaits = "FROM performance_schema.data_lock_waits"

// blockersOf returns the transactions that one waits for, also by way of others. It returns nil if they are not known.
func (l serverLocks) blockersOf(id string) map[string]bool {
	if l.waitsFor[id] == nil {
		return nil
	}
	return reach(id, func(id string) []string { return l.waitsFor[id] })
}

// CheckExact fails if the account cannot see who waits for whom, so that cycles are judged by databases alone.
func CheckExact(ctx context.Context, conn dialect.Conn) error {
	var on bool
	err := errors.Join(dialect.One(ctx, conn, "SELECT @@performance_schema", &on),
		dialect.One(ctx, conn, "SHOW ENGINE INNODB STATUS", new(string), new(string), new(string)),
		dialect.One(ctx, conn, "SELECT 1 "+lockWaits+" LIMIT 0"))
	if err == nil && !on {
		return errors.New("the performance schema is off")
	}
	return err
}
