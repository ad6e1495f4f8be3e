package shard_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
)

var transactions = flag.Int("transactions", 80, "the number of random transactions per database and set-up")

// script is a random transaction, whose errors are all ignored.
type script struct {
	statements []string
	nonAtomic  bool
	commit     bool
}

// scriptWriter recalls only what an earlier statement of the script has set, since anything else is left over on a pooled connection.
type scriptWriter struct {
	author
	mysql      bool
	user       int64
	recallable []string
	savepoints []string
}

func writeScript(seed uint64, mysql bool) script {
	w := &scriptWriter{author: author{Rand: rand.New(rand.NewPCG(seed, 1))}, mysql: mysql}
	s := script{nonAtomic: w.IntN(2) == 0, commit: w.IntN(8) > 0}
	for i := range 2 + w.IntN(6) {
		if w.user == 0 || w.IntN(4) == 0 {
			w.user = w.author.user()
		}
		s.statements = append(s.statements,
			[]func(int) string{w.read, w.write, w.write, w.set, w.recall, w.recall, w.savepoint, w.failure}[w.IntN(8)](i))
	}
	return s
}

func (w *scriptWriter) read(int) string {
	return w.pick("SELECT id, items FROM users ORDER BY id",
		fmt.Sprintf("SELECT amount, score FROM orders WHERE user_id = %d ORDER BY order_no", w.user),
		fmt.Sprintf("SELECT amount, score FROM orders WHERE user_id IN (%d, 2, 3) ORDER BY order_no", w.user))
}

func (w *scriptWriter) write(i int) string {
	if !w.mysql {
		w.recallable = append(w.recallable, "changes()")
	}
	return w.pick(fmt.Sprintf("UPDATE users SET items = items + 1 WHERE id <= %d", w.user),
		fmt.Sprintf("UPDATE orders SET amount = amount + 1 WHERE user_id = %d", w.user),
		fmt.Sprintf("UPDATE orders SET amount = amount * 2 WHERE user_id IN (%d, 5)", w.user),
		fmt.Sprintf("DELETE FROM items WHERE order_no = %d", no(w.user, 2)),
		fmt.Sprintf("INSERT INTO items (id, order_no, qty) VALUES (%d, %d, 1)", itemID(w.user, 0, 20+i), no(w.user, 0)),
		"DELETE FROM orders WHERE user_id = NULL")
}

func (w *scriptWriter) set(i int) string {
	if !w.mysql {
		w.recallable = append(w.recallable, "last_insert_rowid()")
		return w.pick(fmt.Sprintf("INSERT INTO reviews (id) VALUES (%d)", 100+i),
			fmt.Sprintf("INSERT INTO items (id, order_no) VALUES (%d, %d)", itemID(w.user, 0, 40+i), no(w.user, 0)))
	}
	n, theirs := 1+w.IntN(1000), fmt.Sprintf(" WHERE order_no = %d", no(w.user, 0))
	if w.IntN(5) == 0 {
		return "SELECT nextval()"
	}
	if w.IntN(2) == 0 {
		w.recallable = append(w.recallable, "LAST_INSERT_ID()")
		return w.pick(fmt.Sprintf("SELECT LAST_INSERT_ID(%d)", n), fmt.Sprintf("UPDATE users SET items = LAST_INSERT_ID(%d) WHERE id = 1", n),
			fmt.Sprintf("UPDATE orders SET score = LAST_INSERT_ID(%d)%s", n, theirs))
	}
	name := w.pick("@a", "@b")
	w.recallable = append(w.recallable, name)
	return w.pick(fmt.Sprintf("SELECT %s := %d", name, n), fmt.Sprintf("SELECT id + %d INTO %s FROM users WHERE id = 1", n, name),
		fmt.Sprintf("UPDATE orders SET score = %s := %d%s", name, n, theirs))
}

func (w *scriptWriter) recall(i int) string {
	choices := w.recallable
	if w.mysql && i > 0 {
		choices = append([]string{"ROW_COUNT()"}, choices...)
	}
	if len(choices) == 0 {
		return w.read(i)
	}
	value := w.pick(choices...)
	if !w.mysql {
		value += " % 1000"
	}
	return w.pick("SELECT "+value, "SELECT "+value, "UPDATE users SET items = "+value+" WHERE id = 2",
		fmt.Sprintf("UPDATE orders SET score = %s WHERE order_no = %d", value, no(w.user, 1)))
}

func (w *scriptWriter) savepoint(i int) string {
	if len(w.savepoints) > 0 && w.IntN(3) > 0 {
		at := w.IntN(len(w.savepoints))
		w.savepoints = w.savepoints[:at+1]
		return "ROLLBACK TO SAVEPOINT " + w.savepoints[at]
	}
	w.savepoints = append(w.savepoints, fmt.Sprint("s", i))
	return fmt.Sprint("SAVEPOINT s", i)
}

func (w *scriptWriter) failure(int) string {
	return w.pick("INSERT INTO users (id) VALUES (1)",
		fmt.Sprintf("INSERT INTO orders (order_no, user_id) VALUES (%d, %d)", no(w.user, 0), w.user),
		fmt.Sprintf("SELECT nothing FROM orders WHERE user_id IN (%d, 2)", w.user))
}

// play returns what each statement gave, up to the first refusal.
func (s script) play(db *gorm.DB) (results []string, refusal, commitErr error) {
	if s.nonAtomic {
		db = nonAtomic(db)
	}
	tx := db.Begin()
	for _, statement := range s.statements {
		do := exec(statement)
		if strings.HasPrefix(statement, "SELECT") && !strings.Contains(statement, " INTO ") {
			do = func(db q) (any, error) { return sortedRows(db.Raw(statement)) }
		}
		result, err := do(tx)
		if strings.Contains(statement, "SAVEPOINT") {
			result = nil // SQLite repeats the count of the last write
		}
		if _, refused := errors.AsType[*shard.RefusalError](err); refused && refusal == nil {
			refusal = err
		}
		if refusal == nil {
			results = append(results, fmt.Sprint(statement, ": ", result, ", ", errorClass(err)))
		}
	}
	if !s.commit {
		return results, refusal, tx.Rollback().Error
	}
	return results, refusal, tx.Commit().Error
}

// A transaction gives what one database gives, statement by statement, and stores the same; or it is refused, and stores nothing.
func TestRandomTransactionsAnswerAsOneDatabase(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		mysql := e.name == "mysql"
		for _, setUp := range []struct{ suffixes, atomic bool }{{false, false}, {true, false}, {true, true}} {
			if setUp.atomic && (!mysql || testserver.Chosen(testserver.Oldest)) {
				continue
			}
			p := newPair(t, e, setUp.suffixes, gorm.Config{})
			if setUp.atomic {
				p.cfg.AtomicCommit = true
				p.start(t)
			}
			for _, db := range []*gorm.DB{p.home, p.one} {
				if run(t, db, "CREATE TABLE sequence (n INT)", "INSERT INTO sequence VALUES (0)"); mysql {
					run(t, db, sequence()[2])
				}
			}
			var answered, refused int
			for seed := range uint64(*transactions) {
				s := writeScript(seed, mysql)
				s.nonAtomic = s.nonAtomic && !setUp.atomic
				got, refusal, err := s.play(p.db)
				if setUp.atomic {
					require.NotErrorIs(t, refusal, shard.ErrCrossShardWrite)
				}
				if refusal != nil {
					// One database plays it only to compare the answers before the refusal.
					if refused++; s.commit {
						require.ErrorIs(t, err, refusal, s)
					}
					s.commit = false
				} else {
					answered++
					require.NoError(t, err, s)
				}
				want, _, err := s.play(p.one)
				require.NoError(t, err)
				require.Equal(t, strings.Join(want[:len(got)], "\n"), strings.Join(got, "\n"), "seed %d", seed)
				require.Equal(t, p.summary(t, p.one, p.one), p.summary(t, p.home, scatter(p.db)), "seed %d: %v", seed, s)
				if seed%25 == 24 {
					var wantRows shopRows
					wantRows.load(t, p.one, true, true, "")
					require.Equal(t, wantRows, p.stored(t))
					p.reset(t)
				} else {
					for _, db := range []*gorm.DB{p.db, p.one} {
						run(t, nonAtomic(scatter(db)), "DELETE FROM reviews WHERE id >= 100", "DELETE FROM items WHERE sku IS NULL")
					}
				}
			}
			t.Logf("%d answered, %d refused", answered, refused)
			require.Greater(t, answered, refused)
		}
	})
}

// summary adds up all that a script can change.
func (p *pair) summary(t *testing.T, home, shards *gorm.DB) (sums []string) {
	for query, db := range map[string]*gorm.DB{
		"SELECT (SELECT SUM(items * id) FROM users), (SELECT COUNT(*) FROM reviews), n FROM sequence": home,
		"SELECT SUM(amount * user_id), SUM(score * user_id), COUNT(score) FROM orders":                shards,
		"SELECT COUNT(*), SUM(qty) FROM items":                                                        shards,
	} {
		rows, err := sortedRows(db.Raw(query))
		require.NoError(t, err)
		sums = append(sums, query+rows[0])
	}
	slices.Sort(sums)
	return sums
}
