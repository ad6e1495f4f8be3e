//go:build unix

package chaos

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"testing"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/zkconn"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/sqlstore"
	"github.com/shardgene/shardgene/orderno/zkstore"
)

const (
	workerEnv = "SHARDGENE_CHAOS_WORKER"
	// A frame is a key and its numbers. It is short enough for a pipe to take whole or not at all.
	frameNumbers = 500
	// window is short, so that pauses and outages outlast leases.
	window = 2 * time.Second
)

// job tells a worker process what to do.
type job struct {
	Space, MySQL, ZooKeeper string
	Fallback                bool
	Seed                    uint64
}

func TestMain(m *testing.M) {
	_ = driver.SetLogger(&driver.NopLogger{})
	if spec := os.Getenv(workerEnv); spec != "" {
		fmt.Fprintln(os.Stderr, work(spec))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func openStore(dsn string) (*sqlstore.Store, error) {
	db, err := gorm.Open(mysql.New(mysql.Config{DSN: dsn, SkipInitializeWithVersion: true}),
		&gorm.Config{Logger: logger.Discard, DisableAutomaticPing: true})
	return sqlstore.New(db), err
}

func (j job) config() (orderno.Config, error) {
	cfg := orderno.Config{
		Space: j.Space, Logger: slog.New(slog.DiscardHandler),
		MaxStepBack: 100 * time.Millisecond, ClockTolerance: 300 * time.Millisecond, StoreTimeout: time.Second,
		Lease: orderno.LeaseConfig{Machines: 2, Window: window, Renew: 300 * time.Millisecond,
			Reserve: 500 * time.Millisecond, Borrow: 100 * time.Millisecond},
	}
	store, err := openStore(j.MySQL)
	if err != nil {
		return cfg, err
	}
	if cfg.Machine = store; j.Fallback {
		cfg.Fallback = store
	}
	if j.ZooKeeper != "" {
		conn, err := zkconn.Connect([]string{j.ZooKeeper})
		if err != nil {
			return cfg, err
		}
		if cfg.Machine, err = zkstore.New(zkstore.Config{Conn: conn}); err != nil {
			return cfg, err
		}
	}
	return cfg, nil
}

// work writes frames to standard output until the process is killed. Now and then it changes its clock, or restarts its generator.
func work(spec string) error {
	var j job
	if err := json.Unmarshal([]byte(spec), &j); err != nil {
		return err
	}
	cfg, err := j.config()
	if err != nil {
		return err
	}
	var offset atomic.Int64
	fill := func(gen *orderno.Generator, key int64, ids []orderno.ID) error {
		return gen.NextBatch(context.Background(), key, ids)
	}
	if j.Seed%3 == 0 {
		fill = oneByOne // on the system's clock, with which Next takes its short cut
	} else {
		cfg.Now = func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
	}
	offsets := []time.Duration{0, 0, 0, 0, 0, 0, 200 * time.Millisecond, -200 * time.Millisecond, -8 * time.Hour, 365 * 24 * time.Hour}
	random := rand.New(rand.NewPCG(j.Seed, 0))
	ids, frame := make([]orderno.ID, frameNumbers), []byte(nil)
	var gen *orderno.Generator
	for change := time.Now().Add(time.Second); ; time.Sleep(2 * time.Millisecond) {
		if time.Now().After(change) {
			change = time.Now().Add(time.Second)
			offset.Store(int64(offsets[random.IntN(len(offsets))]))
			if gen != nil && random.IntN(10) == 0 {
				_ = gen.Close() // fails during an outage
				gen = nil
			}
		}
		if gen == nil {
			if gen, err = orderno.New(context.Background(), cfg); err != nil {
				time.Sleep(100 * time.Millisecond)
				continue
			}
		}
		// Few genes, so that two holders of one piece would soon meet.
		key := random.Int64N(1<<40)<<4 | random.Int64N(2)*13
		if fill(gen, key, ids) != nil {
			continue
		}
		frame = binary.LittleEndian.AppendUint64(frame[:0], uint64(key))
		for _, id := range ids {
			frame = binary.LittleEndian.AppendUint64(frame, uint64(id))
		}
		if _, err := os.Stdout.Write(frame); err != nil {
			return err
		}
	}
}

func oneByOne(gen *orderno.Generator, key int64, ids []orderno.ID) (err error) {
	for i := 0; i < len(ids) && err == nil; i++ {
		ids[i], err = gen.Next(context.Background(), key)
	}
	return err
}
