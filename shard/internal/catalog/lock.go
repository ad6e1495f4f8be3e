package catalog

import (
	"context"
	"database/sql"
)

const lockName = "CONCAT('shardgene-', LEFT(SHA2(CONCAT(DATABASE(), '/', ?), 256), 40))"

// Lock takes MySQL's named lock for a shard, until the connection ends. It keeps moves and schema changes from
// running at the same time. It waits two seconds, so that the server can notice a holder that has just died.
func (db DB) Lock(ctx context.Context, shard string) (bool, error) {
	var got sql.NullBool
	err := db.scan(ctx, &got, "SELECT GET_LOCK("+lockName+", 2)", shard)
	return got.Bool, err
}

const backupLock = "/backup" // no shard can have that name

// LockForBackup keeps other backups, and the mover's changes of triggers, out of the database until the connection ends.
func (db DB) LockForBackup(ctx context.Context) (bool, error) { return db.Lock(ctx, backupLock) }

// InBackup reports whether a backup of the database is running.
func (db DB) InBackup(ctx context.Context) (running bool, err error) {
	err = db.scan(ctx, &running, "SELECT IS_USED_LOCK("+lockName+") IS NOT NULL", backupLock)
	return running, err
}
