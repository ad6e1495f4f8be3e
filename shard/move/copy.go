package move

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

const (
	// These bound one INSERT, and so the mover's memory.
	insertBytes, insertValues = 1 << 20, 30_000
	changesPerBatch           = 500
	maxClashes                = 50
)

// transfer copies the genes' rows that tail, the end of a WHERE clause, selects on the source. It returns their
// count and the last primary key. If an INSERT hits a duplicate key, its rows' keys are passed to clashed; if
// that is nil, transfer fails with ErrClash.
func (j *job) transfer(ctx context.Context, t *storedTable, tail string, args []any,
	clashed func(keys []row) error) (count int, last row, err error) {
	stored := t.stored()
	var keys []row
	var tuples []string
	var values row
	size := 0
	flush := func() error {
		if len(tuples) == 0 {
			return nil
		}
		err := j.target.write(ctx, fmt.Sprintf("INSERT INTO %s (%s) VALUES %s",
			j.target.nameOf(t), names(stored, ""), strings.Join(tuples, ",")), arguments(values)...)
		switch {
		case dialect.Duplicate(err) && clashed != nil:
			err = clashed(keys)
		case dialect.Duplicate(err):
			err = fmt.Errorf("%w: table %q on %q: %w; change or delete one of the two rows, "+
				"or prune one that an earlier move has left, and run the move again, or abort it", ErrClash, t.Name, j.To, err)
		default:
			err = j.target.wrap(err)
		}
		keys, tuples, values, size = keys[:0], tuples[:0], values[:0], 0
		return err
	}
	read := reads(stored)
	query := fmt.Sprintf("SELECT %s, %s FROM %s WHERE %s AND %s", t.readKey(),
		strings.Join(read, ", "), j.source.nameOf(t), t.ofGenes(j.Genes), tail)
	err = scanRows(ctx, j.source.conn, len(t.key)+len(read), query, args, func(r row) error {
		tuple, own, err := t.tuple(stored, r[len(t.key):])
		if err != nil {
			return err
		}
		count, last = count+1, r[:len(t.key)]
		keys, tuples, values, size = append(keys, last), append(tuples, tuple), append(values, own...), size+len(tuple)
		for _, value := range own {
			size += len(value)
		}
		if size < insertBytes && len(values) < insertValues {
			return nil
		}
		return flush()
	})
	if err == nil {
		err = flush()
	}
	return count, last, err
}

// copyRows copies the genes' rows in primary key order. It resumes after the target's last row: every earlier
// row was either copied or is in the change log.
func (j *job) copyRows(ctx context.Context) error {
	did := j.pace(ctx, j.Move, StageCopying)
	for _, t := range j.tables {
		var cursor row
		if last, err := t.keys(ctx, j.target, t.ofGenes(j.Genes)+" ORDER BY "+names(t.key, " DESC")+" LIMIT 1", nil); err != nil {
			return err
		} else if len(last) > 0 {
			cursor = last[0]
		}
		for count := j.cfg.ChunkRows; count == j.cfg.ChunkRows; {
			after, args := t.after(cursor)
			var err error
			// Chunks are read at different times, so a unique value that has moved from one row to another can look like
			// a duplicate. Such rows are left to the replay, which reads one snapshot and so sees only real duplicates.
			count, cursor, err = j.transfer(ctx, t, fmt.Sprintf("%s ORDER BY %s LIMIT %d", after, names(t.key, ""), j.cfg.ChunkRows), args,
				func(keys []row) error { return j.logKeys(ctx, t, keys) })
			if err == nil {
				err = did(count)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// logKeys adds rows to the change log, so that the replay copies them.
func (j *job) logKeys(ctx context.Context, t *storedTable, keys []row) error {
	for chunk := range slices.Chunk(keys, changesPerBatch) {
		var args []any
		for _, key := range chunk {
			parts := make([]string, len(key))
			for i, value := range key {
				parts[i] = hex.EncodeToString(value)
			}
			args = append(args, j.id, t.Name, strings.Join(parts, ","))
		}
		if _, err := j.source.pool.ExecContext(ctx,
			"INSERT INTO shardgene_changes (move, table_name, row_key) VALUES "+repeat("(?,?,?)", ",", len(chunk)), args...); err != nil {
			return j.source.wrap(err)
		}
	}
	return nil
}

// eachChange reads the change log in batches, on the source's session. For each batch it calls visit with each
// table's keys, and then done with the entries' ids.
func (j *job) eachChange(ctx context.Context, visit func(*storedTable, []row) error, done func(ids []int64) error) error {
	for cursor := int64(0); ; {
		var ids []int64
		var name string
		var encoded []byte
		keys := map[string][]row{}
		err := dialect.Each(ctx, j.source.conn,
			"SELECT id, table_name, row_key FROM shardgene_changes WHERE move = ? AND id > ? ORDER BY id LIMIT ?",
			[]any{j.id, cursor, changesPerBatch}, []any{&cursor, &name, &encoded}, func() (err error) {
				key := row(bytes.Split(encoded, []byte(",")))
				for i := 0; i < len(key) && err == nil; i++ {
					key[i], err = hex.AppendDecode([]byte{}, key[i])
				}
				ids, keys[name] = append(ids, cursor), append(keys[name], key)
				return err
			})
		if err != nil || len(ids) == 0 {
			return j.source.wrap(err)
		}
		for _, t := range j.tables {
			if len(keys[t.Name]) > 0 && err == nil {
				err = visit(t, keys[t.Name])
			}
		}
		if err == nil {
			err = done(ids)
		}
		if err != nil || len(ids) < changesPerBatch {
			return err
		}
	}
}

// replay copies the logged rows again, and with forget deletes their log entries. The session's view of the
// source must not change meanwhile. All stale rows are deleted before any is inserted, so a duplicate key is a
// real one.
func (j *job) replay(ctx context.Context, forget bool) (changes int, err error) {
	remove := func(t *storedTable, keys []row) (err error) {
		for _, s := range j.targets() {
			if err == nil {
				err = t.remove(ctx, s, j.Genes, keys)
			}
		}
		return err
	}
	if err := j.eachChange(ctx, remove, func(ids []int64) error { changes += len(ids); return nil }); err != nil {
		return 0, err
	}
	return changes, j.eachChange(ctx, func(t *storedTable, keys []row) (err error) {
		if changes > changesPerBatch {
			err = remove(t, keys) // an earlier batch may have had the same key
		}
		among, args := t.among(keys)
		switch {
		case err != nil:
		case j.owners != nil:
			_, err = j.spread(ctx, t, among, args, nil)
		default:
			_, _, err = j.transfer(ctx, t, among, args, nil)
		}
		if err != nil {
			return err
		}
		return j.verify(ctx, t, among, args) // these rows may have come after the whole copy was verified
	}, func(ids []int64) (err error) {
		// Delete exactly these entries, since one with a lower id may not have committed yet. With IN, MySQL might
		// scan the table and wait for that entry's lock.
		if forget {
			_, err = j.source.pool.ExecContext(ctx,
				"DELETE /*+ SET_VAR(sql_safe_updates = 0) */ c FROM JSON_TABLE(?, '$[*]' COLUMNS (id BIGINT PATH '$')) AS replayed "+
					"STRAIGHT_JOIN shardgene_changes c FORCE INDEX (PRIMARY) ON c.id = replayed.id", strings.ReplaceAll(fmt.Sprint(ids), " ", ","))
		}
		return j.source.wrap(err)
	})
}

// catchUp replays the change log as of one snapshot. With verify, it then compares the target with that
// snapshot, which is exact and needs no fence.
func (j *job) catchUp(ctx context.Context, verify bool) (changes int, err error) {
	for tries := 1; ; tries++ {
		changes, err = j.catchUpOnce(ctx, verify)
		// Since the snapshot, a value that is unique across shards may have moved to one of the target's own rows. A
		// newer snapshot resolves that clash.
		if !errors.Is(err, ErrClash) || !j.hasLookups || tries == maxClashes {
			return changes, err
		}
		if err := j.source.exec(ctx, "ROLLBACK"); err != nil {
			return 0, j.source.wrap(err)
		}
	}
}

func (j *job) catchUpOnce(ctx context.Context, verify bool) (changes int, err error) {
	for _, statement := range [...]string{
		"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
		"START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
	} {
		if err := j.source.exec(ctx, statement); err != nil {
			return 0, j.source.wrap(err)
		}
	}
	changes, err = j.replay(ctx, true)
	for i := 0; verify && err == nil && i < len(j.tables); i++ {
		err = j.verify(ctx, j.tables[i], "TRUE", nil)
	}
	if err != nil {
		return 0, err // closing the session ends the snapshot
	}
	return changes, j.source.wrap(j.source.exec(ctx, "COMMIT"))
}
