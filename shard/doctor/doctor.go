// Package doctor examines the databases and stores of a config file, and says
// what to do about each thing that it finds. It repairs nothing.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// timeout bounds each look at a database, except the scan of its rows.
const timeout = 10 * time.Second

// Level is how serious a finding is.
type Level string

// The levels. A failure gives wrong answers or errors now; a warning may later.
const (
	LevelOK      Level = "ok"
	LevelWarning Level = "warning"
	LevelFailure Level = "failure"
)

// Finding is the result of one check on one subject.
type Finding struct {
	Level Level `json:"level"`
	// Check is one of reach, server, settings, catalog, schema, placement, parents, rows, leases, clock, counters, replication and layout.
	Check string `json:"check"`
	// Subject is a shard's name, "home", "store N", "zookeeper" or "cluster".
	Subject string `json:"subject"`
	Message string `json:"message"`
	// Remedy is empty only at LevelOK.
	Remedy string `json:"remedy,omitempty"`
}

// Options tune [Run].
type Options struct {
	// SkipRows leaves out the scan of every row's gene columns, the one costly check.
	SkipRows bool
	// IsOld is the application's shard.Config.IsOld, if the file's old_pattern cannot say the same.
	IsOld func(orderno.ID) bool
	// Progress, if set, is told now and then how many more rows were scanned.
	Progress func(rows int)
}

type checker struct {
	Options
	file     *config.File
	dialect  *dialect.Dialect
	layout   orderno.Layout
	findings []Finding
	opened   []*gorm.DB
}

// shardState is what is known of a shard that answers.
type shardState struct {
	config.Shard
	db *gorm.DB
	// owners is whom its catalog names for each gene. It is nil if its catalog is not in order.
	owners []string
	// foreignGenes are the genes whose rows a move has it hold for another shard.
	foreignGenes []int
	entry        catalog.Entry
	// scannable tells which tables have all their gene columns.
	scannable map[string]bool
}

// Run makes all checks. A database that is down is a finding, and does not stop the others.
func Run(ctx context.Context, file *config.File, opts Options) []Finding {
	c := &checker{Options: opts, file: file, layout: orderno.Layout(file.Layout)}
	var err error
	c.dialect, err = dialect.Named(file.Driver)
	if err != nil {
		c.on("reach", "cluster").note(LevelFailure, "correct the config's driver", "the database %v", err)
		return c.findings
	}
	defer func() {
		for _, db := range c.opened {
			if pool, err := db.DB(); err == nil {
				_ = pool.Close()
			}
		}
	}()
	home := c.reach(ctx, "home", file.Home)
	var shards []*shardState
	for _, s := range file.Shards {
		if db := c.reach(ctx, s.Name, s.DSN); db != nil {
			shards = append(shards, &shardState{Shard: s, db: db, scannable: map[string]bool{}})
		}
	}
	c.checkServers(ctx, home, shards)
	c.checkCatalogs(ctx, shards)
	for _, table := range file.Tables {
		c.checkSchema(ctx, shards, table)
	}
	if !opts.SkipRows {
		c.checkRows(ctx, shards)
	}
	c.checkStores(ctx)
	c.checkLayout()
	return c.findings
}

// topic is a check on a subject, about which findings are made.
type topic struct {
	checker        *checker
	check, subject string
}

func (c *checker) on(check, subject string) topic { return topic{c, check, subject} }

func (t topic) note(level Level, remedy, format string, args ...any) {
	t.checker.findings = append(t.checker.findings, Finding{level, t.check, t.subject, fmt.Sprintf(format, args...), remedy})
}

func (t topic) ok(format string, args ...any) { t.note(LevelOK, "", format, args...) }

// failed notes an error, and tells whether there was one.
func (t topic) failed(err error) bool {
	if mismatch, ok := errors.AsType[*catalog.Mismatch](err); ok {
		t.note(LevelFailure, mismatch.Remedy, "%s", mismatch.Problem)
	} else if err != nil {
		t.note(LevelFailure, "remove the cause, check that the account may read, and run this again", "the check could not be made: %v", err)
	}
	return err != nil
}

func (c *checker) reach(ctx context.Context, subject string, dsn config.DSN) *gorm.DB {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	db, err := c.file.Connect(dsn)
	if err == nil {
		c.opened = append(c.opened, db)
		err = db.WithContext(ctx).Exec("SELECT 1").Error
	}
	if err != nil {
		c.on("reach", subject).note(LevelFailure, "start the database, or correct its DSN", "%v", err)
		return nil
	}
	if server, err := c.dialect.Server(ctx, db.ConnPool); err == nil && server.ReadOnly {
		c.on("reach", subject).note(LevelFailure, "point its DSN at the primary", "the server is read-only")
		return db
	}
	c.on("reach", subject).ok("answers")
	return db
}

func (c *checker) hasOld() bool { return c.file.HasOld() || c.IsOld != nil }

func (c *checker) isOld(number string) bool {
	if old := c.file.IsOld(number); old || c.IsOld == nil {
		return old
	}
	id, err := orderno.Parse(number)
	return err != nil || c.IsOld(id)
}

func (c *checker) checkLayout() {
	const notice = 2 * 365 * 24 * time.Hour
	last, t := c.layout.LastTime(), c.on("layout", "cluster")
	if time.Until(last) < notice {
		t.note(LevelWarning, "plan a new number space with a later epoch or more time bits", "numbers run out on %s", last.Format(time.DateOnly))
		return
	}
	t.ok("numbers last until %s", last.Format(time.DateOnly))
}
