package move_test

import (
	"fmt"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/move"
)

// BenchmarkMove moves one gene of that many orders back and forth, while two
// writers update that gene's rows a few hundred times a second each.
func BenchmarkMove(b *testing.B) {
	for _, rows := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(rows), func(b *testing.B) {
			s := planShop(b).build(b)
			require.NoError(b,
				s.direct(b, 1).Exec(`INSERT /*+ SET_VAR(cte_max_recursion_depth = 1M) */ INTO orders (order_no, user_id, ref, merchant, amount)
				WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
				SELECT i << 22 | 1 << 12, 1 + i DIV 10 * 16, CONCAT('ref-', i), i % 100, 0 FROM n`, rows).Error)
			db := s.instance(b, gorm.Config{}).DB

			var stall, heap atomic.Int64
			var copying time.Duration
			var copyBegan time.Time
			live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
			mover, err := move.New(move.Config{File: s.file, Progress: func(p move.Progress) {
				metrics.Read(live)
				heap.Store(max(heap.Load(), int64(live[0].Value.Uint64())))
				if p.Stage == move.StageCopying && p.Handled == 0 {
					copyBegan = time.Now()
				} else if p.Stage == move.StageCatchingUp {
					copying += time.Since(copyBegan)
				}
			}})
			require.NoError(b, err)
			defer mover.Close()

			there := geneOne()
			for b.Loop() {
				var stop atomic.Bool
				var writers sync.WaitGroup
				for first := range 2 {
					writers.Go(func() {
						for i := first; !stop.Load(); i += 7918 {
							began := time.Now()
							assert.NoError(b, db.Exec("UPDATE orders SET amount = amount + 1 WHERE order_no = ?", (1+i%rows)<<22|1<<12).Error)
							stall.Store(max(stall.Load(), int64(time.Since(began))))
							time.Sleep(2 * time.Millisecond)
						}
					})
				}
				require.NoError(b, mover.Run(b.Context(), there))
				time.Sleep(100 * time.Millisecond) // the writes that met the fence finish
				stop.Store(true)
				writers.Wait()
				_, err := mover.Prune(b.Context())
				require.NoError(b, err)
				there.From, there.To = there.To, there.From
			}
			b.ReportMetric(float64(b.N*rows)/copying.Seconds(), "copied-rows/s")
			b.ReportMetric(float64(heap.Load())/(1<<20), "live-heap-MB")
			b.ReportMetric(float64(stall.Load())/1e6, "longest-write-ms")
		})
	}
}
