package shard

import (
	"database/sql"
	"errors"
	"slices"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/shard/internal/replica"
	"github.com/shardgene/shardgene/shard/internal/route"
)

// ReplicaUsage is one replica's part of [Stats].
type ReplicaUsage struct {
	// Name is such as "db0/replica1", for the second that is listed under db0. Of is that shard's name, or [Home].
	Name, Of string
	// Healthy is true if reads may go to it now. Otherwise Problem says why not.
	Healthy bool
	Problem string
	// Lag is the time since the last moment up to which it is known to have all commits. The true lag may be less, by
	// up to half of Config.MaxReplicaLag. It is more only if the replica has not caught up since this instance
	// started.
	Lag time.Duration
	// Hinted counts the queries to its database that were allowed to use a replica. Reads counts those that it
	// answered, and Errors those that failed on it and went on to the primary.
	Hinted, Reads, Errors int64
	Pool                  sql.DBStats
}

// Share is the part of its database's hinted queries that it has answered, from 0 to 1.
func (u ReplicaUsage) Share() float64 { return float64(u.Reads) / float64(max(u.Hinted, 1)) }

// ReplicaRead is a replica's part in an [Event].
type ReplicaRead struct {
	// Name and Lag are as in [ReplicaUsage].
	Name string
	Lag  time.Duration
	// Err, unless nil, is why the primary has answered instead.
	Err error
}

// preloadHints is the key of a GORM setting that passes a query's hints on to its preloads. Preloads copy all
// settings, so the key includes the statement.
type preloadHints struct{ of *gorm.Statement }

// keepCallsTogether makes a query and its preloads one replica.Call.
func keepCallsTogether(db *gorm.DB) error {
	queries := db.Callback().Query()
	query, preload := queries.Get("gorm:query"), queries.Get("gorm:preload")
	err := queries.Replace("gorm:query", func(db *gorm.DB) {
		stmt, hints := db.Statement, route.HintsOf(db.Statement.Context)
		switch {
		case hints.Replica && decidesOnCreating(stmt):
			hints.Replica = false
		case hints.Replica && hints.Call == nil && len(stmt.Preloads) > 0:
			hints.Call = new(replica.Call)
		default:
			query(db)
			return
		}
		stmt.Settings.Store(preloadHints{stmt}, hints)
		under(hints, db, query)
	})
	if preload == nil {
		return err
	}
	return errors.Join(err, queries.Replace("gorm:preload", func(db *gorm.DB) {
		stored, _ := db.Statement.Settings.LoadAndDelete(preloadHints{db.Statement})
		if hints, ok := stored.(route.Hints); ok {
			under(hints, db, preload)
		} else {
			preload(db)
		}
	}))
}

func under(hints route.Hints, db *gorm.DB, callback func(*gorm.DB)) {
	stmt := db.Statement
	ctx := stmt.Context
	defer func() { stmt.Context = ctx }()
	stmt.Context = hints.In(ctx)
	callback(db)
}

// decidesOnCreating recognizes the query of FirstOrCreate and FirstOrInit: that of First, but without an error for
// a missing row. It must use the primary, since a row that a replica lacks would be created twice.
func decidesOnCreating(stmt *gorm.Statement) bool {
	limit, _ := stmt.Clauses["LIMIT"].Expression.(clause.Limit)
	order, _ := stmt.Clauses["ORDER BY"].Expression.(clause.OrderBy)
	return !stmt.RaiseErrorOnNotFound && limit.Limit != nil && *limit.Limit == 1 &&
		slices.ContainsFunc(order.Columns, func(c clause.OrderByColumn) bool { return c.Column.Name == clause.PrimaryKey })
}
