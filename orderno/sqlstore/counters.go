package sqlstore

import (
	"context"
	"database/sql"
	"strings"

	"github.com/shardgene/shardgene/orderno/segment"
)

const leafTable = "leaf_alloc"

// table keeps the fallback's counter in one place, whichever way the store was opened.
func (s *Store) table(tag string) string {
	if s.leaf && !strings.HasPrefix(tag, segment.ReservedPrefix) {
		return leafTable
	}
	return "id_segment"
}

// ReadCounter returns a tag's row, or one with Max zero if there is none.
func (s *Store) ReadCounter(ctx context.Context, tag string) (segment.Row, error) {
	st, err := s.state(ctx)
	if err != nil {
		return segment.Row{}, err
	}
	table := s.table(tag)
	// One statement, so that a skip is never seen as noted without being seen as made.
	var maxID, step, skipped sql.NullInt64
	err = s.query(ctx, "SELECT c.max_id, c.step, (SELECT failovers FROM shardgene_skips WHERE source = ? AND biz_tag = ?) "+
		"FROM shardgene_store LEFT JOIN "+table+" c ON c.biz_tag = ?", []any{table, tag, tag}, []any{&maxID, &step, &skipped}, nil)
	return segment.Row{
		Tag: tag, Max: maxID.Int64, Step: step.Int64, Shared: table == leafTable,
		Now: st.now, Server: st.server, FailoverAt: st.failoverAt, MissedFailovers: max(st.failovers-skipped.Int64, 0), Lost: st.lost,
	}, err
}

// SwapCounter sets the row's Max, if neither that nor the server has changed.
func (s *Store) SwapCounter(ctx context.Context, seen segment.Row, newMax int64) (bool, error) {
	table := s.table(seen.Tag)
	if table == leafTable {
		newMax++ // Leaf issues max_id itself next
	}
	if seen.Max == 0 {
		if _, err := s.exec(ctx, "INSERT INTO "+table+" (biz_tag, max_id, step) VALUES (?, 0, ?)"+
			s.unlessPresent("biz_tag"), seen.Tag, seen.Step); err != nil {
			return false, err
		}
	}
	swapped, err := s.exec(ctx, "UPDATE "+table+" SET max_id = ? WHERE biz_tag = ? AND max_id = ? AND "+s.running+" = ?",
		newMax, seen.Tag, seen.Max, seen.Server)
	if swapped && seen.MissedFailovers > 0 {
		err = s.noteSkip(ctx, table, seen)
	}
	return swapped && err == nil, err
}

// noteSkip comes after the skip. If it is lost, the counter merely skips again.
func (s *Store) noteSkip(ctx context.Context, table string, seen segment.Row) error {
	if _, err := s.exec(ctx, "INSERT INTO shardgene_skips (source, biz_tag, failovers) VALUES (?, ?, 0)"+
		s.unlessPresent("source"), table, seen.Tag); err != nil {
		return err
	}
	_, err := s.exec(ctx, "UPDATE shardgene_skips SET failovers = (SELECT failovers "+
		"FROM shardgene_store) WHERE source = ? AND biz_tag = ? AND "+s.running+" = ?",
		table, seen.Tag, seen.Server)
	return err
}

// Tags lists the counters, without those of the fallback.
func (s *Store) Tags(ctx context.Context) ([]string, error) {
	var tags []string
	var tag string
	err := s.query(ctx, "SELECT biz_tag FROM "+s.table("")+" ORDER BY biz_tag", nil, []any{&tag}, func() {
		if !strings.HasPrefix(tag, segment.ReservedPrefix) {
			tags = append(tags, tag)
		}
	})
	return tags, err
}
