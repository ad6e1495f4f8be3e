package background_test

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/background"
)

func TestOnlyTheBeginningAndTheEndOfAFailureAreLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		jobs := background.New(slog.New(slog.NewTextHandler(&log, nil)))
		outcomes := []error{nil, io.EOF, io.ErrShortWrite, io.EOF, nil, nil}
		jobs.Every(time.Second, background.Job{Name: "sweep", Database: "db1"}, func(ctx context.Context) (err error) {
			if len(outcomes) == 0 {
				<-ctx.Done()
				return ctx.Err() // to be stopped is no failure
			}
			err, outcomes = outcomes[0], outcomes[1:]
			return err
		})
		time.Sleep(time.Minute)
		jobs.Stop()
		require.Regexp(t, `^\S+ level=WARN msg="shardgene: a background job is failing" job=sweep database=db1 error=EOF\n`+
			`\S+ level=INFO msg="shardgene: a background job works again" job=sweep database=db1 failed_for=3s\n$`, log.String())
	})
}
