package migration

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

const (
	journalFormat = 1
	// everyShard stands for a shard's name once a statement has reached all, so that it is not run on one that is added later.
	everyShard = "*"
)

// journal is the table shardgene_migrations at home, and a copy of it.
type journal struct {
	conn    dialect.Conn
	dryRun  bool
	entries map[place]entry
}

type place struct {
	script string
	number int
	shard  string
}

type entry struct {
	// checksum is the statement's, and before that of the table's definition when the step began.
	checksum, before string
	done             bool
}

func (s *statement) placeOn(shard string) place { return place{s.script, s.number, shard} }

func (j *journal) load(ctx context.Context, d *dialect.Dialect) error {
	j.entries = map[place]entry{}
	err := j.exec(ctx, "CREATE TABLE IF NOT EXISTS shardgene_migrations (script VARCHAR(191) NOT NULL, number INT NOT NULL, shard VARCHAR(64) NOT NULL, "+
		"format INT NOT NULL, checksum VARCHAR(64) NOT NULL, table_before VARCHAR(64) NOT NULL, done INT NOT NULL, PRIMARY KEY (script, number, shard))"+d.TableOptions)
	if err != nil {
		return err
	}
	var at place
	var e entry
	var format int
	err = dialect.Each(ctx, j.conn, "SELECT script, number, shard, format, checksum, table_before, done FROM shardgene_migrations"+dialect.NoLimit, nil,
		[]any{&at.script, &at.number, &at.shard, &format, &e.checksum, &e.before, &e.done}, func() error {
			if j.entries[at] = e; format > journalFormat {
				return refuse("shardgene_migrations", 0, fmt.Sprintf("it has format %d, and this release reads up to %d", format, journalFormat), "upgrade shardgene")
			}
			return nil
		})
	if j.dryRun && dialect.NoSuchTable(err) {
		return nil
	}
	return err
}

func (j *journal) exec(ctx context.Context, query string, args ...any) (err error) {
	if !j.dryRun {
		_, err = j.conn.ExecContext(ctx, query, args...)
	}
	return err
}

func (j *journal) put(ctx context.Context, at place, e entry) error {
	return j.exec(ctx, "REPLACE INTO shardgene_migrations (script, number, shard, format, checksum, table_before, done) VALUES (?, ?, ?, ?, ?, ?, ?)",
		at.script, at.number, at.shard, journalFormat, e.checksum, e.before, e.done)
}

func (j *journal) remove(ctx context.Context, at place) error {
	return j.exec(ctx, "DELETE FROM shardgene_migrations WHERE script = ? AND number = ? AND shard = ?", at.script, at.number, at.shard)
}

// unfinished returns the statements that have not reached all shards. It refuses a script that differs from what has run of it.
func (j *journal) unfinished(scripts []Script, all []*statement) ([]*statement, error) {
	const remedy = "put it back as it was, and add a statement at the end or a script of another name"
	byPlace := map[place]*statement{}
	for _, s := range all {
		byPlace[s.placeOn("")] = s
	}
	for at, e := range j.entries {
		switch s := byPlace[place{at.script, at.number, ""}]; {
		case s != nil && s.checksum() != e.checksum:
			return nil, s.refuse("the statement has changed since it began to be applied", remedy)
		case s == nil && slices.ContainsFunc(scripts, func(script Script) bool { return script.Name == at.script }):
			return nil, refuse(at.script, 0, "it has lost a statement that was applied", remedy)
		}
	}
	left := slices.DeleteFunc(slices.Clone(all), func(s *statement) bool { return j.entries[s.placeOn(everyShard)].done })
	// Another statement would change the table by which an interrupted step is judged.
	for at := range j.entries {
		open := !j.entries[place{at.script, at.number, everyShard}].done
		if open && len(left) > 0 && left[0].placeOn(at.shard) != at {
			return nil, refuse(at.script, 0, "one of its statements was begun, and has not reached all shards", "first run that file alone, until it succeeds")
		}
	}
	return left, nil
}
