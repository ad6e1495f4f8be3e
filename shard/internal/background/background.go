// Package background runs an instance's periodic jobs, and logs when one starts to fail and when it recovers.
package background

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"
)

// Job names a piece of background work in the log.
type Job struct {
	Name string
	// Database is a shard, a replica or home. It is empty for work on the whole cluster.
	Database string
}

// Jobs is a group of goroutines that stop together. It is safe for concurrent use.
type Jobs struct {
	Logger *slog.Logger

	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	mu      sync.Mutex
	// failing holds the time of each current failure's start.
	failing map[Job]time.Time
}

// New uses slog.Default() if logger is nil.
func New(logger *slog.Logger) *Jobs {
	j := &Jobs{Logger: cmp.Or(logger, slog.Default()), failing: map[Job]time.Time{}}
	j.life, j.stop = context.WithCancel(context.Background())
	return j
}

// Go runs work once. Its context ends with Stop.
func (j *Jobs) Go(work func(context.Context)) { j.workers.Go(func() { work(j.life) }) }

// Every repeats work until Stop, on a goroutine of its own, so that a job that hangs delays no other.
func (j *Jobs) Every(period time.Duration, job Job, work func(context.Context) error) {
	j.Go(func(ctx context.Context) {
		for Pause(ctx, period) == nil {
			j.Note(job, work(ctx))
		}
	})
}

// Note records the outcome of one run of a job. It logs only the first failure, and the first success after that.
func (j *Jobs) Note(job Job, err error) {
	j.mu.Lock()
	since, wasFailing := j.failing[job]
	if err == nil {
		delete(j.failing, job)
	} else if !wasFailing {
		j.failing[job] = time.Now()
	}
	j.mu.Unlock()
	if wasFailing == (err != nil) || j.life.Err() != nil { // Stop makes running jobs fail
		return
	}
	logger := j.Logger.With("job", job.Name)
	if job.Database != "" {
		logger = logger.With("database", job.Database)
	}
	if err != nil {
		logger.Warn("shardgene: a background job is failing", "error", err)
	} else {
		logger.Info("shardgene: a background job works again", "failed_for", time.Since(since).Round(time.Millisecond))
	}
}

// Stop cancels the jobs, and waits for them.
func (j *Jobs) Stop() {
	j.stop()
	j.workers.Wait()
}

// Pause sleeps, and returns the context's error if that has ended.
func Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
