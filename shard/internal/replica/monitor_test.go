package replica

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

func upTo(n int) dialect.GTIDs { return dialect.ParseGTIDs(fmt.Sprint("a:1-", n)) }

func TestAHistoryStaysSmallAndNeverFlattersAReplica(t *testing.T) {
	const seconds = 20_000
	var all history
	start := time.Unix(0, 0)
	for n := 1; n <= seconds; n++ {
		all.add(sample{Moment{At: start.Add(time.Duration(n) * time.Second)}, upTo(n)})
	}
	require.Less(t, len(all), 150)
	for _, behind := range []int{0, 1, 2, 7, 60, 3600, seconds - 1} {
		h := all
		asOf, found := h.newestIn(upTo(seconds - behind))
		require.True(t, found)
		lag := seconds - int(asOf.At.Unix())
		require.GreaterOrEqual(t, lag, behind)
		require.LessOrEqual(t, lag, behind+behind/8)
	}
	oldest, found := all.newestIn(dialect.ParseGTIDs("a:2-99999"))
	require.False(t, found, "it has a gap")
	require.EqualValues(t, 1, oldest.At.Unix())
}

func TestASampleProvesNothingAfterSomeFailovers(t *testing.T) {
	for cause, change := range map[string]func(replica, primary *dialect.Position){
		"":               func(replica, _ *dialect.Position) { replica.Executed = dialect.ParseGTIDs("a:1-5,b:1") },
		"is read-only":   func(_, primary *dialect.Position) { primary.ReadOnly = true },
		"has lost":       func(_, primary *dialect.Position) { primary.Executed = upTo(3) },
		"with a GTID":    func(_, primary *dialect.Position) { primary.Executed = nil },
		"primary itself": func(replica, _ *dialect.Position) { replica.Server = "a" },
	} {
		replica := dialect.Position{Server: "b", ReadOnly: true, Executed: upTo(5)}
		primary := dialect.Position{Server: "a", GivesGTIDs: true, Executed: upTo(9)}
		change(&replica, &primary)
		err := checkFollows(replica, primary, replica.Executed)
		if cause == "" {
			require.NoError(t, err, "an administrator's statement on a read-only replica does no harm")
			continue
		}
		var problem *Problem
		require.ErrorAs(t, err, &problem)
		require.Contains(t, problem.Cause, cause)
		require.False(t, problem.Refuses, cause)
	}
}
