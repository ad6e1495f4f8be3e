package catalog

import (
	"context"
	"database/sql"
)

// Lock takes MySQL's named lock for a shard, which keeps movers and changes of schema from each other until the connection ends.
// It waits a moment, for the server to notice a holder that has just died.
func (db DB) Lock(ctx context.Context, shard string) (bool, error) {
	var got sql.NullBool
	err := db.each(ctx, "SELECT GET_LOCK(CONCAT('shardgene-', LEFT(SHA2(CONCAT(DATABASE(), '/', ?), 256), 40)), 2)",
		[]any{shard}, []any{&got}, func() {})
	return got.Bool, err
}
