package observe_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/observe"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

func TestALogNamesOnlyTheFirstOfManyShards(t *testing.T) {
	var record observe.Record
	for gene := range 20 {
		record.Add(gene, &topology.Shard{Name: fmt.Sprint("s", gene)}, &topology.Ownership{})
	}
	var sql strings.Builder
	record.Comment(&sql)
	require.Equal(t, " /* s0, s1, s2, s3, s4, s5, s6, s7 and 12 more */", sql.String())
}
