//go:build unix

package atomicity

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

const (
	workerEnv       = "SHARDGENE_ATOMICITY_WORKER"
	users, products = 4000, 2000
	price           = 3
)

type Account struct {
	UserID int64 `gorm:"primaryKey;autoIncrement:false"`
	Cents  int64
}

// Entry is what one transaction has done to one account. For a checkout it is the order.
type Entry struct {
	UserID int64  `gorm:"primaryKey;autoIncrement:false"`
	Ref    string `gorm:"primaryKey;size:40"`
	Cents  int64
}

// Product and Journal are at home. A Journal row tells how many entries its transaction has.
type Product struct{ ID, Sold int64 }

type Journal struct {
	Ref     string `gorm:"primaryKey;size:40"`
	Entries int
}

// The faults that a worker meets.
const (
	kill   = "kill"
	freeze = "freeze"
	cut    = "cut"
)

// job tells a worker process what to do. It runs a few transactions, and then one with the fault at a step of its commit.
type job struct {
	// DSNs are home's and the shards'.
	DSNs      []string
	NonAtomic bool
	Seed      uint64
	Fault     string
	Step      int
}

func TestMain(m *testing.M) {
	_ = driver.SetLogger(&driver.NopLogger{})
	spec := os.Getenv(workerEnv)
	if spec == "" {
		os.Exit(m.Run())
	}
	var j job
	err := json.Unmarshal([]byte(spec), &j)
	if err == nil {
		err = j.work()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (j job) open(wire *testserver.Wire) (*gorm.DB, *shard.Cluster, error) {
	cfg := shard.Config{
		Layout: orderno.DefaultLayout(), AtomicCommit: true, DeadlockTimeout: time.Second,
		Tables: []shard.Table{{Model: &Account{}, Key: "user_id"}, {Model: &Entry{}, Key: "user_id"}},
	}
	for i, dsn := range j.DSNs[1:] {
		cfg.Shards = append(cfg.Shards, shard.Shard{Name: fmt.Sprint("db", i), Dialector: mysql.Open(wire.DSN(dsn))})
	}
	cluster, err := shard.New(cfg)
	if err != nil {
		return nil, nil, err
	}
	db, err := gorm.Open(mysql.New(mysql.Config{DSN: wire.DSN(j.DSNs[0]), SkipInitializeWithVersion: true}),
		&gorm.Config{Logger: logger.Discard, DisableAutomaticPing: true})
	if err != nil {
		return nil, nil, err
	}
	return db, cluster, db.Use(cluster)
}

func (j job) work() error {
	wire := testserver.NewWire()
	db, _, err := j.open(wire)
	if err != nil {
		return err
	}
	if j.NonAtomic {
		db = db.WithContext(shard.NonAtomicWrites(context.Background()))
	}
	random, trap := rand.New(rand.NewPCG(j.Seed, 0)), testserver.CommitSteps()[j.Step]
	trap.Cut, trap.Unnoticed = j.Fault == cut, j.Fault == cut && random.IntN(2) == 0
	trap.Do = func() {
		fmt.Println("fault")
		if signal, ok := map[string]syscall.Signal{kill: syscall.SIGKILL, freeze: syscall.SIGSTOP}[j.Fault]; ok {
			_ = syscall.Kill(os.Getpid(), signal)
			time.Sleep(50 * time.Millisecond) // the signal may reach another thread first
		}
	}
	const before, most = 4, 50
	for i := 0; i <= before || (wire.Armed() && i < most); i++ {
		if i == before {
			wire.Set(trap)
		}
		fmt.Println(transact(db, random, fmt.Sprint(j.Seed, "-", i)))
	}
	return nil
}

// transact runs a checkout or a transfer, and returns its ref and what the caller was told.
func transact(db *gorm.DB, random *rand.Rand, ref string) string {
	book := func(cents int64) func(*gorm.DB) error {
		user := 1 + random.Int64N(users)
		return func(tx *gorm.DB) error {
			return errors.Join(tx.Model(&Account{UserID: user}).Update("cents", gorm.Expr("cents + ?", cents)).Error,
				tx.Create(&Entry{user, ref, cents}).Error)
		}
	}
	journal := func(entries int) func(*gorm.DB) error {
		return func(tx *gorm.DB) error { return tx.Create(&Journal{ref, entries}).Error }
	}
	parts := []func(*gorm.DB) error{book(-7), book(7), journal(2)}
	if product := 1 + random.Int64N(products); random.IntN(2) == 0 {
		parts = []func(*gorm.DB) error{book(-price), journal(1), func(tx *gorm.DB) error {
			return tx.Model(&Product{ID: product}).Update("sold", gorm.Expr("sold + 1")).Error
		}}
	}
	// Any of the databases may become the commit point.
	random.Shuffle(len(parts), func(a, b int) { parts[a], parts[b] = parts[b], parts[a] })
	err := db.Transaction(func(tx *gorm.DB) (err error) {
		for i := 0; i < len(parts) && err == nil; i++ {
			err = parts[i](tx)
		}
		return err
	})
	if unknown, ok := errors.AsType[*shard.OutcomeUnknownError](err); ok {
		return ref + " " + unknown.ID
	} else if err != nil {
		return ref + " failed " + strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	return ref + " done"
}
