package catalog

import (
	"context"
	"database/sql"
)

// Lock takes MySQL's named lock for a shard, until the connection ends. It keeps moves and schema changes from
// running at the same time. It waits two seconds, so that the server can notice a holder that has just died.
func (db DB) Lock(ctx context.Context, shard string) (bool, error) {
	var got sql.NullBool
	err := db.scan(ctx, &got, "SELECT GET_LOCK(CONCAT('shardgene-', LEFT(SHA2(CONCAT(DATABASE(), '/', ?), 256), 40)), 2)", shard)
	return got.Bool, err
}
