package move

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// digest is the count and the checksum of a set of rows.
type digest struct{ rows, checksum uint64 }

// digests returns the source's and the targets' digest of the columns, over the genes' rows that meet the condition.
func (j *job) digests(ctx context.Context, t *storedTable, columns []column, condition string, args []any) (both [2]digest, err error) {
	var values []string
	for _, value := range reads(columns) {
		values = append(values, "IFNULL(CRC32("+value+"), 'null')")
	}
	for i, s := range append([]*session{j.source}, j.targets()...) {
		// The sums wrap around, here as in Go.
		query := fmt.Sprintf("SELECT COUNT(*), COALESCE(SUM(CAST(CONV(LEFT(SHA2(CONCAT_WS(',', %s), 256), 15), 16, 10) AS UNSIGNED)), 0) "+
			"%% 18446744073709551616 FROM %s WHERE %s AND %s", strings.Join(values, ", "), s.nameOf(t), t.ofGenes(j.Genes), condition)
		var own digest
		if err := s.conn.QueryRowContext(ctx, query, args...).Scan(&own.rows, &own.checksum); err != nil {
			return both, s.wrap(err)
		}
		sum := &both[min(i, 1)]
		sum.rows, sum.checksum = sum.rows+own.rows, sum.checksum+own.checksum
	}
	return both, nil
}

// verify compares the rows that meet the condition on both shards. The source's rows must not change meanwhile.
func (j *job) verify(ctx context.Context, t *storedTable, condition string, args []any) error {
	all, err := j.digests(ctx, t, t.columns, condition, args)
	switch {
	case err != nil || all[0] == all[1]:
		return err
	case all[0].rows != all[1].rows:
		return fmt.Errorf("%w: table %q has %d rows on %q, and %d on %q; abort the move, find what wrote past the triggers, and start again",
			ErrMismatch, t.Name, all[0].rows, j.From, all[1].rows, j.To)
	}
	var differing []string
	for _, c := range t.columns {
		own, err := j.digests(ctx, t, append(slices.Clone(t.key), c), condition, args)
		if err != nil {
			return err
		}
		if own[0] != own[1] {
			differing = append(differing, c.name)
		}
	}
	return fmt.Errorf("%w: table %q has other values in the columns %q on %q than on %q; "+
		"abort the move, and look for a write past the triggers, or a setting that shardgene doctor finds different",
		ErrMismatch, t.Name, differing, j.To, j.From)
}
