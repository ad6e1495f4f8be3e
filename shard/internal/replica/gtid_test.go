package replica_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

func TestSetsOfGTIDsCompareAsOnTheServer(t *testing.T) {
	server, random := sharedServers.Get(t).Primary, rand.New(rand.NewPCG(1, 2))
	set := func(parts int) (text string) {
		for range parts {
			first := 1 + random.IntN(6)
			text += fmt.Sprintf(",%08d-0000-0000-0000-000000000000%s:%d-%d", random.IntN(2),
				[]string{"", ":e1"}[random.IntN(2)], first, first+random.IntN(3))
		}
		return server.Value(t, "SELECT GTID_SUBTRACT('"+text+"', '')") // as the server prints it
	}
	outcomes := map[string]int{}
	for range 100 {
		a, b := set(random.IntN(16)), set(random.IntN(3))
		want := server.Value(t, fmt.Sprintf("SELECT CONCAT(IF(GTID_SUBSET('%[2]s', '%[1]s'), "+
			"'true', 'false'), ' ', IF(GTID_SUBTRACT('%[2]s', '%[1]s') = '%[2]s', 'false', 'true'))", a, b))
		ours, theirs := dialect.ParseGTIDs(a), dialect.ParseGTIDs(b)
		require.Equal(t, want, fmt.Sprint(ours.Contains(theirs), ours.Overlaps(theirs)), "%q and %q", a, b)
		outcomes[want]++
	}
	require.Len(t, outcomes, 4)
}
